"""Masks, disagreements and heat maps as images. Plain Pillow, so that a widget can redraw them at once."""

from __future__ import annotations

import base64
import colorsys
import functools
import io
import math

import numpy as np
from PIL import Image, ImageDraw

from trtlab.base.tensors import Tensors, cast, finite
from trtlab.report.regions import LONGEST_SIDE, Region

# Okabe and Ito's palette, which people with any kind of colour vision can tell apart.
_FIRST_COLOURS = ("#56B4E9", "#E69F00", "#009E73", "#F0E442", "#CC79A7", "#0072B2", "#D55E00")
_CLASS_COLOURS = 255
ADDED, MISSING, CHANGED = "#E69F00", "#0072B2", "#F0E442"
NOT_FINITE = "#FF00FF"
# The heat map runs from a hundredth of the band to a hundred times it. Few steps keep its file small.
_HEAT_DECADES, _HEAT_STEPS = 2, 16
# A photograph of more pixels than this is stored as JPEG.
_LOSSLESS_PIXELS = 128 * 128


def colour_of(label: int) -> str:
    """Returns the class's colour. Classes 1 to 255 each have their own."""
    return _class_colours()[(label - 1) % _CLASS_COLOURS]


def ink_on(colour: str) -> str:
    """Returns black or white, whichever is easier to read on that colour."""
    red, green, blue = bytes.fromhex(colour[1:])
    return "#000" if 0.299 * red + 0.587 * green + 0.114 * blue > 110 else "#fff"


def picture_in(feeds: Tensors, row: int = 0, depth: float = 0.5) -> np.ndarray | None:
    """Returns the values of the first input that looks like a picture, as height x width x channel, or None.

    Args:
        feeds: The inputs.
        row: The row of the batch.
        depth: Where to slice a volume, from 0 to 1.
    """
    for array in feeds.values():
        if array.ndim not in (4, 5) or not array.size:
            continue
        item = array[min(row, len(array) - 1)]
        if not item.shape[-1] <= 4 < item.shape[0]:
            item = np.moveaxis(item, 0, -1)
        if item.ndim == 4:
            item = item[min(int(depth * len(item)), len(item) - 1)]
        if min(item.shape[:2]) >= 4:
            return item
    return None


def image_in(feeds: Tensors, row: int = 0) -> Image.Image | None:
    """Returns the first input that looks like a picture, at a size that suits the page, or None."""
    values = picture_in(feeds, row)
    if values is None:
        return None
    return photo(Region.whole(values.shape).cut(values), range_of(values))


def range_of(values: np.ndarray) -> tuple[float, float]:
    """Returns the values that a picture should show as darkest and brightest. A few outliers are left beyond them."""
    step = math.ceil(max(values.shape[:2]) / LONGEST_SIDE)
    some = cast(values[::step, ::step], np.float32)
    some = some[np.isfinite(some)]
    if not some.size:
        return 0.0, 1.0
    low, high = (float(value) for value in np.percentile(some, (0.5, 99.5)))
    return low, high if high > low else max(float(some.max()), low + 1)


def photo(values: np.ndarray, span: tuple[float, float]) -> Image.Image:
    """Returns values of height x width x channel as an RGB image, with `span` running from black to white."""
    values = values[..., :3] if values.shape[-1] in (3, 4) else np.repeat(values[..., :1], 3, -1)
    return Image.fromarray(_levels(values, span))


def value_map(values: np.ndarray, span: tuple[float, float]) -> Image.Image:
    """Returns a plane of values, such as depths, as an RGB image in false colours."""
    return Image.fromarray(_colour_map("viridis")[_levels(values, span)])


def with_gaps_marked(image: Image.Image, gaps: np.ndarray) -> Image.Image:
    """Paints the pixels that are NaN or infinite in a colour of their own, and returns the image."""
    image.paste(NOT_FINITE, mask=Image.fromarray(gaps))
    return image


def mask_layer(labels: np.ndarray, only: int | None = None) -> Image.Image:
    """Returns a transparent image with each class but class 0 in its colour, or with `only` that class."""
    shown = labels > 0 if only is None else labels == only
    indices = (labels.astype(np.int32) - 1) % _CLASS_COLOURS + 1
    return _indexed(np.where(shown, indices, 0), _class_colours())


def disagreement_layer(labels: np.ndarray, right: np.ndarray, region: Region, only: int | None = None) -> Image.Image:
    """Returns a transparent image of the region's pixels that are added, missing or of another class."""
    if only is not None:
        labels, right = labels == only, right == only
    kinds = np.select([labels == right, right == 0, labels == 0], [0, 1, 2], 3)
    return _indexed(region.cut(kinds, keep_peaks=True), (ADDED, MISSING, CHANGED))


def heat_map(ratio: np.ndarray) -> Image.Image:
    """Returns a picture of error ÷ band, on a logarithmic scale."""
    with np.errstate(all="ignore"):
        decades = np.log10(np.nan_to_num(cast(ratio, np.float32)))
    level = (decades + _HEAT_DECADES) / (2 * _HEAT_DECADES)
    return _coloured(np.rint(level * _HEAT_STEPS) / _HEAT_STEPS)


def share_map(ratio: np.ndarray, top: float | None = None) -> Image.Image:
    """Returns a heat map from zero to `top`, or to the largest value. It shows the pattern of an error of any size."""
    values = cast(ratio, np.float32)
    return _coloured(values / (top or values.max() or 1))


def gradient(name: str = "magma") -> str:
    """Returns the colours of a colour map, by default the heat map's, as the stops of a CSS gradient."""
    stops = [*_colour_map(name)[::32], _colour_map(name)[-1]]
    return ", ".join(f"#{colour.tobytes().hex()}" for colour in stops)


def blend(under: Image.Image, layer: Image.Image, opacity: float, width: int | None = None) -> Image.Image:
    """Returns `layer` laid over `under`, scaled to `width`."""
    size = under.size if width is None else (width, max(1, round(width * under.height / under.width)))
    top = layer.convert("RGBA").resize(size, Image.Resampling.NEAREST)
    top.putalpha(top.getchannel("A").point([round(alpha * opacity) for alpha in range(256)]))
    return Image.alpha_composite(under.convert("RGBA").resize(size, Image.Resampling.NEAREST), top).convert("RGB")


def wiped(left: Image.Image, right: Image.Image, share: float) -> Image.Image:
    """Returns `left` up to that share of the width and `right` from there on, with a line between them."""
    image, seam = right.copy(), round(share * right.width)
    image.paste(left.crop((0, 0, seam, left.height)))
    ImageDraw.Draw(image).line((seam, 0, seam, image.height), "white")
    return image


def marked(image: Image.Image, x: float, y: float) -> Image.Image:
    """Draws a ring on the image, at a place given in shares of its width and height, and returns the image."""
    left, top, pen = x * image.width, y * image.height, ImageDraw.Draw(image)
    for radius, colour in ((6, "black"), (5, "white")):
        pen.ellipse((left - radius, top - radius, left + radius, top + radius), outline=colour)
    return image


def outlined(image: Image.Image, corners: np.ndarray) -> Image.Image:
    """Draws each box on the image, and returns the image. The corners are in shares of its width and height."""
    pen = ImageDraw.Draw(image)
    for box in corners.clip(0, 1) * np.tile(image.size, 2):
        pen.rectangle(np.sort(box.reshape(2, 2), 0).ravel().tolist(), outline=ADDED, width=1 + image.width // 64)
    return image


def png(image: Image.Image, effort: int = 6) -> bytes:
    """Returns the image as a PNG file. With a low `effort` that is quicker to make, and larger."""
    buffer = io.BytesIO()
    image.save(buffer, "PNG", compress_level=effort)
    return buffer.getvalue()


def data_uri(image: Image.Image | bytes) -> str:
    """Returns an address that holds the image or PNG file. A large photograph becomes a JPEG, to fit in a ticket."""
    if isinstance(image, bytes):
        kind, data = "png", image
    elif image.mode == "P" or image.width * image.height <= _LOSSLESS_PIXELS:
        kind, data = "png", png(image)
    else:
        buffer = io.BytesIO()
        image.save(buffer, "JPEG", quality=85, subsampling=0)
        kind, data = "jpeg", buffer.getvalue()
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"


@functools.cache
def _class_colours() -> tuple[str, ...]:
    """After the first seven, each is the colour of a grid that lies farthest from all before it."""
    shades = [(hue / 36, light, pure) for hue in range(36) for light in (0.3, 0.45, 0.6, 0.8) for pure in (0.55, 1)]
    grid = np.rint(255 * np.array([colorsys.hls_to_rgb(*shade) for shade in shades]))
    distance = np.full(len(grid), np.inf)
    colours = list(_FIRST_COLOURS)
    for index in range(_CLASS_COLOURS):
        if index == len(colours):
            colours.append("#" + grid[distance.argmax()].astype(np.uint8).tobytes().hex())
        # The eye is keenest in green.
        apart = (grid - list(bytes.fromhex(colours[index][1:]))) ** 2 @ (3, 4, 2)
        distance = np.minimum(distance, apart)
    return tuple(colours)


@functools.cache
def _colour_map(name: str) -> np.ndarray:
    from matplotlib import colormaps

    return np.ascontiguousarray(colormaps[name](np.arange(256), bytes=True)[:, :3])


def _coloured(level: np.ndarray) -> Image.Image:
    image = Image.fromarray(np.rint(np.clip(level, 0, 1) * 255).astype(np.uint8))
    image.putpalette(_colour_map("magma").tobytes())
    return image


def _levels(values: np.ndarray, span: tuple[float, float]) -> np.ndarray:
    low, high = span
    shares = (finite(cast(values, np.float32)).astype(np.float64) - low) / ((high - low) or 1)
    return np.rint(np.clip(shares, 0, 1) * 255).astype(np.uint8)


def _indexed(indices: np.ndarray, colours: tuple[str, ...]) -> Image.Image:
    image = Image.fromarray(indices.astype(np.uint8))
    image.putpalette(bytes(3) + b"".join(bytes.fromhex(colour[1:]) for colour in colours[: int(indices.max()) or 1]))
    image.info["transparency"] = 0
    return image
