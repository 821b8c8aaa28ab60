"""Decides whether a detector's boxes have changed by more than near-ties and a few pixels."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from trtlab import thresholds
from trtlab.base.detections import Detections
from trtlab.tasks.variation import unseen_ties


@dataclass
class Fates:
    """What became of one side's boxes on the other side, summed over images."""

    total: int = 0
    missing: int = 0
    # Boxes of a finished list that have another class at the same place and score, as after a near-tie.
    relabelled: int = 0
    overlaps: list[float] = field(default_factory=list)

    def add(self, boxes: Detections, others: Detections, threshold: float, cut: float | None) -> None:
        """Looks for each of an image's boxes among the other side's.

        Args:
            boxes: The boxes that reach the threshold on one side.
            others: The other side's boxes, also faint and suppressed ones.
            threshold: The score from which a box is shown.
            cut: For a finished list, the most that a box may score and not be listed.
        """
        sides = boxes.corners[:, 2:] - boxes.corners[:, :2]
        boxes = boxes[sides.min(1) > thresholds.SMALLEST_BOX_SIDE * np.abs(boxes.corners).max(1)]
        overlaps = boxes.overlaps(others)
        is_there = overlaps >= thresholds.BOX_FOUND_IOU
        is_alike = boxes.labels[:, None] == others.labels
        enough = np.minimum(boxes.scores - thresholds.HARM_BOX_SCORE, threshold)
        stands_in = is_there & (others.scores >= enough[:, None])
        found = (stands_in & is_alike).any(1)
        may_be_unlisted = boxes.scores - thresholds.HARM_BOX_SCORE <= (cut or 0.0)
        gone = ~found & ~may_be_unlisted
        if cut is not None:
            is_tied = np.abs(boxes.scores[:, None] - others.scores) <= thresholds.TIED_PROBABILITY
            relabelled = gone & (is_there & is_tied).any(1)
            self.relabelled += int(relabelled.sum())
            gone &= ~relabelled
        self.total += len(boxes)
        self.missing += int(gone.sum())
        self.overlaps += (overlaps * (stands_in & is_alike)).max(1, initial=0)[found].tolist()


def cut_of(listed: Detections, threshold: float) -> float:
    """Returns the most that a box may score and be absent from the reference's finished list."""
    lowest = float(listed.scores.min(initial=1))
    if not len(listed):
        return threshold
    if len(listed) < thresholds.BOXES_SHOWING_CUT:
        return min(lowest, thresholds.USUAL_BOX_CUT)
    return lowest


def box_harm(old: Fates, new: Fates) -> str | None:
    """Returns a sentence if boxes are lost, new, relabelled or moved. `old` holds the reference's boxes."""
    limit = f"a score may move by {thresholds.HARM_BOX_SCORE:g} across the threshold"
    if old.missing:
        return f"Of {_boxes(old.total)}, {old.missing:,} {_is(old.missing)} lost or far out of place; {limit}."
    if new.missing:
        return f"{_boxes(new.missing)} {_is(new.missing)} new; {limit}."
    if old.relabelled > unseen_ties(old.total):
        return f"Of {_boxes(old.total)}, {old.relabelled:,} change class; the limit is {unseen_ties(old.total):,}."
    if old.overlaps and np.median(old.overlaps) < thresholds.HARM_BOX_IOU:
        return (
            f"The boxes move: their median IoU with the right ones is {np.median(old.overlaps):.2f}; "
            f"the limit is {thresholds.HARM_BOX_IOU:g}."
        )
    return None


def _boxes(count: int) -> str:
    return "1 box" if count == 1 else f"{count:,} boxes"


def _is(count: int) -> str:
    return "is" if count == 1 else "are"
