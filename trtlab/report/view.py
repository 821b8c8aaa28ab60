"""One output of one sample in every backend, cut into the planes that pictures are made of."""

from __future__ import annotations

import functools
from collections import Counter

import numpy as np
from PIL import Image

from trtlab.base.detections import Detections
from trtlab.base.tensors import Tensors
from trtlab.feed.labels.placement import frame_of
from trtlab.numerics.measure import deviation
from trtlab.report import pictures
from trtlab.result import LEVELS, BoxChange, Result
from trtlab.tasks.boxes import Boxes, padded
from trtlab.tasks.choose import tasks_of
from trtlab.tasks.mask import Mask
from trtlab.tasks.reading import PROCESSED, Reading
from trtlab.tasks.task import Task


def view_of(result: Result, sample: int, output: str) -> OutputView:
    """The kind of view that suits the output's task."""
    return _view(result, sample, output, tasks_of(result.tensors[sample, "reference"], Reading.stored(result))[output])


def views_of(result: Result, sample: int | None = None) -> list[OutputView]:
    """A view of each output of a sample, the worst first. By default that is the sample that the verdict rests on."""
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
    return kinds.get(type(task), OutputView)(result, sample, output, task)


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
    def principals(self) -> list[str]:
        """The right, the wrong and the cured backend. If the graph itself is wrong, the right one is its source."""
        link = self.result.link(self.suspect)
        is_source = link and link.broken and link.stage in ("export", "conversion")
        order = [self.suspect, "reference"] if is_source else ["reference", self.suspect]
        return [backend for backend in dict.fromkeys([*order, "fixed"]) if backend in self.backends]

    def class_name(self, label: int) -> str:
        """The user's name for that class, or its number."""
        return self.result.class_names.get(label, f"class {label}")

    def truth(self, row: int) -> np.ndarray | None:
        """That image's label, where the case has labels for this output."""
        return self._group("labels").get(f"{self.task.outputs[0]}:{row}")

    def label(self, backend: str) -> str:
        """What the backend is called under a picture."""
        label = self.result.labels.get(backend, backend)
        return f"{label} (reference)" if backend == "reference" else label

    @functools.cached_property
    def planes(self) -> tuple[int, ...]:
        """How many planes there are along each axis."""
        return (int(np.prod(np.atleast_2d(self.expected).shape[:-2])),)

    @property
    def plane_count(self) -> int:
        """How many planes there are in all."""
        return int(np.prod(self.planes))

    def plane_name(self, plane: int) -> str:
        """Where the plane lies, or nothing if it is the only one."""
        places = zip(self._AXES, np.unravel_index(plane, self.planes), self.planes, strict=False)
        return ", ".join(f"{word} {index}" for word, index, size in places if size > 1)

    def worst_planes(self, backend: str) -> list[int]:
        """All planes, the one with the largest error first."""
        return np.argsort(-self._peaks(backend), kind="stable").tolist()

    def ratio(self, backend: str, against: str = "reference", only: int | None = None) -> np.ndarray:
        """Each element's error ÷ band. `only` picks a class, where the output has classes."""
        allowed = 1e-30 if self.allowed is None or self.allowed.shape != self.expected.shape else self.allowed
        with np.errstate(all="ignore"):
            ratio = deviation(self.arrays[backend], self.arrays[against])
            ratio /= allowed
        return np.atleast_2d(ratio)

    def heat(self, backend: str, plane: int, against: str = "reference", only: int | None = None) -> Image.Image:
        """One plane of `ratio` as a picture."""
        return pictures.heat_map(_plane(self.ratio(backend, against, only), plane))

    def values_at(self, backend: str, plane: int, row: int, column: int) -> np.ndarray:
        """The one value at that place."""
        return _plane(np.atleast_2d(self.arrays[backend]), plane)[row, column : column + 1]

    def _group(self, backend: str) -> Tensors:
        return self.result.tensors.get((self.sample, backend), {})

    def _peaks(self, backend: str) -> np.ndarray:
        return self.ratio(backend).reshape(self.plane_count, -1).max(1)


class MaskView(OutputView):
    """A mask. Its planes are the images of the batch, and in a volume their slices."""

    _AXES = ("batch row", "slice")
    task: Mask

    def __init__(self, result: Result, sample: int, output: str, task: Task) -> None:
        super().__init__(result, sample, output, task)
        self._labels = functools.lru_cache(maxsize=16)(self._all_labels)

    @functools.cached_property
    def planes(self) -> tuple[int, ...]:
        """How many batch rows there are, and how many slices."""
        return self._labels("reference", None).shape[:-2]

    def worst_planes(self, backend: str) -> list[int]:
        """All planes, the one where most pixels change class first."""
        flips = (self._labels(backend, None) != self._labels("reference", None)).reshape(self.plane_count, -1).sum(1)
        return np.lexsort((-self._peaks(backend), -flips)).tolist()

    def labels(self, backend: str, plane: int, threshold: float | None = None) -> np.ndarray:
        """Each pixel's class."""
        return _plane(self._labels(backend, threshold), plane)

    def ratio(self, backend: str, against: str = "reference", only: int | None = None) -> np.ndarray:
        """Error over the band, at its worst over the classes unless `only` picks one."""
        planes = self.task.planes(super().ratio(backend, against))
        if self.task.holds_labels and planes.shape[1] > 1:
            return planes
        return planes[:, only] if only is not None and only < planes.shape[1] > 1 else planes.max(1)

    def photo(self, plane: int) -> Image.Image:
        """The input under that plane, in grey so that its colours are not taken for classes."""
        index = np.unravel_index(plane, self.planes)
        depth = (index[1] + 0.5) / self.planes[1] if len(index) > 1 else 0.5
        pixels = pictures.image_in(self._group("input"), int(index[0]), float(depth))
        return pictures.photo(pixels, self.labels("reference", plane).shape).convert("L").convert("RGB")

    def values_at(self, backend: str, plane: int, row: int, column: int) -> np.ndarray:
        """A pixel's scores, or its class where the output holds no scores."""
        if self.task.holds_labels:
            return self.labels(backend, plane)[row, column : column + 1]
        scores = np.moveaxis(self.task.planes(self.arrays[backend]), 1, -1)
        return scores[np.unravel_index(plane, self.planes)][row, column]

    def _all_labels(self, backend: str, threshold: float | None) -> np.ndarray:
        return self.task.labels(self.arrays[backend], threshold)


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
        """All planes, the one where most boxes change first."""
        counts = Counter(change.row for change in self.changes(backend))
        return sorted(range(self.plane_count), key=lambda plane: -counts[plane])

    def boxes(self, backend: str, plane: int, threshold: float | None = None) -> Detections:
        """That image's boxes that reach the threshold."""
        found = self.task.predictions(self._group(backend), self.task.threshold if threshold is None else threshold)
        return padded(found, plane + 1)[plane]

    def changes(self, backend: str, against: str = "reference", threshold: float | None = None) -> list[BoxChange]:
        """The boxes that differ between the two backends, in all images of the batch."""
        return self.task.box_changes(self._group(backend), self._group(against), threshold)

    def heat(self, backend: str, plane: int, against: str = "reference", only: int | None = None) -> Image.Image:
        """The places of the boxes that change."""
        boxes = [change.corners for change in self.changes(backend, against) if change.row == plane]
        return pictures.outlined(self.photo(plane), np.reshape(boxes, (-1, 4)) / np.tile(self.frame, 2))

    def photo(self, plane: int) -> Image.Image:
        """The input under that plane."""
        pixels = pictures.image_in(self._group("input"), plane)
        return pictures.photo(pixels, (64, 64) if pixels is None else pixels.shape[:2])


def _plane(array: np.ndarray, plane: int) -> np.ndarray:
    return array.reshape(-1, *array.shape[-2:])[plane]
