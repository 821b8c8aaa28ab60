"""The pictures of the page's viewer, in which the reader zooms, and wipes between right and wrong."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from PIL import Image

from trtlab.report import pictures, strips
from trtlab.report.regions import Region
from trtlab.report.view import PictureView

_CROPS = 3
# Rounding noise does not compress, so the heat map keeps fewer pixels than the output may.
_HEAT_SIDE = 1024


def viewer(view: PictureView, plane: int) -> dict[str, Any]:
    """Returns one plane of every backend at full resolution, and crops of its worst regions, for viewer.html."""
    region, coarse = Region.whole(view.size, view.ZOOMED_SIDE), Region.whole(view.size, _HEAT_SIDE)
    backends = [backend for backend in view.backends if backend != view.right] or [view.right]
    strip = strips.pixels(view, plane, crops=_CROPS)
    return strip | {
        "size": view.size,
        "step": region.step,
        "photo": view.photo(plane, region) if strip["is_mask"] else None,
        "right": (view.label(view.right), view.layer(view.right, plane, region)),
        "labels": [view.label(backend) for backend in backends],
        "chosen": backends.index(view.wrong),
        "layers": _distinct(view.layer(backend, plane, region) for backend in backends),
        "differences": _distinct(view.difference(backend, plane, region, view.right) for backend in backends),
        "heats": _distinct(view.heat(backend, plane, view.right, region=coarse) for backend in backends),
    }


def _distinct(images: Iterable[Image.Image]) -> dict[str, list[int]]:
    """Returns each distinct image's address with the positions that it stands at. Healthy backends often share one."""
    places = defaultdict(list)
    for index, image in enumerate(images):
        places[pictures.data_uri(image)].append(index)
    return dict(places)
