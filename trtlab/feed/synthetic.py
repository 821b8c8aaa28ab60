"""Inputs that trtlab makes up: random ones, and relatives of the user's."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np

from trtlab.base.tensors import Spec, Tensors, cast, is_float
from trtlab.errors import InputError
from trtlab.formats.loaded import check_size

_BATCH = 1
_SIDE = 64


def random_feeds(specs: Sequence[Spec], seed: int) -> Tensors:
    """Returns seeded inputs: floats from 0 to 1, and integers that are valid almost anywhere."""
    random = np.random.default_rng(seed)
    feeds = {}
    for spec in specs:
        if spec.shape is None:
            raise InputError(f"The shape of {spec.name} is unknown. Give --input, or --shapes {spec.name}:1x3x224x224.")
        shape = [size if isinstance(size, int) else _usual_size(axis) for axis, size in enumerate(spec.shape)]
        dtype = np.dtype(spec.dtype)
        check_size(f"Input {spec.name}", math.prod(shape) * dtype.itemsize)
        values = random.random(shape, np.float32)
        if "float" not in dtype.name:
            # Integers of image shape are pixels. Others are indices or masks, for which 0 and 1 are always valid.
            values = np.floor(values * (128 if len(shape) >= 4 and dtype.kind != "b" else 2))
        feeds[spec.name] = cast(values, dtype)
    return feeds


def relatives(feeds: Tensors, count: int, seed: int = 1) -> list[Tensors]:
    """Returns inputs like `feeds` and within their range, but shifted, mirrored and with a little noise."""
    random = np.random.default_rng(seed)
    return [{name: _relative(array, random) for name, array in feeds.items()} for _ in range(count)]


def resized(feeds: Tensors, shapes: Mapping[str, Sequence[int]]) -> Tensors:
    """Returns the feeds at other shapes: cropped, or continued by repeating."""
    result = dict(feeds)
    for name in shapes.keys() & feeds.keys():
        for axis, size in enumerate(shapes[name]):
            if result[name].shape[axis] != size:
                result[name] = np.take(result[name], np.arange(size), axis, mode="wrap")
    return result


def _usual_size(axis: int) -> int:
    return _BATCH if axis == 0 else _SIDE


def _relative(array: np.ndarray, random: np.random.Generator) -> np.ndarray:
    # Small tensors are sizes, boxes or switches, which stop being valid when disturbed.
    if not isinstance(array, np.ndarray) or array.size <= 8:
        return array
    axes = [axis for axis, size in enumerate(array.shape) if size > 4]
    if not axes and is_float(array):
        axes = [array.ndim - 1]
    moved = array
    for axis in axes:
        if random.choice([False, True]):
            moved = np.flip(moved, axis)
        moved = np.roll(moved, random.integers(1, 64), axis)
    values = cast(moved, np.float32)
    if is_float(array) and np.isfinite(values).all() and not np.array_equal(values, np.rint(values)):
        noisy = values + 0.05 * values.std() * random.standard_normal(values.shape, np.float32)
        moved = cast(np.clip(noisy, values.min(), values.max()), array.dtype)
    return np.ascontiguousarray(moved)
