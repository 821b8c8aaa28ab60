"""Segmentation: a class for each pixel or voxel."""

from __future__ import annotations

import math
from collections import Counter
from typing import Literal, Self

import numpy as np

from trtlab import thresholds
from trtlab.base.tensors import Tensors, cast, finite, is_float
from trtlab.result import Blob, ClassOverlap, Effect
from trtlab.tasks.reading import Reading
from trtlab.tasks.task import OneOutputTask, are_probabilities, cut_for, has_word, is_whole
from trtlab.tasks.variation import tensor_harm, tie_margin, variation_of

# A trained mask reaches this probability somewhere in what it covers.
_SURE = 0.95
_SMALLEST_SIDE = 8
_MOST_CLASSES = 256
# The least correlation between two channels of a photograph.
_COLOURS_ALIKE = 0.7
_LISTED_BLOBS = 8
_CLASSES_WITH_BLOBS = 6


class Mask(OneOutputTask):
    """Scores for each class, one channel to be cut at a threshold, or class numbers."""

    name = "mask"
    words = "a mask"

    def __init__(self, output: str, expected: np.ndarray, threshold: float | None = None) -> None:
        super().__init__(output, expected, threshold)
        self.channels_last = _has_channels_last(expected)
        self.channels = self.planes(expected).shape[1]
        self.holds_labels = not is_float(expected) or (self.channels == 1 and _are_class_numbers(expected))
        self.holds_probabilities = are_probabilities(expected)
        self.classes = None if self.holds_labels else max(self.channels, 2)
        # One channel is cut at it. Of several, the best must be that probable, or the pixel is background.
        self.threshold = cut_for(expected, threshold) if self.channels == 1 else threshold or 0.0
        self._cuts_logits = self.channels == 1 and not self.holds_probabilities
        self.change = f"{'voxels' if expected.ndim > 4 else 'pixels'} change class"

    @classmethod
    def find(cls, expected: Tensors, stated: bool, reading: Reading) -> list[Self]:
        """Returns a mask for each output that suits. A depth map or a photograph is one only if the user says so."""
        masks = super().find(expected, stated, reading)
        if stated or reading.threshold is not None:
            return masks
        masks = [mask for mask in masks if not mask._is_depth(expected[mask.outputs[0]])]
        return [mask for mask in masks if not mask._is_photograph(expected[mask.outputs[0]])]

    @staticmethod
    def can_read(array: np.ndarray) -> bool:
        """Returns whether it is anything from one plane to a batch of volumes."""
        return 2 <= array.ndim <= 5 and array.size > 0

    @staticmethod
    def recognises(array: np.ndarray) -> bool:
        """Returns whether it has an image's sides, and either an axis of classes or small whole numbers."""
        shape = array.shape
        if array.ndim in (4, 5):
            classes_first = min(shape[2:]) >= _SMALLEST_SIDE and shape[1] <= _MOST_CLASSES
            return classes_first or min(shape[1:-1]) >= _SMALLEST_SIDE > shape[-1]
        return array.ndim == 3 and min(shape[1:]) >= _SMALLEST_SIDE and _are_class_numbers(array)

    @property
    def probability(self) -> float:
        """The threshold as a probability."""
        return (1 + math.tanh(self.threshold / 2)) / 2 if self._cuts_logits else self.threshold

    def cut_at(self, probability: float) -> float:
        """Returns the threshold, in the output's own units, that stands for a probability."""
        with np.errstate(divide="ignore"):
            return float(np.log(probability) - np.log1p(-probability)) if self._cuts_logits else probability

    def planes(self, array: np.ndarray) -> np.ndarray:
        """Returns the output as batch x class x space."""
        if array.ndim <= 3:
            return array.reshape(-1, 1, *array.shape[-2:])
        return np.moveaxis(array, -1, 1) if self.channels_last else array

    def labels(self, array: np.ndarray, threshold: float | None = None) -> np.ndarray:
        """Returns each pixel's class, as batch x space."""
        return self.labels_of_planes(self.planes(cast(array, np.float32)), threshold)

    def labels_of_planes(self, planes: np.ndarray, threshold: float | None = None) -> np.ndarray:
        """Returns each pixel's class, from floats of batch x class x space."""
        if self.holds_labels:
            whole = np.clip(np.rint(np.nan_to_num(planes)), 0, _MOST_CLASSES).astype(np.int16)
            return whole[:, 0] if planes.shape[1] == 1 else whole
        threshold = self.threshold if threshold is None else threshold
        if planes.shape[1] == 1:
            return (planes[:, 0] > threshold).astype(np.int16)
        # Plane by plane, since argmax across the class axis would copy the tensor.
        best = planes[:, 0].copy()
        labels = np.zeros(planes[:, 0].shape, np.int16)
        for label in range(1, planes.shape[1]):
            labels[planes[:, label] > best] = label
            np.fmax(best, planes[:, label], out=best)
        if threshold:
            with np.errstate(all="ignore"):
                chance = best if self.holds_probabilities else 1 / np.exp(planes - best[:, None]).sum(1)
            labels[chance < threshold] = 0
        return labels

    def predictions(self, values: Tensors) -> list[np.ndarray]:
        """Returns each image's map of classes."""
        return list(self.labels(values[self.outputs[0]]))

    def changes(self, values: Tensors, expected: Tensors) -> Counter[str]:
        """Counts the pixels that change class, without the slow search for blobs."""
        flipped = self.labels(values[self.outputs[0]]) != self.labels(expected[self.outputs[0]])
        return Counter(changed=int(flipped.sum()), total=flipped.size)

    def lowest_iou(self, values: np.ndarray, expected: np.ndarray) -> float:
        """Returns the intersection over union of the class that suffers most."""
        return min(item.iou for item in _overlaps(self.labels(values), self.labels(expected)))

    def compare(self, values: np.ndarray, expected: np.ndarray, allowed: np.ndarray | None) -> Effect:
        """Returns how many pixels change class, how many of those were near-ties, and where the largest patches lie."""
        labels = self.labels(values)
        right = self.labels(expected)
        flipped = labels != right
        changed = int(flipped.sum())
        classes = _overlaps(labels, right)
        unit = "voxels" if labels.ndim > 3 else "pixels"
        if not changed:
            summary = f"None of the {labels.size:,} {unit} changes class."
            if undefined := np.count_nonzero(np.isnan(cast(values, np.float32)) & (expected == expected)):
                summary = f"{undefined:,} of the mask's values are NaN; no other pixel changes class."
            return Effect(self.outputs[0], self.name, summary, 0, labels.size, 0, classes)
        has_ties = not self.holds_labels and not (self.channels > 1 and self.threshold)
        near = None
        ties = ""
        if allowed is not None and has_ties:
            near = self._near_ties(expected, allowed, labels, flipped)
        if near and tensor_harm(values, expected):
            near = None  # beside ruined scores, it is chance which pixels were near-ties
        if near is not None:
            share = {changed: "all", 0: "none"}.get(near, f"{near:,}")
            ties = f", {share} of them on near-ties"
        verb = "change"
        if changed == 1:
            verb = "changes"
            ties = ", on a near-tie" if near else ""
        summary = (
            f"{changed:,} of {labels.size:,} {unit} ({changed / labels.size:.2%}) {verb} class{ties}; "
            f"the lowest IoU of a class is {min(item.iou for item in classes):.4f}."
        )
        blobs = _blobs(labels, right, flipped)
        return Effect(self.outputs[0], self.name, summary, changed, labels.size, near, classes, blobs)

    def harm_between(self, values: np.ndarray, expected: np.ndarray, is_stated: bool) -> str | None:
        """Returns a sentence if more of a class changes than its edge and near-ties account for."""
        labels = self.labels(values)
        right = self.labels(expected)
        flipped = labels != right
        harm = self._class_harm(labels, right, flipped)
        if self.holds_labels:
            if harm and not is_stated and len(np.unique(right)) > _MOST_CLASSES / 4:
                return tensor_harm(values, expected)  # it is rather a picture of bytes
            return harm
        if harm is None and is_stated:
            return None
        if harm and (harm := self._class_harm(labels, right, self._without_ties(expected, labels, flipped))):
            return harm
        return tensor_harm(values, expected, thresholds.LEAST_PROBABILITY_VARIATION * self.holds_probabilities)

    def _is_depth(self, expected: np.ndarray) -> bool:
        """Returns whether it is one channel of distances: named so, or positive values that would make no mask."""
        if self.channels > 1 or not is_float(expected):
            return False
        if has_word(self.outputs[0], "depth", "disp"):
            return True
        if self.holds_probabilities:  # as a mask, it would cover everything without being sure of anything
            return self.stated_threshold is None and bool(np.all((expected > self.threshold) & (expected < _SURE)))
        return not (self.holds_labels or np.any(expected < 0))

    def _is_photograph(self, expected: np.ndarray) -> bool:
        """Returns whether it is red, green and blue: mid-tones in a picture's range, which rise and fall together.

        The scores of rival classes move against one another, and those of nested classes lie near 0 or 1.
        """
        if self.channels != 3 or expected.ndim != 4 or self.holds_labels:
            return False
        image = self.planes(expected)[0]
        step = math.ceil(max(image.shape) / 128)
        colours = finite(cast(image[:, ::step, ::step], np.float32)).reshape(3, -1)
        low, high = np.percentile(colours, (1, 99))
        white = 255 if high > 50 else 1
        black = -1 if white == 1 and low < -0.1 else 0
        tones = (colours - black) / (white - black)
        is_in_range = np.mean(np.abs(tones - 0.5) < 0.6) > 0.98
        if not is_in_range or np.mean(np.abs(tones - 0.5) < 0.48) < 0.5 or np.ptp(colours, 1).min() == 0:
            return False
        return bool(np.corrcoef(colours).min() > _COLOURS_ALIKE)

    def _class_harm(self, labels: np.ndarray, right: np.ndarray, counted: np.ndarray) -> str | None:
        """Returns a sentence on the class that the `counted` pixels change most, if they change one too much."""
        if not counted.any():
            return None
        count = int(max(labels.max(), right.max())) + 1
        gained = np.bincount(labels[counted], minlength=count)
        changed = gained + np.bincount(right[counted], minlength=count)
        area = np.bincount(right.reshape(-1), minlength=count) + gained
        allowed = np.maximum(thresholds.HARM_MASK_SHARE * area, thresholds.MASK_EDGE_PIXELS * np.sqrt(area))
        if self.holds_labels:
            allowed = np.maximum(allowed, thresholds.MASK_SCATTERED_SHARE * right.size)
        worst = int(np.argmax(changed / np.maximum(allowed, 1)))
        if changed[worst] <= allowed[worst]:
            return None
        return (
            f"In the mask, class {worst} gains or loses {changed[worst]:,} of its {area[worst]:,} "
            f"{'voxels' if labels.ndim > 3 else 'pixels'}; the limit is {int(allowed[worst]):,}."
        )

    def _without_ties(self, expected: np.ndarray, labels: np.ndarray, flipped: np.ndarray) -> np.ndarray:
        """Returns the flipped pixels whose new class was not nearly equal to the right one in the reference."""
        margin = tie_margin(expected, self.holds_probabilities)
        planes = self.planes(cast(expected, np.float32))
        if self.channels == 1:
            return flipped & (np.abs(planes[:, 0] - self.threshold) > margin)
        taken = np.take_along_axis(planes, labels[:, None], 1)[:, 0]
        is_clear = planes.max(1) - taken > margin
        if not self.threshold:
            return flipped & is_clear
        lenient = self.labels(expected, max(self.threshold - thresholds.TIED_PROBABILITY, 0))
        strict = self.labels(expected, self.threshold + thresholds.TIED_PROBABILITY)
        is_clear |= (labels == 0) | (lenient == 0)
        return flipped & is_clear & (labels != lenient) & (labels != strict)

    def _near_ties(self, expected: np.ndarray, allowed: np.ndarray, labels: np.ndarray, flipped: np.ndarray) -> int:
        """Returns how many flips are between nearly equal scores that the band could have flipped."""
        margin = thresholds.TIED_VARIATION * variation_of(expected)
        scores, band = (np.moveaxis(self.planes(array), 1, -1)[flipped] for array in (expected, allowed))
        if scores.shape[1] == 1:
            return int(np.sum(np.abs(scores - self.threshold) <= np.minimum(band, margin)))
        rows = np.arange(len(scores))
        taken = labels[flipped]
        best = scores.argmax(1)
        reach = np.minimum(band[rows, best] + band[rows, taken], margin)
        return int(np.sum(scores[rows, best] - scores[rows, taken] <= reach))


def _has_channels_last(array: np.ndarray) -> bool:
    """Returns whether the classes lie along the last axis, as they do if that is the shortest."""
    shape = array.shape
    if array.ndim < 4 or shape[-1] >= min(shape[1:-1]):
        return False
    if shape[-1] < _SMALLEST_SIDE or shape[1] > _MOST_CLASSES:
        return True
    # It may also be the width of an upright image with many classes. Then neighbours along it are much more alike.
    image = finite(cast(array[0], np.float32))
    along_first, along_last = (np.abs(np.diff(image, axis=axis)).mean() for axis in (0, -1))
    return bool(along_last >= 0.7 * along_first)


def _are_class_numbers(array: np.ndarray) -> bool:
    """Returns whether the values are class numbers, in any type. Floats that are all 0 or 1 are not."""
    if not (array.min() >= 0 and array.max() < _MOST_CLASSES):
        return False
    return not is_float(array) or (bool(array.max() > 1) and is_whole(array))


def _overlaps(labels: np.ndarray, right: np.ndarray) -> list[ClassOverlap]:
    count = int(max(labels.max(), right.max())) + 1
    got, want, both = (np.bincount(a.reshape(-1), minlength=count) for a in (labels, right, right[labels == right]))
    overlaps = []
    for label in np.flatnonzero(got + want).tolist():
        shared = int(both[label])
        together = int(got[label] + want[label])
        overlaps.append(ClassOverlap(label, int(want[label]), shared / (together - shared), 2 * shared / together))
    return overlaps


def _blobs(labels: np.ndarray, right: np.ndarray, flipped: np.ndarray) -> list[Blob]:
    """Returns the largest connected patches that a class other than the background gains or loses."""
    from scipy import ndimage

    touching = ndimage.generate_binary_structure(labels.ndim, labels.ndim)
    touching[[0, 2]] = False  # not across the batch
    blobs = []
    sides: dict[Literal["added", "missing"], np.ndarray] = {"added": labels, "missing": right}
    for kind, side in sides.items():
        counts = np.bincount(side[flipped])
        for label in [c for c in np.argsort(-counts) if c and counts[c]][:_CLASSES_WITH_BLOBS]:
            patches, _ = ndimage.label(flipped & (side == label), touching)
            pixels = np.argwhere(patches)
            numbers = patches[patches > 0]
            sizes = np.bincount(numbers)
            for patch in [p for p in np.argsort(-sizes)[:_LISTED_BLOBS] if sizes[p]]:
                where = pixels[numbers == patch]
                place = (np.rint(where.mean(0)).astype(int), where.min(0), where.max(0))
                blobs.append(Blob(kind, int(label), len(where), *(part.tolist() for part in place)))
    return sorted(blobs, key=lambda blob: -blob.pixels)[:_LISTED_BLOBS]
