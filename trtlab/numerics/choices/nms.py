"""What an NMS node is given, and which of its boxes overlap too much once their corners may move."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from trtlab import thresholds
from trtlab.base.detections import area
from trtlab.graph import walk


@dataclass(frozen=True)
class NmsBoxes:
    """The boxes of an NMS node. Each goes by its number among all scores, which run over images, classes and boxes."""

    # By image and box: both lower edges and then both upper ones, and how far each may move.
    corners: np.ndarray
    play: np.ndarray
    classes: int
    # By number: whether the score can be above the node's threshold, and whether it has to be.
    may_pass: np.ndarray
    must_pass: np.ndarray
    # The most boxes kept of one class, and the overlap past which the lower score goes.
    most: int
    overlap: float

    @classmethod
    def of(cls, node: ir.Node, arguments: list[Any], box_play: np.ndarray, score_play: np.ndarray) -> NmsBoxes:
        """Returns the boxes in a node's operands, with how far their corners and scores may move."""
        boxes, scores, *optional = arguments
        most, overlap, least = [*optional, None, None, None][:3]
        first = boxes[..., :2]
        second = boxes[..., 2:]
        if walk.attribute(node, "center_point_box", 0):
            first, second = first - second / 2, first + second / 2
            play = box_play[..., :2] + box_play[..., 2:] / 2
        else:
            play = np.maximum(box_play[..., :2], box_play[..., 2:])
        corners = np.concatenate([np.minimum(first, second), np.maximum(first, second)], -1)
        threshold = -np.inf if least is None else least.item()
        return cls(
            corners,
            np.concatenate([-play, play], -1),
            scores.shape[1],
            (scores + score_play > threshold).reshape(-1),
            (scores - score_play > threshold).reshape(-1),
            0 if most is None else most.item(),
            0.0 if overlap is None else overlap.item(),
        )

    def group(self, numbers: np.ndarray) -> np.ndarray:
        """Returns a number that is equal for boxes of one image and class, which are the only ones that compete."""
        return numbers // self.corners.shape[1]

    def members(self, group: int) -> np.ndarray:
        """Returns the numbers of a group's boxes whose score may pass."""
        numbers = group * self.corners.shape[1] + np.arange(self.corners.shape[1])
        return numbers[self.may_pass[numbers]]

    def clash(self, first: np.ndarray, second: np.ndarray, surely: bool) -> np.ndarray:
        """Returns, for each pair of numbers, whether one must suppress the other or, if not `surely`, may."""
        same = self.group(first)[:, None] == self.group(second)
        return same & overlapping(self.edges(first), self.edges(second), self.overlap, surely)

    def edges(self, numbers: np.ndarray) -> np.ndarray:
        """Returns, for each number, the box at its smallest and at its largest."""
        place = self.group(numbers) // self.classes, numbers % self.corners.shape[1]
        return np.stack([self.corners[place] - self.play[place], self.corners[place] + self.play[place]], 1)


def overlapping(first: np.ndarray, second: np.ndarray, threshold: float, surely: bool) -> np.ndarray:
    """Returns, for each pair of `NmsBoxes.edges`, whether their IoU is surely, or else possibly, too high."""
    inner, outer = (0, 1) if surely else (1, 0)
    a = first[:, None]
    b = second[None]
    lower = np.maximum(a[..., inner, :2], b[..., inner, :2])
    upper = np.minimum(a[..., inner, 2:], b[..., inner, 2:])
    shared = area(lower, upper)
    # The union is never smaller than what is shared, whichever way the edges move.
    union = sum(np.maximum(area(box[..., outer, :2], box[..., outer, 2:]), shared) for box in (a, b)) - shared
    return np.asarray(shared > union * threshold * (1 + thresholds.IOU_NUDGE if surely else 1 - thresholds.IOU_NUDGE))
