"""One output of one sample in every backend, cut into the planes that pictures are made of."""

from __future__ import annotations

import functools

import numpy as np
from PIL import Image

from trtlab.compare.measure import deviation
from trtlab.compare.task import read_as
from trtlab.report import pictures
from trtlab.result import LEVELS, Result


class OutputView:
    def __init__(self, result: Result, sample: int, output: str) -> None:
        self.result, self.sample, self.output = result, sample, output
        order = ["reference", *(link.backend for link in result.links), "fixed"]
        stored = {backend: result.tensors.get((sample, backend), {}).get(output) for backend in order}
        self.expected: np.ndarray = result.tensors[sample, "reference"][output]
        # Only those of the reference's shape can be laid over it.
        self.arrays = {
            key: array for key, array in stored.items() if array is not None and array.shape == self.expected.shape
        }
        self.allowed = result.tensors.get((sample, "allowed"), {}).get(output)
        self.reading = read_as(self.expected, result.case.get("task"))
        self._labels = functools.lru_cache(maxsize=16)(self._all_labels)

    @classmethod
    def all_of(cls, result: Result) -> list[OutputView]:
        """The outputs of the sample that the verdict rests on, the worst first."""
        link, expected = result.decisive, result.tensors.get((result.focus, "reference"), {})
        rank = {item.output: (LEVELS.index(item.level), item.ratio) for item in link.comparisons} if link else {}
        names = sorted(expected, key=lambda name: rank.get(name, (0, 0)), reverse=True)
        return [cls(result, result.focus, name) for name in names if expected[name].size]

    @property
    def suspect(self) -> str:
        """The backend that the verdict rests on."""
        link = self.result.decisive
        return (
            link.backend if link and link.backend in self.arrays else [key for key in self.arrays if key != "fixed"][-1]
        )

    def label(self, backend: str) -> str:
        return self.result.labels.get(backend, backend) + " (reference)" * (backend == "reference")

    @functools.cached_property
    def planes(self) -> tuple[int, ...]:
        """How many planes there are: by batch row, and in a volume by slice too."""
        if self.reading.task == "mask":
            return self._labels("reference", None).shape[:-2]
        return (int(np.prod(np.atleast_2d(self.expected).shape[:-2])),)

    @property
    def plane_count(self) -> int:
        return int(np.prod(self.planes))

    def plane_name(self, plane: int) -> str:
        index = np.unravel_index(plane, self.planes)
        words = ("batch row", "slice") if self.reading.task == "mask" else ("plane",)
        return ", ".join(f"{word} {i}" for word, i, size in zip(words, index, self.planes, strict=False) if size > 1)

    def worst_planes(self, backend: str) -> list[int]:
        score = self.ratio(backend).reshape(self.plane_count, -1).max(1)
        if self.reading.task != "mask":
            return np.argsort(-score, kind="stable").tolist()
        flips = (self._labels(backend, None) != self._labels("reference", None)).reshape(self.plane_count, -1).sum(1)
        return np.lexsort((-score, -flips)).tolist()

    def labels(self, backend: str, plane: int, threshold: float | None = None) -> np.ndarray:
        return _plane(self._labels(backend, threshold), plane)

    def ratio(self, backend: str, against: str = "reference", only: int | None = None) -> np.ndarray:
        """Error over the band; in a mask, at its worst over the classes unless `only` picks one."""
        allowed = 1e-30 if self.allowed is None or self.allowed.shape != self.expected.shape else self.allowed
        with np.errstate(all="ignore"):
            ratio = deviation(self.arrays[backend], self.arrays[against])
            ratio /= allowed
        if self.reading.task != "mask":
            return np.atleast_2d(ratio)
        planes = self.reading.planes(ratio)
        if self.reading.holds_labels and planes.shape[1] > 1:
            return planes
        return planes[:, only] if only is not None and only < planes.shape[1] > 1 else planes.max(1)

    def heat(self, backend: str, plane: int, against: str = "reference", only: int | None = None) -> Image.Image:
        return pictures.heat_map(_plane(self.ratio(backend, against, only), plane))

    def photo(self, plane: int) -> Image.Image:
        index = np.unravel_index(plane, self.planes)
        depth = (index[1] + 0.5) / self.planes[1] if len(index) > 1 else 0.5
        pixels = pictures.image_in(self.result.tensors.get((self.sample, "input"), {}), int(index[0]), float(depth))
        return pictures.photo(pixels, self.labels("reference", plane).shape)

    def values_at(self, backend: str, plane: int, row: int, column: int) -> np.ndarray:
        """A pixel's scores, or the one value of any other tensor."""
        array = self.arrays[backend]
        if self.reading.task != "mask" or self.reading.holds_labels:
            source = self._labels(backend, None) if self.reading.task == "mask" else np.atleast_2d(array)
            return _plane(source, plane)[row, column : column + 1]
        return np.moveaxis(self.reading.planes(array), 1, -1)[np.unravel_index(plane, self.planes)][row, column]

    def _all_labels(self, backend: str, threshold: float | None) -> np.ndarray:
        return self.reading.labels(self.arrays[backend], threshold)


def _plane(array: np.ndarray, plane: int) -> np.ndarray:
    return array.reshape(-1, *array.shape[-2:])[plane]
