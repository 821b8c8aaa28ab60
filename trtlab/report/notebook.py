"""Takes the user's folders out of an executed notebook."""

from __future__ import annotations

import re
from typing import Any

import nbformat

from trtlab.base.scrub import folders_in, scrub
from trtlab.report.reword import reworded

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


def without_paths(notebook: Any) -> Any:
    """A copy whose parameters, outputs and tracebacks are scrubbed."""
    folders = folders_in(notebook.metadata.get("papermill", {}).get("parameters", {}))

    def clean(text: str) -> str:
        return scrub(_COLOUR.sub("", text), folders)

    copy = nbformat.from_dict(reworded(notebook, clean))
    # A picture's base64 may look like a path.
    for cell, own in zip(notebook.cells, copy.cells, strict=True):
        for output, cleaned in zip(cell.get("outputs", []), own.get("outputs", []), strict=True):
            pictures = {kind: data for kind, data in output.get("data", {}).items() if kind.startswith("image/")}
            cleaned.get("data", {}).update(pictures)
    for key in ("input_path", "output_path"):
        copy.metadata.get("papermill", {}).pop(key, None)
    return copy
