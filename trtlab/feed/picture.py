"""Makes a model's input of an image, and says exactly how."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from trtlab.base.tensors import Spec, cast, shape_text
from trtlab.case import Case
from trtlab.errors import InputError
from trtlab.feed.geometry import Geometry, Size

_LOSSY = (".jpg", ".jpeg")
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


@dataclass(frozen=True)
class Made:
    """A model's input that was made of an image."""

    array: np.ndarray
    # What was done, as a sentence.
    steps: str
    # Whether other code that takes those steps gets the very same pixels.
    is_exact: bool


def preprocess(rgba: np.ndarray, spec: Spec, case: Case, origin: str) -> Made:
    """Makes the input `spec` of the image `origin`, by the case's image settings. Raises InputError."""
    shape = spec.shape or [1, 3, "?", "?"]
    dtype = np.dtype(spec.dtype)
    if len(shape) not in (3, 4):
        raise InputError(f"{origin} is an image, but {spec.name} takes {shape_text(shape)}. Give an .npy file.")
    channels_last = any(shape[-1] in usual and shape[-3] not in usual for usual in ((1, 3), (1, 3, 4)))
    channels, height, width = (shape[-1], *shape[-3:-1]) if channels_last else shape[-3:]
    channels = 3 if isinstance(channels, str) else channels
    if channels not in (1, 3, 4):
        raise InputError(f"{origin} is an image, but {spec.name} takes {channels} channels. Give an .npy file.")
    steps = ["grey" if channels == 1 else case.image_order.upper() + ("A" if channels == 4 else "")]
    pixels, is_exact = _sized(in_channels(rgba, channels, case.image_order), (height, width), case, steps)
    pixels = _normalised(pixels, spec, case, steps)
    if not channels_last:
        pixels = pixels.transpose(2, 0, 1)
    if len(shape) == 4:
        pixels = np.repeat(pixels[None], 1 if isinstance(shape[0], str) else shape[0], 0)
    steps.append(f"{'channels last' if channels_last else 'channels first'}, {dtype.name}")
    is_exact = is_exact and not origin.lower().endswith(_LOSSY)
    return Made(np.ascontiguousarray(cast(pixels, dtype)), f"Images were read as {', '.join(steps)}.", is_exact)


def in_channels(rgba: np.ndarray, channels: int, order: str) -> np.ndarray:
    """Returns the picture with one, three or four channels, in `rgb` or `bgr` order."""
    places = [2, 1, 0, 3] if order == "bgr" else [0, 1, 2, 3]
    return _grey(rgba) if channels == 1 else rgba[..., places[:channels]]


def _sized(
    pixels: np.ndarray, wanted: tuple[int | str, int | str], case: Case, steps: list[str]
) -> tuple[np.ndarray, bool]:
    """Returns the picture at the `wanted` size, and whether other code gets the same pixels. Adds to `steps`."""
    geometry = Geometry.of(case)
    own = (pixels.shape[0], pixels.shape[1])
    multiple = case.image_multiple or 1
    whole = math.ceil if geometry.pads else math.floor if geometry.fit == "crop" else round
    height, width = (
        max(1, whole(side * geometry.share / multiple)) * multiple if isinstance(want, str) else want
        for want, side in zip(wanted, own, strict=True)
    )
    size: Size = (height, width)
    if size == own and geometry.share == 1:
        return pixels, True
    # Where the model leaves both sides open, a letterbox only pads and a crop only cuts.
    is_free = geometry.fit != "stretch" and all(isinstance(want, str) for want in wanted)
    if is_free or geometry.frame(own, size)[0] == own:
        steps.append(f"{geometry.words} to {shape_text(size)}")
        return geometry.place(pixels, size), True
    steps.append(f"{geometry.words} to {shape_text(size)} with {geometry.filter_words}")
    return geometry.apply(pixels, size), case.image_resize is not None


def _normalised(pixels: np.ndarray, spec: Spec, case: Case, steps: list[str]) -> np.ndarray:
    """Returns the pixels scaled and shifted as the case says, and rounded for integers. Adds to `steps`."""
    dtype = np.dtype(spec.dtype)
    channels = pixels.shape[-1]
    is_whole = dtype.kind in "iub"
    if is_whole:  # a bicubic filter overshoots at edges
        pixels = pixels.clip(0, 255)
    scale = case.image_scale or (1 if is_whole else 255)
    pixels = pixels / np.float32(scale)
    steps.append(f"divided by {scale:g}")
    for values, verb, apply in ((case.image_mean, "less", np.subtract), (case.image_std, "over", np.divide)):
        if len(values) not in (0, 1, channels):
            raise InputError(f"image_mean and image_std need 1 or {channels} numbers for {spec.name}. Correct them.")
        if values:
            pixels = apply(pixels, np.array(values, np.float32))
            steps.append(f"{verb} {', '.join(f'{value:g}' for value in values)}")
    if not is_whole:
        return pixels
    pixels = np.rint(pixels)
    if dtype.kind != "b" and not np.array_equal(cast(pixels, dtype), pixels):
        raise InputError(
            f"An image's values run from {pixels.min():g} to {pixels.max():g}, which do not fit {spec.name}, of type "
            f"{dtype}. Set --image-mean or --image-scale so that they do."
        )
    return pixels


def _grey(rgba: np.ndarray) -> np.ndarray:
    already = np.array_equal(rgba[..., 0], rgba[..., 1]) and np.array_equal(rgba[..., 0], rgba[..., 2])
    return rgba[..., :1] if already else (rgba[..., :3] @ _LUMA)[..., None]
