"""An output that is read as no more than numbers."""

from __future__ import annotations

import numpy as np

from trtlab.base.tensors import cast, finite, is_float
from trtlab.numerics.measure import deviation
from trtlab.result import Effect
from trtlab.tasks.task import OneOutputTask
from trtlab.tasks.variation import tensor_harm, unseen_ties


class PlainTensor(OneOutputTask):
    """Any tensor."""

    name = "tensor"
    words = "a plain tensor"
    change = "values differ"

    @staticmethod
    def can_read(array: np.ndarray) -> bool:
        """Returns True, since any shape will do."""
        return True

    @staticmethod
    def recognises(array: np.ndarray) -> bool:
        """Returns True, since it takes whatever the other tasks have left."""
        return True

    def compare(self, values: np.ndarray, expected: np.ndarray, allowed: np.ndarray | None) -> Effect:
        """Returns how far the values move, or for integers how many do."""
        error = deviation(values, expected)
        changed = int(np.count_nonzero(error))
        if is_float(expected) and changed:
            largest = np.abs(finite(cast(expected, np.float32))).max()
            summary = f"Values of up to {largest:.3g} move by at most {error.max():.3g}."
            if lost := np.count_nonzero(np.isinf(error)):
                summary = f"NaN or infinity stands on one side only in {lost:,} of {error.size:,} values."
        else:
            summary = f"{changed:,} of {error.size:,} values differ."
        if (threshold := self.stated_threshold) is not None and changed:
            crossed = np.sum((cast(values, np.float64) > threshold) != (cast(expected, np.float64) > threshold))
            summary += f" {crossed:,} cross the threshold."
        return Effect(self.outputs[0], self.name, summary, changed, error.size)

    def harm_between(self, values: np.ndarray, expected: np.ndarray, is_stated: bool) -> str | None:
        """Returns a sentence if the values move too far. Of labels and indices, a few may change by any amount."""
        harm = tensor_harm(values, expected)
        if harm is None or is_float(expected):
            return harm
        changed = np.count_nonzero(values != expected)
        allowed = unseen_ties(expected.size)
        if changed <= allowed:
            return None
        return f"{changed:,} of {expected.size:,} whole numbers, such as labels, change; the limit is {allowed:,}."
