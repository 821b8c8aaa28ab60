"""Tells whether an output is a list, as TopK and NMS give, in which only near-ties have changed rows."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from trtlab import thresholds
from trtlab.base.tensors import Tensors, cast, finite, is_float
from trtlab.tasks.task import are_probabilities
from trtlab.tasks.variation import tensor_harm, tie_margin, unseen_ties

# Floats are compared row against row, which is too slow for more values than this.
_MOST_FLOATS = 10**6
# Without scores, fewer floats than this do not tell a row from its neighbours, and more are features, not a record.
_RECORD_WIDTHS = range(3, 9)


def is_same_list(name: str, outputs: Tensors, expected: Tensors) -> bool:
    """Returns whether the output holds the reference's rows, but for their order and for near-ties."""
    got = outputs[name]
    want = expected[name]
    if got.ndim != want.ndim or (is_float(want) and want.size > _MOST_FLOATS):
        return False
    # The last axes of an image or a volume are no list.
    for axis in range(want.ndim if want.ndim <= 3 else 2):
        if np.delete(got.shape, axis).tolist() != np.delete(want.shape, axis).tolist():
            continue
        ours = _as_lists(got, axis)
        theirs = _as_lists(want, axis)
        scores = next(_ranking_scores(name, axis, outputs, expected), None)
        if scores is not None and tensor_harm(*_common_ranks(*scores), _least_variation(scores[1])):
            continue
        matches = (
            _rows_match(ours[index], theirs[index], is_float(want), None if scores is None else scores[1][index])
            for index in range(len(theirs))
        )
        if all(matches):
            return True
    return False


def _as_lists(array: np.ndarray, axis: int) -> np.ndarray:
    """Returns the array as list x row x column, with the rows along `axis`."""
    shape = (math.prod(array.shape[:axis]), array.shape[axis], math.prod(array.shape[axis + 1 :]))
    return finite(cast(array, np.float64)).reshape(shape)


def _ranking_scores(
    name: str, axis: int, outputs: Tensors, expected: Tensors
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields both sides of each column, of any output, that falls from row to row. Each is list x row."""
    got_shape = outputs[name].shape[: axis + 1]
    want_shape = expected[name].shape[: axis + 1]
    lists = math.prod(want_shape[:-1])
    if want_shape[-1] < 3 or not (lists and got_shape[-1]):
        return
    for other, want in expected.items():
        got = outputs.get(other)
        columns, rest = divmod(want.size, math.prod(want_shape))
        if got is None or not is_float(want) or rest or got.size != columns * math.prod(got_shape):
            continue
        if not 0 < columns <= _RECORD_WIDTHS[-1]:
            continue
        ours = cast(got, np.float64).reshape(lists, -1, columns)
        theirs = cast(want, np.float64).reshape(lists, -1, columns)
        steps = np.diff(theirs, axis=1)
        for column in np.flatnonzero((steps <= 0).all((0, 1)) & (steps < 0).any((0, 1))):
            yield ours[..., column], theirs[..., column]


def _common_ranks(got: np.ndarray, want: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    length = min(got.shape[1], want.shape[1])
    return got[:, :length], want[:, :length]


def _least_variation(scores: np.ndarray) -> float:
    """Returns the variation at which an error counts from where scores are no longer nearly equal."""
    return tie_margin(scores, are_probabilities(scores)) / thresholds.HARM_ERROR


def _rows_match(got: np.ndarray, want: np.ndarray, floats: bool, scores: np.ndarray | None) -> bool:
    """Returns whether two lists, each row x column, hold the same rows. `scores` are the reference's."""
    if not (got.size and want.size):
        return max(len(got), len(want)) <= 1
    is_resized = len(got) != len(want)
    if scores is None and not is_resized and not _has_distinct_rows(want, floats):
        return False
    if scores is not None and want.shape[1] > 1:
        others = (want != scores[:, None]).any(0)
        got = got[:, others]
        want = want[:, others]
    if not want.size:
        return False
    kept, places = _found_among(want, got, floats)
    known, _ = _found_among(got, want, floats)
    gone = ~kept
    if scores is not None:
        gone &= scores - scores[-1] > tie_margin(scores, are_probabilities(scores))
        # The rows that left at the end of the list make room for as many others.
        new = np.count_nonzero(~known) - np.count_nonzero(~kept & ~gone)
        return bool(kept.mean() >= 0.5 and max(np.count_nonzero(gone), new) <= unseen_ties(len(want)))
    if floats and not is_resized and not _has_swapped(places, kept):
        # Nothing shows that it is a list, so only one short record may have been replaced.
        return want.shape[1] in _RECORD_WIDTHS and len(want) >= thresholds.FEW_VALUES and gone.sum() == 1
    return bool(max(np.count_nonzero(gone), np.count_nonzero(~known)) <= unseen_ties(len(want)))


def _has_swapped(places: np.ndarray, kept: np.ndarray) -> bool:
    """Returns whether a row has taken the place of one that left it, and is not merely like its neighbour."""
    left = places != np.arange(len(places))
    return bool(left[places[kept & left]].any())


def _has_distinct_rows(rows: np.ndarray, floats: bool) -> bool:
    """Returns whether a row can be known by its values, as an index or a box can and a label cannot."""
    if floats and rows.shape[1] < _RECORD_WIDTHS[0]:
        return False
    return len(rows) > 1 and len(np.unique(rows, axis=0)) == len(rows)


def _found_among(rows: np.ndarray, others: np.ndarray, floats: bool) -> tuple[np.ndarray, np.ndarray]:
    """Returns for each row whether `others` holds it, and the place of the nearest."""
    from scipy.spatial import KDTree

    unit = np.ones(rows.shape[1])
    if floats:
        spread = np.maximum(rows.std(0), thresholds.LEAST_VARIATION * np.abs(rows).max(0))
        unit = (spread + thresholds.CANCELLED_SIZE) * thresholds.SAME_ROW_ERROR * math.sqrt(rows.shape[1])
    distances, places = KDTree(others / unit).query(rows / unit, distance_upper_bound=1)
    return distances < 1, places
