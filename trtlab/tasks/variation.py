"""Measures a tensor's error against how much its values vary, as a whole and part by part."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from trtlab import thresholds
from trtlab.base.tensors import cast, finite, is_float


class RelativeError(NamedTuple):
    """Root mean square errors, as shares of the reference's variation."""

    whole: float
    worst_part: float


def variation_of(expected: np.ndarray, least: float = 0.0) -> float:
    """Returns the standard deviation of the finite values, or what stands for it where they show none."""
    values = _numbers(expected)
    signal = _is_signal(values)
    if not signal.all():
        values = values[signal]
    size = float(np.abs(values).max(initial=0))
    without_variation = max(size, thresholds.FEW_VALUES_VARIATION)
    if values.size < thresholds.FEW_VALUES or size < thresholds.CANCELLED_SIZE:
        return without_variation
    mean = float(values.mean(dtype=np.float64))
    deviation = size * _root_mean_square((values - mean) / size)
    if deviation < thresholds.CANCELLED_SIZE * size:
        return without_variation
    return max(deviation, thresholds.LEAST_VARIATION * abs(mean), least)


def relative_error(values: np.ndarray, expected: np.ndarray, least: float = 0.0) -> RelativeError:
    """Returns the error of `values`, leaving out a few that jump. `least` is a floor for the variation."""
    if not expected.size:
        return RelativeError(0.0, 0.0)
    variation = variation_of(expected, least)
    got = np.atleast_1d(_numbers(values))
    want = np.atleast_1d(_numbers(expected))
    signal = _is_signal(want)
    with np.errstate(all="ignore"):
        error = np.abs(got - want) / variation
    if not signal.all():
        lowest = want.min(where=signal, initial=0)
        has_surfaced = (want < 0) & (got >= lowest)
        error = np.where(signal, error, np.where(has_surfaced, np.inf, 0))
        want = np.where(signal, want, lowest)
    # Far beyond every limit, and still safe to square.
    error = np.fmin(error, 1e6)
    if error.max() <= thresholds.HARM_ERROR / 100:
        return RelativeError(_root_mean_square(error), float(error.max()))
    centred = finite((want - float(want.mean(dtype=np.float64))) / variation)
    error = _without_jumps(error, float(np.ptp(centred)))
    return RelativeError(_root_mean_square(error), _worst_part(error, centred))


def tensor_harm(values: np.ndarray, expected: np.ndarray, least: float = 0.0) -> str | None:
    """Returns a sentence if the values, or a part of them, are too far from the reference's."""
    error = relative_error(values, expected, least)
    if error.whole > thresholds.HARM_ERROR:
        return f"The values are off by {_share(error.whole)}; the limit is {thresholds.HARM_ERROR:.0%}."
    if error.worst_part > thresholds.HARM_PART_ERROR:
        return (
            f"In a part of the output, the values are off by {_share(error.worst_part)}; "
            f"the limit for a part is {thresholds.HARM_PART_ERROR:.0%}."
        )
    return None


def tie_margin(scores: np.ndarray, are_probabilities: bool) -> float:
    """Returns the difference within which two of these scores are nearly equal."""
    if are_probabilities:
        return thresholds.TIED_PROBABILITY
    return max(thresholds.TIED_LOGIT, thresholds.TIED_VARIATION * variation_of(scores))


def unseen_ties(count: int) -> int:
    """Returns how many of `count` choices may change where the scores behind them cannot be seen."""
    return max(1, math.ceil(thresholds.UNSEEN_TIES_SHARE * count))


def _numbers(array: np.ndarray) -> np.ndarray:
    if is_float(array) and array.itemsize <= 4:
        return cast(array, np.float32)
    return cast(array, np.float64)


def _is_signal(values: np.ndarray) -> np.ndarray:
    """Returns where the values are finite, and no fill value such as a mask's -1e9."""
    signal = np.isfinite(values)
    lowest = values.min(where=signal, initial=0)
    if lowest <= thresholds.FILL_VALUE:
        rest = signal & (values > lowest / 2)
        if np.abs(values).max(where=rest, initial=0) < -lowest / 10 and rest.any():
            return rest
    return signal


def _without_jumps(error: np.ndarray, extent: float) -> np.ndarray:
    """Returns the errors with zero for a few scattered large ones, which a choice between near-ties makes."""
    jumps = error > thresholds.HARM_PART_ERROR
    count = np.count_nonzero(jumps)
    if error.size < thresholds.FEW_VALUES or not 0 < count <= max(1, thresholds.JUMPING_SHARE * error.size):
        return error
    if error.max() > 2 * extent or any(_part_means(jumps, axis).max() > 0.5 for axis in range(error.ndim)):
        return error
    return np.where(jumps, 0, error)


def _worst_part(error: np.ndarray, centred: np.ndarray) -> float:
    """Returns the largest error of a part along any axis. Both arrays are in units of the whole's variation."""
    squared_error = np.square(error)
    squared = np.square(centred)
    worst = 0.0
    for axis in range(error.ndim):
        variance = _part_means(squared, axis) - _part_means(centred, axis) ** 2
        variance = np.maximum(variance, thresholds.HARM_PART_VARIATION**2)
        worst = max(worst, float(np.max(_part_means(squared_error, axis) / variance)))
    return math.sqrt(worst)


def _part_means(array: np.ndarray, axis: int) -> np.ndarray:
    """Returns the mean of each slice along the axis. Small slices are joined with their neighbours."""
    others = tuple(other for other in range(array.ndim) if other != axis)
    means = array.mean(others, dtype=np.float64)
    parts = min(len(means), max(1, array.size // thresholds.HARM_PART_VALUES))
    edges = np.linspace(0, len(means), parts + 1).astype(int)
    return np.add.reduceat(means, edges[:-1]) / np.diff(edges)


def _root_mean_square(array: np.ndarray) -> float:
    flat = array.reshape(-1)
    return math.sqrt(float(np.einsum("i,i->", flat, flat, dtype=np.float64)) / flat.size)


def _share(error: float) -> str:
    if error >= 10:
        return "more than 10 times their standard deviation"
    return f"{error:.0%} of their standard deviation"
