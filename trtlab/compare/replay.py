"""Decides whether an experiment on the CPU recreates a wrong output."""

from __future__ import annotations

from contextlib import suppress

import numpy as np

from trtlab.base.tensors import Tensors, cast
from trtlab.compare.band import Band
from trtlab.compare.measure import AS_GOOD_AS_ZERO
from trtlab.errors import InputError, NoReference

# A replay must close most of the distance, or a wide band alone would let any guess pass.
CLOSER = 0.35
_LOOKED_AT = 50_000
_CLEARLY_CLOSER, _SAME_DISTANCE = 2.0, 1e-6


def distance(observed: Tensors, other: Tensors) -> float:
    """A quick relative distance that a few huge or undefined values cannot dominate."""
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
    """Whether `wrong` is what `band`'s graph and input give, and far more like that than like `right`."""
    with suppress(InputError, NoReference):
        gap = distance(wrong, right)
        near = distance(wrong, band.expected) <= CLOSER * gap and distance(band.expected, right) > 0
        return near and band.judge(wrong, slack).inside
    return False


def slack_anywhere(slack: Tensors) -> Tensors:
    """Values that were moved about keep the largest slack of any place."""
    return {name: np.asarray(array.max(initial=0)) for name, array in slack.items()}


def fits_as_well(rival: float, best: float) -> bool:
    """From two replays' distances to the wrong output: whether it fails to tell them apart."""
    return rival <= _CLEARLY_CLOSER * best + _SAME_DISTANCE


def _typical(a: np.ndarray, b: np.ndarray) -> float:
    sizes = np.abs(np.concatenate([a, b]))
    sizes = sizes[np.isfinite(sizes) & (sizes > AS_GOOD_AS_ZERO)]
    return float(np.median(sizes)) if sizes.size else 1.0
