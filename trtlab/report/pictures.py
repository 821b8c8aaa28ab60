"""Masks, disagreements and heat maps as images. Plain Pillow, so that a widget can redraw them at once."""

from __future__ import annotations

import base64
import functools
import io
import math

import numpy as np
from PIL import Image, ImageDraw

from trtlab.base.tensors import Tensors, cast, finite

# Okabe and Ito's palette, which people with any kind of colour vision can tell apart.
COLOURS = ("#56B4E9", "#E69F00", "#009E73", "#F0E442", "#CC79A7", "#0072B2", "#D55E00")
ADDED, MISSING, CHANGED = "#E69F00", "#0072B2", "#F0E442"
LONGEST_SIDE = 512
# The heat map runs from a hundredth of the band to a hundred times it.
_HEAT_DECADES = 2


def colour_of(label: int) -> str:
    """A class's colour."""
    return COLOURS[(label - 1) % len(COLOURS)]


def image_in(feeds: Tensors, row: int = 0, depth: float = 0.5) -> np.ndarray | None:
    """The first input that looks like a picture, as height x width x RGB. `depth` runs through a volume."""
    for array in feeds.values():
        if array.ndim in (4, 5) and array.size:
            item = array[min(row, len(array) - 1)]
            item = item if item.shape[-1] <= 4 < item.shape[0] else np.moveaxis(item, 0, -1)
            item = item[min(int(depth * len(item)), len(item) - 1)] if item.ndim == 4 else item
            if min(item.shape[:2]) >= 4:
                step = math.ceil(max(item.shape[:2]) / LONGEST_SIDE)
                return _as_bytes(finite(cast(item[::step, ::step], np.float32)))
    return None


def photo(pixels: np.ndarray | None, shape: tuple[int, ...]) -> Image.Image:
    """The backdrop for a mask of `shape`; dark grey where the input is no picture."""
    size = _fitted(np.empty(shape, bool)).shape[::-1]
    if pixels is None:
        return Image.new("RGB", size, "#333333")
    # A mask is often coarser than its image, and the image need not suffer for it.
    scale = max(1, pixels.shape[1] // size[0])
    return Image.fromarray(pixels).resize((size[0] * scale, size[1] * scale), Image.Resampling.BILINEAR)


def mask_layer(labels: np.ndarray, only: int | None = None) -> Image.Image:
    """A transparent image with each class in its colour, or with `only` that class. Class 0 is otherwise clear."""
    labels = _fitted(labels)
    shown = labels > 0 if only is None else labels == only
    return _indexed(np.where(shown, (labels - 1) % len(COLOURS) + 1, 0), COLOURS)


def disagreement_layer(labels: np.ndarray, right: np.ndarray, only: int | None = None) -> Image.Image:
    """A transparent image of the pixels that are added, missing or of another class."""
    if only is not None:
        labels, right = (labels == only).astype(np.int8), (right == only).astype(np.int8)
    kinds = np.select([labels == right, right == 0, labels == 0], [0, 1, 2], 3)
    return _indexed(_fitted(kinds, keep_peaks=True), (ADDED, MISSING, CHANGED))


def heat_map(ratio: np.ndarray) -> Image.Image:
    """A picture of error ÷ band, on a logarithmic scale."""
    with np.errstate(all="ignore"):
        decades = np.log10(_fitted(np.nan_to_num(cast(ratio, np.float32)), keep_peaks=True))
    return _coloured((decades + _HEAT_DECADES) / (2 * _HEAT_DECADES))


def share_map(ratio: np.ndarray, top: float | None = None) -> Image.Image:
    """A heat map from zero to `top`, or to the largest value. It shows the pattern of an error of any size."""
    values = cast(ratio, np.float32)
    return _coloured(values / (top or values.max() or 1))


def _coloured(level: np.ndarray) -> Image.Image:
    image = Image.fromarray(np.rint(np.clip(level, 0, 1) * 255).astype(np.uint8))
    image.putpalette(_heat_colours().tobytes())
    return image


def heat_gradient() -> str:
    """The heat map's colours, for CSS."""
    stops = [*_heat_colours()[::32], _heat_colours()[-1]]
    return ", ".join(f"#{colour.tobytes().hex()}" for colour in stops)


def blend(under: Image.Image, layer: Image.Image, opacity: float, width: int | None = None) -> Image.Image:
    """`layer` over `under`, scaled to `width`."""
    size = under.size if width is None else (width, max(1, round(width * under.height / under.width)))
    top = layer.convert("RGBA").resize(size, Image.Resampling.NEAREST)
    top.putalpha(top.getchannel("A").point([round(alpha * opacity) for alpha in range(256)]))
    return Image.alpha_composite(under.convert("RGBA").resize(size, Image.Resampling.NEAREST), top).convert("RGB")


def marked(image: Image.Image, x: float, y: float) -> Image.Image:
    """Draws a ring on the image, at a place given in shares of its width and height."""
    left, top, pen = x * image.width, y * image.height, ImageDraw.Draw(image)
    for radius, colour in ((6, "black"), (5, "white")):
        pen.ellipse((left - radius, top - radius, left + radius, top + radius), outline=colour)
    return image


def outlined(image: Image.Image, corners: np.ndarray) -> Image.Image:
    """Draws each box on the image. The corners are in shares of its width and height."""
    pen = ImageDraw.Draw(image)
    for box in corners.clip(0, 1) * np.tile(image.size, 2):
        pen.rectangle(np.sort(box.reshape(2, 2), 0).ravel().tolist(), outline=ADDED, width=1 + image.width // 64)
    return image


def png(image: Image.Image, effort: int = 6) -> bytes:
    """The image as a PNG file. With a low `effort` that is quicker to make, and larger."""
    buffer = io.BytesIO()
    image.save(buffer, "PNG", compress_level=effort)
    return buffer.getvalue()


def data_uri(image: Image.Image | bytes) -> str:
    """An image, or a PNG file, as an address that holds it."""
    return "data:image/png;base64," + base64.b64encode(image if isinstance(image, bytes) else png(image)).decode()


def photo_uri(image: Image.Image) -> str:
    """Like `data_uri`, but as JPEG, since a page with many photographs must still fit in a ticket."""
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=88, subsampling=0)
    return "data:image/jpeg;base64," + base64.b64encode(buffer.getvalue()).decode()


@functools.cache
def _heat_colours() -> np.ndarray:
    from matplotlib import colormaps

    return np.ascontiguousarray(colormaps["magma"](np.arange(256), bytes=True)[:, :3])


def _as_bytes(pixels: np.ndarray) -> np.ndarray:
    pixels = pixels[..., :3] if pixels.shape[-1] in (3, 4) else np.repeat(pixels[..., :1], 3, -1)
    low, high = (float(value) for value in np.percentile(pixels, (0.5, 99.5)))
    return np.rint(np.clip((pixels.astype(np.float64) - low) / ((high - low) or 1), 0, 1) * 255).astype(np.uint8)


def _fitted(plane: np.ndarray, keep_peaks: bool = False) -> np.ndarray:
    """No larger than a page needs. With `keep_peaks`, a single wrong pixel stays visible."""
    step = math.ceil(max(plane.shape) / LONGEST_SIDE)
    if step == 1 or not keep_peaks:
        return plane[::step, ::step]
    for axis in (0, 1):
        plane = np.maximum.reduceat(plane, np.arange(0, plane.shape[axis], step), axis)
    return plane


def _indexed(indices: np.ndarray, colours: tuple[str, ...]) -> Image.Image:
    image = Image.fromarray(indices.astype(np.uint8))
    image.putpalette(bytes(3) + b"".join(bytes.fromhex(colour[1:]) for colour in colours))
    image.info["transparency"] = 0
    return image
