"""Dumps of a buffer that is larger than its output: for a vectorised format, or for the largest shape."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from trtlab.base.tensors import cast, dtype_named, is_float
from trtlab.formats import vectorised
from trtlab.formats.loaded import Loaded
from trtlab.result import Note

_OPENING = "A raw dump was read as"
_LOOKED_AT = 10_000
# Values that are this near on average, by `_apart`, are the same output.
_ALIKE = 0.1


def unpadded(loaded: Loaded, expected: np.ndarray, dtype: str | None, stated: str) -> tuple[np.ndarray, str] | None:
    """Returns the tensor and a remark, if the dump's size or trtexec's `stated` format says that it is not linear.

    Where several types and formats fit the size, it is the one that comes closest to `expected`.
    """
    if loaded.form != "bytes" and not loaded.is_dump:
        return None
    data = loaded.array.reshape(-1).view(np.uint8)
    shape = expected.shape
    own = np.dtype(dtype or expected.dtype)
    types = [own, *map(dtype_named, ("float16", "float32") if is_float(expected) else ("int32",))]
    possible = vectorised.formats_of(shape)
    names = [name for name in stated.rpartition(":")[2].split("+") if name in possible]
    # The wrong order in a buffer of the right size is for the diagnosis to find.
    if data.size != expected.size * own.itemsize:
        names += [name for name in possible if vectorised.room(shape, name) > expected.size]
    readings = [
        (vectorised.unpacked(data.view(kind), shape, name), name)
        for name in names
        for kind in types
        if vectorised.room(shape, name) * kind.itemsize == data.size
    ]
    if not readings:
        return None
    array, name = min(readings, key=lambda reading: _apart(reading[0], expected))
    width, rest = divmod(data.size, expected.size)
    if not rest and width in (2, 4, 8):  # it may as well be a plain tensor of another type
        plain = data.view(f"{'f' if is_float(expected) else 'i'}{width}")
        if _apart(plain, expected) < _apart(array, expected):
            return None
    return array, (
        f"{_OPENING} {array.dtype.name} in TensorRT's {name.upper()} format, which interleaves and pads the channels. "
        "Your code has to read the buffer in that way too."
    )


def front_of(loaded: Loaded, expected: np.ndarray, dtype: str | None) -> tuple[np.ndarray, str] | None:
    """Returns the output and a remark, if the dump is of a buffer for a larger shape. The output must be dynamic.

    TensorRT packs an output at the front of its buffer, and leaves the rest alone.
    """
    array = loaded.array
    if loaded.form == "image" or not expected.size or not expected.ndim:
        return None
    if loaded.form == "bytes":
        own = np.dtype(dtype or expected.dtype)
        if array.size % own.itemsize:
            return None
        array = array.view(own)
    is_batch = array.shape[1:] == expected.shape[1:]
    if array.size <= expected.size or not (is_batch or array.ndim == 1):
        return None
    front = array.reshape(-1)[: expected.size].reshape(expected.shape)
    # A dump that is wrong even at its front is more likely another file, unless it is a whole number of batch rows.
    if _apart(front, expected) > _ALIKE and array.size % expected[0].size:
        return None
    if loaded.form == "bytes" and array.size == 2 * expected.size:
        wide = loaded.array.view(f"{'f' if is_float(expected) else 'i'}{min(2 * array.itemsize, 8)}")
        if wide.size == expected.size and _apart(wide, expected) < _apart(front, expected):
            return None
    return front, (
        f"{_OPENING} a buffer for a larger shape: only its first {expected.size:,} of {array.size:,} values are the "
        "output. Your code must not read the rest."
    )


def nearest(readings: Iterable[tuple[np.ndarray, str] | None], expected: np.ndarray) -> tuple[np.ndarray, str] | None:
    """Returns the reading of a dump that comes closest to `expected`, or None if there is none."""
    return min(filter(None, readings), key=lambda reading: _apart(reading[0], expected), default=None)


def remarks_among(notes: Iterable[Note]) -> list[Note]:
    """Returns the remarks on how dumps were read, for the summary: read plainly, the same bytes are wrong."""
    return [note for note in dict.fromkeys(notes) if note.text.startswith(_OPENING)]


def _apart(values: np.ndarray, expected: np.ndarray) -> float:
    """Returns the mean relative difference, from 0 to 1."""
    step = expected.size // _LOOKED_AT | 1  # odd, so that it does not fall in with the tensor's sides
    a, b = (cast(side.reshape(-1)[::step], np.float64) for side in (values, expected))
    with np.errstate(all="ignore"):
        return float(np.mean(np.where(a == b, 0, np.nan_to_num(np.abs(a - b) / (np.abs(a) + np.abs(b)), nan=1))))
