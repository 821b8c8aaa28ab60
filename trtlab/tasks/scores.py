"""Classification: a row of class scores for each sample."""

from __future__ import annotations

import numpy as np

from trtlab import thresholds
from trtlab.base.tensors import Tensors, cast, is_float
from trtlab.numerics.measure import deviation
from trtlab.result import Effect
from trtlab.tasks.task import OneOutputTask, are_probabilities, cut_for
from trtlab.tasks.variation import tensor_harm, tie_margin


class Scores(OneOutputTask):
    """The classes lie along the last axis that is longer than one. A single score chooses between two classes."""

    name = "scores"
    words = "class scores"
    change = "rows change their top class"

    def __init__(self, output: str, expected: np.ndarray, threshold: float | None = None) -> None:
        super().__init__(output, expected, threshold)
        self.width = next((size for size in reversed(expected.shape[1:] or expected.shape) if size > 1), 1)
        self.classes = max(self.width, 2)
        self.threshold = cut_for(expected, threshold)

    @staticmethod
    def can_read(array: np.ndarray) -> bool:
        """Returns whether it has an axis and a value."""
        return array.ndim >= 1 and array.size > 0

    @staticmethod
    def recognises(array: np.ndarray) -> bool:
        """Returns whether it has rows of several floats."""
        return array.ndim == 2 and array.shape[1] > 1 and is_float(array)

    def predictions(self, values: Tensors) -> list[np.ndarray]:
        """Returns each row's scores."""
        return list(self._rows(values[self.outputs[0]]))

    def compare(self, values: np.ndarray, expected: np.ndarray, allowed: np.ndarray | None) -> Effect:
        """Returns in how many rows the top class changes, and how many scores cross a stated threshold."""
        got = self._rows(values)
        want = self._rows(expected)
        changed = int(np.sum(_top_classes(got) != _top_classes(want)))
        moved = deviation(values, expected).max()
        how = f"scores move by at most {moved:.3g}" if np.isfinite(moved) else "some scores are NaN or infinite"
        where = f"changes in {changed:,} of {len(want):,} rows" if len(want) > 1 else "changes"
        summary = f"The top class {where if changed else 'stays the same'}; {how}."
        if self.stated_threshold is not None and self.width > 1:
            summary += f" {np.sum((got > self.threshold) != (want > self.threshold)):,} cross the threshold."
        return Effect(self.outputs[0], self.name, summary, changed, len(want))

    def harm_between(self, values: np.ndarray, expected: np.ndarray, is_stated: bool) -> str | None:
        """Returns a sentence if a clear top class changes, or a score clearly crosses the threshold."""
        got = self._rows(values)
        want = self._rows(expected)
        probabilities = are_probabilities(expected)
        is_softmax = probabilities and self.width > 1 and np.allclose(want.sum(1), 1, atol=0.01)
        margin = tie_margin(expected, probabilities)
        taken = want[np.arange(len(want)), got.argmax(1)]
        if probabilities and not is_softmax and want.any():
            # A score that the model has cut to zero may have been just below the lowest that it kept.
            taken = np.maximum(taken, want.min(where=want > 0, initial=1))
        with np.errstate(invalid="ignore"):
            leads = want.max(1) - taken
        if clear := np.count_nonzero(leads > margin):
            return (
                f"A clear top class changes in {clear:,} of {len(want):,} rows. It led by up to "
                f"{np.nanmax(leads):.2g}; only a lead of {margin:.2g} or less is a near-tie."
            )
        if self.stated_threshold is not None:
            crossed = (got > self.threshold) != (want > self.threshold)
            if clear := np.count_nonzero(crossed & (np.abs(want - self.threshold) > margin)):
                return f"{clear:,} of the scores cross the threshold from further than the limit of {margin:.2g}."
        if is_softmax or (is_stated and np.array_equal(got.argmax(1), want.argmax(1))):
            return None
        return tensor_harm(values, expected, thresholds.LEAST_PROBABILITY_VARIATION * probabilities)

    def top1_agreement(self, values: np.ndarray, expected: np.ndarray) -> float:
        """Returns the share of rows whose top class is the reference's."""
        return float(np.mean(_top_classes(self._rows(values)) == _top_classes(self._rows(expected))))

    def _rows(self, scores: np.ndarray) -> np.ndarray:
        rows = cast(scores, np.float32).reshape(-1, self.width)
        return rows if self.width > 1 else np.hstack([np.full_like(rows, self.threshold), rows])


def _top_classes(rows: np.ndarray) -> np.ndarray:
    """Returns each row's best class, or -1 for a row with a NaN, which has none."""
    return np.where(np.isnan(rows).any(1), -1, rows.argmax(1))
