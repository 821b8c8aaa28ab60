"""Says where in a tensor the error lies."""

from __future__ import annotations

import numpy as np

from trtlab.base.tensors import dtype_named
from trtlab.numerics.measure import deviation, incomparable

_MAP_SIDE = 64
_HUGE = 1e12


def pattern_of(values: np.ndarray, expected: np.ndarray, allowed: np.ndarray) -> str:
    """Returns a sentence on where the error exceeds `allowed`, such as that all wrong values are in one channel."""
    if problem := incomparable(values, expected):
        return f"The output {problem}."
    wrong = deviation(values, expected) > allowed
    if not wrong.any():
        return "The error is spread thinly over the tensor."
    share = f"{np.count_nonzero(wrong):,} of {wrong.size:,} values are wrong"
    places = [place for axis in range(wrong.ndim) if (place := _confined(wrong, axis))]
    if not places and (edges := _edges(wrong)):
        places = [edges]
    return f"{share}, all in {' and in '.join(places)}." if places else f"{share}, throughout the tensor."


def error_map(values: np.ndarray, expected: np.ndarray, allowed: np.ndarray) -> np.ndarray | None:
    """Returns the error over the band on the last two axes, at its worst over the others.

    It is shrunk so that one can be kept for each node, and is None for tensors that are empty or differ in shape.
    """
    if values.shape != expected.shape or not values.size:
        return None
    with np.errstate(all="ignore"):
        ratio = np.atleast_2d(np.nan_to_num(deviation(values, expected) / allowed, posinf=_HUGE))
    plane = ratio.reshape(-1, *ratio.shape[-2:]).max(0)
    for axis in (0, 1):
        step = -(-plane.shape[axis] // _MAP_SIDE)
        plane = np.maximum.reduceat(plane, np.arange(0, plane.shape[axis], step), axis)
    return np.minimum(plane, _HUGE).astype(dtype_named("bfloat16"))


def _axis_name(axis: int, rank: int) -> str:
    names = {4: ("batch row", "channel", "row", "column"), 5: ("batch row", "channel", "slice", "row", "column")}
    return names[rank][axis] if rank in names else f"axis {axis}, index"


def _confined(wrong: np.ndarray, axis: int) -> str | None:
    """Returns words for the one place along `axis` that holds all wrong values, or None."""
    hit = np.flatnonzero(wrong.any(tuple(other for other in range(wrong.ndim) if other != axis)))
    length = wrong.shape[axis]
    name = _axis_name(axis, wrong.ndim)
    if len(hit) == 1 and length > 1:
        return f"{name} {hit[0]}"
    if axis == 0 and length > 2 and hit.tolist() == [*range(1, length)]:
        return "the batch rows after the first"
    # A few wrong values may lie anywhere by chance.
    if hit[-1] - hit[0] >= len(hit) or len(hit) > length / 2:
        return None
    things = f"{name}s" if wrong.ndim in (4, 5) else f"positions of axis {axis}"
    if hit[-1] == length - 1:
        return f"the last {len(hit)} {things}"
    return f"the first {len(hit)} {things}" if hit[0] == 0 else None


def _edges(wrong: np.ndarray) -> str | None:
    """Returns words for the edges that hold all wrong values, or None."""
    if wrong.ndim < 3 or min(wrong.shape[2:]) < 3:
        return None
    borders = {"the last row and column": slice(-1), "the border": slice(1, -1)}
    # Each further convolution carries a wrong padding further in.
    for width in range(2, min(wrong.shape[2:]) // 4 + 1):
        borders[f"a border {width} wide"] = slice(width, -width)
    for name, inner in borders.items():
        if not wrong[(slice(None), slice(None), *[inner] * (wrong.ndim - 2))].any():
            return name
    return None
