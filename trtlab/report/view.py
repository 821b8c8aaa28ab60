"""One output of one sample in every backend, cut into the planes that pictures are made of."""

from __future__ import annotations

import functools
import math
from abc import ABC, abstractmethod
from collections import Counter

import numpy as np
from PIL import Image

from trtlab.base.detections import Detections
from trtlab.base.tensors import Tensors, cast
from trtlab.feed.labels.placement import frame_of
from trtlab.numerics.measure import deviation
from trtlab.report import pictures, sides
from trtlab.report.regions import Region, worst_regions
from trtlab.result import LEVELS, BoxChange, Result
from trtlab.tasks.boxes import Boxes, padded
from trtlab.tasks.choose import tasks_of
from trtlab.tasks.mask import Mask
from trtlab.tasks.reading import PROCESSED, Reading
from trtlab.tasks.task import Task

_SMALLEST_IMAGE = 16


def view_of(result: Result, sample: int, output: str) -> OutputView:
    """Returns the kind of view that suits the output's task."""
    return _view(result, sample, output, tasks_of(result.tensors[sample, "reference"], Reading.stored(result))[output])


def views_of(result: Result, sample: int | None = None) -> list[OutputView]:
    """Returns a view of each output, the worst first. The default sample is the one that the verdict rests on."""
    sample = result.focus if sample is None else sample
    link, expected = result.decisive, result.tensors.get((sample, "reference"), {})
    rank = {item.output: (LEVELS.index(item.level), item.ratio) for item in link.comparisons} if link else {}

    def interest(task: Task) -> tuple[bool, tuple[int, float]]:
        """What the user's own function made comes first."""
        return task.outputs[0].startswith(PROCESSED), max(rank.get(name, (0, 0)) for name in task.outputs)

    tasks = sorted(dict.fromkeys(tasks_of(expected, Reading.stored(result)).values()), key=interest, reverse=True)
    views = [_view(result, sample, task.outputs[0], task) for task in tasks]
    return [view for view in views if view.expected.size or isinstance(view, BoxView)]


def _view(result: Result, sample: int, output: str, task: Task) -> OutputView:
    kinds: dict[type, type[OutputView]] = {Mask: MaskView, Boxes: BoxView}
    if type(task) in kinds:
        return kinds[type(task)](result, sample, output, task)
    expected, feeds = result.tensors[sample, "reference"][output], result.tensors.get((sample, "input"), {})
    kind = ImageView if ImageView.suits(expected, feeds) else OutputView
    return kind(result, sample, output, task)


class OutputView:
    """One output of one sample, in every backend. A plane is what one picture shows: here, the last two axes."""

    _AXES: tuple[str, ...] = ("plane",)

    def __init__(self, result: Result, sample: int, output: str, task: Task) -> None:
        self.result, self.sample, self.output, self.task = result, sample, output, task
        self._order = ["reference", *(link.backend for link in result.links), "fixed"]
        stored = {backend: self._group(backend).get(output) for backend in self._order}
        self.expected: np.ndarray = result.tensors[sample, "reference"][output]
        # Only those of the reference's shape can be laid over it.
        self.arrays = {
            key: array for key, array in stored.items() if array is not None and array.shape == self.expected.shape
        }
        self.allowed = self._group("allowed").get(output)

    @functools.cached_property
    def backends(self) -> list[str]:
        """The backends whose output can be pictured."""
        return list(self.arrays)

    @property
    def title(self) -> str:
        """What the outputs are called."""
        return ", ".join(name.removeprefix(PROCESSED) for name in self.task.outputs)

    @property
    def is_processed(self) -> bool:
        """Whether the user's postprocess function made this output."""
        return self.output.startswith(PROCESSED)

    @property
    def suspect(self) -> str:
        """The backend that the verdict rests on."""
        link = self.result.decisive
        others = [key for key in self.backends if key != "fixed"]
        return link.backend if link and link.backend in others else others[-1]

    @property
    def right(self) -> str:
        """The backend that counts as right: the reference or, if the graph itself is wrong, its source."""
        backend = sides.right_backend(self.result)
        return backend if backend in self.backends else "reference"

    @property
    def wrong(self) -> str:
        """The backend that is held against the right one."""
        return self.suspect if self.right == "reference" else "reference"

    @property
    def principals(self) -> list[str]:
        """The right, the wrong and the fixed backend."""
        return [backend for backend in dict.fromkeys([self.right, self.wrong, "fixed"]) if backend in self.backends]

    def class_name(self, label: int) -> str:
        """Returns the user's name for that class, or its number."""
        return self.class_names.get(label, f"class {label}")

    @property
    def class_names(self) -> dict[int, str]:
        """The user's names. Those of a postprocess function's classes suit a raw output only if it has as many."""
        names = self.result.class_names
        is_raw = any(name.startswith(PROCESSED) for name in self._group("reference")) and not self.is_processed
        return {} if is_raw and self.task.classes != len(names) else names

    def truth(self, row: int) -> np.ndarray | None:
        """Returns that image's label, or None if the case has no labels for this output."""
        return self._group("labels").get(f"{self.task.outputs[0]}:{row}")

    def label(self, backend: str) -> str:
        """Returns what the backend is called under a picture."""
        return sides.caption(self.result, backend)

    @property
    def size(self) -> tuple[int, ...]:
        """The height and width of a plane."""
        return np.atleast_2d(self.expected).shape[-2:]

    @functools.cached_property
    def planes(self) -> tuple[int, ...]:
        """How many planes there are along each axis."""
        return (int(np.prod(np.atleast_2d(self.expected).shape[:-2])),)

    @property
    def plane_count(self) -> int:
        """How many planes there are in all."""
        return int(np.prod(self.planes))

    def plane_name(self, plane: int) -> str:
        """Returns where the plane lies in words, or an empty string if it is the only one."""
        places = zip(self._AXES, np.unravel_index(plane, self.planes), self.planes, strict=False)
        return ", ".join(f"{word} {index}" for word, index, size in places if size > 1)

    def worst_planes(self, backend: str) -> list[int]:
        """Returns all planes, the one with the largest error first."""
        return np.argsort(-self._peaks(backend), kind="stable").tolist()

    def ratio(self, backend: str, against: str = "reference", only: int | None = None) -> np.ndarray:
        """Returns each element's error ÷ band. `only` picks a class, where the output has classes."""
        allowed = 1e-30 if self.allowed is None or self.allowed.shape != self.expected.shape else self.allowed
        with np.errstate(all="ignore"):
            ratio = deviation(self.arrays[backend], self.arrays[against])
            ratio /= allowed
        return np.atleast_2d(ratio)

    def heat(
        self,
        backend: str,
        plane: int,
        against: str = "reference",
        only: int | None = None,
        region: Region | None = None,
    ) -> Image.Image:
        """Returns one plane of `ratio`, or a region of it, as a picture."""
        ratio = np.nan_to_num(_plane(self.ratio(backend, against, only), plane))
        return pictures.heat_map((region or Region.whole(self.size)).cut(ratio, keep_peaks=True))

    def values_at(self, backend: str, plane: int, row: int, column: int) -> np.ndarray:
        """Returns the value at that place, as an array of one."""
        return _plane(np.atleast_2d(self.arrays[backend]), plane)[row, column : column + 1]

    def _group(self, backend: str) -> Tensors:
        return self.result.tensors.get((self.sample, backend), {})

    def _peaks(self, backend: str) -> np.ndarray:
        return self.ratio(backend).reshape(self.plane_count, -1).max(1)


class PictureView(OutputView, ABC):
    """An output that can be laid over the input, pixel for pixel. The page crops these, and zooms into them."""

    _AXES: tuple[str, ...] = ("batch row", "slice")
    # The longest side, in pixels, that a picture keeps for zooming.
    ZOOMED_SIDE = 2048

    @abstractmethod
    def layer(self, backend: str, plane: int, region: Region) -> Image.Image:
        """Returns the backend's output in that region."""

    @abstractmethod
    def difference(self, backend: str, plane: int, region: Region, against: str) -> Image.Image:
        """Returns a picture of where the two backends' outputs differ in that region."""

    @abstractmethod
    def changed(self, backend: str, plane: int, against: str) -> np.ndarray:
        """Returns, for each pixel, whether it differs enough between the two backends to be worth a look."""

    def regions(self, plane: int, most: int) -> list[Region]:
        """Returns the places where the wrong backend departs most from the right one, if they need magnifying."""
        return worst_regions(self.changed(self.wrong, plane, self.right), most)

    def photo(self, plane: int, region: Region | None = None) -> Image.Image:
        """Returns the input under that plane or region, in grey so that its colours are not taken for classes."""
        region = region or Region.whole(self.size)
        index = np.unravel_index(plane, self.planes)
        depth = (index[1] + 0.5) / self.planes[1] if len(index) > 1 else 0.5
        values = pictures.picture_in(self._group("input"), int(index[0]), float(depth))
        if values is None:
            return Image.new("L", (-(-region.width // region.step), -(-region.height // region.step)), "#333333")
        # The input often has more pixels than the output, and keeps them.
        down, across = np.divide(values.shape[:2], self.size)
        top, left = int(region.top * down), int(region.left * across)
        height, width = max(1, round(region.height * down)), max(1, round(region.width * across))
        pixels = Region(top, left, height, width, region.longest).cut(values)
        image = pictures.photo(pixels, pictures.range_of(values)).convert("L")
        fitted_height = max(1, round(image.width * region.height / region.width))
        return image.resize((image.width, fitted_height), Image.Resampling.BILINEAR)


class MaskView(PictureView):
    """A mask. Its planes are the images of the batch, and in a volume their slices."""

    task: Mask

    def __init__(self, result: Result, sample: int, output: str, task: Task) -> None:
        super().__init__(result, sample, output, task)
        self._labels = functools.lru_cache(maxsize=16)(self._all_labels)

    @functools.cached_property
    def planes(self) -> tuple[int, ...]:
        """How many batch rows there are, and how many slices."""
        return self._labels("reference", None).shape[:-2]

    @property
    def size(self) -> tuple[int, ...]:
        """The height and width of a plane."""
        return self._labels("reference", None).shape[-2:]

    def worst_planes(self, backend: str) -> list[int]:
        """Returns all planes, the one where most pixels change class first."""
        flips = (self._labels(backend, None) != self._labels("reference", None)).reshape(self.plane_count, -1).sum(1)
        return np.lexsort((-self._peaks(backend), -flips)).tolist()

    def labels(self, backend: str, plane: int, probability: float | None = None) -> np.ndarray:
        """Returns each pixel's class, as the verdict read it or else with that probability as the threshold."""
        return _plane(self._labels(backend, probability), plane)

    def layer(self, backend: str, plane: int, region: Region) -> Image.Image:
        """Returns the backend's mask in that region, as a transparent image."""
        return pictures.mask_layer(region.cut(self.labels(backend, plane)))

    def difference(self, backend: str, plane: int, region: Region, against: str) -> Image.Image:
        """Returns a transparent image of the pixels that are added, missing or of another class."""
        return pictures.disagreement_layer(self.labels(backend, plane), self.labels(against, plane), region)

    def changed(self, backend: str, plane: int, against: str) -> np.ndarray:
        """Returns, for each pixel, whether it changes class."""
        return self.labels(backend, plane) != self.labels(against, plane)

    def ratio(self, backend: str, against: str = "reference", only: int | None = None) -> np.ndarray:
        """Returns each pixel's error ÷ band, at its worst over the classes unless `only` picks one."""
        planes = self.task.planes(super().ratio(backend, against))
        if self.task.holds_labels and planes.shape[1] > 1:
            return planes
        return planes[:, only] if only is not None and only < planes.shape[1] > 1 else planes.max(1)

    def values_at(self, backend: str, plane: int, row: int, column: int) -> np.ndarray:
        """Returns a pixel's scores, or its class where the output holds no scores."""
        if self.task.holds_labels:
            return self.labels(backend, plane)[row, column : column + 1]
        scores = np.moveaxis(self.task.planes(self.arrays[backend]), 1, -1)
        return scores[np.unravel_index(plane, self.planes)][row, column]

    def _all_labels(self, backend: str, probability: float | None) -> np.ndarray:
        array, task = self.arrays[backend], self.task
        if probability is None:
            return task.labels(array)
        if task.channels != 2 or task.holds_labels:
            return task.labels(array, task.cut_at(probability))
        # The better of two classes always has at least a half, so a lower threshold needs the object's own probability.
        scores = task.planes(cast(array, np.float32))
        with np.errstate(all="ignore"):
            chance = scores[:, 1] if task.holds_probabilities else 1 / (1 + np.exp(scores[:, 0] - scores[:, 1]))
        return (chance > probability).astype(np.int16)


class ImageView(PictureView):
    """An output that is a picture itself: a depth map with one channel, or a restored image with three."""

    # These are photographs, which take far more room than masks.
    ZOOMED_SIDE = 1024

    @staticmethod
    def suits(array: np.ndarray, feeds: Tensors) -> bool:
        """Returns whether the output has one or three channels, and the proportions of a picture among the inputs."""
        images, seen = _as_images(array), pictures.picture_in(feeds)
        if images is None or seen is None or min(images.shape[1:3]) < _SMALLEST_IMAGE:
            return False
        return math.isclose(images.shape[1] / images.shape[2], seen.shape[0] / seen.shape[1], rel_tol=0.1)

    @functools.cached_property
    def planes(self) -> tuple[int, ...]:
        """How many images the batch has."""
        return self._images(self.expected).shape[:1]

    @property
    def size(self) -> tuple[int, ...]:
        """The height and width of a plane."""
        return self._images(self.expected).shape[1:3]

    @property
    def is_coloured(self) -> bool:
        """Whether it has three channels. One channel is shown in false colours."""
        return self._images(self.expected).shape[-1] == 3

    def span(self, plane: int) -> tuple[float, float]:
        """Returns the range of the right side's values. Every backend is shown on it, so that a wrong scale shows."""
        return pictures.range_of(self._pixels(self.right, plane))

    def layer(self, backend: str, plane: int, region: Region) -> Image.Image:
        """Returns the backend's image in that region."""
        pixels, span = self._pixels(backend, plane), self.span(plane)
        values = region.cut(pixels)
        image = pictures.photo(values, span) if self.is_coloured else pictures.value_map(values[..., 0], span)
        return pictures.with_gaps_marked(image, region.cut(~np.isfinite(pixels).all(-1), keep_peaks=True))

    def difference(self, backend: str, plane: int, region: Region, against: str) -> Image.Image:
        """Returns a heat map of the difference, on the scale of `largest_difference`."""
        top = self.largest_difference(plane)
        return pictures.share_map(region.cut(self._apart(backend, plane, against), keep_peaks=True), top)

    def largest_difference(self, plane: int) -> float:
        """Returns the largest finite difference between the wrong backend and the right one, or else 1."""
        apart = self._apart(self.wrong, plane, self.right)
        return float(apart[np.isfinite(apart)].max(initial=0)) or 1.0

    def changed(self, backend: str, plane: int, against: str) -> np.ndarray:
        """Returns, for each pixel, whether it differs by over half of the largest difference."""
        return self._apart(backend, plane, against) > self.largest_difference(plane) / 2

    def ratio(self, backend: str, against: str = "reference", only: int | None = None) -> np.ndarray:
        """Returns each pixel's error ÷ band, at its worst over the channels."""
        return self._images(super().ratio(backend, against)).max(-1)

    def values_at(self, backend: str, plane: int, row: int, column: int) -> np.ndarray:
        """Returns a pixel's value in each channel."""
        return self._pixels(backend, plane)[row, column]

    def class_name(self, label: int) -> str:
        """Returns the name of that channel."""
        return f"channel {label}"

    def _images(self, array: np.ndarray) -> np.ndarray:
        images = _as_images(array)
        assert images is not None
        return images

    def _pixels(self, backend: str, plane: int) -> np.ndarray:
        return cast(self._images(self.arrays[backend])[plane], np.float32)

    def _apart(self, backend: str, plane: int, against: str) -> np.ndarray:
        return deviation(self._pixels(backend, plane), self._pixels(against, plane)).max(-1)


class BoxView(OutputView):
    """Boxes. Its planes are the images of the batch, and each backend may have another number of boxes."""

    _AXES = ("batch row",)
    task: Boxes

    @functools.cached_property
    def backends(self) -> list[str]:
        """The backends whose outputs can be read as boxes."""
        return [key for key in self._order if self.task.fits(self._group(key), self._group("reference"))]

    @functools.cached_property
    def planes(self) -> tuple[int, ...]:
        """How many images the batch has."""
        return (max(len(self.task.predictions(self._group(key), np.inf)) for key in self.backends),)

    @functools.cached_property
    def frame(self) -> tuple[float, float]:
        """The width and height of the picture, in the units of the boxes."""
        if self.task.in_shares:
            return 1, 1
        reach = np.concatenate([boxes.corners for boxes in self.task.predictions(self._group("reference"))])
        return frame_of(self._group("input")) or (reach[:, 2].max(initial=1), reach[:, 3].max(initial=1))

    def worst_planes(self, backend: str) -> list[int]:
        """Returns all planes, the one where most boxes change first."""
        counts = Counter(change.row for change in self.changes(backend))
        return sorted(range(self.plane_count), key=lambda plane: -counts[plane])

    def boxes(self, backend: str, plane: int, threshold: float | None = None) -> Detections:
        """Returns that image's boxes that reach the threshold."""
        found = self.task.predictions(self._group(backend), self.task.threshold if threshold is None else threshold)
        return padded(found, plane + 1)[plane]

    def changes(self, backend: str, against: str = "reference", threshold: float | None = None) -> list[BoxChange]:
        """Returns the boxes that differ between the two backends, in all images of the batch."""
        return self.task.box_changes(self._group(backend), self._group(against), threshold)

    def heat(
        self,
        backend: str,
        plane: int,
        against: str = "reference",
        only: int | None = None,
        region: Region | None = None,
    ) -> Image.Image:
        """Returns the input with an outline at each box that changes."""
        boxes = [change.corners for change in self.changes(backend, against) if change.row == plane]
        return pictures.outlined(self.photo(plane), np.reshape(boxes, (-1, 4)) / np.tile(self.frame, 2))

    def photo(self, plane: int) -> Image.Image:
        """Returns the input under that plane, or a grey square if the input is no picture."""
        return pictures.image_in(self._group("input"), plane) or Image.new("RGB", (64, 64), "#333333")


def _plane(array: np.ndarray, plane: int) -> np.ndarray:
    return array.reshape(-1, *array.shape[-2:])[plane]


def _as_images(array: np.ndarray) -> np.ndarray | None:
    """Returns the array as batch x height x width x channel, or None unless it has one or three channels."""
    if array.ndim in (2, 3):
        return array.reshape(-1, *array.shape[-2:], 1)
    if array.ndim == 4 and array.shape[1] in (1, 3):
        return np.moveaxis(array, 1, -1)
    return array if array.ndim == 4 and array.shape[-1] in (1, 3) else None
