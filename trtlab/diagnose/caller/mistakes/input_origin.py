"""Works out how an input was made: from which pixels, with which geometry and normalisation. It runs no model."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from trtlab import thresholds
from trtlab.base.filters import FILTERS
from trtlab.base.tensors import cast, is_float
from trtlab.case import Case
from trtlab.diagnose.caller.mistakes.normalisation import Normalisation, shown_by
from trtlab.feed.geometry import ROUNDINGS, Geometry, Size
from trtlab.feed.picture import in_channels

# What is kept of the shorter side by torchvision's and timm's usual crops.
CROP_SHARES = (1.0, 0.875, 224 / 232, 0.9, 0.95)
FRAMES = (
    *(Geometry(fit) for fit in ("stretch", "letterbox", "letterbox-corner")),
    *(Geometry("crop", share=share, rounding=(False, True)) for share in CROP_SHARES),
)
_SMALLEST_SIDE, _LOOKED_AT = 8, 20_000


@dataclass(frozen=True)
class Origin:
    """What is known of one input's making."""

    normalisation: Normalisation | None = None
    is_certain: bool = False
    # The photograph, with the input's order of channels, and how it was brought to the input's size.
    photo: np.ndarray | None = None
    geometry: Geometry | None = None


def picture_axis(array: np.ndarray) -> int | None:
    """Returns the axis of the one, three or four channels of a picture or a batch of them, or else None."""
    for axis in (array.ndim - 3, array.ndim - 1) if array.ndim in (3, 4) else ():
        sides = array.shape[-2:] if axis == array.ndim - 3 else array.shape[-3:-1]
        if array.shape[axis] in (1, 3, 4) and min(sides) >= _SMALLEST_SIDE and array.size:
            return axis
    return None


def pictures_in(array: np.ndarray) -> np.ndarray:
    """Returns the array as batch x height x width x channels, in FP32."""
    moved = np.moveaxis(cast(array, np.float32), picture_axis(array) or 0, -1)
    return moved.reshape(-1, *moved.shape[-3:])


def as_tensor(pictures: np.ndarray, like: np.ndarray) -> np.ndarray:
    """Returns pictures in the layout and type of `like`, undoing `pictures_in`. One picture fills the batch."""
    axis = picture_axis(like) or 0
    values = pictures if is_float(like) else np.rint(pictures)
    whole = np.broadcast_to(values if like.ndim == 4 else values[0], np.moveaxis(like, axis, -1).shape)
    return np.ascontiguousarray(cast(np.moveaxis(whole, -1, axis), like.dtype))


def origin_of(array: np.ndarray, rgba: np.ndarray | None, case: Case) -> Origin:
    """Returns what the settings, the values and the photograph `rgba`, if there is one, tell of an input."""
    stated = Normalisation.stated(case)
    pictures = None if picture_axis(array) is None else pictures_in(array)
    if pictures is None or not np.isfinite(pictures).all():
        return Origin(stated, stated is not None)
    shown, is_certain = (stated, True) if stated else shown_by(pictures)
    found = None if rgba is None else _traced(pictures[0], rgba, Geometry.of(case))
    if not found:
        return Origin(shown, is_certain)
    return replace(found, normalisation=shown) if is_certain else found


def inner_part(geometry: Geometry, own: Size, size: Size) -> tuple[slice, slice]:
    """Returns the rows and columns of an input of that `size` in which a photograph of the size `own` lies."""
    (height, width), (top, left) = geometry.frame(own, size)
    return slice(max(0, top), top + height), slice(max(0, left), left + width)


@dataclass(frozen=True)
class _Match:
    """The best straight line from the photograph's pixels to the picture, and the share that it leaves unexplained."""

    left: float
    geometry: Geometry
    is_reversed: bool
    mean: np.ndarray
    std: np.ndarray


def _traced(picture: np.ndarray, rgba: np.ndarray, stated: Geometry) -> Origin | None:
    """Returns the origin under which each channel of the picture is linear in the photograph's, or None."""
    photo = in_channels(rgba, picture.shape[-1], "rgb")
    photo = photo.astype(np.uint8) if np.array_equal(photo, np.rint(photo)) else photo
    best = _match(picture, photo, stated)
    for variations in (_other_frames, _other_roundings, _other_filters):
        for geometry in variations(best.geometry):
            if best.left > thresholds.GEOMETRY_EXACT:
                best = min(best, _match(picture, photo, geometry), key=lambda match: match.left)
    if not best.left <= thresholds.GEOMETRY_RECOGNISED:
        return None
    normalisation, geometry = Normalisation.of(best.mean, best.std), best.geometry
    outside = np.ones(picture.shape[:2], bool)
    outside[inner_part(geometry, photo.shape[:2], picture.shape[:2])] = False
    if outside.any():
        geometry = replace(geometry, pad=tuple(normalisation.undo(np.median(picture[outside], 0)).tolist()))
    return Origin(normalisation, True, _reversed(photo) if best.is_reversed else photo, geometry)


def _other_frames(geometry: Geometry) -> list[Geometry]:
    """Returns each frame with and without antialiasing, which can change a fine pattern beyond recognition."""
    return [replace(frame, filter=name) for name in ("pillow-bilinear", "opencv-bilinear") for frame in FRAMES]


def _other_roundings(geometry: Geometry) -> list[Geometry]:
    return [replace(geometry, rounding=rounding) for rounding in ROUNDINGS if geometry.fit != "stretch"]


def _other_filters(geometry: Geometry) -> list[Geometry]:
    return [replace(geometry, filter=name) for name in FILTERS]


def _match(picture: np.ndarray, photo: np.ndarray, geometry: Geometry) -> _Match:
    """Returns the best linear fit of the picture to the photograph under `geometry`, in RGB or in BGR order."""
    size = (picture.shape[0], picture.shape[1])
    inner = inner_part(geometry, (photo.shape[0], photo.shape[1]), size)
    values = _some_pixels(picture[inner])
    pixels = _some_pixels(geometry.apply(photo, size)[inner] / 255)
    matches = []
    for is_reversed in (False, True):
        ordered = _reversed(pixels) if is_reversed else pixels
        x, y = ordered - ordered.mean(0), values - values.mean(0)
        with np.errstate(all="ignore"):
            slope = (x * y).sum(0) / (x * x).sum(0)
            left = float(np.nan_to_num(np.linalg.norm(y - slope * x) / np.linalg.norm(y), nan=1))
            matches.append(_Match(left, geometry, is_reversed, ordered.mean(0) - values.mean(0) / slope, 1 / slope))
    return min(matches, key=lambda match: match.left)


def _some_pixels(picture: np.ndarray) -> np.ndarray:
    """Returns an even sample of the pixels, with a column for each channel."""
    pixels = picture.reshape(-1, picture.shape[-1])
    return pixels[:: len(pixels) // _LOOKED_AT | 1].astype(np.float64)


def _reversed(pixels: np.ndarray) -> np.ndarray:
    """Returns the pixels with red and blue swapped."""
    return pixels[..., [2, 1, 0, 3][: pixels.shape[-1]]] if pixels.shape[-1] > 1 else pixels
