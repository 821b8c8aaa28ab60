"""Finds the call that each of the user's inputs was meant for. Programs warm up, repeat, batch and shuffle."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from trtlab import thresholds
from trtlab.base.tensors import Tensors, cast, digest_of, finite, is_float
from trtlab.feed.watched import padding

# How many values of a tensor its likeness to another is measured on.
_LOOKED_AT = 4096
# Of equally alike calls, the one that keeps the inputs' order is taken.
_FOR_ORDER = 0.02


@dataclass(frozen=True)
class Place:
    """Where one of the user's inputs belongs: a call, or some rows of its batch."""

    sample: int
    call: int
    rows: slice
    # False if the call is only the least unlike of several, and may have been meant for another input.
    is_certain: bool = True


def is_same(got: np.ndarray, right: np.ndarray) -> bool:
    """Returns whether two inputs are equal, apart from what the order of the arithmetic or FP16 changes."""
    return got.shape == right.shape and bool(same_values(got, right).all())


def same_values(got: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Returns, for each element of two inputs of one shape, whether they are the same in the sense of `is_same`."""
    if not is_float(right):
        return got == right
    got, right = cast(got, np.float32), cast(right, np.float32)
    least = thresholds.SAME_INPUT_OF_PEAK * np.abs(finite(right)).max(initial=0)
    return np.isclose(got, right, thresholds.SAME_INPUT, least, equal_nan=True)


def find_places(
    meant: Sequence[Tensors], calls: int, inputs_of: Callable[[int], Tensors], is_limited: bool
) -> list[Place]:
    """Pairs the inputs that the user gave with the calls that the program made.

    Args:
        meant: the user's samples, each of which may hold only some of the model's inputs.
        calls: how many calls there are.
        inputs_of: gives what a call got.
        is_limited: the program made calls that were not recorded, and that may have got the samples that these did not.

    Returns:
        A place for each sample, as far as there are enough; and for a sample that several calls got, each of them.
    """
    names = list(meant[0])
    slots: list[tuple[int, slice]] = []
    got: list[Tensors] = []
    for call in range(calls):
        inputs = inputs_of(call)
        kept = {name: inputs[name] for name in [*names, *padding.masks_in(inputs)] if name in inputs}
        for rows in _rows_of(inputs, meant[0]):
            slots.append((call, rows))
            got.append(rows_in(kept, rows))
    likeness = _likeness(meant, got)
    equal = np.zeros(likeness.shape, bool)
    for sample, slot in np.argwhere(likeness > 1 - _FOR_ORDER):
        right = padding.padded_like(meant[sample], got[slot])
        equal[sample, slot] = all(is_same(array, right[name]) for name, array in got[slot].items() if name in right)

    is_whole = equal.any(axis=1).all()
    filled = np.flatnonzero(equal.any(axis=0))
    # Past some warming up, each recorded call got one of the samples.
    is_right_so_far = is_limited and filled.size > 0 and filled[0] + filled.size == len(slots)
    if is_whole or is_right_so_far:
        return [Place(int(equal[:, slot].argmax()), *slots[slot]) for slot in filled]
    has_choice = is_limited or len({digest_of(tensors) for tensors in got}) != len(meant)
    places = []
    for sample, slot in _assigned(likeness, equal):
        _, rows = slots[slot]
        if rows.stop and not _has_room(got[slot], meant[sample]):
            continue
        is_certain = not has_choice or likeness[sample, slot] > thresholds.ALIKE_INPUTS
        places.append(Place(sample, *slots[slot], bool(is_certain)))
    return places


def _has_room(got: Tensors, meant: Tensors) -> bool:
    """Returns whether some rows of a batch could hold the sample."""
    right = padding.padded_like(meant, got)
    return all(array.shape == right[name].shape for name, array in got.items() if name in right)


def _assigned(likeness: np.ndarray, equal: np.ndarray) -> list[tuple[int, int]]:
    """Returns each sample's slot, where some sample is in none."""
    from scipy.optimize import linear_sum_assignment

    samples, slots = likeness.shape
    # Warming up comes first, so it is the last calls that go with the samples.
    in_order = [(sample, max(slots - samples, 0) + sample) for sample in range(min(samples, slots))]
    lags = len(in_order) > 1 and all(equal[sample - 1, slot] for sample, slot in in_order[1:])
    if lags:
        return in_order
    gain = likeness + equal
    for sample, slot in in_order:
        gain[sample, slot] += _FOR_ORDER
    return [(int(sample), int(slot)) for sample, slot in zip(*linear_sum_assignment(-gain), strict=True)]


def _rows_of(got: Tensors, meant: Tensors) -> list[slice]:
    """Returns the parts of a call's batch that are each as large as a sample, or else one part for all of it."""
    sizes = set()
    fixed = slice(2 if padding.masks_in(got) else 1, None)  # beside a mask, sequences may be of any length
    for name in meant.keys() & got.keys():
        if meant[name].ndim < 2 or meant[name].shape[fixed] != got[name].shape[fixed]:
            return [slice(None)]
        sizes.add((len(meant[name]), len(got[name])))
    step, batch = sizes.pop() if len(sizes) == 1 else (0, 0)
    if not 0 < step < batch:
        return [slice(None)]
    return [slice(start, start + step) for start in range(0, batch - step + 1, step)]


def rows_in(tensors: Tensors, rows: slice) -> Tensors:
    """Returns those rows of a call's inputs."""
    return {name: array[rows] if array.ndim else array for name, array in tensors.items()}


def _likeness(meant: Sequence[Tensors], got: Sequence[Tensors]) -> np.ndarray:
    """Returns, from 0 to 1, how alike each sample is to each slot whatever their scale and layout."""
    names = list(meant[0])
    ours = [_Sketch(tensors, names) for tensors in meant]
    likeness = np.zeros((len(meant), len(got)))
    for slot, tensors in enumerate(got):
        whole = _Sketch(tensors, names)
        may_be_padded = bool(padding.masks_in(tensors))
        for sample, sketch in enumerate(ours):
            columns = padding.columns_of(meant[sample], tensors) if may_be_padded else None
            theirs = whole if columns is None else _Sketch(padding.unpadded(tensors, columns), names)
            likeness[sample, slot] = sketch.likeness(theirs)
    return likeness


class _Sketch:
    """Some values of a sample's largest tensor, in each order that a mistake of layout or channels gives them."""

    def __init__(self, tensors: Tensors, names: Sequence[str]) -> None:
        masks = padding.masks_in(tensors)
        # Of equally large ones the first is taken, and masks are all alike.
        given = sorted((name for name in names if name in tensors), key=masks.__contains__)
        array = max((tensors[name] for name in given), key=np.size, default=np.zeros(0))
        layouts = [array]
        if array.ndim > 2:
            layouts += [np.moveaxis(array, -3, -1), np.moveaxis(array, -1, -3)]
            layouts += [np.flip(array, -3), np.flip(array, -1)]
        self._size = array.size
        self._values = [_standardised(layout.flat[:: array.size // _LOOKED_AT | 1]) for layout in layouts]

    def likeness(self, other: _Sketch) -> float:
        theirs = other._values[0]
        if self._size != other._size:
            return 0.0
        if not (theirs.any() or self._values[0].any()):  # both are constant
            return 1.0
        correlation = max(abs(float(values @ theirs)) for values in self._values)
        by_chance = min(1 - _FOR_ORDER, thresholds.CORRELATION_BEYOND_CHANCE / math.sqrt(theirs.size))
        return correlation if correlation > by_chance else 0.0


def _standardised(values: np.ndarray) -> np.ndarray:
    centred = finite(cast(values, np.float64))
    centred = centred - (centred.mean() if centred.size else 0)
    return centred / (np.linalg.norm(centred) or 1)
