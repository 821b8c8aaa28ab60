"""Turns an executed notebook into one HTML file that works offline and shows no code."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import nbformat
from markupsafe import Markup
from nbformat.v4 import new_markdown_cell, new_notebook

from trtlab.base.files import write_text
from trtlab.errors import InputError
from trtlab.report.cells import for_readers, is_private, stopping_error
from trtlab.report.html import STYLE, render, section
from trtlab.report.links import with_downloads
from trtlab.report.markdown import NotesExporter
from trtlab.report.notebook import read_notebook, without_paths

_HEADING = re.compile(r'<h2 id="([^"]*)">(.*?)<a class="anchor-link"')
_FILE = re.compile(r'<span data-file="([\w.]+)">')


def render_notebook(path: Path, out: Path | None = None, folders: Sequence[Path] = ()) -> Path:
    """Writes the page to `out` or beside the notebook, and returns where.

    The reproducer, which goes into the page, is also looked for in `folders`.
    """
    out, notebook = out or path.with_suffix(".html"), read_notebook(path)
    if not any(cell.get("execution_count") for cell in notebook.cells):
        raise InputError(f"{path} has not been run. Run it with papermill or in JupyterLab, and save it.")
    if out.resolve() == path.resolve():
        raise InputError(f"The page would replace {path}. Choose another --out.")
    parameters = notebook.metadata.get("papermill", {}).get("parameters", {})
    folders = [*folders, path.parent] if path.name == "report.ipynb" else [*folders]
    folders += [Path(str(parameters[name])) for name in ("stored", "out") if parameters.get(name)]
    page = page_of(without_paths(notebook), home=path.parent)
    write_text(out, with_downloads(page, folders, [path.parent, Path()]))
    return out


def page_of(notebook: Any, problem: Exception | None = None, home: Path = Path()) -> str:
    """Returns the page's HTML.

    Args:
        notebook: An executed notebook, as `without_paths` returns it. It is changed.
        problem: What ended the run early, which the notebook may not show.
        home: The folder in which to look for the pictures that the notes name.
    """
    stopped = _why_it_stopped(notebook, problem)
    notebook.cells, notebook.metadata = for_readers(notebook), nbformat.NotebookNode()
    cells = exporter().from_notebook_node(notebook, {"metadata": {"path": str(home)}})[0]
    body = (section("stopped", reason=stopped).html if stopped else "") + cells
    name = re.search(r"data-title[^>]*>([^<]*)<", body)
    title = Markup(f"trtlab: {name[1]}" if name else "trtlab")
    return render("page", title=title, body=Markup(render("notes") + _with_contents(body.replace(STYLE, ""))))


@functools.cache
def exporter() -> NotesExporter:
    """Returns nbconvert's exporter, warmed up. It is slow to start, so an idle caller can ask for it early."""
    ready = NotesExporter(
        template_name="basic", exclude_input=True, exclude_output_prompt=True, exclude_input_prompt=True
    )
    ready.from_notebook_node(new_notebook(cells=[new_markdown_cell("&")]), {"metadata": {"path": ""}})
    return ready


def _with_contents(body: str) -> str:
    """Puts a list of the sections and downloads under the verdict."""
    headings = [(Markup(anchor), Markup(text).striptags()) for anchor, text in _HEADING.findall(body)]
    files = dict.fromkeys(_FILE.findall(body))
    contents = render("contents", headings=headings, files=files)
    return body.replace("<nav></nav>", contents, 1)


def _why_it_stopped(notebook: Any, problem: Exception | None) -> str | None:
    if error := stopping_error(notebook.cells):
        kind, words = error.ename, error.evalue
    elif isinstance(problem, InputError):
        kind, words = type(problem).__name__, str(problem)
    else:
        return "The Python process ended before the work was done." if problem else None
    if is_private(notebook):
        return kind
    return words if kind in ("InputError", "CodeStopped") else f"{kind}: {words}"
