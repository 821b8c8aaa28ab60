"""Chooses what goes on the page: all that the user added, and those of the workbook's sections that show something."""

from __future__ import annotations

import functools
import json
import re
from typing import Any

from nbformat.v4 import new_markdown_cell, new_output

from trtlab.base.bundled import NOTEBOOKS
from trtlab.base.progress import PREFIX
from trtlab.report.html import NOT_IN_PAGE

_WIDGET = "application/vnd.jupyter.widget-view+json"
_PROGRESS = re.compile(rf"(?m)^{PREFIX}.*\n?")
_PRIVATE = re.compile(r"(?im)^private *= *+(?!['\"]?(?:none|false|no|0)\b)")
_HEADING = re.compile(r"##? ")
# What a progress bar drew over.
_REDRAWN = re.compile(r"(?m)^.*\r(?!\n)")


def for_readers(cells: list[Any]) -> list[Any]:
    """The cells of the page: the verdict first, and then the rest in their order. It changes the cells."""
    is_private = any(_PRIVATE.search(cell.source) for cell in cells if cell.cell_type == "code")
    visible = list(filter(None, map(_unless_hidden, cells)))
    for cell in visible:
        if cell.cell_type == "code":
            cell.outputs = list(filter(None, (_shown(output, cell, is_private) for output in cell.outputs)))
    return _arranged(visible)


def _arranged(cells: list[Any]) -> list[Any]:
    """trtlab's own prose is kept only if something follows it before the next heading."""
    kept: list[Any] = []
    prose: list[Any] = []
    follows_code = False
    for cell in cells:
        is_code = cell.cell_type == "code"
        if follows_code and not is_code and _HEADING.match(cell.source):
            prose = []
        follows_code = is_code
        if not (cell.outputs if is_code else cell.source.strip()):
            continue
        if not is_code and _is_shipped(cell):
            prose.append(cell)
        elif is_code and "verdict" in _tags(cell):
            kept.insert(0, cell)
        else:
            kept, prose = [*kept, *prose, cell], []
    return kept


def _is_shipped(cell: Any) -> bool:
    """Whether the cell is one of trtlab's notebooks, unchanged."""
    return cell.source.strip() in {source for source, _ in _shipped().values()}


def stopping_error(cells: list[Any]) -> Any:
    """The error that kept the notebook from its verdict, or None. An error in the user's own cell may be harmless."""
    failed = [(cell, output) for cell in cells for output in cell.get("outputs", []) if output.output_type == "error"]
    has_verdict = any(
        "data" in output for cell in cells if "verdict" in _tags(cell) for output in cell.get("outputs", [])
    )
    return next((output for cell, output in failed if not has_verdict or _is_step(cell)), None)


def _is_step(cell: Any) -> bool:
    return _is_shipped(cell) and "not-in-page" not in _tags(cell)


def _tags(cell: Any) -> list[str]:
    return list(cell.metadata.get("tags", []))


def _unless_hidden(cell: Any) -> Any:
    """The cell, or None if it is to stay off the page. A raw cell becomes Markdown."""
    if any(tag.startswith("papermill-error") for tag in _tags(cell)):
        return None
    if "not-in-page" not in _tags(cell):
        return new_markdown_cell(_as_code(cell.source)) if cell.cell_type == "raw" else cell
    # JupyterLab does not show tags, so lines that the user added to a cell that came tagged are still notes.
    source, tags = _shipped().get(cell.get("id"), ("", []))
    if cell.cell_type != "markdown" or "not-in-page" not in tags:
        return None
    cell.source = "\n".join(line for line in cell.source.splitlines() if not line or line not in source.splitlines())
    return cell


def _as_code(text: str) -> str:
    return "\n".join(f"    {line}" for line in text.splitlines())


def _shown(output: Any, cell: Any, is_private: bool) -> Any:
    """The output as the page shows it, or None."""
    if output.output_type in ("stream", "error"):
        # What the workbook's cells print comes from libraries and the model, and may hold what a private page must not.
        text = "" if _is_shipped(cell) else output.get("text", f"{output.get('ename')}: {output.get('evalue')}")
        text = _PROGRESS.sub("", _REDRAWN.sub("", text))
        return new_output("stream", name="stdout", text=text) if text.strip() else None
    if output.data.pop(_WIDGET, None):
        output.data.pop("text/plain", None)
    html = output.data.get("text/html", "")
    # A lesson's own figures and lists have names in them. Only trtlab's sections know to leave those out.
    if NOT_IN_PAGE in html or (is_private and _is_shipped(cell) and 'class="trtlab' not in html):
        return None
    return output if any(output.data.values()) else None


@functools.cache
def _shipped() -> dict[str, tuple[str, list[str]]]:
    """Each cell's source and tags, by its id."""
    books = (json.loads(path.read_bytes()) for path in NOTEBOOKS.glob("*.ipynb"))
    cells = (cell for book in books for cell in book["cells"])
    return {cell["id"]: ("".join(cell["source"]).strip(), cell["metadata"].get("tags", [])) for cell in cells}
