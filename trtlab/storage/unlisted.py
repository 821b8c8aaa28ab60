"""Tells which files belong to a result whose folder has no manifest, as after a copy that skips hidden files."""

from __future__ import annotations

import zipfile
from contextlib import suppress
from pathlib import Path

from trtlab.errors import InputError
from trtlab.storage import store


def unlisted_files(folder: Path) -> list[str]:
    """Returns the files that the folder's result.json accounts for. The user may have changed any of them."""
    try:
        result = store.load(folder, tensors=False)
    except InputError:
        return []
    names = [store.RESULT, store.TENSORS, "build.log", "stamp.json", "thumbnail.png"]
    names += ["report.html", "report.ipynb", "failed.html", "failed.ipynb"]
    if result.model and result.model.origin.startswith("exported"):
        names += ["exported.onnx", "exported.onnx.data"]
    if result.fix and result.fix.file:
        names += ["fixed.onnx", "fixed.onnx.data"]
    if result.verdict in ("mismatch", "failure"):
        names += ["ticket.md"]
    if result.reproducer:
        with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(folder / "repro.zip") as archive:
            names += ["repro.zip", *(name for name in archive.namelist() if name.startswith("repro/"))]
    return [name for name in names if (folder / name).is_file()]
