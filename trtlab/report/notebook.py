"""Reads an executed notebook, and takes the user's folders out of it."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

import nbformat

from trtlab.base.progress import PREFIX
from trtlab.base.scrub import folders_in, scrub
from trtlab.errors import InputError
from trtlab.formats.text import read_text
from trtlab.report.reword import reworded

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


def read_notebook(path: Path) -> Any:
    """Returns the notebook in that file. Raises InputError if it is not one."""
    try:
        return nbformat.reads(read_text(path), as_version=4)
    except (ValueError, AttributeError, TypeError, nbformat.ValidationError):
        raise InputError(f"{path} is not a Jupyter notebook. Give an .ipynb that has been run.") from None


def with_outputs_of(fresh: Any, edited: Any) -> Any:
    """Returns `edited`, in which each cell that `fresh` also ran has the outputs that it gave there."""
    ran = {(cell.id, cell.source): cell for cell in fresh.cells if cell.cell_type == "code"}
    edited.cells = [ran.get((cell.get("id"), cell.source), cell) for cell in edited.cells]
    return edited


def without_paths(notebook: Any) -> Any:
    """Returns a copy whose parameters, outputs and tracebacks are scrubbed."""
    folders = folders_in(notebook.metadata.get("papermill", {}).get("parameters", {}))

    def clean(text: str) -> str:
        return scrub(_COLOUR.sub("", text), folders)

    copy = nbformat.from_dict(reworded(notebook, clean))
    for cell, own in zip(notebook.cells, copy.cells, strict=True):
        if cell.cell_type != "code":  # a path that the user typed into a note is there to be read
            own.source = cell.source
        # A picture's base64 may look like a path.
        if "attachments" in cell:
            own.attachments = cell.attachments
        for output, cleaned in zip(cell.get("outputs", []), own.get("outputs", []), strict=True):
            pictures = {kind: data for kind, data in output.get("data", {}).items() if kind.startswith("image/")}
            cleaned.get("data", {}).update(pictures)
            if output.get("text", "").startswith(PREFIX):  # JupyterLab shows standard error as an alarm
                cleaned.name = "stdout"
    for key in ("input_path", "output_path"):
        copy.metadata.get("papermill", {}).pop(key, None)
    return copy
