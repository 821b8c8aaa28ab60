"""The order of a folder's samples, and folders in which several files make one: trtexec's and Polygraphy's."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from trtlab.formats import tensor_file, trtexec
from trtlab.formats.loaded import Record

_BLOB = ".bin"

T = TypeVar("T")


def in_natural_order(names: Iterable[T]) -> list[T]:
    """Returns names or paths sorted so that 2 comes before 10."""
    return sorted(names, key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(name).lower()))


def sample_folders(folder: Path) -> list[Path]:
    """Returns the folder itself if it holds the tensors of one sample, or else those subfolders that do."""
    if _dumps(folder) or _blobs(folder):
        return [folder]
    return in_natural_order(path for path in folder.iterdir() if path.is_dir() and (_dumps(path) or _blobs(path)))


def read(folder: Path) -> Record:
    """Returns the tensors in a folder that `sample_folders` gave. Other files, such as a log, are left alone."""
    dumps = _dumps(folder)
    if dumps:
        return [item for file in dumps for item in tensor_file.read(file)[0]]
    # A name with slashes in it makes folders.
    named = {file.relative_to(folder).as_posix().removesuffix(_BLOB): file for file in _blobs(folder)}
    return [replace(tensor_file.read(file)[0][0], name=name, role="input") for name, file in named.items()]


def _dumps(folder: Path) -> list[Path]:
    return sorted(file for file in folder.iterdir() if file.is_file() and trtexec.is_raw_dump(file))


def _blobs(folder: Path) -> list[Path]:
    """Returns the files of Polygraphy's --save-input-blob, whose folder for each iteration has ten digits."""
    is_iteration = folder.name.isdecimal() and len(folder.name) == 10
    return sorted(folder.rglob(f"[!.]*{_BLOB}")) if is_iteration else []
