"""A rough test for ties, from a sample of other choices. It serves where the choices cannot all be listed."""

from __future__ import annotations

import math

import numpy as np

from trtlab import thresholds
from trtlab.base.tensors import cast, finite, is_float
from trtlab.numerics.choices.ties import Tie
from trtlab.numerics.decisions import MOST_RIVALS
from trtlab.numerics.measure import beyond, deviation, ratio_of, relative_norm


class Hull:
    """The span of each element of one output over other choices, and their rows if the output is a list."""

    def __init__(self, expected: np.ndarray, spread: np.ndarray, listed: bool, blended: bool) -> None:
        self._expected = expected
        self._spread = spread
        self._blended = blended
        self._low, self._high = (np.array(expected, np.float32 if is_float(expected) else np.int64) for _ in range(2))
        self._lists: list[np.ndarray] | None = [] if listed else None
        self._whole_lists = [expected]
        self._flips = False
        self._tried = 0

    def add(self, other: np.ndarray, whole: bool) -> None:
        """Takes in the output under one other choice. `whole` says that a run could give it just so, order and all."""
        self._tried += 1
        if self._lists is not None:
            self._lists.append(other)
            self._whole_lists += [other] if whole else []
        if other.shape != self._expected.shape:
            self._flips = True
            return
        jumped = deviation(other, self._expected) > thresholds.ELEMENT_FACTOR * self._spread
        self._flips |= bool(jumped.any())
        np.fmin(self._low, other, out=self._low, where=jumped, casting="unsafe")
        np.fmax(self._high, other, out=self._high, where=jumped, casting="unsafe")

    def judge(self, values: np.ndarray, slack: np.ndarray | float = 0.0) -> Tie:
        """Returns how the values compare with the nearest output that ties make possible."""
        if not self._flips or any(self._is_disordered(values, axis, slack) for axis in self._list_axes(values)):
            return Tie(math.inf)
        ratio = np.inf
        if values.shape == self._expected.shape:
            nearest = np.clip(cast(values, self._low.dtype), self._low, self._high)
            nearest = np.where(np.isnan(cast(nearest, np.float32)), self._expected, nearest)
            # Where flips are summed, or there are too many to try, others reach past the ones that were tried.
            sampled = self._blended or self._tried > MOST_RIVALS
            reach = np.subtract(self._high, self._low) / thresholds.ELEMENT_FACTOR if sampled else 0
            ratio = ratio_of(beyond(deviation(values, nearest), slack), np.asarray(self._spread + reach, np.float32))
        if any(self._same_rows(values, axis, slack) for axis in self._list_axes(values)):
            return Tie(min(ratio, 1.0))
        # A row that lies between two possible rows is not thereby possible, so the span proves nothing of a list.
        if self._lists is not None and not self._blended:
            return Tie(ratio, math.inf)
        return Tie(ratio, self._width())

    def _width(self) -> float:
        """Returns the hull's relative width. Integers may be labels or amounts, so the narrower reading counts."""
        sides = self._high, self._low, self._expected
        readings = sides, [cast(side, np.float32) for side in sides]
        return min(relative_norm(finite(deviation(high, low)), expected) for high, low, expected in readings)

    def _is_disordered(self, values: np.ndarray, axis: int, slack: np.ndarray | float) -> bool:
        """Returns whether a row is repeated, or a column is out of order, where that is so in no emulated run."""
        seen = _rows(values, axis)
        expected = _rows(self._expected, axis)
        lists = [_rows(other, axis) for other in self._whole_lists if axis in self._list_axes(other)]
        if min(len(seen), len(expected)) < thresholds.ORDERED_ROWS or len(lists) < 2:
            return False
        varied = np.array([len(np.unique(column)) >= thresholds.ORDERED_ROWS for column in expected.T], bool)
        if varied.sum() >= thresholds.DISTINCT_ROW_COLUMNS and _repeats(seen) and not any(map(_repeats, lists)):
            return True
        falling = varied & np.all([np.all(np.diff(rows, axis=0) <= 0, 0) for rows in lists], 0)
        play = 2 * (_rows(self._spread, axis).max(0) + np.max(slack))
        return bool(np.any((seen > np.minimum.accumulate(seen) + play)[:, falling]))

    def _list_axes(self, values: np.ndarray) -> list[int]:
        """Returns the axes along which the values may be a list, since all their other sizes are right."""
        expected = self._expected
        if not self._lists or values.ndim != expected.ndim:
            return []
        return [
            a for a in range(values.ndim) if np.array_equal(np.delete(values.shape, a), np.delete(expected.shape, a))
        ]

    def _same_rows(self, values: np.ndarray, axis: int, slack: np.ndarray | float) -> bool:
        """Returns whether the values are a list that the other choices allow.

        Every row must be one that some choice gives, and be there no more often. Every row that all choices give must
        be there, and rows that no choice moves must be in their place.
        """
        from scipy.spatial import KDTree

        lists = [self._expected, *(other for other in self._lists or [] if axis in self._list_axes(other))]
        lengths = [other.shape[axis] for other in lists]
        if not (values.size and self._expected.size):
            return min(lengths) <= values.shape[axis] <= max(lengths)
        unit = thresholds.ELEMENT_FACTOR * (_rows(self._spread, axis).max(0) + np.max(slack)) + 1e-9
        seen, *possible = (_rows(array, axis) / unit for array in [values, *lists])
        if not min(lengths) <= len(seen) <= max(lengths) or not all(np.isfinite(a).all() for a in [seen, *possible]):
            return False

        def among(needles: np.ndarray, haystack: np.ndarray) -> np.ndarray:
            return KDTree(haystack).query(needles, p=np.inf)[0] <= 1

        certain = np.logical_and.reduce([among(possible[0], other) for other in possible])
        shared = min(lengths)
        moved = np.logical_or.reduce([np.abs(o[:shared] - possible[0][:shared]).max(1) > 1 for o in possible])
        in_place = np.all(np.abs(seen[:shared] - possible[0][:shared])[~moved] <= 1)
        if not (in_place and among(seen, np.concatenate(possible)).all() and among(possible[0][certain], seen).all()):
            return False
        distinct, counts = np.unique(seen, axis=0, return_counts=True)
        whole = [_rows(other, axis) / unit for other in self._whole_lists if axis in self._list_axes(other)]
        room = [KDTree(other).query_ball_point(distinct, 1, p=np.inf, return_length=True) for other in whole]
        return bool(np.all(counts <= np.max(room, 0, initial=1)))


def _rows(array: np.ndarray, axis: int) -> np.ndarray:
    width = int(np.prod(np.delete(array.shape, axis)))
    return np.moveaxis(cast(array, np.float64), axis, 0).reshape(array.shape[axis], width)


def _repeats(rows: np.ndarray) -> bool:
    return len({row.tobytes() for row in rows}) < len(rows)
