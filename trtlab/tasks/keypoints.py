"""Pose and landmarks: rows that each hold a position, and perhaps a score."""

from __future__ import annotations

import numpy as np

from trtlab import thresholds
from trtlab.base.tensors import cast, is_float
from trtlab.result import Effect
from trtlab.tasks.task import OneOutputTask, are_probabilities
from trtlab.tasks.variation import tensor_harm, tie_margin, variation_of


class Keypoints(OneOutputTask):
    """Each point's numbers lie along the last axis."""

    name = "keypoints"
    words = "keypoints"
    change = "keypoints change visibly"

    @staticmethod
    def can_read(array: np.ndarray) -> bool:
        """Returns whether it has rows of two numbers or more."""
        return array.ndim >= 2 and array.size > 0 and array.shape[-1] >= 2

    @staticmethod
    def recognises(array: np.ndarray) -> bool:
        """Returns whether it is a batch of rows of two or three floats."""
        return array.ndim in (3, 4) and array.shape[-1] in (2, 3) and is_float(array)

    def compare(self, values: np.ndarray, expected: np.ndarray, allowed: np.ndarray | None) -> Effect:
        """Returns how many points move visibly, and how many of those only change places in the list."""
        got, want = (cast(array, np.float64).reshape(-1, array.shape[-1]) for array in (values, expected))
        columns = position_columns(want)
        distance = np.nan_to_num(np.linalg.norm((got - want)[:, columns], axis=1), nan=np.inf)
        # A hundredth of the points' extent is less than anyone sees.
        visible = 0.01 * max(float(np.ptp(np.nan_to_num(want[:, columns]))), 1e-9)
        shown = self._shown(got, columns)
        wanted = self._shown(want, columns)
        moved = (distance > visible) & shown & wanted
        crossed = int(np.sum(shown != wanted))
        if moved.any():
            places = {tuple(row) for row in np.round(want[moved][:, columns], 3)}
            swapped = sum(tuple(row) in places for row in np.round(got[moved][:, columns], 3))
            farthest = distance[moved].max()
            summary = f"{moved.sum()} of {len(want)} keypoints move visibly, the farthest by {farthest:.3g}"
            summary += f"; {swapped} of them only change places in the list." if swapped else "."
        else:
            summary = f"None of the {len(want)} keypoints moves visibly."
        if crossed:
            summary += f" {np.sum(wanted & ~shown)} are lost at the threshold, and {np.sum(shown & ~wanted)} are new."
        return Effect(self.outputs[0], self.name, summary, int(moved.sum()) + crossed, len(want))

    def harm_between(self, values: np.ndarray, expected: np.ndarray, is_stated: bool) -> str | None:
        """Returns a sentence if a point that is shown moves far, or a point clearly crosses the threshold."""
        got = cast(values, np.float64).reshape(-1, expected.shape[-1])
        want = cast(expected, np.float64).reshape(got.shape)
        columns = position_columns(want)
        shown = np.ones(len(want), bool)
        if want.shape[1] > 2:
            scores = np.delete(want, columns, 1)[:, -1]
            threshold = self.stated_threshold
            if threshold is None and are_probabilities(scores):
                threshold = thresholds.SHOWN_KEYPOINT_SCORE
            if threshold is not None:
                shown = scores >= threshold
                margin = tie_margin(scores, are_probabilities(scores))
                crossed = shown != (np.delete(got, columns, 1)[:, -1] >= threshold)
                if clear := np.count_nonzero(crossed & (np.abs(scores - threshold) > margin)):
                    return (
                        f"{clear:,} of {len(want):,} keypoints are lost or new, with a score further from the "
                        f"threshold than the limit of {margin:.2g}."
                    )
        positions = np.nan_to_num(want[:, columns])
        extent = max(float(np.ptp(positions, axis=0).max()), variation_of(positions))
        distances = np.linalg.norm(np.nan_to_num(got[:, columns]) - positions, axis=1)[shown] / extent
        if moved := np.count_nonzero(distances > thresholds.HARM_KEYPOINT_SHARE):
            return (
                f"{moved:,} of {len(want):,} keypoints move, by up to {distances.max():.0%} of the points' extent; "
                f"the limit is {thresholds.HARM_KEYPOINT_SHARE:.0%}."
            )
        if is_stated:
            return None
        if shown.any():
            return tensor_harm(got[shown], want[shown])
        return tensor_harm(got, want)

    def _shown(self, rows: np.ndarray, position: list[int]) -> np.ndarray:
        """Returns which points reach the stated threshold. Without one, or without scores, all do."""
        if self.stated_threshold is None or rows.shape[1] < 3:
            return np.ones(len(rows), bool)
        return np.delete(rows, position, 1)[:, -1] >= self.stated_threshold


def position_columns(rows: np.ndarray) -> list[int]:
    """Returns the two columns that hold a position: the last two if the first alone looks like a score."""
    scored = [bool(np.all((column >= 0) & (column <= 1))) for column in rows.T]
    return [1, 2] if len(scored) > 2 and scored[0] and not scored[2] else [0, 1]
