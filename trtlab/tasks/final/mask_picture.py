"""A mask that a program saved as a picture."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from trtlab import thresholds
from trtlab.base.tensors import Tensors, cast, finite
from trtlab.feed.labels.placement import WHOLE, Place
from trtlab.feed.observed import Recorded
from trtlab.numerics.band import Band
from trtlab.tasks.box_matching import best_pairs
from trtlab.tasks.final.result import LateMistake
from trtlab.tasks.final.sampling import Overlay
from trtlab.tasks.mask import Mask

_WHITE = 255


@dataclass(frozen=True)
class MaskPicture:
    """A number for each pixel of the picture, which is a class or, with `by_overlap`, a colour."""

    task: Mask
    pixels: np.ndarray
    place: Place
    # Whether each colour stands for the class that it overlaps most.
    by_overlap: bool = False
    # Where the program cut a single channel, if that is not the task's threshold.
    threshold: float | None = None

    @classmethod
    def of(cls, task: Mask, pixels: np.ndarray, place: Place, expected: Tensors) -> Self:
        """Returns the mask in a picture of class numbers, of black and white, of evenly spread greys or of colours."""
        if pixels.ndim == 3:
            colours = pixels.astype(np.int64) @ [1 << 16, 1 << 8, 1]
            return cls(task, np.unique(colours, return_inverse=True)[1].reshape(colours.shape), place, True)
        pixels = pixels.astype(np.int64)
        highest = int(task.labels(expected[task.outputs[0]]).max())
        classes = task.classes or max(highest + 1, 2)
        greys = np.unique(pixels)
        if greys[-1] <= classes or (task.classes is None and greys[-1] < _WHITE / 2 and len(greys) > 2):
            return cls(task, pixels, place)
        if classes == 2:  # resizing and JPEG leave greys at the edges
            return cls(task, (pixels > greys[-1] / 2).astype(np.int64), place)
        for step in (_WHITE / (classes - 1), _WHITE // (classes - 1)):
            if step > 2 and np.abs(greys - np.rint(greys / step) * step).max() < 1 and len(greys) > 2:
                return cls(task, np.rint(pixels / step).astype(np.int64), place)
        return cls(task, np.searchsorted(greys, pixels), place, True)

    def misfit(self, outputs: Tensors) -> float:
        """Returns how many pixels are of another class than these outputs give."""
        return float(np.count_nonzero(self._compared(outputs)[1]))

    def judged(self, band: Band) -> Recorded:
        """Returns the nearest outputs that give this mask, held against the band."""
        name = self.task.outputs[0]
        labels, differs = self._compared(band.expected)
        outputs = {name: self._nearest_output(band.expected[name], labels, differs)}
        comparison = band.judge(outputs).comparisons[0]
        count = int(differs.sum())
        comparison = replace(comparison, relative_error=count / differs.size, worst_error=0.0)
        if comparison.level == "outside":
            problem = f"was saved as a mask that is wrong in {count:,} of {differs.size:,} pixels"
            comparison = replace(comparison, problem=problem)
        notes = ["Your mask holds no scores, so the page shows the nearest output that would give it."]
        if self.by_overlap:
            notes.append("Each colour of your mask was taken for the class that it overlaps most.")
        return Recorded(outputs, notes=notes, comparisons=[comparison])

    def is_telling(self, expected: Tensors) -> bool:
        """Returns whether enough pixels are wrong, and the mask is not nearly blank, as many faults leave it."""
        labels, differs = self._compared(expected)
        counts = np.bincount(labels[self._overlay(labels.shape).covered])
        return min(differs.sum(), counts.sum() - counts.max(initial=0)) >= thresholds.TELLING_PIXELS

    def needs_photograph(self, expected: Tensors) -> bool:
        """Returns whether the picture has another size than the output."""
        return self.pixels.shape != self.task.planes(expected[self.task.outputs[0]]).shape[-2:]

    def placed(self, place: Place) -> Self:
        """Returns the mask of a program that put the photograph there."""
        return replace(self, place=place)

    def mistakes(self, expected: Tensors) -> Iterator[LateMistake]:
        """Yields a letterbox that was left on, classes that were renumbered, swapped axes and a wrong cut."""
        if not np.allclose(self.place.scale, 1):
            yield LateMistake(
                "the mask was stretched to the photograph's size, without undoing the letterbox's padding or the crop",
                self.placed(WHOLE),
                "mask = resize(mask[top : top + new_height, left : left + new_width], (width, height))",
                "cv::resize(mask(cv::Rect(left, top, newWidth, newHeight)), mask, photo.size());",
            )
        if not self.by_overlap:
            yield from self._renumbered()
        yield LateMistake(
            "the mask's rows and columns have changed places",
            replace(self, pixels=self.pixels.T),
            "mask = output.reshape(height, width)",
            "int label = mask[y * width + x];",
        )
        if self.task.channels == 1 and not self.task.holds_labels:
            yield from self._cut_elsewhere()

    def _renumbered(self) -> Iterator[LateMistake]:
        python = "mask = scores.argmax(class_axis)  # and add nothing"
        cpp = "mask[i] = bestClass;  // counted from 0"
        if self.task.channels == 1 and self.pixels.max() <= 1:
            inverted = replace(self, pixels=1 - self.pixels)
            yield LateMistake("the mask is inverted", inverted, "mask = output > threshold", "mask[i] = out[i] > cut;")
        if self.pixels.min() > 0:
            lowered = replace(self, pixels=self.pixels - 1)
            yield LateMistake("each class index is shifted: it is 1 too high", lowered, python, cpp)
        words = "the classes are numbered in another order than the model's"
        yield LateMistake(words, replace(self, by_overlap=True), python, cpp)

    def _cut_elsewhere(self) -> Iterator[LateMistake]:
        cut = self.task.probability
        if not 0 < cut < 1:
            return
        if self.task.holds_probabilities:
            yield LateMistake(
                "the output went through a second sigmoid before the threshold",
                replace(self, threshold=float(np.log(cut / (1 - cut)))),
                "mask = output > threshold  # the model ends in a sigmoid",
                "mask[i] = output[i] > threshold;",
                "output-activation",
            )
        else:
            yield LateMistake(
                f"the logits were cut at {cut:g}, without a sigmoid before",
                replace(self, threshold=cut),
                "mask = 1 / (1 + np.exp(-output)) > threshold",
                "mask[i] = 1 / (1 + std::exp(-output[i])) > threshold;",
                "output-activation",
            )
        for other in np.arange(1, 20) / 20:
            yield LateMistake(
                f"the mask was cut at a probability of {other:g}, and not of {cut:g}",
                replace(self, threshold=self.task.cut_at(other)),
                f"mask = probabilities > {cut:g}",
                f"mask[i] = probability[i] > {cut:g}f;",
                flags=f"--threshold {other:g}",
            )

    def _overlay(self, size: tuple[int, ...]) -> Overlay:
        return Overlay(self.pixels.shape, (size[0], size[1]), self.place)

    def _compared(self, outputs: Tensors) -> tuple[np.ndarray, np.ndarray]:
        """Returns the picture's classes at the output's size, and where no way of resizing the output gives them."""
        planes = finite(cast(self.task.planes(outputs[self.task.outputs[0]]), np.float32))[:1]
        overlay = self._overlay(planes.shape[-2:])
        resampled = overlay.resampled(planes, blends=not self.task.holds_labels)
        ways = [self.task.labels_of_planes(item, self.threshold)[0] for item in resampled]
        right = ways[0]
        labels = overlay.under_output(self.pixels)
        if self.by_overlap:
            labels = _classes_of_colours(labels, right, overlay.covered)
        differs = overlay.covered & np.all(labels != np.stack(ways), axis=0)
        if overlay.is_resized:
            differs = _without_few_at_edges(differs, right)
        return labels, differs

    def _nearest_output(self, expected: np.ndarray, labels: np.ndarray, differs: np.ndarray) -> np.ndarray:
        """Returns the reference's output, moved just far enough to give `labels` where it `differs`."""
        task = self.task
        output = expected.copy() if task.holds_labels else cast(expected, np.float32).copy()
        planes = task.planes(output)[0]
        taken = labels[differs]
        if task.holds_labels:
            planes[0][differs] = taken
            return output
        scores = planes[:, differs]
        nudge = 1e-6 * (1 + np.abs(finite(scores)).max(initial=0))
        if task.channels == 1:
            cut = task.threshold if self.threshold is None else self.threshold
            planes[0][differs] = np.where(scores[0] > cut, cut - nudge, cut + nudge)
            return output
        pixels = np.arange(len(taken))
        # A class that the model does not have is at least not the right one.
        taken = np.where(taken < task.channels, taken, scores.argmin(0))
        middle = (scores.max(0) + scores[taken, pixels]) / 2
        is_best = taken == scores.argmax(0)
        scores = np.minimum(scores, middle)
        # Where it is the best class already, it was the threshold that kept it out of the mask.
        scores[taken, pixels] = middle + np.where(is_best, 1, nudge)
        planes[:, differs] = scores
        return output


def _classes_of_colours(colours: np.ndarray, right: np.ndarray, covered: np.ndarray) -> np.ndarray:
    """Returns each pixel's class, pairing colours and classes one to one. A colour that is left over gets a new one."""
    classes = int(right.max()) + 1
    count = int(colours.max()) + 1
    overlaps = np.bincount(colours[covered] * classes + right[covered], minlength=count * classes)
    table = np.full(count, classes)
    for colour, label in best_pairs(overlaps.reshape(count, classes)):
        table[colour] = label
    return table[colours]


def _without_few_at_edges(differs: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Returns the differences less those at a class's edge, if they are as few as another filter would make."""
    from scipy import ndimage

    edges = ndimage.maximum_filter(right, 3) != ndimage.minimum_filter(right, 3)
    if np.count_nonzero(differs & edges) <= thresholds.RESIZED_EDGE_SHARE * np.count_nonzero(edges):
        return differs & ~edges
    return differs
