"""Mean average precision as COCO defines it, and F1 at a threshold."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from trtlab.base.detections import Detections
from trtlab.tasks.box_matching import SAME_OBJECT, best_pairs
from trtlab.tasks.metrics import Evaluate, sizes, stacked

COCO_OVERLAPS = np.linspace(0.5, 0.95, 10)
_RECALLS = np.linspace(0, 1, 101)
_MOST_OF_A_CLASS = 100
_WRONG = 0
_RIGHT = 1
_IGNORED = -1


def count_f1(threshold: float) -> Callable[[Detections, Detections], np.ndarray]:
    """Returns a counter for F1. A box is right if a true box has its class and overlaps it by an IoU of 0.5."""

    def count(predicted: Detections, truth: Detections) -> np.ndarray:
        found = predicted.above(threshold)
        fits = (found.overlaps(truth) >= SAME_OBJECT) & (found.labels[:, None] == truth.labels)
        right = np.zeros(len(found), bool)
        right[[row for row, _ in best_pairs(fits & ~truth.crowd)]] = True
        counted = right | ~(fits & truth.crowd).any(1)
        labels, both, together = sizes(found.labels[counted], truth.labels[~truth.crowd], found.labels[right])
        return np.column_stack([labels, 2 * both, together])

    return count


def count_matches(overlaps: np.ndarray) -> Callable[[Detections, Detections], np.ndarray]:
    """Returns a counter that gives each box's class, score and outcome at each overlap. True boxes score NaN."""
    row = np.dtype([("label", np.int32), ("score", np.float32), ("outcomes", np.int8, len(overlaps))])

    def count(predicted: Detections, truth: Detections) -> np.ndarray:
        found = predicted.above(-np.inf)
        rank_in_class = np.tril(found.labels[:, None] == found.labels).sum(1)
        found = found[rank_in_class <= _MOST_OF_A_CLASS]
        rows = np.zeros(len(found) + np.sum(~truth.crowd), row)
        rows["label"] = [*found.labels, *truth.labels[~truth.crowd]]
        rows["score"] = np.nan
        rows["score"][: len(found)] = found.scores
        rows["outcomes"][: len(found)] = _outcomes(found, truth, overlaps)
        return rows

    return count


def _outcomes(found: Detections, truth: Detections, overlaps: np.ndarray) -> np.ndarray:
    """Returns each box's outcome at each overlap. In order of score, each takes the nearest free true box."""
    shared = found.overlaps(truth) * (found.labels[:, None] == truth.labels)
    outcomes = np.full((len(found), len(overlaps)), _WRONG)
    free = np.tile(~truth.crowd, (len(overlaps), 1))
    for index in np.flatnonzero(shared.max(1, initial=0) >= overlaps[0]):
        offers = shared[index] * free
        right = offers.max(1) >= overlaps
        free[right, offers.argmax(1)[right]] = False
        in_crowd = (shared[index] * truth.crowd).max() >= overlaps
        outcomes[index] = np.select([right, in_crowd], [_RIGHT, _IGNORED], _WRONG)
    return outcomes


def mean_average_precision(counts: Sequence[np.ndarray]) -> Evaluate:
    """Returns the mean over the classes that have a true box, from the rows of `count_matches`."""
    rows, images = stacked(counts)
    order = np.argsort(-rows["score"], kind="stable")
    rows = rows[order]
    images = images[order]
    is_true = np.isnan(rows["score"])
    groups = {}
    for label in np.unique(rows["label"][is_true]):
        own = rows["label"] == label
        outcomes = rows["outcomes"][own & ~is_true]
        # Precision peaks at right boxes, so the many that are always wrong need only be counted.
        telling = np.flatnonzero(outcomes.any(1))
        groups[int(label)] = images[own & is_true], images[own & ~is_true], telling, outcomes[telling]

    def evaluate(weights: np.ndarray) -> tuple[float, dict[int, float]]:
        classes = {
            label: _average_precision(weights[found], telling, outcomes, total)
            for label, (true, found, telling, outcomes) in groups.items()
            if (total := weights[true].sum())
        }
        if not classes:  # there was nothing to find, so any box is wrong
            return 0.0 if weights[images].any() else 1.0, {}
        return float(np.mean([*classes.values()])), classes

    return evaluate


def _average_precision(weights: np.ndarray, telling: np.ndarray, outcomes: np.ndarray, total: float) -> float:
    right, ignored = (np.cumsum((outcomes == kind) * weights[telling, None], 0) for kind in (_RIGHT, _IGNORED))
    precision = right / np.maximum(np.cumsum(weights)[telling, None] - ignored, 1)
    # The best precision at this recall or any higher one, and none past the last.
    best = np.maximum.accumulate(np.pad(precision, [(0, 1), (0, 0)])[::-1])[::-1]
    places = [np.searchsorted(recall, _RECALLS) for recall in right.T / total]
    return float(np.mean([curve[place] for curve, place in zip(best.T, places, strict=True)]))
