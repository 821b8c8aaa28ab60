"""Tensors saved with torch.save, read without running the code that a pickle can hold."""

from __future__ import annotations

import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

from trtlab.base.tensors import to_numpy
from trtlab.errors import InputError
from trtlab.formats.loaded import Loaded, Record, check_size


def read(path: Path) -> list[Record]:
    """Returns the tensor, or the list or dict of tensors, in a file as one record."""
    data = load_tensors_only(path, path)
    named: list[tuple[str | None, Any]]
    if isinstance(data, Mapping):
        named = [(str(name), value) for name, value in data.items()]
    elif isinstance(data, list | tuple):
        named = [(None, value) for value in data]
    else:
        named = [(None, data)]
    if not named or not all(hasattr(value, "detach") for _, value in named):
        raise InputError(f"{path} holds more than tensors. Save a tensor, or a list or dict of tensors.")
    return [[Loaded(name, to_numpy(value)) for name, value in named]]


def read_tensor(file: IO[bytes], path: Path) -> np.ndarray:
    """Returns the one tensor in a stream inside the file `path`."""
    return to_numpy(load_tensors_only(file, path))


def load_tensors_only(source: Path | IO[bytes], path: Path) -> Any:
    """Returns what torch.save wrote. Raises InputError for any object but tensors and plain containers."""
    import torch

    try:
        if isinstance(source, Path) and zipfile.is_zipfile(source):
            with zipfile.ZipFile(source) as archive:
                unpacked = sum(member.file_size for member in archive.infolist() if member.compress_type)
            check_size(f"{path}, unpacked,", unpacked)
        return torch.load(source, map_location="cpu", weights_only=True)
    except InputError:
        raise
    except Exception:
        raise InputError(
            f"{path} is cut short, or holds pickled objects that could run code. "
            "Save only tensors, or a module's state_dict()."
        ) from None
