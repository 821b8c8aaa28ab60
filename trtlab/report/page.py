"""Turns an executed notebook into one HTML file that works offline and shows no code."""

from __future__ import annotations

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import nbformat
from markupsafe import Markup
from nbconvert import HTMLExporter

from trtlab.base.files import write_text
from trtlab.base.parsers import boolean
from trtlab.base.scrub import scrub
from trtlab.errors import InputError
from trtlab.formats.text import read_text
from trtlab.report.html import STYLE, render, section
from trtlab.report.notebook import without_paths

_WIDGET = "application/vnd.jupyter.widget-view+json"


def render_notebook(path: Path, out: Path | None = None) -> Path:
    """Writes the page to `out` or beside the notebook, and returns where."""
    out = out or path.with_suffix(".html")
    try:
        notebook = nbformat.reads(read_text(path), as_version=4)
    except (ValueError, AttributeError, TypeError, nbformat.ValidationError):
        raise InputError(f"{path} is not a Jupyter notebook. Give the .ipynb that papermill wrote.") from None
    if out.resolve() == path.resolve():
        raise InputError(f"The page would replace {path}. Choose another --out.")
    if not any(cell.get("execution_count") for cell in notebook.cells):
        raise InputError(f"{path} has not been run. Run it with papermill or in JupyterLab, and save it.")
    write_text(out, page_of(without_paths(notebook)))
    return out


def page_of(notebook: Any, problem: Exception | None = None) -> str:
    """Uses the notebook up. `problem` is what ended the run early, which the notebook may not show."""
    stopped = _why_it_stopped(notebook, problem)
    notebook.cells, notebook.metadata = _for_readers(notebook.cells), nbformat.NotebookNode()
    exporter = HTMLExporter(
        template_name="basic", exclude_input=True, exclude_output_prompt=True, exclude_input_prompt=True
    )
    body = (section("stopped", reason=stopped).html if stopped else "") + exporter.from_notebook_node(notebook)[0]
    name = re.search(r"data-title[^>]*>([^<]*)<", body)
    title = Markup(f"trtlab: {name[1]}" if name else "trtlab")
    page = render("page", title=title, body=Markup(body.replace(STYLE, "")))
    return scrub(page)


def _why_it_stopped(notebook: Any, problem: Exception | None) -> str | None:
    outputs = (output for cell in notebook.cells for output in cell.get("outputs", []))
    if error := next((output for output in outputs if output.output_type == "error"), None):
        kind, words = error.ename, error.evalue
    elif isinstance(problem, InputError):
        kind, words = type(problem).__name__, str(problem)
    else:
        return "The Python process ended before the work was done." if problem else None
    with suppress(ValueError):  # the parameter is absent, or is what the run stopped at
        if boolean(notebook.metadata.get("papermill", {}).get("parameters", {}).get("private")):
            return kind
    return words if kind in ("InputError", "CodeStopped") else f"{kind}: {words}"


def _for_readers(cells: list[Any]) -> list[Any]:
    """The verdict first, and no progress lines, live widgets, or headings with nothing under them."""
    kept: list[Any] = []
    waiting: list[Any] = []
    for cell in cells:
        tags = cell.metadata.get("tags", [])
        if "not-in-page" in tags or any(tag.startswith("papermill-error") for tag in tags):
            continue
        if cell.cell_type == "markdown":
            waiting = [cell] if cell.source.startswith("#") else [*waiting, cell]
            continue
        cell.outputs = [output for output in cell.get("outputs", []) if _is_visible(output)]
        if cell.outputs:
            kept = [cell, *kept] if "verdict" in tags else [*kept, *waiting, cell]
            waiting = []
    return kept


def _is_visible(output: Any) -> bool:
    data = output.get("data", {})
    if data.pop(_WIDGET, None):
        data.pop("text/plain", None)
    return any(data.values())
