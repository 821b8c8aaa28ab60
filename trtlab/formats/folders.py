"""Folders in which several files make one sample: trtexec's raw dumps, and Polygraphy's blobs."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from trtlab.formats import tensor_file, trtexec
from trtlab.formats.loaded import Record

_BLOB = ".bin"


def sample_folders(folder: Path) -> list[Path]:
    """The folder itself or its subfolders, if each holds the tensors of one sample."""
    if _dumps(folder) or _blobs(folder):
        return [folder]
    inner = sorted(path for path in folder.iterdir() if path.is_dir() and (_dumps(path) or _blobs(path)))
    return sorted(inner, key=lambda path: len(path.name) if path.name.isdecimal() else 0)


def read(folder: Path) -> Record:
    """One of `sample_folders`. Whatever else lies there, such as the model or a log, is left alone."""
    if dumps := _dumps(folder):
        return [item for file in dumps for item in tensor_file.read(file)[0]]
    # A name with slashes in it makes folders.
    named = {file.relative_to(folder).as_posix().removesuffix(_BLOB): file for file in _blobs(folder)}
    return [replace(tensor_file.read(file)[0][0], name=name, role="input") for name, file in named.items()]


def _dumps(folder: Path) -> list[Path]:
    return sorted(file for file in folder.iterdir() if file.is_file() and trtexec.is_raw_dump(file))


def _blobs(folder: Path) -> list[Path]:
    """Polygraphy numbers a folder for each iteration, with ten digits."""
    is_iteration = folder.name.isdecimal() and len(folder.name) == 10
    return sorted(folder.rglob(f"[!.]*{_BLOB}")) if is_iteration else []
