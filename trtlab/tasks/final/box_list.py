"""The boxes that a program wrote, in the photograph's pixels."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from trtlab import thresholds
from trtlab.base.detections import Detections, corners_of
from trtlab.base.tensors import Tensors
from trtlab.feed.labels.placement import WHOLE, Place, Size
from trtlab.feed.observed import Recorded
from trtlab.numerics.band import Band
from trtlab.result import Comparison
from trtlab.tasks.boxes import FINAL_BOXES, LOWEST_SCORE, Boxes
from trtlab.tasks.final.result import LateMistake

_MOST_BOXES = 1000
# The ids of COCO's 80 classes, which its files of results use.
_COCO_IDS = [n for n in range(1, 91) if n not in (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)]
_MAP_BACK = (
    "boxes = (boxes - [left, top, left, top]) / scale  # the letterbox's padding first, then its scale",
    "x = (x - left) / scale; y = (y - top) / scale;",
)
_FORMAT = ("bbox = [x1, y1, x2 - x1, y2 - y1]", "cv::Rect2f box(x1, y1, x2 - x1, y2 - y1);")


@dataclass(frozen=True)
class BoxList:
    """One photograph's boxes. A score that the file does not hold is NaN."""

    task: Boxes
    boxes: Detections
    # The photograph's and the input's width and height, and where the first lies in the second.
    photo: Size
    frame: Size
    place: Place
    # Whether the engine is quantised, so that boxes may differ as far as is harmless.
    is_coarse: bool = False
    # The score from which the program keeps a box, if it is known.
    cut: float | None = None
    has_sigmoid: bool = False
    suppresses: bool = True

    def with_coco_ids(self, expected: Tensors) -> Self:
        """Returns the list with COCO's category ids turned into class numbers, if it fits the outputs better so."""
        if self.task.classes not in (None, len(_COCO_IDS)) or not np.isin(self.boxes.labels, _COCO_IDS).all():
            return self
        other = self._changed(labels=np.searchsorted(_COCO_IDS, self.boxes.labels))
        is_coco = self.task.classes or self.task.candidates(expected, 0)[0].labels.max(initial=0) >= len(_COCO_IDS) - 1
        return other if is_coco and other._alike(expected) > self._alike(expected) else self

    def misfit(self, outputs: Tensors) -> float:
        """Returns how many boxes are not the model's, and how many of the model's are missing."""
        return float(sum(self._faults(outputs)))

    def judged(self, band: Band) -> Recorded:
        """Returns the boxes in the model's own units, with whether they are those of the band's reference."""
        wrong, missing = self._faults(band.expected)
        size = len(self.boxes) + missing
        comparison = Comparison("", "match", 0.0, size=size)
        if wrong or missing:
            problem = f"was saved as a list of boxes with {wrong:,} wrong and {missing:,} missing"
            comparison = Comparison("", "outside", math.inf, problem, (wrong + missing) / size, size=size)
        comparisons = [replace(comparison, output=name) for name in self.task.outputs]
        scale, shift = self._to_photo
        boxes = self.boxes.moved(1 / scale, -shift / scale)
        table = np.column_stack([boxes.corners, np.nan_to_num(boxes.scores, nan=1), boxes.labels])
        notes = []
        if self.cut is None:
            notes.append("Your boxes do not show the program's threshold, so faint ones may be lost. Add --threshold.")
        return Recorded({FINAL_BOXES: table.astype(np.float32)}, notes=notes, comparisons=comparisons)

    def is_telling(self, expected: Tensors) -> bool:
        """Returns whether a box is wrong. Many faults lose boxes, but few make up the very same ones."""
        return self._faults(expected)[0] > 0

    def needs_photograph(self, expected: Tensors) -> bool:
        """Returns True, since the numbers do not say what they are measured on."""
        return True

    def placed(self, place: Place) -> Self:
        """Returns the list of a program that put the photograph there."""
        return replace(self, place=place)

    def mistakes(self, expected: Tensors) -> Iterator[LateMistake]:
        """Yields boxes that were mapped back or written wrongly, shifted classes, a second sigmoid and no NMS."""
        for words, place in self._wrong_places():
            yield LateMistake(words, self.placed(place), *_MAP_BACK)
        for words, undo in _WRONG_FORMATS.items():
            yield LateMistake(words, self._changed(corners=undo(self.boxes.corners)), *_FORMAT)
        for step, how in ((1, "high, as where ids begin at 1 or count a background"), (-1, "low")):
            yield LateMistake(
                f"each class index is shifted: it is 1 too {how}",
                self._changed(labels=self.boxes.labels - step),
                "label = int(class_scores.argmax())  # the model counts from 0",
                "int label = bestClass;  // the model counts from 0",
            )
        yield LateMistake(
            "the scores went through a second sigmoid",
            replace(self, has_sigmoid=True),
            "scores = output  # as the engine gives it",
            "float score = output[i];",
            "output-activation",
        )
        yield LateMistake(
            "boxes of one object were not suppressed",
            replace(self, suppresses=False),
            "keep = torchvision.ops.batched_nms(boxes, scores, labels, 0.45)",
            "cv::dnn::NMSBoxesBatched(boxes, scores, labels, threshold, 0.45f, keep);",
        )
        lowest = self._lowest_score(self._candidates(expected))
        if self.cut is None and lowest < 1:
            cut = math.floor(lowest * 20) / 20
            words = f"only boxes that score about {cut:g} or more were kept"
            keep = ("keep = scores >= threshold", "if (score < threshold) continue;")
            yield LateMistake(words, replace(self, cut=cut), *keep, flags=f"--threshold {cut:g}")

    def _wrong_places(self) -> Iterator[tuple[str, Place]]:
        scale, shift = self.place
        unscaled = np.divide(self.photo, self.frame)
        if shift.any():
            yield "the letterbox's padding, or the crop's margin, was not taken off the boxes", Place(scale, 0 * shift)
            yield "the letterbox's padding was taken off the boxes twice", Place(scale, 2 * shift)
            late = Place(scale, shift * scale / unscaled)
            yield "the letterbox's padding was taken off the boxes after they were scaled, and not before", late
            yield "the letterbox's padding was taken off the boxes, but they were not scaled", Place(unscaled, shift)
        if not np.allclose(scale, 1):
            yield "the boxes were mapped back as if the photograph were stretched, with no letterbox or padding", WHOLE
            centred = Place(scale, (1 - scale) / 2)
            yield "the boxes were mapped back as if the letterbox had its padding on both sides", centred
            how = "the letterbox's padding and scale were not undone"
        else:
            how = "they were not scaled to the photograph"
            turned = Place(unscaled / unscaled[::-1], shift)
            yield "the boxes were scaled back with the width and the height swapped", turned
            fitted = unscaled / unscaled.max()
            words = "the boxes were mapped back through a letterbox's padding, although the photograph is stretched"
            yield words, Place(fitted, (1 - fitted) / 2)
        yield f"the boxes are still in the input's pixels: {how}", Place(unscaled, 0 * shift)

    def _changed(self, **fields: np.ndarray) -> Self:
        return replace(self, boxes=replace(self.boxes, **fields))

    @property
    def _to_photo(self) -> tuple[np.ndarray, np.ndarray]:
        """The scale and then the shift from the model's units to the photograph's pixels."""
        units = (1, 1) if self.task.in_shares else self.frame
        scale = np.divide(self.photo, self.place.scale)
        return scale / units, -self.place.shift * scale

    def _on_photo(self, boxes: Detections) -> Detections:
        scores = 1 / (1 + np.exp(-boxes.scores)) if self.has_sigmoid else boxes.scores
        return replace(boxes.moved(*self._to_photo), scores=scores).inside(self.photo)

    def _candidates(self, outputs: Tensors) -> Detections:
        """Returns every box that the program could have written, on the photograph."""
        known = self.boxes.scores[np.isfinite(self.boxes.scores)]
        least = 0.0 if self.has_sigmoid else max(known.min(initial=0.1) / 2, LOWEST_SCORE / 2)
        return self._on_photo(self.task.candidates(outputs, least)[0])

    def _matches(self, candidates: Detections) -> np.ndarray:
        """Returns whether each of the program's boxes is each candidate."""
        boxes = self.boxes[:_MOST_BOXES].inside(self.photo)
        overlap = thresholds.HARM_BOX_IOU if self.is_coarse else thresholds.SAME_BOX_IOU
        leeway = thresholds.HARM_BOX_SCORE if self.is_coarse else thresholds.SAME_BOX_SCORE
        # Programs round to whole pixels, of the photograph and of the letterbox.
        pixel = 1 + np.divide(self.photo, self.place.scale * self.frame).max()
        matches = np.zeros((len(boxes), len(candidates)), bool)
        for index in range(len(boxes)):
            is_alike = candidates.labels == boxes.labels[index]
            is_alike &= ~(np.abs(candidates.scores - boxes.scores[index]) > leeway)
            alike = candidates[is_alike]
            is_near = np.abs(alike.corners - boxes.corners[index]).max(1) <= pixel
            matches[index, is_alike] = is_near | (boxes[[index]].overlaps(alike)[0] >= overlap)
        return matches

    def _alike(self, outputs: Tensors) -> int:
        """Returns how many of the program's boxes are of a class that the model finds."""
        found = self.task.predictions(outputs, self.task.threshold)[0]
        return int(np.isin(self.boxes.labels, found.labels).sum())

    def _lowest_score(self, candidates: Detections) -> float:
        """Returns the lowest score that the program kept: its own, or else the model's for the same box."""
        if np.isfinite(self.boxes.scores).all():
            return float(self.boxes.scores.min(initial=1))
        scores = (self._matches(candidates) * candidates.scores).max(1, initial=0)
        return float(scores[scores > 0].min(initial=1))

    def _faults(self, outputs: Tensors) -> tuple[int, int]:
        """Returns how many of the program's boxes are not the model's, and how many of the model's are missing."""
        candidates = self._candidates(outputs)
        boxes = self.boxes[:_MOST_BOXES].inside(self.photo)
        is_wrong = ~self._matches(candidates).any(1)
        if self.suppresses and self.task.is_raw:
            are_twins = (boxes.overlaps(boxes) >= thresholds.SAME_BOX_IOU) & (boxes.labels[:, None] == boxes.labels)
            has_area = (boxes.corners[:, 2:] > boxes.corners[:, :2]).all(1)
            is_wrong |= np.tril(are_twins, -1).any(1) & has_area
        cut = self.cut
        if cut is None:
            cut = min(self._lowest_score(candidates), thresholds.USUAL_BOX_CUT)
        leeway = thresholds.HARM_BOX_SCORE if self.is_coarse else thresholds.SAME_BOX_SCORE
        shown = self._on_photo(self.task.predictions(outputs)[0]).above(cut + leeway)
        shown = shown[(shown.corners[:, 2:] - shown.corners[:, :2] > 1).all(1)]
        if len(boxes) >= thresholds.FULL_LIST_BOXES:  # the program may keep no more
            shown = shown[shown.scores > self._lowest_score(candidates) + leeway]
        # A program may suppress across classes, and at another overlap.
        is_missing = shown.overlaps(boxes).max(1, initial=0) < thresholds.BOX_FOUND_IOU
        return int(is_wrong.sum()), int(is_missing.sum())


def _sides(corners: np.ndarray) -> np.ndarray:
    return corners[:, 2:] - corners[:, :2]


# Each mistake in writing a box, with the function that undoes it.
_WRONG_FORMATS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "each box's right and bottom edges were written as its width and height": lambda corners: np.hstack(
        [corners[:, :2], _sides(corners)]
    ),
    "each box's centre was taken for its top left corner": lambda corners: corners_of(
        np.hstack([corners[:, :2], _sides(corners)])
    ),
    "each box's top left corner was taken for its centre": lambda corners: corners + np.tile(_sides(corners) / 2, 2),
    "each box's x and y have changed places": lambda corners: corners[:, [1, 0, 3, 2]],
}
