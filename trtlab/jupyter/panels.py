"""Draws the explorer's pictures from the values of its controls."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from PIL import Image

from trtlab.jupyter.layer_stepper import PANEL_WIDTH
from trtlab.report import figures, pictures, strips
from trtlab.report.html import number
from trtlab.report.regions import Region
from trtlab.report.view import ImageView, MaskView, OutputView, PictureView

_TALLEST = 2 * PANEL_WIDTH
_BAND_TICKS = ("0.01", "1: band's edge", "100")


@dataclass(frozen=True)
class Choices:
    """What the explorer's controls are set to."""

    # The left backend, and the right one.
    sides: tuple[str, str]
    plane: int
    # The one class to show, or None for all.
    only: int | None
    # A probability, or None for the threshold that the verdict used.
    threshold: float | None
    opacity: float
    zoom: int
    wipe: float
    # The row and column that are probed, and zoomed in on.
    probe: tuple[int, int]


@dataclass(frozen=True)
class Panel:
    """A picture, with the words, the heat scale's ticks and the colour key that go under it."""

    png: bytes
    caption: str = ""
    ticks: tuple[str, ...] = ()
    key: dict[str, Any] | None = None


class Painter:
    """Draws panels. It keeps the pictures that are slow to make, since most controls leave those as they are."""

    def __init__(self) -> None:
        self._photo = functools.lru_cache(maxsize=8)(PictureView.photo)
        self._heat = functools.lru_cache(maxsize=8)(OutputView.heat)
        self._key = functools.lru_cache(maxsize=8)(strips.key)

    def panels(self, view: OutputView, chosen: Choices) -> list[Panel]:
        """Returns the panels for any output but boxes."""
        height, width = (math.ceil(side / chosen.zoom) for side in view.size)
        region = Region.around(*chosen.probe, height, width, view.size)
        # At the panel's own size, so that scaling it drops no wrong pixel.
        region = replace(region, longest=PANEL_WIDTH)
        if isinstance(view, PictureView):
            panels = self._pictures(view, chosen, region)
        else:
            panels = [Panel(figures.of_output(view, chosen.sides).wide)]
        if min(view.size) >= 4 and not view.is_processed:
            heat = self._heat(view, chosen.sides[1], chosen.plane, chosen.sides[0], chosen.only, region)
            panels.append(Panel(_marked(_scaled(heat, region), region, chosen), "Error ÷ band", _BAND_TICKS))
        return panels

    def _pictures(self, view: PictureView, chosen: Choices, region: Region) -> list[Panel]:
        if isinstance(view, MaskView):
            left, right, difference = self._masks(view, chosen, region)
        else:
            assert isinstance(view, ImageView)
            left, right, difference = _images(view, chosen, region)
        left_name, right_name = map(view.label, chosen.sides)
        wiped = pictures.wiped(left, right, chosen.wipe)
        return [
            Panel(_marked(left, region, chosen), left_name, key=self._key(view, chosen.plane)),
            Panel(_marked(right, region, chosen), right_name),
            Panel(pictures.png(wiped, 1), f"◀ {left_name} | {right_name} ▶"),
            difference,
        ]

    def _masks(self, view: MaskView, chosen: Choices, region: Region) -> tuple[Image.Image, Image.Image, Panel]:
        only, photo = chosen.only, _scaled(self._photo(view, chosen.plane, region), region)
        theirs, ours = (view.labels(backend, chosen.plane, chosen.threshold) for backend in chosen.sides)
        layers = (pictures.mask_layer(region.cut(labels), only) for labels in (theirs, ours))
        left, right = (pictures.blend(photo, layer, chosen.opacity) for layer in layers)
        count = np.count_nonzero(ours != theirs if only is None else (ours == only) != (theirs == only))
        differ = "1 pixel differs" if count == 1 else f"{count:,} pixels differ"
        which = "" if only is None else f" in {view.class_name(only)}"
        words = f"{differ}{which}: orange is added, blue missing, yellow another class"
        layer = pictures.disagreement_layer(ours, theirs, region, only)
        difference = pictures.blend(photo.point(lambda value: value // 3), layer, 1)
        return left, right, Panel(_marked(difference, region, chosen), words)


def _images(view: ImageView, chosen: Choices, region: Region) -> tuple[Image.Image, Image.Image, Panel]:
    left, right = (_scaled(view.layer(backend, chosen.plane, region), region) for backend in chosen.sides)
    difference = _scaled(view.difference(chosen.sides[1], chosen.plane, region, chosen.sides[0]), region)
    ticks = ("0", number(view.largest_difference(chosen.plane)))
    return left, right, Panel(_marked(difference, region, chosen), "Difference", ticks)


def _scaled(image: Image.Image, region: Region) -> Image.Image:
    """Returns the image at a panel's size, in the region's proportions."""
    scale = min(PANEL_WIDTH / region.width, _TALLEST / region.height)
    size = (math.ceil(region.width * scale), math.ceil(region.height * scale))
    return image.convert("RGB").resize(size, Image.Resampling.NEAREST)


def _marked(image: Image.Image, region: Region, chosen: Choices) -> bytes:
    """Returns the image as a PNG file, with a ring at the probe."""
    row, column = chosen.probe
    x, y = (column - region.left + 0.5) / region.width, (row - region.top + 0.5) / region.height
    return pictures.png(pictures.marked(image, x, y), 1)
