"""One image's masks or boxes in several backends, side by side, as the templates take them."""

from __future__ import annotations

from collections import Counter
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from trtlab.base.detections import Detections
from trtlab.report import pictures
from trtlab.report.view import BoxView, MaskView, OutputView
from trtlab.result import BoxChange

_LABELS = "your labels"
_FATES: dict[Any, str] = {"lost": "#56B4E9", "new": pictures.ADDED, "moved": pictures.CHANGED, "relabelled": "#CC79A7"}
# Past these, boxes hide the picture, and their captions hide one another.
_DRAWN, _CAPTIONED = 100, 12


def worst(view: OutputView, with_labels: bool = False) -> dict[str, Any] | None:
    """The right, wrong and cured masks or boxes of the worst image. None for other kinds of output."""
    if isinstance(view, MaskView):
        return masks(view, view.worst_planes(view.suspect)[0], view.principals, with_labels)
    if isinstance(view, BoxView):
        return boxes(view, view.worst_planes(view.suspect)[0], view.principals, with_labels)
    return None


def masks(view: MaskView, plane: int, backends: list[str], with_labels: bool = False) -> dict[str, Any]:
    """Each backend's mask of that plane, and the pixels in which the wrong one departs from the right one."""
    right, *others = (view.labels(backend, plane) for backend in view.principals)
    row, *depth = np.unravel_index(plane, view.planes)
    truth = view.truth(int(row)) if with_labels else None
    layers = {} if truth is None else {_LABELS: pictures.mask_layer(truth[tuple(depth)])}
    return {
        "place": view.plane_name(plane),
        "photo": view.photo(plane),
        "ratio": f"{right.shape[1]} / {right.shape[0]}",
        "layers": layers | {view.label(key): pictures.mask_layer(view.labels(key, plane)) for key in backends},
        "disagreement": pictures.disagreement_layer(next(iter(others), right), right),
        "panels": [],
    }


def boxes(
    view: BoxView,
    plane: int,
    backends: list[str],
    with_labels: bool = False,
    threshold: float | None = None,
    only: int | None = None,
) -> dict[str, Any]:
    """Each backend's boxes, and how the first one's change in the second. `only` picks a class."""
    changes = view.changes(backends[1], backends[0], threshold) if len(backends) > 1 else []
    changes = [item for item in changes if item.row == plane and only in (None, item.label, item.new_label)]
    panels = [_found(view, view.label(key), view.boxes(key, plane, threshold), only) for key in backends]
    if with_labels and (truth := view.truth(plane)) is not None:
        panels.insert(0, _found(view, _LABELS, Detections.of(truth[:, :4], truth[:, 4], np.nan), only))
    if len(backends) > 1:
        panels.append(_changed(view, changes))
    photo = view.photo(plane)
    return {
        "place": view.plane_name(plane),
        "photo": photo,
        "ratio": f"{photo.width} / {photo.height}",
        "layers": {},
        "panels": panels,
        "changes": [{"change": item, "name": _name(view, item), "colour": _FATES[item.kind]} for item in changes],
    }


def _found(view: BoxView, label: str, found: Detections, only: int | None) -> dict[str, Any]:
    found = found if only is None else found[found.labels == only]
    drawn, best = [], zip(found.corners[:_DRAWN], found.scores, found.labels, strict=False)
    for rank, (corners, score, kind) in enumerate(best):
        text = view.class_name(kind) + ("" if np.isnan(score) else f": {score:.2f}")
        drawn.append(_box(view, corners, pictures.COLOURS[kind % 5], text if rank < _CAPTIONED else ""))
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
    key = {f"{counts[kind]} {kind}": colour for kind, colour in _FATES.items() if kind in counts}
    return {"caption": "Changes:" if key else "No box changes", "boxes": drawn[::-1], "key": key}


def _name(view: BoxView, change: BoxChange) -> str:
    labels = dict.fromkeys(label for label in (change.label, change.new_label) if label is not None)
    return " → ".join(map(view.class_name, labels))


def _box(view: BoxView, corners: ArrayLike, colour: str, text: str, dashed: bool = False) -> dict[str, Any]:
    """A box as the template draws it, with its place in percent of the picture."""
    low, high = np.sort(np.reshape(corners, (2, 2)) / view.frame, 0).clip(0, 1) * 100
    place = dict(zip(("left", "top", "width", "height"), np.round([*low, *(high - low)], 2).tolist(), strict=True))
    return {**place, "colour": colour, "text": text, "dashed": dashed}
