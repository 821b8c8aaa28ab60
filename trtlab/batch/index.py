"""A batch's index page, its JUnit XML and its thumbnails."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from trtlab.base.files import replacing, write_text
from trtlab.base.scrub import scrub
from trtlab.batch.summary import Batch, Row
from trtlab.report import pictures
from trtlab.report.html import render
from trtlab.report.privacy import shareable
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


def write_index(batch: Batch, title: str, path: Path) -> None:
    """The page that lists the cases."""
    write_text(path, scrub(render("index", title=title, batch=batch, grids=_grids(batch.rows))))


def write_junit(batch: Batch, title: str, path: Path) -> None:
    """For a CI server. A case without a verdict counts as skipped."""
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
            ElementTree.SubElement(case, tag, message=_xml(row.summary), type=row.cause or row.verdict)
    write_text(path, ElementTree.tostring(suites, "unicode") + "\n")


def write_thumbnail(result: Result, path: Path) -> bool:
    """The mask that the verdict rests on, or else the heat map of its error."""
    if not (views := views_of(shareable(result))):
        return False
    view = views[0]
    plane = view.worst_planes(view.suspect)[0]
    if isinstance(view, MaskView):
        image = pictures.blend(
            view.photo(plane), pictures.mask_layer(view.labels(view.suspect, plane)), 0.55, _THUMBNAIL_WIDTH
        )
    else:
        image = view.heat(view.suspect, plane).resize((_THUMBNAIL_WIDTH, _THUMBNAIL_WIDTH // 2))
    with replacing(path) as partial:
        partial.write_bytes(pictures.png(image))
    return True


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
