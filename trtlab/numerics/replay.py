"""Decides whether an experiment on the CPU recreates a wrong output."""

from __future__ import annotations

from contextlib import suppress

import numpy as np

from trtlab import thresholds
from trtlab.base.tensors import Tensors, cast, finite, is_float
from trtlab.errors import InputError, NoReference
from trtlab.numerics.band import Band

# How many values of a tensor are compared, and how many its typical size is taken from.
_LOOKED_AT = 50_000
_FOR_SIZE = 4000


def distance(observed: Tensors, other: Tensors) -> float:
    """Returns a quick relative distance between two runs' outputs, which a few huge or NaN values cannot dominate."""
    total = 0.0
    for name in observed.keys() & other.keys():
        if observed[name].shape != other[name].shape:
            total += 1.0
        elif observed[name].size:
            step = (observed[name].size // _LOOKED_AT) | 1
            a, b = (cast(side[name].reshape(-1)[::step], np.float64) for side in (observed, other))
            with np.errstate(all="ignore"):
                apart = np.abs(a - b) / (np.abs(a) + np.abs(b) + _typical(a, b))
            same = (a == b) | (np.isnan(a) & np.isnan(b))
            total += float(np.mean(np.where(same, 0, np.nan_to_num(apart, nan=1)) ** 2))
    return total**0.5


def recreates(band: Band, wrong: Tensors, right: Tensors, slack: Tensors | None = None) -> bool:
    """Returns whether `wrong` is what `band`'s graph and input give, and far more like that than like `right`."""
    with suppress(InputError, NoReference):
        gap = distance(wrong, right)
        near = distance(wrong, band.expected) <= thresholds.REPLAY_CLOSER * gap and distance(band.expected, right) > 0
        return near and band.judge(wrong, slack).inside
    return False


def slack_anywhere(slack: Tensors) -> Tensors:
    """Returns each output's largest slack, which holds wherever its values were moved to."""
    return {name: np.asarray(array.max(initial=0)) for name, array in slack.items()}


def fits_as_well(rival: float, best: float) -> bool:
    """Returns whether two replays' distances to the wrong output are too alike to tell the replays apart."""
    return rival <= thresholds.CLEARLY_CLOSER * best + thresholds.SAME_DISTANCE


def share_explained(left: float) -> str:
    """Returns words for how much a replay explains that leaves the share `left` of the distance."""
    return f"{min(0.99, 1 - left):.0%} of the difference"


def is_rescaled(wrong: Tensors, right: Tensors, within: float) -> bool:
    """Returns whether a scale and an offset for each channel bring `right` about `within` of `wrong`."""
    return fits_as_well(distance(wrong, rescaled_to(wrong, right)), within)


def rescaled_to(wrong: Tensors, right: Tensors) -> Tensors:
    """Returns `right` under the scale and the offset for each channel that bring it nearest to `wrong`."""
    imitated = dict(right)
    for name in [name for name in wrong if is_float(right[name]) and wrong[name].shape == right[name].shape]:
        x, y = (finite(cast(side[name], np.float64)) for side in (right, wrong))
        has_channels = x.ndim > 2 and x.size >= thresholds.FITTED_CHANNEL_VALUES * x.shape[1]
        others = tuple(axis for axis in range(x.ndim) if axis != 1 or not has_channels)
        x = x - x.mean(others, keepdims=True)
        middle = y.mean(others, keepdims=True)
        slope = (x * y).sum(others, keepdims=True) / ((x * x).sum(others, keepdims=True) + thresholds.AS_GOOD_AS_ZERO)
        imitated[name] = middle + slope * x
    return imitated


def _typical(a: np.ndarray, b: np.ndarray) -> float:
    """Returns the usual magnitude of the values in both arrays."""
    sizes = np.abs(np.concatenate([a[:: a.size // _FOR_SIZE | 1], b[:: b.size // _FOR_SIZE | 1]]))
    sizes = sizes[np.isfinite(sizes) & (sizes > thresholds.AS_GOOD_AS_ZERO)]
    # Most of a saturated output is next to nothing, where activations are approximated and no two runtimes agree.
    return max(float(np.median(sizes)), thresholds.SATURATED_SHARE * min(1.0, sizes.max())) if sizes.size else 1.0
