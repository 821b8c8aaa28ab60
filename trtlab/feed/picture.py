"""Makes a model's input of an image, and says exactly how."""

from __future__ import annotations

import numpy as np
from PIL import Image

from trtlab.base.tensors import Spec, cast, is_float, shape_text
from trtlab.case import Case
from trtlab.errors import InputError

_LOSSY = (".jpg", ".jpeg")
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def preprocess(rgba: np.ndarray, spec: Spec, case: Case, origin: str) -> tuple[np.ndarray, str, bool]:
    """The input, the steps in words, and whether other code that takes those steps gets the same pixels."""
    shape = spec.shape or [1, 3, "?", "?"]
    if len(shape) not in (3, 4):
        raise InputError(f"{origin} is an image, but {spec.name} takes {shape_text(shape)}. Give an .npy file.")
    channels_last = any(shape[-1] in usual and shape[-3] not in usual for usual in ((1, 3), (1, 3, 4)))
    channels, height, width = (shape[-1], *shape[-3:-1]) if channels_last else shape[-3:]
    channels = 3 if isinstance(channels, str) else channels
    if channels not in (1, 3, 4):
        raise InputError(f"{origin} is an image, but {spec.name} takes {channels} channels. Give an .npy file.")
    steps = ["grey" if channels == 1 else case.image_order.upper() + ("A" if channels == 4 else "")]
    order = [2, 1, 0, 3] if case.image_order == "bgr" else [0, 1, 2, 3]
    pixels = _grey(rgba) if channels == 1 else rgba[..., order[:channels]]
    size = tuple(own if isinstance(want, str) else want for want, own in zip((height, width), rgba.shape, strict=False))
    if size != rgba.shape[:2]:
        planes = [Image.fromarray(np.ascontiguousarray(plane)) for plane in np.moveaxis(pixels, -1, 0)]
        pixels = np.stack([np.asarray(p.resize((size[1], size[0]), Image.Resampling.BILINEAR)) for p in planes], -1)
        steps.append(f"resized to {shape_text(size)} (bilinear)")
    dtype = np.dtype(spec.dtype)
    floating = is_float(np.empty(0, dtype))
    scale = case.image_scale or (255 if floating else 1)
    pixels = pixels / np.float32(scale)
    steps.append(f"divided by {scale:g}")
    for values, verb, apply in ((case.image_mean, "less", np.subtract), (case.image_std, "over", np.divide)):
        if len(values) not in (0, 1, channels):
            raise InputError(f"image_mean and image_std need 1 or {channels} numbers for {spec.name}. Correct them.")
        if values:
            pixels = apply(pixels, np.array(values, np.float32))
            steps.append(f"{verb} {', '.join(f'{value:g}' for value in values)}")
    pixels = pixels if channels_last else pixels.transpose(2, 0, 1)
    if len(shape) == 4:
        pixels = np.repeat(pixels[None], 1 if isinstance(shape[0], str) else shape[0], 0)
    steps.append(f"{'channels last' if channels_last else 'channels first'}, {dtype.name}")
    array = np.ascontiguousarray(cast(pixels if floating else np.rint(pixels), dtype))
    return (
        array,
        f"Images were read as {', '.join(steps)}.",
        size == rgba.shape[:2] and not origin.lower().endswith(_LOSSY),
    )


def _grey(rgba: np.ndarray) -> np.ndarray:
    already = np.array_equal(rgba[..., 0], rgba[..., 1]) and np.array_equal(rgba[..., 0], rgba[..., 2])
    return rgba[..., :1] if already else (rgba[..., :3] @ _LUMA)[..., None]
