"""NumPy's .npy and .npz, never unpickled and never trusted about their size."""

from __future__ import annotations

import math
import tokenize
import zipfile
import zlib
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy_format

from trtlab.base.tensors import dtype_named
from trtlab.errors import InputError
from trtlab.formats.loaded import Loaded, Record, check_size


def read_npy(path: Path) -> list[Record]:
    """Returns the array in an .npy file, as a record of one tensor without a name."""
    with path.open("rb") as file:
        return [[Loaded(None, read_array(file, path.stat().st_size, path))]]


def read_npz(path: Path) -> list[Record]:
    """Returns the arrays in an .npz file, as one record with their names."""
    record = []
    try:
        with zipfile.ZipFile(path) as archive:
            members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
            check_size(f"{path}, unpacked,", sum(member.file_size for member in members))
            for member in members:
                with archive.open(member) as file:
                    record.append(Loaded(member.filename[:-4], read_array(file, member.file_size, path)))
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OSError):
        raise InputError(f"{path} is cut short or is not an .npz file. Save it again with numpy.savez.") from None
    if not record:
        raise InputError(f"{path} holds no arrays. Save it again with numpy.savez.")
    return [record]


def read_array(file: IO[bytes], size: int, path: Path) -> np.ndarray:
    """Returns the array in an .npy stream of `size` bytes. Raises InputError, which names `path`."""
    try:
        major, _ = npy_format.read_magic(file)
        read_header = npy_format.read_array_header_1_0 if major == 1 else npy_format.read_array_header_2_0
        shape, _, dtype = read_header(file)
        if dtype.hasobject:
            raise InputError(
                f"{path} holds pickled Python objects, which could run code. Save plain arrays with numpy.savez."
            )
        if math.prod(shape) * dtype.itemsize > size:
            raise EOFError
        file.seek(0)
        array = npy_format.read_array(file, allow_pickle=False)
    except (ValueError, EOFError, SyntaxError, TypeError, tokenize.TokenError):
        raise InputError(f"{path} is cut short or is not a NumPy file. Save it again with numpy.save.") from None
    if dtype == np.dtype("V2"):  # how NumPy stores bfloat16
        return array.view(dtype_named("bfloat16"))
    if dtype.kind not in "fiub":
        raise InputError(f"{path} holds {dtype} values, which TensorRT has no type for. Save real numbers.")
    return array.astype(dtype.newbyteorder("="), order="C", copy=False)
