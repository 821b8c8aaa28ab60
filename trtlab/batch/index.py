"""A batch's index page, its JUnit XML and its thumbnails."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any
from xml.etree import ElementTree

from trtlab.base.scrub import scrub, without_folders
from trtlab.batch.summary import Batch, Row
from trtlab.report import pictures
from trtlab.report.html import render
from trtlab.report.reword import reworded
from trtlab.report.view import MaskView, views_of
from trtlab.result import Result

_THUMBNAIL_WIDTH = 192
_JUNIT_TAGS = {
    "mismatch": "failure",
    "failure": "failure",
    "error": "error",
    "incomplete": "skipped",
    "waiting": "skipped",
}


def index_page(batch: Batch, title: str, folders: Sequence[str]) -> str:
    """The page that lists the cases. It does not show `folders`."""
    shown = reworded(batch, lambda text: without_folders(text, folders))
    # The grids keep apart what differs only in its folder.
    grids = _grids(batch.rows)
    return scrub(render("index", title=title, batch=shown, grids=grids), folders)


def junit_xml(batch: Batch, title: str, folders: Sequence[str]) -> str:
    """The batch as JUnit XML, for a CI server. A case without a verdict counts as skipped."""
    batch = reworded(batch, lambda text: without_folders(text, folders))
    tags = [_JUNIT_TAGS.get(row.verdict) for row in batch.rows]
    counts = {
        "tests": len(tags),
        "failures": tags.count("failure"),
        "errors": tags.count("error"),
        "skipped": tags.count("skipped"),
    }
    suites = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(
        suites, "testsuite", {"name": _xml(title), **{key: str(n) for key, n in counts.items()}}
    )
    for row, tag in zip(batch.rows, tags, strict=True):
        case = ElementTree.SubElement(
            suite, "testcase", classname="trtlab", name=_xml(row.name), time=f"{row.seconds:.1f}"
        )
        if tag:
            problem = ElementTree.SubElement(case, tag, message=_xml(row.summary), type=row.cause or row.verdict)
            problem.text = "\n".join(map(_xml, row.reason))
    return ElementTree.tostring(suites, "unicode") + "\n"


def thumbnail(result: Result) -> bytes | None:
    """A PNG of the mask that the verdict rests on, or else the heat map of its error."""
    if not (views := views_of(result)):
        return None
    view = views[0]
    plane = view.worst_planes(view.suspect)[0]
    if isinstance(view, MaskView):
        image = pictures.blend(
            view.photo(plane), pictures.mask_layer(view.labels(view.wrong, plane)), 0.55, _THUMBNAIL_WIDTH
        )
    else:
        image = view.heat(view.suspect, plane).resize((_THUMBNAIL_WIDTH, _THUMBNAIL_WIDTH // 2))
    return pictures.png(image)


def _grids(rows: list[Row]) -> list[dict[str, Any]]:
    """For each case with a matrix: its last axis across, and the others down."""
    grids: dict[str, dict[str, Any]] = {}
    for row in [row for row in rows if row.axes]:
        *down, across = (f"{name}={value}" for name, value in row.axes.items())
        grid = grids.setdefault(row.group, {"name": row.group, "columns": {}, "lines": {}})
        grid["columns"][across] = None
        grid["lines"].setdefault(", ".join(down), {})[across] = row
    return list(grids.values())


def _xml(text: str) -> str:
    return re.sub(r"[\x00-\x1f\ufffe\uffff]", " ", scrub(text))
