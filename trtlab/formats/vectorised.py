"""TensorRT's vectorised formats, which interleave channels and pad them to a whole number of vectors."""

from __future__ import annotations

import math

import numpy as np

# How many channels make a vector. Where two formats lay a tensor out alike, it goes by the first.
_WIDTHS = {"chw2": 2, "chw4": 4, "chw16": 16, "chw32": 32, "hwc8": 8, "hwc16": 16}
_OF_VOLUMES = {"cdhw32": 32, "dhwc8": 8}


def formats_of(shape: tuple[int, ...]) -> list[str]:
    """Returns the names of the formats that a tensor of this shape can have."""
    if len(shape) < 3 or not math.prod(shape):
        return []
    return [*_WIDTHS, *(_OF_VOLUMES if len(shape) > 4 else ())]


def room(shape: tuple[int, ...], name: str) -> int:
    """Returns how many values the buffer of such a tensor holds, with its padding."""
    return math.prod(_axes(shape, name))


def unpacked(buffer: np.ndarray, shape: tuple[int, ...], name: str) -> np.ndarray:
    """Returns the tensor that a flat buffer in this format holds."""
    rows, vectors, pixels, width = _axes(shape, name)
    planes = buffer.reshape(rows, vectors, pixels, width).transpose(0, 1, 3, 2).reshape(rows, vectors * width, pixels)
    return planes[:, : shape[_channel_axis(name)]].reshape(shape)


def places(shape: tuple[int, ...], name: str) -> np.ndarray:
    """Returns, for each element of such a tensor, its index in the buffer."""
    return unpacked(np.arange(room(shape, name)), shape, name)


def _channel_axis(name: str) -> int:
    return -4 if name in _OF_VOLUMES else -3


def _axes(shape: tuple[int, ...], name: str) -> tuple[int, int, int, int]:
    """Returns the buffer's shape, as batch x vectors x pixels x channels of a vector."""
    axis = _channel_axis(name)
    width = (_WIDTHS | _OF_VOLUMES)[name]
    rows = math.prod(shape[:axis])
    vectors = math.ceil(shape[axis] / width)
    pixels = math.prod(shape[axis + 1 :])
    if name.startswith("c"):
        return rows, vectors, pixels, width
    return rows, 1, pixels, vectors * width
