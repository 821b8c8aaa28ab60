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
    """Returns the page that lists the cases, with the paths of `folders` left out."""
    shown = reworded(batch, lambda text: without_folders(text, folders))
    # The grids keep apart what differs only in its folder.
    grids = _grids(batch.rows)
    return scrub(render("index", title=title, batch=shown, grids=grids), folders)


def junit_xml(batch: Batch, title: str, folders: Sequence[str]) -> str:
    """Returns the batch as JUnit XML, for a CI server. A case that is excused, or has no verdict, counts as skipped."""
    tags = [_junit_tag(batch, row) for row in batch.rows]
    batch = reworded(batch, lambda text: without_folders(text, folders))
    counts = {
        "tests": len(tags),
        "failures": tags.count("failure"),
        "errors": tags.count("error"),
        "skipped": tags.count("skipped"),
    }
    suites = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(suites, "testsuite", name=_xml(title))
    for key, count in counts.items():
        suite.set(key, str(count))
    for row, tag in zip(batch.rows, tags, strict=True):
        case = ElementTree.SubElement(
            suite, "testcase", classname="trtlab", name=_xml(row.name), time=f"{row.seconds:.1f}"
        )
        if tag:
            problem = ElementTree.SubElement(case, tag, message=_xml(row.summary), type=row.cause or row.verdict)
            problem.text = "\n".join(map(_xml, row.reason))
    return ElementTree.tostring(suites, "unicode") + "\n"


def _junit_tag(batch: Batch, row: Row) -> str | None:
    tag = _JUNIT_TAGS.get(row.verdict)
    return "skipped" if tag and batch.is_excused(row) else tag


def thumbnail(result: Result) -> bytes | None:
    """Returns a PNG of the mask that the verdict rests on, or of its error; None if there is no picture."""
    views = views_of(result)
    if not views:
        return None
    view = views[0]
    plane = view.worst_planes(view.suspect)[0]
    if isinstance(view, MaskView):
        mask = pictures.mask_layer(view.labels(view.wrong, plane))
        image = pictures.blend(view.photo(plane), mask, 0.55, _THUMBNAIL_WIDTH)
    else:
        image = view.heat(view.suspect, plane).resize((_THUMBNAIL_WIDTH, _THUMBNAIL_WIDTH // 2))
    return pictures.png(image)


def _grids(rows: list[Row]) -> list[dict[str, Any]]:
    """Returns a table for each case with a matrix, with its last axis across and the others down."""
    grids: dict[str, dict[str, Any]] = {}
    for row in rows:
        if not row.axes:
            continue
        *down, across = (f"{name}={value}" for name, value in row.axes.items())
        grid = grids.setdefault(row.group, {"name": row.group, "columns": {}, "lines": {}})
        grid["columns"][across] = None
        grid["lines"].setdefault(", ".join(down), {})[across] = row
    return list(grids.values())


def _xml(text: str) -> str:
    return re.sub(r"[\x00-\x1f\ufffe\uffff]", " ", scrub(text))
