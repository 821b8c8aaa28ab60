"""Classification: a row of class scores for each sample."""

from __future__ import annotations

import numpy as np

from trtlab.base.tensors import cast, is_float
from trtlab.compare.measure import deviation
from trtlab.result import Effect
from trtlab.tasks.task import OneOutputTask


class Scores(OneOutputTask):
    """The classes lie along the last axis."""

    name, words = "scores", "class scores"

    @staticmethod
    def can_read(array: np.ndarray) -> bool:
        """Anything with an axis."""
        return array.ndim >= 1 and array.size > 0

    @staticmethod
    def recognises(array: np.ndarray) -> bool:
        """Rows of several floats."""
        return array.ndim == 2 and array.shape[1] > 1 and is_float(array)

    def compare(self, values: np.ndarray, expected: np.ndarray, allowed: np.ndarray | None) -> Effect:
        """In how many rows the top class changes."""
        flipped = _top_classes(values) != _top_classes(expected)
        changed, moved = int(flipped.sum()), deviation(values, expected).max()
        summary = f"The top class changes in {changed} of {flipped.size} rows; scores move by at most {moved:.3g}."
        return Effect(self.outputs[0], self.name, summary, changed, flipped.size)

    def top1_agreement(self, values: np.ndarray, expected: np.ndarray) -> float:
        """The share of rows whose top class is the reference's."""
        return float(np.mean(_top_classes(values) == _top_classes(expected)))


def _top_classes(scores: np.ndarray) -> np.ndarray:
    return np.asarray(cast(scores, np.float32).argmax(-1))
