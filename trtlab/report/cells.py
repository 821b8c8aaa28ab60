"""Chooses which of a notebook's cells and outputs go on the page."""

from __future__ import annotations

import functools
import json
import re
from typing import Any

from nbformat.v4 import new_markdown_cell, new_output

from trtlab.base.bundled import NOTEBOOKS
from trtlab.base.parsers import boolean
from trtlab.base.progress import PREFIX
from trtlab.report.html import NOT_IN_PAGE, PRIVATE

_WIDGET = "application/vnd.jupyter.widget-view+json"
_PROGRESS = re.compile(rf"(?m)^{PREFIX}.*\n?")
_SETS_PRIVATE = re.compile(r"(?im)^private *= *+(?!['\"]?(?:none|false|no|0)\b)")
_HEADING = re.compile(r"##? ")
# What a progress bar drew over.
_REDRAWN = re.compile(r"(?m)^.*\r(?!\n)")


def for_readers(notebook: Any) -> list[Any]:
    """Returns the cells of the page, with the verdict first. It changes the notebook's cells."""
    private = is_private(notebook)
    visible = list(filter(None, map(_unless_hidden, notebook.cells)))
    for cell in visible:
        if cell.cell_type != "code":
            continue
        outputs = cell.outputs
        # Anything but a section may hold names or values, whichever cell it comes from.
        if private and "in-page" not in _tags(cell):
            outputs = filter(_is_section, outputs)
        shown = [_shown(output, cell) for output in outputs]
        cell.outputs = list(filter(None, shown))
    return _arranged(visible)


def is_private(notebook: Any) -> bool:
    """Returns whether the notebook ran a private case.

    Every section of a private result says so. The settings count too, since a run may stop before its first section.
    """
    parameters = notebook.metadata.get("papermill", {}).get("parameters", {})
    try:
        if boolean(parameters.get("private") or False):
            return True
    except ValueError:  # the run stopped at this very parameter, and its error has to be seen
        return False
    for cell in notebook.cells:
        if cell.cell_type != "code":
            continue
        if _SETS_PRIVATE.search(cell.source) or any(PRIVATE in _html(output) for output in cell.outputs):
            return True
    return False


def stopping_error(cells: list[Any]) -> Any:
    """Returns the error output that kept the notebook from its verdict, or None.

    Once there is a verdict, only an error in one of the workbook's own steps counts.
    """
    has_verdict = any(map(_shows_verdict, cells))
    for cell in cells:
        if has_verdict and not _is_step(cell):
            continue
        for output in cell.get("outputs", []):
            if output.output_type == "error":
                return output
    return None


def _shows_verdict(cell: Any) -> bool:
    return "verdict" in _tags(cell) and any("data" in output for output in cell.get("outputs", []))


def _arranged(cells: list[Any]) -> list[Any]:
    """Puts the verdict first, and drops the workbook's prose where nothing follows it before the next heading."""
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
        if not is_code and _is_unchanged(cell):
            prose.append(cell)
        elif is_code and "verdict" in _tags(cell):
            kept.insert(0, cell)
        else:
            kept += [*prose, cell]
            prose = []
    return kept


def _is_unchanged(cell: Any) -> bool:
    """Returns whether the cell stands, word for word, in one of trtlab's notebooks."""
    return cell.source.strip() in {source for source, _ in _shipped().values()}


def _is_step(cell: Any) -> bool:
    is_shipped = cell.get("id") in _shipped() or _is_unchanged(cell)
    return is_shipped and "not-in-page" not in _tags(cell)


def _tags(cell: Any) -> list[str]:
    return list(cell.metadata.get("tags", []))


def _unless_hidden(cell: Any) -> Any:
    """Returns the cell, or None if it is to stay off the page. A raw cell becomes Markdown."""
    if any(tag.startswith("papermill-error") for tag in _tags(cell)):
        return None
    if "not-in-page" not in _tags(cell):
        return new_markdown_cell(_as_code(cell.source)) if cell.cell_type == "raw" else cell
    # JupyterLab does not show tags, so lines that the user added to a cell that came tagged are still notes.
    source, tags = _shipped().get(cell.get("id"), ("", []))
    if cell.cell_type != "markdown" or "not-in-page" not in tags:
        return None
    shipped_lines = set(source.splitlines()) - {""}
    cell.source = "\n".join(line for line in cell.source.splitlines() if line not in shipped_lines)
    return cell


def _as_code(text: str) -> str:
    return "\n".join(f"    {line}" for line in text.splitlines())


def _html(output: Any) -> str:
    return str(output.get("data", {}).get("text/html", ""))


def _is_section(output: Any) -> bool:
    return 'class="trtlab' in _html(output)


def _shown(output: Any, cell: Any) -> Any:
    """Returns the output as the page shows it, or None if the page leaves it out."""
    if output.output_type in ("stream", "error"):
        if _is_unchanged(cell):  # the chatter of libraries, and no note of the user's
            return None
        text = output.get("text", f"{output.get('ename')}: {output.get('evalue')}")
        text = _PROGRESS.sub("", _REDRAWN.sub("", text))
        return new_output("stream", name="stdout", text=text) if text.strip() else None
    if output.data.pop(_WIDGET, None):
        output.data.pop("text/plain", None)
    if NOT_IN_PAGE in _html(output) or not any(output.data.values()):
        return None
    return output


@functools.cache
def _shipped() -> dict[str, tuple[str, list[str]]]:
    """Returns the source and the tags of each cell of trtlab's notebooks, by the cell's id."""
    found = {}
    for path in NOTEBOOKS.glob("*.ipynb"):
        for cell in json.loads(path.read_bytes())["cells"]:
            found[cell["id"]] = ("".join(cell["source"]).strip(), cell["metadata"].get("tags", []))
    return found
