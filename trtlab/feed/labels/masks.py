"""Masks: a class number for each pixel, brought to the size of the model's own."""

from __future__ import annotations

import functools
from collections.abc import Callable
from pathlib import Path

import numpy as np

from trtlab.base.tensors import shape_text
from trtlab.errors import InputError
from trtlab.feed.labels.placement import Placement
from trtlab.feed.labels.source import Wanted, files_under
from trtlab.formats import mask_file

# As in Pascal VOC and Cityscapes, pixels of this value do not count.
_WHITE = 255
# How many masks are looked through for a value other than black and white.
_SEARCHED = 200


class Masks:
    """The samples' true masks. Pixels that do not count come as -1."""

    def __init__(self, read: Callable[[int], tuple[np.ndarray, object]], wanted: Wanted) -> None:
        """`read` gives a sample's masks as they were saved, and what to call them in a message."""
        self._read = read
        self._wanted = wanted
        self._placement = Placement(wanted.samples)

    @classmethod
    def load(cls, source: Path | np.ndarray, wanted: Wanted) -> Masks:
        """Returns the masks of a folder with a file for each sample, or of one array that holds them all."""
        if isinstance(source, Path) and source.is_dir():
            files = files_under(source, mask_file.SUFFIXES)
            # The images may lie in the same folder.
            own = {path.resolve() for path in wanted.samples.files if path}
            files = [file for file in files if file.resolve() not in own]
            chosen = [files[place] for place in wanted.places(list(map(str, files)), source)]
            return cls(lambda index: (mask_file.read(chosen[index]), chosen[index]), wanted)
        if isinstance(source, Path) and source.suffix.lower() not in mask_file.SUFFIXES:
            raise InputError(f"{source} holds no masks. Give a folder with a PNG of class numbers for each sample.")
        array, where = (mask_file.read(source), source) if isinstance(source, Path) else (source, "The labels")
        if wanted.samples.given == 1:
            return cls(lambda index: (array, where), wanted)
        truth = wanted.in_order(array[None] if array.ndim == 2 else array, where)  # type: ignore[arg-type]
        return cls(lambda index: (np.stack(truth(index)), where), wanted)

    def of(self, index: int, shape: tuple[int, ...]) -> list[np.ndarray]:
        """Returns a mask of that shape for each of the sample's images."""
        array, where = self._read(index)
        saved = array.shape
        images = self._wanted.samples.images_in(index)
        if array.ndim > len(shape) and array.shape[-1] == 1 != shape[-1]:
            array = array[..., 0]
        if array.ndim < len(shape) or np.prod(array.shape[: -len(shape)]) != images:
            raise InputError(
                f"{where} has the shape {shape_text(saved)}, and the model's masks {shape_text((images, *shape))}. "
                "Give one class number for each pixel."
            )
        masks = self._numbered(array, where).reshape(images, *array.shape[-len(shape) :])
        if len(shape) != 2 and masks.shape[1:] != shape:
            raise InputError(f"{where} has the shape {shape_text(saved)}, not {shape_text(shape)}. Resample it.")
        return [self._placed(mask, shape, index) if len(shape) == 2 else mask for mask in masks]

    def _numbered(self, array: np.ndarray, where: object) -> np.ndarray:
        values = np.unique(array)
        classes = self._wanted.classes
        if np.any(values != np.rint(values)):
            raise InputError(f"{where} holds fractions. Give one class number for each pixel.")
        if _WHITE in values and self._is_black_and_white:
            if (classes or 2) > 2:
                raise InputError(f"The masks hold only 0 and 255, but the model has {classes} classes. Number them.")
            self._wanted.note("The masks hold only 0 and 255, so 255 was taken as class 1.")
            array = np.where(array == _WHITE, 1, array)
            values = values[values != _WHITE]
        void = values[(values < 0) | ((values == _WHITE) & ((classes or 0) <= _WHITE))]
        if len(void):
            self._wanted.note("Pixels that are labelled 255 or below 0 were left out of the metric.")
        self._wanted.check(np.setdiff1d(values, void).astype(int).tolist(), where)
        return np.where(np.isin(array, void), -1, array.astype(np.int32))

    @functools.cached_property
    def _is_black_and_white(self) -> bool:
        indices = range(min(self._wanted.samples.given, _SEARCHED))
        return all(np.isin(self._read(index)[0], (0, _WHITE)).all() for index in indices)

    def _placed(self, mask: np.ndarray, shape: tuple[int, ...], index: int) -> np.ndarray:
        """Returns the mask at the output's shape, each pixel taking the label under its centre."""
        scale, shift = self._placement.of(index, (mask.shape[1], mask.shape[0]))
        if mask.shape != shape:
            self._wanted.note("The masks were brought to the output's size, each pixel taking its nearest label.")
        places = []
        for size, own, factor, start in zip(shape, mask.shape, scale[::-1], shift[::-1], strict=True):
            centres = ((np.arange(size) + 0.5) / size - start) / factor
            places.append(np.floor(centres * own).clip(-1, own).astype(int) + 1)
        return np.pad(mask, 1, constant_values=-1)[np.ix_(*places)]
