"""Whether a wrong output says enough for a replay that gives it to count as proof."""

from __future__ import annotations

import numpy as np

from trtlab import thresholds
from trtlab.base.tensors import Tensors, cast, is_float
from trtlab.numerics.band import Band
from trtlab.numerics.measure import deviation

_LOOKED_AT = 50_000
# Stands for infinity and NaN, beyond what FP32 holds.
_HUGE = 1e40


def could_be_chance(band: Band, wrong: Tensors, tries: int, slack: Tensors | None = None, freedom: int = 0) -> bool:
    """Returns whether a guess could have given the wrong outputs by luck.

    That happens with a single score, and with empty, saturated and binary outputs, where most faults end alike.

    Args:
        band: The band of the right outputs.
        wrong: The outputs that a replay gave again.
        tries: How many guesses were made.
        slack: For each output, the error that printing it may have caused.
        freedom: How many numbers the guess has fitted. It hits as many values for nothing.
    """
    allowed = band.allowed()
    luck = float(tries)
    odds = [np.empty(0)]
    for name in wrong.keys() & allowed.keys():
        values = wrong[name]
        expected = band.expected[name]
        lost = (slack or {}).get(name, 0.0)
        if values.shape == expected.shape:
            of_labels, of_each = _luck(values, deviation(values, expected), allowed[name] + lost, is_float(expected))
            luck *= of_labels
            odds.append(of_each)
        else:  # with nothing to hold each value against, it counts as a label does
            luck *= thresholds.LUCKY_LABEL ** max(0, len(_distinct(values)) - 1)
    not_fitted = np.sort(np.concatenate(odds))[freedom:]
    return luck * float(not_fitted.prod()) > thresholds.BELIEVED_LUCK


def is_coarse(outputs: Tensors) -> bool:
    """Returns whether the outputs hold so few different values that unrelated faults may well give the same."""
    return sum(len(_distinct(np.round(_tamed(array), 4))) for array in outputs.values()) < thresholds.TELLING_VALUES


def _luck(values: np.ndarray, error: np.ndarray, allowed: np.ndarray, continuous: bool) -> tuple[float, np.ndarray]:
    """Returns the odds of hitting all the values that are as good as labels, and the odds of each of the others."""
    values, error, allowed = (array.reshape(-1) for array in (_tamed(values), error, allowed))
    outside = error > allowed
    # Activations saturate at these, and overflow ends in no number at all, whatever went wrong before.
    ends = (np.abs(values) == _HUGE) | (np.abs(values) <= allowed) | (np.abs(np.abs(values) - 1) <= allowed)
    labels = ends | (not continuous)
    # A guess lands about as far off as a wrong value is, and hits if that is within the band of it. A value that
    # is repeated is hit once.
    telling = np.flatnonzero(outside & ~labels)[:_LOOKED_AT]
    telling = telling[np.unique(values[telling], return_index=True)[1]]
    if len(telling) == 1 and np.count_nonzero(values == values[telling]) == values.size > 1:
        return 1.0, np.empty(0)  # a dead layer gives one value throughout, whatever killed it
    # Labels tell by their pattern, so only as far as they differ from the commonest.
    levels = np.rint(values[labels]) if continuous else values[labels]
    counts = np.unique(levels, return_counts=True)[1]
    unusual = values.size - int(counts.max(initial=0))
    return thresholds.LUCKY_LABEL ** min(unusual, int(np.count_nonzero(outside & labels))), allowed[telling] / error[
        telling
    ]


def _tamed(array: np.ndarray) -> np.ndarray:
    """Returns the array in FP64, with a huge number for NaN and infinity."""
    return np.nan_to_num(cast(array, np.float64), nan=_HUGE, posinf=_HUGE, neginf=-_HUGE)


def _distinct(array: np.ndarray) -> np.ndarray:
    """Returns the different values in a sample of the array."""
    return np.unique(cast(array.reshape(-1)[:: array.size // _LOOKED_AT | 1], np.float64))
