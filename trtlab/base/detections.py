"""One image's boxes, whether a model found them or a person drew them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from trtlab.base.tensors import cast


@dataclass(frozen=True)
class Detections:
    """A list of boxes, with a row of each array for each box. Corners are left, top, right and bottom."""

    corners: np.ndarray
    scores: np.ndarray
    labels: np.ndarray
    # COCO's mark for a region of many objects, in which nothing counts as right or wrong.
    crowd: np.ndarray

    @classmethod
    def of(cls, corners: ArrayLike, labels: ArrayLike, scores: ArrayLike = 1.0, crowd: ArrayLike = False) -> Detections:
        """Returns detections made from lists or arrays. A single label, score or mark serves every box."""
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
        """Returns the boxes whose score reaches `threshold`, the best first."""
        order = np.argsort(-self.scores, kind="stable")
        return self[order[self.scores[order] >= threshold]]

    def moved(self, scale: ArrayLike, shift: ArrayLike = (0, 0)) -> Detections:
        """Returns the boxes scaled and then shifted. `scale` and `shift` are each an x and a y."""
        return replace(self, corners=self.corners * np.tile(scale, 2) + np.tile(shift, 2))

    def inside(self, size: ArrayLike) -> Detections:
        """Returns the boxes cut at the edges of an image, whose `size` is its width and height."""
        return replace(self, corners=self.corners.clip(0, np.tile(size, 2)))

    def overlaps(self, other: Detections) -> np.ndarray:
        """Returns the intersection over union of each of these boxes with each of `other`.

        For a crowd, it is the share of the box that lies in the crowd.
        """
        ours = self.corners[:, None]
        theirs = other.corners[None]
        with np.errstate(all="ignore"):
            shared = area(np.maximum(ours[..., :2], theirs[..., :2]), np.minimum(ours[..., 2:], theirs[..., 2:]))
            own = area(ours[..., :2], ours[..., 2:])
            others = area(theirs[..., :2], theirs[..., 2:])
            ratio = np.nan_to_num(shared / np.where(other.crowd, own, own + others - shared))
        # A box without an area is still itself.
        return np.where((ours == theirs).all(-1), 1.0, ratio)


def corners_of(centred: np.ndarray) -> np.ndarray:
    """Returns the corners of boxes that are given as centre x, centre y, width and height."""
    centre = centred[..., :2]
    half = centred[..., 2:] / 2
    return np.concatenate([centre - half, centre + half], -1)


def area(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Returns the areas of the boxes between the corners `low` and `high`. A box that is inside out has none."""
    sides = np.maximum(high - low, 0)
    return sides[..., 0] * sides[..., 1]
