"""One output of one sample in every backend, cut into the planes that pictures are made of."""

from __future__ import annotations

import functools

import numpy as np
from PIL import Image

from trtlab.compare.measure import deviation
from trtlab.report import pictures
from trtlab.result import LEVELS, Result
from trtlab.tasks.choose import tasks_of
from trtlab.tasks.mask import Mask
from trtlab.tasks.reading import Reading
from trtlab.tasks.task import Task


def view_of(result: Result, sample: int, output: str) -> OutputView:
    """The kind of view that suits the output's task."""
    return _view(result, sample, output, tasks_of(result.tensors[sample, "reference"], Reading.stored(result))[output])


def views_of(result: Result) -> list[OutputView]:
    """The outputs of the sample that the verdict rests on, the worst first."""
    link, expected = result.decisive, result.tensors.get((result.focus, "reference"), {})
    rank = {item.output: (LEVELS.index(item.level), item.ratio) for item in link.comparisons} if link else {}
    names = sorted(expected, key=lambda name: rank.get(name, (0, 0)), reverse=True)
    tasks = tasks_of(expected, Reading.stored(result))
    return [_view(result, result.focus, name, tasks[name]) for name in names if expected[name].size]


def _view(result: Result, sample: int, output: str, task: Task) -> OutputView:
    return (MaskView if isinstance(task, Mask) else OutputView)(result, sample, output, task)


class OutputView:
    """Its planes are the output's last two axes."""

    _AXES: tuple[str, ...] = ("plane",)

    def __init__(self, result: Result, sample: int, output: str, task: Task) -> None:
        self.result, self.sample, self.output, self.task = result, sample, output, task
        order = ["reference", *(link.backend for link in result.links), "fixed"]
        stored = {backend: result.tensors.get((sample, backend), {}).get(output) for backend in order}
        self.expected: np.ndarray = result.tensors[sample, "reference"][output]
        # Only those of the reference's shape can be laid over it.
        self.arrays = {
            key: array for key, array in stored.items() if array is not None and array.shape == self.expected.shape
        }
        self.allowed = result.tensors.get((sample, "allowed"), {}).get(output)

    @property
    def suspect(self) -> str:
        """The backend that the verdict rests on."""
        link = self.result.decisive
        return (
            link.backend if link and link.backend in self.arrays else [key for key in self.arrays if key != "fixed"][-1]
        )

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
        """Error over the band."""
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

    def _peaks(self, backend: str) -> np.ndarray:
        return self.ratio(backend).reshape(self.plane_count, -1).max(1)


class MaskView(OutputView):
    """Its planes are batch rows, and in a volume their slices."""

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
        """The input under that plane."""
        index = np.unravel_index(plane, self.planes)
        depth = (index[1] + 0.5) / self.planes[1] if len(index) > 1 else 0.5
        pixels = pictures.image_in(self.result.tensors.get((self.sample, "input"), {}), int(index[0]), float(depth))
        return pictures.photo(pixels, self.labels("reference", plane).shape)

    def values_at(self, backend: str, plane: int, row: int, column: int) -> np.ndarray:
        """A pixel's scores, or its class where the output holds no scores."""
        if self.task.holds_labels:
            return self.labels(backend, plane)[row, column : column + 1]
        scores = np.moveaxis(self.task.planes(self.arrays[backend]), 1, -1)
        return scores[np.unravel_index(plane, self.planes)][row, column]

    def _all_labels(self, backend: str, threshold: float | None) -> np.ndarray:
        return self.task.labels(self.arrays[backend], threshold)


def _plane(array: np.ndarray, plane: int) -> np.ndarray:
    return array.reshape(-1, *array.shape[-2:])[plane]
