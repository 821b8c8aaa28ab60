"""Images whose pixels are class numbers."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from trtlab.base import limits
from trtlab.errors import InputError
from trtlab.formats import tensor_file

SUFFIXES = (".png", ".bmp", ".tif", ".tiff", ".gif", ".pgm", ".npy", ".npz", ".jpg", ".jpeg")


def read(path: Path) -> np.ndarray:
    """A palette's indices, grey values, or an array as it was saved."""
    if path.suffix.lower() in (".npy", ".npz"):
        record = tensor_file.read(path)[0]
        if len(record) != 1:
            raise InputError(f"{path} holds {len(record)} arrays. Save the labels alone.")
        return record[0].array
    try:
        with Image.open(path) as image:
            if image.format == "JPEG":
                raise InputError(f"{path} is a JPEG, which blurs class numbers. Save masks as PNG.")
            if image.width * image.height > limits.IMAGE_PIXELS:
                raise Image.DecompressionBombError
            return _classes(ImageOps.exif_transpose(image), path)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        raise InputError(f"{path} is cut short, too large, or not an image. Save it again as PNG.") from None


def _classes(image: Image.Image, path: Path) -> np.ndarray:
    if image.mode == "P":
        # An optimiser turns a grey image into a palette of the greys that occur.
        greys = np.asarray(image.convert("RGB"))
        return greys[..., 0] if np.all(greys == greys[..., :1]) else np.asarray(image)
    pixels = np.asarray(image)
    if pixels.ndim == 2:
        return pixels
    colours = pixels[..., :3] if pixels.shape[-1] > 2 else pixels[..., :1]
    is_drawn_in_alpha = pixels.shape[-1] in (2, 4) and np.ptp(pixels[..., -1]) and not np.ptp(colours)
    if np.any(colours != colours[..., :1]) or is_drawn_in_alpha:
        raise InputError(f"{path} is in colours, which do not say the class. Save each pixel's class number as grey.")
    return colours[..., 0]
