"""Image files, upright and on a scale of 0 to 255 whatever their mode."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from trtlab.base import limits
from trtlab.errors import InputError
from trtlab.formats.loaded import Loaded, Record

SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp", ".ppm", ".pgm", ".gif")


def read(path: Path) -> list[Record]:
    """Returns the image as a file of one tensor."""
    return [[Loaded(None, read_rgba(path), "image")]]


def read_rgba(path: Path) -> np.ndarray:
    """Returns the pixels as height x width x RGBA, in float32."""
    with opened(path) as image:
        return _pixels(image, path)


@contextmanager
def opened(path: Path) -> Iterator[Image.Image]:
    """Yields the image, turned upright. Raises InputError if it is too large, or is found broken in the block."""
    try:
        with Image.open(path) as image:
            if image.width * image.height > limits.IMAGE_PIXELS:
                raise Image.DecompressionBombError
            ImageOps.exif_transpose(image, in_place=True)
            yield image
    except Image.DecompressionBombError:
        raise InputError(f"{path} has more than {limits.IMAGE_PIXELS:,} pixels. Crop or shrink it.") from None
    except (OSError, ValueError, SyntaxError):
        raise InputError(f"{path} is cut short or is not an image. Save it again as PNG.") from None


def _pixels(image: Image.Image, path: Path) -> np.ndarray:
    if not image.mode.startswith(("I", "F")):
        return np.asarray(image.convert("RGBA"), np.float32)
    grey = np.asarray(image, np.float32)
    if image.mode == "F" or grey.min() < 0 or grey.max() > 65535:
        raise InputError(f"{path} has 32-bit pixels with no fixed scale. Preprocess it and save it with numpy.save.")
    return np.stack([grey / 257] * 3 + [np.full_like(grey, 255)], axis=-1)
