"""Images whose pixels are class numbers."""

from pathlib import Path

import numpy as np
from PIL import Image

from trtlab.errors import InputError
from trtlab.formats import tensor_file
from trtlab.formats.image import opened

SUFFIXES = (".png", ".bmp", ".tif", ".tiff", ".gif", ".pgm", ".npy", ".npz", ".jpg", ".jpeg")


def read(path: Path) -> np.ndarray:
    """Returns each pixel's class: a palette's indices, grey values, or an array as it was saved."""
    if path.suffix.lower() in (".npy", ".npz"):
        record = tensor_file.read(path)[0]
        if len(record) != 1:
            raise InputError(f"{path} holds {len(record)} arrays. Save the labels alone.")
        return record[0].array
    with opened(path) as image:
        if image.format == "JPEG":
            raise InputError(f"{path} is a JPEG, which blurs class numbers. Save masks as PNG.")
        return _classes(image, path)


def read_picture(path: Path) -> np.ndarray:
    """Returns a result that was saved as a picture: height x width of indices or greys, or the same x RGB."""
    with opened(path) as image:
        if image.mode == "P" or len(image.getbands()) == 1:
            return _classes(image, path)
        pixels = np.asarray(image.convert("RGBA"))
    colours = pixels[..., :3]
    if np.ptp(pixels[..., 3]):  # a cut-out, whose mask is its transparency
        return pixels[..., 3]
    return colours if np.any(colours != colours[..., :1]) else colours[..., 0]


def _classes(image: Image.Image, path: Path) -> np.ndarray:
    if image.mode == "P":
        # An optimiser turns a grey image into a palette of the greys that occur.
        palette = np.reshape(image.getpalette() or [], (-1, 3))
        is_grey = np.all(palette == palette[:, :1])
        return np.asarray(image.convert("RGBA"))[..., 0] if is_grey else np.asarray(image)
    pixels = np.asarray(image)
    if pixels.ndim == 2:
        return pixels
    colours = pixels[..., :3] if pixels.shape[-1] > 2 else pixels[..., :1]
    is_drawn_in_alpha = pixels.shape[-1] in (2, 4) and np.ptp(pixels[..., -1]) and not np.ptp(colours)
    if np.any(colours != colours[..., :1]) or is_drawn_in_alpha:
        raise InputError(f"{path} is in colours, which do not say the class. Save each pixel's class number as grey.")
    return colours[..., 0]
