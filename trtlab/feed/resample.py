"""Resizes a picture as each library does. Pillow does its own, and the others are worked out here."""

from __future__ import annotations

import numpy as np
from PIL import Image

from trtlab.base.filters import FILTERS

_CUBIC_A = -0.75
# OpenCV's weights for bytes are whole multiples of 1 / 2048.
_FIXED_BITS = 11


def resized(pixels: np.ndarray, size: tuple[int, int], name: str) -> np.ndarray:
    """Returns a picture of height x width x channels, from 0 to 255, at `size` and as float32."""
    chosen = FILTERS[name]
    if pixels.shape[:2] == size:
        return pixels.astype(np.float32)
    if chosen.rounds and pixels.dtype != np.uint8:
        pixels = np.clip(np.rint(pixels), 0, 255).astype(np.uint8)
    if chosen.kernel.startswith("pillow-"):
        method = Image.Resampling[chosen.kernel.removeprefix("pillow-").upper()]
        planes = np.ascontiguousarray(np.moveaxis(pixels, -1, 0), np.uint8 if chosen.rounds else np.float32)
        return np.stack([np.asarray(Image.fromarray(p).resize(size[::-1], method), np.float32) for p in planes], -1)
    # OpenCV averages areas only where both sides shrink.
    grows = size[0] > pixels.shape[0] or size[1] > pixels.shape[1]
    kernel = "area-growing" if chosen.kernel == "area" and grows else chosen.kernel
    rows, columns = (_taps(kernel, old, new) for old, new in zip(pixels.shape, size, strict=False))
    if chosen.rounds and kernel in ("bilinear", "area-growing"):
        return _in_fixed_point(pixels, rows, columns)
    for index, weights in (rows, columns):
        pixels = np.einsum("tn,tnwc->wnc", weights, pixels[index])
    return np.asarray(np.clip(np.floor(pixels + 0.5), 0, 255) if chosen.rounds else pixels, np.float32)


# The source pixels of each new one, and their weights: both are taps x pixels.
_Taps = tuple[np.ndarray, np.ndarray]


def _taps(kernel: str, old: int, new: int) -> _Taps:
    steps = np.arange(new)
    scale = 1 / (new / old)
    if kernel == "nearest":
        index = np.floor(steps * scale)[None]
        weights = np.ones((1, new))
    elif kernel in ("area", "adaptive"):
        start = steps * old / new
        end = (steps + 1) * old / new
        start, end = (np.floor(start), np.ceil(end)) if kernel == "adaptive" else (start, end)
        index = np.floor(start) + np.arange(int(scale) + 2)[:, None]
        weights = np.maximum(np.minimum(index + 1, end) - np.maximum(index, start), 0) / (end - start)
    else:
        centre = _centres(kernel, old, new)
        index = np.floor(centre) + (np.arange(-1, 3) if kernel == "bicubic" else np.arange(2))[:, None]
        apart = np.abs(centre - index)
        weights = _cubic(apart) if kernel == "bicubic" else 1 - apart
    return np.clip(index, 0, old - 1).astype(np.intp), weights.astype(np.float32)


def _centres(kernel: str, old: int, new: int) -> np.ndarray:
    steps = np.arange(new)
    scale = 1 / (new / old)
    if kernel == "shifted":
        return steps * scale
    if kernel == "ends":
        return np.linspace(0, old - 1, new)
    if kernel == "area-growing":
        first = np.floor(steps * scale)
        return first + np.maximum(steps + 1 - (first + 1) * (new / old), 0) % 1
    return (steps + 0.5) * scale - 0.5


def _cubic(x: np.ndarray) -> np.ndarray:
    near = ((_CUBIC_A + 2) * x - (_CUBIC_A + 3)) * x**2 + 1
    return np.where(x <= 1, near, _CUBIC_A * (((x - 5) * x + 8) * x - 4))


def _in_fixed_point(pixels: np.ndarray, rows: _Taps, columns: _Taps) -> np.ndarray:
    """Returns the bilinear resize of bytes as OpenCV computes it, dropping bits after each product."""
    down, across = (np.rint(weights * 2**_FIXED_BITS).astype(np.int32) for _, weights in (rows, columns))
    total = np.zeros((), np.int32)
    for index, weight in zip(rows[0], down, strict=True):
        line = sum(pixels[index][:, i] * w[:, None] for i, w in zip(columns[0], across, strict=True))
        total = total + ((weight[:, None, None] * (line >> 4)) >> 16)
    return ((total + 2) >> 2).astype(np.float32)
