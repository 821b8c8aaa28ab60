"""Detection: boxes with a score and a class, in whatever order."""

from __future__ import annotations

import copy
import math
from collections import Counter
from dataclasses import replace
from typing import ClassVar

import numpy as np

from trtlab import thresholds
from trtlab.base.detections import Detections
from trtlab.base.tensors import Tensors, cast
from trtlab.result import BoxChange, Effect
from trtlab.tasks.box_harm import Fates, box_harm, cut_of
from trtlab.tasks.box_layouts import LARGEST_SHARE, Candidates, Layout, images_in, layout_of, lengths_of, rows_of
from trtlab.tasks.box_matching import changes_between, order_like
from trtlab.tasks.reading import PROCESSED, Reading
from trtlab.tasks.variation import tensor_harm

# mAP also counts boxes far below any threshold.
LOWEST_SCORE = 0.001
# Stands in for a detector's outputs: one image's finished boxes, as rows of corners, score and class.
FINAL_BOXES = "final:boxes"
_MOST_CANDIDATES = 1000
_MOST_BOXES = 300
_LISTED_CHANGES = 40
_FATES = ("lost", "moved", "relabelled")


class Boxes:
    """Reads a detector's outputs together."""

    name: ClassVar[str] = "boxes"

    def __init__(self, layout: Layout, expected: Tensors, threshold: float | None) -> None:
        self._layout = layout
        self.outputs = layout.outputs
        self.classes = layout.classes
        self.words = layout.words
        # Whether the model leaves suppression to its caller.
        self.is_raw = layout.overlap is not None
        # The user's function has already chosen its boxes.
        usual = LOWEST_SCORE if self.outputs[0].startswith(PROCESSED) else layout.threshold
        self.threshold = usual if threshold is None else threshold
        self._is_threshold_stated = threshold is not None
        numbers = np.concatenate([image.corners for image in self._split(expected)])
        # Whether corners are given as shares of the image's width and height, and not in pixels.
        self.in_shares = bool(np.abs(np.nan_to_num(numbers)).max(initial=0) <= LARGEST_SHARE)

    @classmethod
    def find(cls, expected: Tensors, stated: bool, reading: Reading) -> list[Boxes]:
        """Returns the detector among the outputs, if there is one."""
        layout = layout_of(expected, max(reading.names) + 1 if reading.names else None)
        return [cls(layout, expected, reading.threshold)] if layout and (stated or layout.is_plain) else []

    def fits(self, values: Tensors, expected: Tensors) -> bool:
        """Returns whether `values` can be read as these boxes. A list may have any length if its outputs agree."""
        if FINAL_BOXES in values:
            return True
        if not values.keys() >= set(self.outputs):
            return False
        widths = self._layout.widths
        if any(values[name].shape != expected[name].shape for name in self.outputs if name not in widths):
            return False
        got = values[self.outputs[0]]
        want = expected[self.outputs[0]]
        lengths = {values[name].size / width for name, width in widths.items()}
        same_rows = got.shape[-1:] == want.shape[-1:] or not got.size
        return len(lengths) < 2 and same_rows and images_in(got) == images_in(want)

    def predictions(self, values: Tensors, threshold: float = LOWEST_SCORE) -> list[Detections]:
        """Returns each image's boxes, the best first, after suppression where the model leaves that to its caller."""
        images = []
        for image in self._split(values):
            sound = np.isfinite(image.corners).all(-1) & (image.labels >= 0) & (image.labels < 2**16)
            found = Detections.of(image.corners[sound], image.labels[sound], image.scores[sound])
            found = found.above(threshold)
            overlap = None if FINAL_BOXES in values else self._layout.overlap
            images.append(found if overlap is None else _suppressed(found[:_MOST_CANDIDATES], overlap))
        return images

    def box_changes(self, values: Tensors, expected: Tensors, threshold: float | None = None) -> list[BoxChange]:
        """Returns the boxes that are lost, new, relabelled or moved at the threshold, in that order."""
        threshold = self.threshold if threshold is None else threshold
        # Far fainter boxes are kept too, to tell what a lost one still scores.
        got, want = (self.predictions(outputs, min(threshold, threshold / 20)) for outputs in (values, expected))
        pairs = enumerate(zip(padded(got, len(want)), padded(want, len(got)), strict=True))
        found = [replace(item, row=row) for row, pair in pairs for item in changes_between(*pair, threshold)]
        return sorted(found, key=lambda item: ("lost", "new", "relabelled", "moved").index(item.kind))

    def effect(self, output: str, values: Tensors, expected: Tensors, allowed: Tensors) -> Effect:
        """Returns what becomes of the boxes, which is the same for each of the detector's outputs."""
        if not self.fits(values, expected):
            return Effect(output, self.name, "The outputs cannot be read as the reference's boxes.", 1, 1)
        task = self
        if FINAL_BOXES in values and not self._is_threshold_stated:
            # The program has a threshold of its own, below which no box counts as lost.
            task = copy.copy(self)
            lowest = values[FINAL_BOXES][:, 4].min(initial=thresholds.USUAL_BOX_CUT)
            task.threshold = max(self.threshold, math.floor(100 * lowest) / 100)
        found = task.box_changes(values, expected)
        counts = task._counted(found, expected)
        words = task.describe(counts)
        summary = f"{words[0].upper()}{words[1:]}."
        return Effect(output, self.name, summary, len(found), counts["total"], boxes=found[:_LISTED_CHANGES])

    def harm(self, values: Tensors, expected: Tensors, is_stated: bool) -> str | None:
        """Returns a sentence if a box is clearly lost, new or of another class, or if most boxes move."""
        if not self.fits(values, expected):
            return "The outputs cannot be read as boxes, as the right ones can."
        old = self._fates(expected, values, expected)
        new = self._fates(values, expected, expected)
        if harm := box_harm(old, new) or self._extras_harm(values, expected):
            return harm
        if old.total or is_stated or self._layout.widths:
            return None
        # With no box to go by, only the values can show that the output is ruined.
        harms = (tensor_harm(values[name], expected[name]) for name in self.outputs)
        return next(filter(None, harms), None)

    def counted_rows(self, values: Tensors) -> Tensors:
        """Returns the outputs with zeros past the count of boxes, where an engine may leave anything."""
        if self._layout.count is None or not self.fits(values, values):
            return values
        zeros = {name: np.zeros_like(values[name]) for name in self._layout.widths}
        return self.without_padding(values, values | zeros)

    def _fates(self, values: Tensors, others: Tensors, expected: Tensors) -> Fates:
        """Returns what becomes of the boxes of `values` among `others`. One of the two is `expected`."""
        shown = self.predictions(values, self.threshold)
        least = max(self.threshold - thresholds.HARM_BOX_SCORE, LOWEST_SCORE)
        candidates = padded(self.candidates(others, least), len(shown))
        listed = padded(self.candidates(expected, least), len(shown))
        fates = Fates()
        for boxes, theirs, reference in zip(shown, candidates, listed, strict=False):
            cut = cut_of(reference, self.threshold) if self._layout.widths else None
            fates.add(boxes[:_MOST_CANDIDATES], theirs, self.threshold, cut)
        return fates

    def candidates(self, values: Tensors, least: float) -> list[Detections]:
        """Returns each image's boxes before suppression, once for each class that scores `least` or more."""
        if self._layout.widths:
            return self.predictions(values)
        images = []
        for image in self._split(values):
            assert image.class_scores is not None
            rows, labels = np.nonzero(image.class_scores >= least)
            found = Detections.of(image.corners[rows], labels, image.class_scores[rows, labels])
            images.append(found.above(least)[: 10 * _MOST_CANDIDATES])
        return images

    def changes(self, values: Tensors, expected: Tensors) -> Counter[str]:
        """Counts the boxes that change, in all and by kind."""
        return self._counted(self.box_changes(values, expected, self.threshold), expected)

    def describe(self, changes: Counter[str]) -> str:
        """Returns a clause such as "of 5 boxes at the threshold of 0.25, 2 are lost, 1 is moved; 1 is new"."""
        total = changes["total"]
        above = f" at the threshold of {self.threshold:g}" if self.threshold != LOWEST_SCORE else ""
        boxes = f"{total:,} {'box' if total == 1 else 'boxes'}{above}"
        if not changes["changed"]:
            return f"the {boxes} {'is' if total == 1 else 'are'} the same" if total else f"there is no box{above}"
        said = {kind: f"{count:,} {'is' if count == 1 else 'are'} {kind}" for kind, count in changes.items() if count}
        fates = ", ".join(said[kind] for kind in _FATES if kind in said)
        old = f"of {boxes}, {fates or 'none changes'}" if total else f"the reference has no box{above}"
        return f"{old}; {said['new']}" if "new" in said else old

    def in_order(self, values: Tensors, expected: Tensors) -> dict[str, np.ndarray] | None:
        """Returns flat indices that put a list in the reference's order, or None unless their lengths are equal."""
        widths = self._layout.widths
        first = self.outputs[0]
        if not widths or not self.fits(values, expected) or values[first].shape != expected[first].shape:
            return None
        images = images_in(expected[first])
        got, want = (
            np.concatenate([rows_of(cast(outputs[n], np.float64), w, images) for n, w in widths.items()], -1)
            for outputs in (values, expected)
        )
        order = np.tile(np.arange(want.shape[1]), (images, 1))
        for image, end in enumerate(self._ends(expected)):
            order[image, :end] = order_like(got[image, :end], want[image, :end])
        places = {name: rows_of(np.arange(expected[name].size), width, images) for name, width in widths.items()}
        return {
            name: np.take_along_axis(rows, order[..., None], 1).reshape(expected[name].shape)
            for name, rows in places.items()
        }

    def without_padding(self, values: Tensors, expected: Tensors) -> Tensors:
        """Returns `values` with the reference's values past the count, where an engine may leave anything."""
        first = self.outputs[0]
        cleaned = dict(values)
        images = images_in(expected[first])
        for name, width in self._layout.widths.items():
            got, want = (rows_of(outputs[name], width, images) for outputs in (values, expected))
            counted = np.arange(want.shape[1])[:, None] < np.array(self._ends(expected))[:, None, None]
            cleaned[name] = np.where(counted, got, cast(want, got.dtype)).reshape(expected[name].shape)
        return cleaned

    def _split(self, values: Tensors) -> list[Candidates]:
        if FINAL_BOXES in values:
            table = values[FINAL_BOXES]
            return [Candidates(table[:, :4], table[:, 4], table[:, 5])]
        # Wrong outputs may hold anything.
        with np.errstate(all="ignore"):
            return self._layout.split(values)

    def _extras_harm(self, values: Tensors, expected: Tensors) -> str | None:
        """Returns a sentence if the keypoints or mask coefficients of the boxes that are shown move too far."""
        for got, want in zip(self._split(values), self._split(expected), strict=False):
            if got.extras is None or want.extras is None or not len(got.scores):
                return None
            shown = np.flatnonzero(want.scores >= self.threshold)[:_MOST_CANDIDATES]
            partners = shown
            if self._layout.widths:
                overlaps = Detections.of(want.corners[shown], 0).overlaps(Detections.of(got.corners, 0))
                is_listed = overlaps.max(1) >= thresholds.HARM_BOX_IOU
                shown = shown[is_listed]
                partners = overlaps.argmax(1)[is_listed]
            if harm := tensor_harm(got.extras[partners], want.extras[shown]):
                return f"The boxes stay, but not their keypoints or masks. {harm}"
        return None

    def _ends(self, expected: Tensors) -> list[int]:
        count = self._layout.count
        return lengths_of(expected[self.outputs[0]], expected[count] if count else None)

    def _counted(self, found: list[BoxChange], expected: Tensors) -> Counter[str]:
        total = sum(map(len, self.predictions(expected, self.threshold)))
        return Counter[str](item.kind for item in found) + Counter(changed=len(found), total=total)


def padded(images: list[Detections], count: int) -> list[Detections]:
    """Adds images without boxes up to `count`, since a table that numbers its images does not show those."""
    return images + [Detections.of([], [])] * (count - len(images))


def _suppressed(found: Detections, overlap: float) -> Detections:
    """Returns the boxes that greedy non-maximum suppression keeps within each class."""
    alive = np.ones(len(found), bool)
    for label in np.flatnonzero(np.bincount(found.labels) > 1):
        members = np.flatnonzero(found.labels == label)
        clashes = np.triu(found[members].overlaps(found[members]) > overlap, 1)
        for member, beaten in zip(members, clashes, strict=True):
            if alive[member]:
                alive[members[beaten]] = False
    return found[alive][:_MOST_BOXES]
