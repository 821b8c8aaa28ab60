"""One image's masks, pictures or boxes in several backends, side by side, as the templates take them."""

from __future__ import annotations

from collections import Counter
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from trtlab.base.detections import Detections
from trtlab.base.tensors import cast
from trtlab.report import pictures
from trtlab.report.regions import Region
from trtlab.report.view import BoxView, ImageView, MaskView, OutputView, PictureView
from trtlab.result import BoxChange

_LABELS = "your labels"
_FATES: dict[Any, str] = {"lost": "#56B4E9", "new": pictures.ADDED, "moved": pictures.CHANGED, "relabelled": "#CC79A7"}
# Past these, boxes hide the picture, and their captions hide one another.
_DRAWN, _CAPTIONED = 100, 12
_LISTED_CLASSES = 24


def worst(view: OutputView, with_labels: bool = False, crops: int = 1) -> dict[str, Any] | None:
    """Returns the right, wrong and fixed pictures of the worst image, or None for an output that has no pictures."""
    if isinstance(view, PictureView):
        return pixels(view, view.worst_planes(view.suspect)[0], with_labels, crops)
    if isinstance(view, BoxView):
        return boxes(view, view.worst_planes(view.suspect)[0], view.principals, with_labels)
    return None


def pixels(view: PictureView, plane: int, with_labels: bool = False, crops: int = 1) -> dict[str, Any]:
    """Returns a row of pictures for the whole plane, and one for each of up to `crops` of its worst regions."""
    regions = view.regions(plane, crops)
    return {
        "place": view.plane_name(plane),
        "whole": _row(view, plane, Region.whole(view.size), with_labels) | {"marks": marks(view, regions)},
        "crops": [_row(view, plane, region, with_labels) for region in regions],
        **key(view, plane),
    }


def marks(view: PictureView, regions: list[Region]) -> list[dict[str, float]]:
    """Returns each region's place, in percent of the picture."""
    height, width = view.size
    return [
        {
            "left": 100 * region.left / width,
            "top": 100 * region.top / height,
            "width": 100 * region.width / width,
            "height": 100 * region.height / height,
        }
        for region in regions
    ]


def key(view: PictureView, plane: int) -> dict[str, Any]:
    """Returns what the colours stand for: the classes of a mask, or the values and the differences of an image."""
    if isinstance(view, ImageView):
        has_gaps = any(not np.isfinite(cast(view.arrays[backend], np.float32)).all() for backend in view.principals)
        span = None if view.is_coloured else view.span(plane)
        return {"is_mask": False, "span": span, "largest": view.largest_difference(plane), "has_gaps": has_gaps}
    assert isinstance(view, MaskView)
    changed = view.changed(view.wrong, plane, view.right)
    planes = np.stack([view.labels(backend, plane) for backend in view.principals])
    areas = np.bincount(planes.ravel())
    flips = np.bincount(planes[:, changed].ravel(), minlength=len(areas))
    # Where there are too many to list, those that change come first.
    present = [int(label) for label in np.lexsort((-areas, -flips)) if areas[label]]
    classes = [(label, view.class_name(label)) for label in sorted(present[:_LISTED_CLASSES])]
    return {"is_mask": True, "classes": classes, "unlisted": len(present[_LISTED_CLASSES:])}


def _row(view: PictureView, plane: int, region: Region, with_labels: bool) -> dict[str, Any]:
    layers = [(view.label(backend), view.layer(backend, plane, region)) for backend in view.principals]
    is_mask, can_differ = isinstance(view, MaskView), view.wrong != view.right
    row, *depth = np.unravel_index(plane, view.planes)
    if with_labels and is_mask and (truth := view.truth(int(row))) is not None:
        layers.insert(0, (_LABELS, pictures.mask_layer(region.cut(truth[tuple(depth)]))))
    # Two equal masks would show nothing of a fault in their scores.
    shows_heat = is_mask and can_differ and not view.changed(view.wrong, plane, view.right).any()
    return {
        "region": region,
        "heat": view.heat(view.wrong, plane, view.right) if shows_heat else None,
        "photo": view.photo(plane, region) if is_mask else None,
        "ratio": region.width / region.height,
        "layers": layers,
        "difference": view.difference(view.wrong, plane, region, view.right) if can_differ else None,
        "marks": [],
    }


def boxes(
    view: BoxView,
    plane: int,
    backends: list[str],
    with_labels: bool = False,
    threshold: float | None = None,
    only: int | None = None,
) -> dict[str, Any]:
    """Returns each backend's boxes, and how those of the first change in the second. `only` picks a class."""
    changes = view.changes(backends[1], backends[0], threshold) if len(backends) > 1 else []
    changes = [item for item in changes if item.row == plane and only in (None, item.label, item.new_label)]
    panels = [_found(view, view.label(backend), view.boxes(backend, plane, threshold), only) for backend in backends]
    if with_labels and (truth := view.truth(plane)) is not None:
        panels.insert(0, _found(view, _LABELS, Detections.of(truth[:, :4], truth[:, 4], np.nan), only))
    if len(backends) > 1:
        panels.append(_changed(view, changes))
    photo = view.photo(plane)
    return {
        "place": view.plane_name(plane),
        "photo": photo,
        "ratio": photo.width / photo.height,
        "panels": panels,
        "changes": [{"change": item, "name": _name(view, item), "colour": _FATES[item.kind]} for item in changes],
    }


def _found(view: BoxView, label: str, found: Detections, only: int | None) -> dict[str, Any]:
    found = found if only is None else found[found.labels == only]
    drawn, best = [], zip(found.corners[:_DRAWN], found.scores, found.labels, strict=False)
    for rank, (corners, score, kind) in enumerate(best):
        text = view.class_name(kind) + ("" if np.isnan(score) else f": {score:.2f}")
        drawn.append(_box(view, corners, pictures.colour_of(int(kind) + 1), text if rank < _CAPTIONED else ""))
    # The best are drawn last, on top.
    return {"caption": f"{label}: {len(found)} box{'es' * (len(found) != 1)}", "boxes": drawn[::-1], "key": {}}


def _changed(view: BoxView, changes: list[BoxChange]) -> dict[str, Any]:
    drawn = []
    for rank, item in enumerate(changes[:_DRAWN]):
        colour, text = _FATES[item.kind], f"{item.kind}: {_name(view, item)}" if rank < _CAPTIONED else ""
        if item.kind == "moved":
            drawn.append(_box(view, item.corners, colour, "", dashed=True))
        drawn.append(_box(view, item.new_corners or item.corners, colour, text, dashed=item.kind == "lost"))
    counts = Counter(item.kind for item in changes)
    swatches = {f"{counts[kind]} {kind}": colour for kind, colour in _FATES.items() if kind in counts}
    return {"caption": "Changes:" if swatches else "No box changes", "boxes": drawn[::-1], "key": swatches}


def _name(view: BoxView, change: BoxChange) -> str:
    labels = dict.fromkeys(label for label in (change.label, change.new_label) if label is not None)
    return " → ".join(map(view.class_name, labels))


def _box(view: BoxView, corners: ArrayLike, colour: str, text: str, dashed: bool = False) -> dict[str, Any]:
    """Returns a box as the template draws it, with its place in percent of the picture."""
    low, high = np.sort(np.reshape(corners, (2, 2)) / view.frame, 0).clip(0, 1) * 100
    place = dict(zip(("left", "top", "width", "height"), np.round([*low, *(high - low)], 2).tolist(), strict=True))
    return {**place, "colour": colour, "text": text, "dashed": dashed}
