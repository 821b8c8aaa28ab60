"""One image's boxes, whether a model found them or a person drew them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from trtlab.base.tensors import cast


@dataclass(frozen=True)
class Detections:
    """A row for each box. Corners are left, top, right and bottom."""

    corners: np.ndarray
    scores: np.ndarray
    labels: np.ndarray
    # COCO's mark for a region of many objects, in which nothing counts as right or wrong.
    crowd: np.ndarray

    @classmethod
    def of(cls, corners: ArrayLike, labels: ArrayLike, scores: ArrayLike = 1.0, crowd: ArrayLike = False) -> Detections:
        """From lists or arrays."""
        rows = np.asarray(corners, np.float64).reshape(-1, 4)
        count = len(rows)
        # A class that went through arithmetic may be 1.9999, and that of a ruined output NaN.
        classes = np.rint(np.nan_to_num(np.asarray(labels, np.float64), posinf=0, neginf=0))
        return cls(rows, np.full(count, scores, float), np.full(count, cast(classes, int)), np.full(count, crowd, bool))

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, rows: Any) -> Detections:
        return Detections(self.corners[rows], self.scores[rows], self.labels[rows], self.crowd[rows])

    def above(self, threshold: float) -> Detections:
        """Those that reach it, the best first."""
        order = np.argsort(-self.scores, kind="stable")
        return self[order[self.scores[order] >= threshold]]

    def moved(self, scale: ArrayLike, shift: ArrayLike = (0, 0)) -> Detections:
        """Scaled and then shifted, each by an x and a y."""
        return replace(self, corners=self.corners * np.tile(scale, 2) + np.tile(shift, 2))

    def inside(self, size: ArrayLike) -> Detections:
        """Cut at the edges of an image of that width and height."""
        return replace(self, corners=self.corners.clip(0, np.tile(size, 2)))

    def overlaps(self, other: Detections) -> np.ndarray:
        """Intersection over union of each pair. With a crowd, it is the share of the box that lies in it."""
        ours, theirs = self.corners[:, None], other.corners[None]
        with np.errstate(all="ignore"):
            shared = area(np.maximum(ours[..., :2], theirs[..., :2]), np.minimum(ours[..., 2:], theirs[..., 2:]))
            own, others = (area(box[..., :2], box[..., 2:]) for box in (ours, theirs))
            ratio = np.nan_to_num(shared / np.where(other.crowd, own, own + others - shared))
        # A box without an area is still itself.
        return np.where((ours == theirs).all(-1), 1.0, ratio)


def corners_of(centred: np.ndarray) -> np.ndarray:
    """From centre x, centre y, width and height."""
    centre, half = centred[..., :2], centred[..., 2:] / 2
    return np.concatenate([centre - half, centre + half], -1)


def area(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Of the boxes between those two corners. One that is turned inside out has none."""
    sides = np.maximum(high - low, 0)
    return sides[..., 0] * sides[..., 1]
