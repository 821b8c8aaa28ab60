"""What can be measured over a data set. Each image leaves a few counts, so no output has to be kept."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from trtlab.base.tensors import Tensors, cast, finite, is_float

# Takes how often each image counts, as in a resample. Gives the metric's value, and its value for each class.
Evaluate = Callable[[np.ndarray], tuple[float, dict[int, float]]]


@dataclass(frozen=True)
class Metric:
    """One way to measure a data set. Higher is better."""

    # As in `--metric`, and as the page says it.
    name: str
    words: str
    # The task whose predictions it takes. With none, it takes a sample's outputs whole.
    task: str | None
    # From an image's prediction and its truth, to rows of one type that each begin with a class.
    count: Callable[[Any, Any], np.ndarray]
    # From every image's rows, to the function that works the metric out.
    combine: Callable[[Sequence[np.ndarray]], Evaluate]
    # It runs from 0 to 1, and is shown in points.
    is_share: bool = True


def stacked(counts: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Returns all rows, and the image that each came from."""
    return np.concatenate(counts), np.repeat(np.arange(len(counts)), [len(rows) for rows in counts])


def pooled(counts: Sequence[np.ndarray], by_class: bool = False) -> Evaluate:
    """Returns a metric that is a ratio of sums, for rows of class, numerator and denominator.

    With `by_class`, every class weighs the same.
    """
    rows, images = stacked(counts)
    labels = rows[:, 0].astype(int)

    def evaluate(weights: np.ndarray) -> tuple[float, dict[int, float]]:
        above, below = (np.bincount(labels, rows[:, column] * weights[images]) for column in (1, 2))
        classes = {int(label): float(above[label] / below[label]) for label in np.flatnonzero(below)}
        if not classes:  # there was nothing to find, and nothing was found
            return 1.0, {}
        return float(np.mean([*classes.values()]) if by_class else above.sum() / below.sum()), classes

    return evaluate


def mean_of_classes(counts: Sequence[np.ndarray]) -> Evaluate:
    """Returns a metric that is the mean over the classes that occur, each summed over the data set."""
    return pooled(counts, by_class=True)


def sizes(predicted: np.ndarray, truth: np.ndarray, shared: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the classes that occur, how much of each is in both, and how much in the two together."""
    length = int(max(predicted.max(initial=0), truth.max(initial=0))) + 1
    got, want, both = (np.bincount(labels, minlength=length) for labels in (predicted, truth, shared))
    labels = np.flatnonzero(got + want)
    return labels, both[labels], (got + want)[labels]


def _mask_sizes(predicted: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    counted = truth >= 0
    got = predicted[counted]
    want = truth[counted]
    return sizes(got, want, want[got == want])


def count_iou(predicted: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Returns each class's intersection and union. Pixels whose true class is negative do not count."""
    labels, both, together = _mask_sizes(predicted, truth)
    return np.column_stack([labels, both, together - both])


def count_dice(predicted: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Returns twice each class's intersection, and the sum of its two areas. Negative true classes are left out."""
    labels, both, together = _mask_sizes(predicted, truth)
    return np.column_stack([labels, 2 * both, together])


def count_top(places: int) -> Callable[[np.ndarray, int], np.ndarray]:
    """Returns a counter of whether the true class is among the best `places`. Of equal scores the first wins."""

    def count(scores: np.ndarray, truth: int) -> np.ndarray:
        own = scores[truth]
        ahead = np.sum(scores[:truth] >= own) + np.sum(scores[truth:] > own)
        return np.array([[truth, ahead < places and not np.isnan(scores).any(), 1]])

    return count


def count_similarity(outputs: Tensors, expected: Tensors) -> np.ndarray:
    """Returns one less the relative error, of the output that suffers most."""
    return one_value(min((_similarity(outputs.get(name), want) for name, want in expected.items()), default=1.0))


def one_value(value: float) -> np.ndarray:
    """Returns the rows of a metric that is a mean over samples."""
    return np.array([[0, value, 1]], float)


def _similarity(got: np.ndarray | None, want: np.ndarray) -> float:
    if got is None or got.shape != want.shape:
        return 0.0
    if not is_float(want):
        return float(np.mean(got == want)) if want.size else 1.0
    sound = np.isfinite(cast(want, np.float64))
    got = cast(got, np.float64)[sound]
    want = cast(want, np.float64)[sound]
    error = np.linalg.norm(got - want) / max(float(np.linalg.norm(want)), 1e-30)
    return max(0.0, float(finite(1 - error)))
