"""Where an image lies in the model's input, so that labels drawn on the image can follow it there."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from PIL import Image

from trtlab.base.tensors import Tensors, cast, finite
from trtlab.feed.inputs import Samples
from trtlab.formats import image

# Width and height.
Size = tuple[float, float]


class Place(NamedTuple):
    """A scale and then a shift, each an x and a y, from shares of the image to shares of the input."""

    scale: np.ndarray
    shift: np.ndarray


# The image fills the input.
WHOLE = Place(np.ones(2), np.zeros(2))
_STRETCHED = "stretched"
# The other ways: which of the image's sides comes to fit the input's, and how much of the spare room lies before it.
_WAYS: dict[str, tuple[Callable[[np.ndarray], float], float]] = {
    "padded on both sides": (np.max, 0.5),
    "padded at the right and below": (np.max, 0.0),
    "cropped at the centre": (np.min, 0.5),
}
# Up to this many images are compared with their inputs, at this size. Below this correlation they are not alike.
_SEARCHED = 20
_SIDE = 48
_ALIKE = 0.8


def frame_of(feeds: Tensors) -> Size | None:
    """Returns the size of the first input that is a picture."""
    plane = _plane(feeds)
    return None if plane is None else (plane.shape[1], plane.shape[0])


def places_of(size: Size, frame: Size) -> list[Place]:
    """Returns where an image of that size lies in the input in each of the usual ways."""
    return [_place(way, size, frame) for way in (_STRETCHED, *_WAYS)]


class Placement:
    """Finds where images lie in their inputs, by laying some over them in each of the usual ways."""

    def __init__(self, samples: Samples, what: str = "labels") -> None:
        """`what` is what the notes call the things that lie on the images."""
        self._samples = samples
        self._note = samples.note
        self._what = what

    def of(self, index: int, size: Size | None = None) -> Place:
        """Returns where one sample's image lies. `size` is the image's, if the labels tell it."""
        if self._way == _STRETCHED:
            return WHOLE
        if size is None and (photo := self._photo(index)):
            size = photo.size
        frame = frame_of(self._samples[index]) or (1, 1)
        return _place(self._way, size or frame, frame)

    def photo_size(self, index: int) -> Size | None:
        """Returns the size of a sample's image file, or None if it has none."""
        photo = self._photo(index)
        return photo.size if photo else None

    @functools.cached_property
    def _way(self) -> str:
        fits: dict[str, list[float]] = {way: [] for way in (_STRETCHED, *_WAYS)}
        for index in range(min(self._samples.given, _SEARCHED)):
            photo = self._photo(index)
            plane = _plane(self._samples[index])
            if photo and plane is not None and np.ptp(plane):
                for way, found in fits.items():
                    found.append(_likeness(photo, plane, _place(way, photo.size, plane.shape[::-1])))
        if not fits[_STRETCHED]:
            self._note(f"The {self._what} were taken to cover the whole input, without padding or cropping.")
            return _STRETCHED
        way = max(fits, key=lambda way: round(float(np.mean(fits[way])), 3))
        if np.mean(fits[way]) < _ALIKE:
            self._note(f"The inputs are not their images stretched, padded or cropped: the {self._what} may lie wrong.")
        elif way != _STRETCHED:
            self._note(f"The images are {way} in the input, and so were their {self._what}.")
        return way

    def _photo(self, index: int) -> Image.Image | None:
        path = self._samples.path(index)
        if path is None or path.suffix.lower() not in image.SUFFIXES:
            return None
        return Image.fromarray(image.read_rgba(path)[..., :3].mean(-1))


def _place(way: str, size: Size, frame: tuple[float, ...]) -> Place:
    if way == _STRETCHED:
        return WHOLE
    limit, before = _WAYS[way]
    sides = np.divide(size, frame)
    scale = sides / limit(sides)
    return Place(scale, (1 - scale) * before)


def _plane(feeds: Tensors) -> np.ndarray | None:
    """Returns the first input that is a picture, in grey."""
    for array in feeds.values():
        if array.ndim in (3, 4) and array.size:
            item = array[0] if array.ndim == 4 else array
            channels = -1 if item.shape[-1] <= 4 < item.shape[0] else 0
            return finite(cast(item, np.float32)).mean(channels)
    return None


def _likeness(photo: Image.Image, plane: np.ndarray, place: Place) -> float:
    """Returns the correlation of the photograph and the input, over the area that they share."""
    scale, shift = place
    low = np.maximum(shift, 0)
    high = np.minimum(shift + scale, 1)
    parts = [
        (Image.fromarray(plane), np.append(low, high)),
        (photo, np.append((low - shift) / scale, (high - shift) / scale)),
    ]
    small = [
        np.asarray(whole.resize((_SIDE, _SIDE), Image.Resampling.BOX, tuple(box.clip(0, 1) * np.tile(whole.size, 2))))
        for whole, box in parts
    ]
    with np.errstate(all="ignore"):
        return abs(float(np.nan_to_num(np.corrcoef(small[0].ravel(), small[1].ravel())[0, 1])))
