"""Holds one tensor's error against the emulated error: element by element, slice by slice, and as a whole."""

from __future__ import annotations

import math

import numpy as np

from trtlab import thresholds
from trtlab.base.number_formats import FORMATS, FP32, HALVES
from trtlab.base.tensors import cast, finite, is_float, shape_text
from trtlab.result import Comparison, Level

_BLOCK = 2**20


def deviation(values: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Returns the absolute difference: zero where both hold the same NaN or infinity, infinite where only one does."""
    if not (is_float(values) or is_float(expected)):
        return np.asarray(values != expected, np.float32)
    # FP32 cannot tell large indices apart.
    wide = np.float32 if is_float(expected) else np.float64
    with np.errstate(all="ignore"):
        error = np.subtract(cast(values, wide), cast(expected, wide), out=np.empty(values.shape, np.float32))
    np.abs(error, out=error)
    undefined = np.isnan(error)
    if undefined.any():
        same = (values == expected) | (np.isnan(cast(values, np.float32)) & np.isnan(cast(expected, np.float32)))
        error[undefined] = np.where(same, 0, np.inf)[undefined]
    return error


def beyond(error: np.ndarray, slack: np.ndarray | float) -> np.ndarray:
    """Returns the part of the error that `slack`, the loss in printing, does not explain."""
    return np.asarray(np.maximum(error - slack, 0), np.float32) if np.any(slack) else error


def unit_of(peak: np.ndarray | float, expected: np.ndarray, dtype: str | None, precision: str) -> np.ndarray:
    """Returns the spread of an output of any `dtype`, from an engine that computes in `precision`."""
    if not is_float(expected):
        return np.full(expected.shape, 1e-9, np.float32)
    peak = np.asarray(np.maximum(peak, finite(np.abs(expected, dtype=np.float32) * np.float32(thresholds.FP32_FLOOR))))
    return spread_of(peak, expected, None if precision == "fp32" else dtype, FORMATS[precision].absolute_error)


def spread_of(peak: np.ndarray, expected: np.ndarray, dtype: str | None, absolute: float) -> np.ndarray:
    """Returns the spread of each element of a float tensor.

    A few draws can miss by chance, so an element gets at least the usual error of its quietest slice.

    Args:
        peak: The largest error that the draws showed in each element.
        expected: The reference's values.
        dtype: The type that the tensor is stored in.
        absolute: The most that an element may get from values of another magnitude. That keeps a score beside box
            coordinates to its own scale.
    """
    number = next((row for row in HALVES if row.numpy == dtype), FP32)
    spread = finite(peak)
    size = finite(np.abs(cast(expected, np.float32)))
    apart = _far_above_the_rest(size)
    if apart is not None:
        spread = np.where(apart, np.float32(_usual(spread[~apart])), spread)
    usual = _usual(spread)
    floor = np.full(peak.shape, usual, np.float32)
    for others in _slicings(peak.shape):
        np.minimum(floor, spread.mean(others, keepdims=True), out=floor)
    # Values up to 1 may be scores beside far larger coordinates, so they get no more than an activation loses.
    least = thresholds.QUIETEST_SHARE * usual
    np.maximum(floor, np.float32(min(least, max(number.epsilon / 8, FP32.absolute_error))), out=floor)
    np.maximum(floor, np.float32(least), out=floor, where=size > 1)
    floor[expected == 0] = usual  # clamped by a ReLU, which an engine may just clear
    if usual > absolute:
        limit = _error_of_peers(finite(peak), size)
        np.minimum(floor, np.maximum(limit, np.float32(absolute), out=limit), out=floor)
        del limit
    np.maximum(peak, floor, out=floor)
    size *= np.float32(number.epsilon / 4)
    floor += size
    floor += np.float32(max(number.smallest_subnormal, thresholds.AS_GOOD_AS_ZERO))
    return floor


def ratio_of(error: np.ndarray, spread: np.ndarray) -> float:
    """Returns the error over the band, by the worst of an element, a slice and the whole. Above 1 is outside."""
    if not error.size:
        return 0.0
    scaled = _scaled(error, spread)
    worst = float(scaled.max()) / thresholds.ELEMENT_FACTOR
    if worst > 1e12:
        return worst
    np.square(scaled, out=scaled)
    for others in _slicings(error.shape):
        worst = max(worst, math.sqrt(scaled.mean(others).max()) / thresholds.SLICE_FACTOR)
    whole = thresholds.WHOLE_FACTOR + (thresholds.ELEMENT_FACTOR - thresholds.WHOLE_FACTOR) / math.sqrt(error.size)
    return max(worst, math.sqrt(scaled.mean()) / whole)


def without_rare(error: np.ndarray, spread: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Returns the error without the few saturated values that quantising tips although no draw did.

    They may err as much as any value of their kind.
    """
    beyond = error > thresholds.SLICE_FACTOR * spread
    is_score = np.abs(expected) <= 1
    largest = np.where(is_score, spread.max(initial=0, where=is_score), spread.max(initial=0, where=~is_score))
    rare = beyond & (error <= thresholds.TIPPED_FACTOR * largest)
    return (
        np.where(rare, np.float32(0), error)
        if np.count_nonzero(rare) <= thresholds.TIPPED_SHARE * error.size
        else error
    )


def with_outliers_damped(error: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """Returns the error with the values beyond their band scaled down, if they are very few."""
    is_beyond = error > np.float32(thresholds.ELEMENT_FACTOR) * spread
    if not 0 < np.count_nonzero(is_beyond) <= thresholds.OUTLIER_SHARE * error.size:
        return error
    return np.where(is_beyond, error / np.float32(thresholds.OUTLIER_FACTOR), error)


def relative_norm(error: np.ndarray, expected: np.ndarray) -> float:
    """Returns the norm of the error over that of the expected values or, for integers, the share that differ.

    A tensor of zeros has no size of its own, so its error is measured against a tensor of ones.
    """
    if not is_float(expected):
        return float(np.count_nonzero(error) / max(1, error.size))
    size = _norm(finite(cast(expected, np.float32)))
    return _norm(error) / (size or math.sqrt(max(1, error.size)))


def relative_error(values: np.ndarray, expected: np.ndarray) -> float:
    """Returns the relative error of a tensor, which is infinite if it has another shape."""
    if values.shape != expected.shape:
        return math.inf
    return relative_norm(deviation(values, expected), expected)


def relative_band(spread: np.ndarray, expected: np.ndarray) -> float:
    """Returns the relative error that a whole tensor of floats may have."""
    return thresholds.WHOLE_FACTOR * relative_norm(finite(spread), expected)


def incomparable(values: np.ndarray, expected: np.ndarray) -> str | None:
    """Returns why the values cannot be held against the expected ones at all, or None if they can."""
    if values.shape != expected.shape:
        return f"has the shape {shape_text(values.shape)} where {shape_text(expected.shape)} is right"
    if has_lost_fractions(values, expected):
        return f"holds {values.dtype} where the model gives floating point"
    return None


def has_lost_fractions(values: np.ndarray, expected: np.ndarray) -> bool:
    """Returns whether `values` are integers where the model gives fractions. A mask of 0.0 and 1.0 has none."""
    if values.dtype.kind not in "iub" or not is_float(expected):
        return False
    with np.errstate(invalid="ignore"):
        return not np.all(np.abs(expected - np.rint(expected)) <= FP32.absolute_error)


def describe(
    name: str, level: Level, ratio: float, values: np.ndarray, expected: np.ndarray, spread: np.ndarray
) -> Comparison:
    """Returns the comparison of one output, with the figures that the page shows."""
    if not values.size:
        return Comparison(name, level, ratio)
    error = deviation(values, expected)
    scaled = _scaled(error, spread)
    worst = np.unravel_index(int(scaled.argmax()), error.shape)
    outside = int(np.count_nonzero(scaled > thresholds.ELEMENT_FACTOR))
    del scaled
    return Comparison(
        name,
        level,
        ratio,
        _not_finite(values, error) if level == "outside" else None,
        relative_error=relative_norm(error, expected),
        relative_band=relative_band(spread, expected) if is_float(expected) else 0.0,
        outside=outside,
        size=error.size,
        worst_index=[int(position) for position in worst],
        worst_error=float(error[worst]) if is_float(expected) else abs(float(values[worst]) - float(expected[worst])),
        worst_allowed=thresholds.ELEMENT_FACTOR * float(spread[worst]),
    )


def _not_finite(values: np.ndarray, error: np.ndarray) -> str | None:
    """Returns words for the values that are NaN or infinite on one side only, or None if there are none."""
    count = np.count_nonzero(np.isinf(error))
    if not count:
        return None
    # Output buffers are filled with set bits, a NaN that no arithmetic produces.
    bits = np.ascontiguousarray(values).view(f"u{values.itemsize}")
    if unwritten := np.count_nonzero(bits == np.iinfo(bits.dtype).max):
        return f"has {unwritten:,} values that were never written"
    return f"has {count:,} values that are NaN or infinite on one side only"


def _scaled(error: np.ndarray, spread: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        scaled = np.divide(error, spread, out=np.empty(error.shape, np.float32))
    scaled[np.isnan(scaled)] = 0
    return scaled


def _slicings(shape: tuple[int, ...], least: int = thresholds.SLICE_ELEMENTS) -> list[tuple[int, ...]]:
    """Returns, for each axis whose slices are large enough to average, the other axes."""
    size = math.prod(shape)
    axes = [axis for axis, length in enumerate(shape) if length > 1 and size // length >= least]
    return [tuple(other for other in range(len(shape)) if other != axis) for axis in axes]


def _norm(array: np.ndarray) -> float:
    flat = np.reshape(array, -1)
    return math.sqrt(float(np.einsum("i,i->", flat, flat, dtype=np.float64)))


def _usual(errors: np.ndarray) -> float:
    """Returns the mean of the errors that are not zero."""
    return float(errors.sum(dtype=np.float64)) / max(1, int(np.count_nonzero(errors)))


def _error_of_peers(peak: np.ndarray, size: np.ndarray) -> np.ndarray:
    """Returns the most error that each element's own draws, and values like it, give reason to expect."""
    moved = peak > size * np.float32(thresholds.FP32_FLOOR)
    octave = (np.ascontiguousarray(size).view(np.int32).reshape(size.shape) >> 23).astype(np.uint8)
    by_octave = _usual_by_octave(peak, octave, moved)
    limit = np.asarray(by_octave[octave])
    np.maximum(limit, thresholds.OWN_SHORTFALL * peak, out=limit, where=moved)
    # A value that no draw moved is clamped or exact. Only its row, column or channel tells what it might have been.
    still = ~moved
    if still.any():
        limit[still & (size == 0)] = np.inf
        for others in _slicings(size.shape, least=1):
            largest = np.where(size.any(others, keepdims=True), peak.max(others, keepdims=True), np.float32(np.inf))
            np.minimum(limit, thresholds.OWN_SHORTFALL * largest, out=limit, where=still)
        np.maximum(limit, (thresholds.QUIETEST_SHARE * by_octave)[octave], out=limit, where=still)
    return limit


def _usual_by_octave(peak: np.ndarray, octave: np.ndarray, moved: np.ndarray) -> np.ndarray:
    """Returns, for each of FP32's exponents, the error to expect of values near it."""
    totals, counts = np.zeros((2, 256))
    # In blocks, since bincount makes copies of eight bytes an element.
    blocks = (np.array_split(array.reshape(-1), 1 + peak.size // _BLOCK) for array in (peak, octave, moved))
    for errors, octaves, counted in zip(*blocks, strict=True):
        totals += np.bincount(octaves[counted], errors[counted], 256)
        counts += np.bincount(octaves[counted], minlength=256)
    totals, counts = (np.convolve(sums, np.ones(2 * thresholds.PEER_OCTAVES + 1), "same") for sums in (totals, counts))
    return cast(thresholds.PEERS_SHORTFALL * totals / np.maximum(counts, 1), np.float32)


def _far_above_the_rest(size: np.ndarray) -> np.ndarray | None:
    """Returns which values are far above the rest, or None.

    The last digits of a mask's -1e9 would otherwise excuse any error in the others.
    """
    if size.max(initial=0) < 2**thresholds.GAP_OCTAVES:
        return None
    octaves = np.flatnonzero(np.bincount(np.frexp(np.maximum(size[size > 0], 1))[1]))
    gaps = np.flatnonzero(np.diff(octaves) > thresholds.GAP_OCTAVES)
    return size >= 2.0 ** octaves[gaps[0]] if gaps.size else None
