"""Pairs two sets of boxes whatever their order, and says what became of each."""

from __future__ import annotations

import numpy as np

from trtlab.base.detections import Detections
from trtlab.base.tensors import finite
from trtlab.result import BoxChange

# Intersections over union: at which two boxes are one object, at which they are if their class is the same, and
# below which a box has visibly moved.
SAME_OBJECT = 0.5
_SAME_IF_ALIKE = 0.3
_IN_PLACE = 0.9
_LONGEST_LIST = 3000


def changes_between(got: Detections, want: Detections, threshold: float) -> list[BoxChange]:
    """Returns the boxes that are lost, new, relabelled or moved in one image.

    Boxes below the threshold only serve to tell what a lost or a new one scores on the other side.
    """
    ours = got.above(threshold)
    theirs = want.above(threshold)
    overlaps = theirs.overlaps(ours)
    alike = theirs.labels[:, None] == ours.labels
    partners = dict(best_pairs((overlaps + alike) * (overlaps >= np.where(alike, _SAME_IF_ALIKE, SAME_OBJECT))))
    found = []
    for index in range(len(theirs)):
        label, score, corners = _parts(theirs, index)
        if (other := partners.get(index)) is None:
            found.append(BoxChange("lost", label, corners, score, _faint_score(theirs[[index]], got, threshold)))
        elif not alike[index, other] or overlaps[index, other] < _IN_PLACE:
            new_label, new_score, new_corners = _parts(ours, other)
            change = (label, corners, score, new_score, new_label, new_corners, float(overlaps[index, other]))
            found.append(BoxChange("moved" if alike[index, other] else "relabelled", *change))
    for index in sorted(set(range(len(ours))) - set(partners.values())):
        label, score, corners = _parts(ours, index)
        found.append(BoxChange("new", label, corners, _faint_score(ours[[index]], want, threshold), score))
    return found


def best_pairs(gains: np.ndarray) -> list[tuple[int, int]]:
    """Returns the pairs of a row and a column, each used once, with the largest total. Zero forbids a pair."""
    from scipy.optimize import linear_sum_assignment

    pairs = zip(*linear_sum_assignment(gains, maximize=True), strict=True)
    return [(int(row), int(column)) for row, column in pairs if gains[row, column] > 0]


def order_like(got: np.ndarray, want: np.ndarray) -> np.ndarray:
    """Returns the order of the rows of `got` that brings them closest to those of `want`."""
    if not 1 < len(want) <= _LONGEST_LIST:
        return np.arange(len(want))
    from scipy.optimize import linear_sum_assignment
    from scipy.spatial.distance import cdist

    # Each column by its own spread, so that pixels do not drown scores.
    got = finite(got)
    want = finite(want)
    spread = np.ptp(want, axis=0) + 1e-3 * np.abs(want).max(0) + 1e-12
    return linear_sum_assignment(cdist(want / spread, got / spread, "cityblock"))[1]


def _parts(boxes: Detections, index: int) -> tuple[int, float, list[float]]:
    return int(boxes.labels[index]), float(boxes.scores[index]), boxes.corners[index].tolist()


def _faint_score(box: Detections, others: Detections, threshold: float) -> float | None:
    same = (box.overlaps(others)[0] >= SAME_OBJECT) & (others.labels == box.labels) & (others.scores < threshold)
    return float(others.scores[same].max()) if same.any() else None
