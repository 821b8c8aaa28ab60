"""A metric's value over a data set, and how far other samples of the same kind might move it."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from trtlab.tasks.metrics import Metric, pooled

_RESAMPLES = 200
_QUANTILE = 0.975


@dataclass(frozen=True)
class Score:
    """A metric's value for one backend. Higher is better."""

    metric: str
    value: float
    # Holds the value on all such data with 95% confidence. One image gives none.
    interval: tuple[float, float] | None
    # Against labels; otherwise it is agreement with the reference.
    labelled: bool = False
    images: int = 0
    classes: dict[int, float] = field(default_factory=dict)
    # The value on each bootstrap resample. Scores of the same images share their resamples.
    resampled: tuple[float, ...] = field(default=(), repr=False)

    def loss_from(self, better: Score) -> tuple[float, tuple[float, float] | None]:
        """Returns what is lost against a score of the same images, with an interval that the pairing makes narrow."""
        loss = better.value - self.value
        return loss, _interval(loss, np.subtract(better.resampled, self.resampled), self.images)


class Tally:
    """Collects one backend's counts, sample by sample, and makes a Score of them."""

    def __init__(self, metric: Metric, labelled: bool) -> None:
        self._metric = metric
        self._labelled = labelled
        # One buffer, since a small array for each image would pin the heap between the large ones that are freed.
        self._rows = bytearray()
        self._lengths = list[int]()
        self._row: np.dtype[Any] = np.dtype(float)

    def add(self, pairs: list[tuple[Any, Any]]) -> float:
        """Counts a sample, given as each image's prediction and truth, and returns the value on it alone."""
        counts = [self._metric.count(*pair) for pair in pairs]
        for rows in counts:
            self._row = np.dtype((rows.dtype, rows.shape[1:]))
            self._rows += rows.tobytes()
            self._lengths.append(len(rows))
        return self._metric.combine(counts)(np.ones(len(counts)))[0]

    def score(self) -> Score:
        """Returns the score over all samples that were added."""
        metric = self._metric
        images = len(self._lengths)
        rows = np.frombuffer(bytes(self._rows), self._row)
        evaluate = metric.combine(np.split(rows, np.cumsum(self._lengths)[:-1]))
        value, classes = evaluate(np.ones(images))
        random = np.random.default_rng(0)
        draws = (np.bincount(random.integers(images, size=images), minlength=images) for _ in range(_RESAMPLES))
        resampled = [evaluate(weights)[0] for weights in draws] if images > 1 else []
        interval = _interval(value, np.array(resampled), images)
        if interval and metric.task == "scores" and metric.combine is pooled:
            interval = _wilson(value, images)
        by_class = classes if metric.task else {}
        return Score(metric.name, value, interval, self._labelled, images, by_class, tuple(resampled))


def _interval(value: float, resampled: np.ndarray, images: int) -> tuple[float, float] | None:
    """Returns a 95% interval from the resamples' percentiles, widened by Student's t for few images."""
    if images < 2:
        return None
    from scipy.special import ndtr, stdtrit

    share = ndtr(stdtrit(images - 1, _QUANTILE) * math.sqrt(images / (images - 1)))
    low, high = np.quantile(resampled, (1 - share, share), method="weibull").tolist()
    return min(low, value), max(high, value)


def _wilson(share: float, images: int) -> tuple[float, float]:
    """Returns Wilson's 95% interval of a share of right answers, which stays open when all are right."""
    extra = 1.96**2
    centre = (share * images + extra / 2) / (images + extra)
    reach = math.sqrt(extra * (images * share * (1 - share) + extra / 4)) / (images + extra)
    return max(centre - reach, 0.0), min(centre + reach, 1.0)
