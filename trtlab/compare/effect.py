"""What a difference does to the task, since rounding too can flip a pixel or a class."""

from __future__ import annotations

from typing import Literal

import numpy as np

from trtlab.compare.measure import deviation
from trtlab.compare.task import Reading, read_as
from trtlab.result import Blob, ClassOverlap, Effect
from trtlab.tensors import cast, is_float, shape_text

_LISTED_BLOBS, _CLASSES_WITH_BLOBS = 8, 6


def effect_of(
    name: str, values: np.ndarray, expected: np.ndarray, allowed: np.ndarray | None, task: str | None = None
) -> Effect:
    reading = read_as(expected, task)
    if values.shape != expected.shape:
        shapes = f"The shape is {shape_text(values.shape)}, not {shape_text(expected.shape)}."
        return Effect(name, reading.task, shapes, expected.size, expected.size)
    if reading.task == "mask":
        return _mask(name, reading, values, expected, allowed)
    if reading.task == "scores":
        return _scores(name, values, expected)
    if reading.task == "keypoints":
        return _keypoints(name, values, expected)
    error = deviation(values, expected)
    changed = int(np.count_nonzero(error))
    if not is_float(expected) or not changed:
        return Effect(name, "tensor", f"{changed:,} of {error.size:,} values differ.", changed, error.size)
    size = np.abs(cast(expected, np.float32))
    summary = f"Values of up to {size.max():.3g} move by at most {error.max():.3g}."
    return Effect(name, "tensor", summary, changed, error.size)


def overlaps(labels: np.ndarray, right: np.ndarray) -> list[ClassOverlap]:
    count = int(max(labels.max(), right.max())) + 1
    got, want, both = (np.bincount(a.reshape(-1), minlength=count) for a in (labels, right, right[labels == right]))
    return [
        ClassOverlap(
            int(c), int(want[c]), float(both[c] / (got + want - both)[c]), float(2 * both[c] / (got + want)[c])
        )
        for c in np.flatnonzero(got + want)
    ]


def _mask(name: str, reading: Reading, values: np.ndarray, expected: np.ndarray, allowed: np.ndarray | None) -> Effect:
    labels, right = reading.labels(values), reading.labels(expected)
    flipped = labels != right
    changed, classes = int(flipped.sum()), overlaps(labels, right)
    unit = "voxels" if labels.ndim > 3 else "pixels"
    if not changed:
        return Effect(name, "mask", f"None of the {labels.size:,} {unit} changes class.", 0, labels.size, 0, classes)
    near = None if allowed is None or reading.holds_labels else _near_ties(reading, expected, allowed, labels, flipped)
    ties = "" if near is None else f", {'all' if near == changed else f'{near:,}'} of them on near-ties"
    summary = (
        f"{changed:,} of {labels.size:,} {unit} ({changed / labels.size:.2%}) change class{ties}; "
        f"the lowest IoU of a class is {min(item.iou for item in classes):.4f}."
    )
    return Effect(name, "mask", summary, changed, labels.size, near, classes, _blobs(labels, right, flipped))


def _near_ties(
    reading: Reading, expected: np.ndarray, allowed: np.ndarray, labels: np.ndarray, flipped: np.ndarray
) -> int:
    """Flips between classes whose reference scores are closer than the band."""
    scores, band = (np.moveaxis(reading.planes(array), 1, -1)[flipped] for array in (expected, allowed))
    if scores.shape[1] == 1:
        return int(np.sum(np.abs(scores - reading.threshold) <= band))
    rows, taken, best = np.arange(len(scores)), labels[flipped], scores.argmax(1)
    return int(np.sum(scores[rows, best] - scores[rows, taken] <= band[rows, best] + band[rows, taken]))


def _blobs(labels: np.ndarray, right: np.ndarray, flipped: np.ndarray) -> list[Blob]:
    """The largest connected patches that a class other than the background gains or loses."""
    from scipy import ndimage

    touching = ndimage.generate_binary_structure(labels.ndim, labels.ndim)
    touching[[0, 2]] = False  # not across the batch
    blobs = []
    sides: dict[Literal["added", "missing"], np.ndarray] = {"added": labels, "missing": right}
    for kind, side in sides.items():
        counts = np.bincount(side[flipped])
        for label in [c for c in np.argsort(-counts) if c and counts[c]][:_CLASSES_WITH_BLOBS]:
            patches, _ = ndimage.label(flipped & (side == label), touching)
            sizes = np.bincount(patches[patches > 0])
            for patch in [p for p in np.argsort(-sizes)[:_LISTED_BLOBS] if sizes[p]]:
                where = np.argwhere(patches == patch)
                place = (np.rint(where.mean(0)).astype(int), where.min(0), where.max(0))
                blobs.append(Blob(kind, int(label), len(where), *(part.tolist() for part in place)))
    return sorted(blobs, key=lambda blob: -blob.pixels)[:_LISTED_BLOBS]


def _scores(name: str, values: np.ndarray, expected: np.ndarray) -> Effect:
    best, right = (cast(array, np.float32).reshape(-1, array.shape[-1]).argmax(1) for array in (values, expected))
    changed = int(np.sum(best != right))
    moved = f"scores move by at most {deviation(values, expected).max():.3g}"
    return Effect(
        name, "scores", f"The top class changes in {changed} of {len(best)} rows; {moved}.", changed, len(best)
    )


def _keypoints(name: str, values: np.ndarray, expected: np.ndarray) -> Effect:
    got, want = (cast(array, np.float64).reshape(-1, array.shape[-1]) for array in (values, expected))
    columns = position_columns(want)
    distance = np.nan_to_num(np.linalg.norm((got - want)[:, columns], axis=1), nan=np.inf)
    # A hundredth of the points' extent is less than anyone sees.
    visible = 0.01 * max(float(np.ptp(np.nan_to_num(want[:, columns]))), 1e-9)
    moved = distance > visible
    if not moved.any():
        return Effect(name, "keypoints", f"None of the {len(want)} keypoints moves visibly.", 0, len(want))
    places = {tuple(row) for row in np.round(want[moved][:, columns], 3)}
    swapped = sum(tuple(row) in places for row in np.round(got[moved][:, columns], 3))
    summary = f"{moved.sum()} of {len(want)} keypoints move visibly, the farthest by {distance.max():.3g}"
    summary += f"; {swapped} of them only change places in the list." if swapped else "."
    return Effect(name, "keypoints", summary, int(moved.sum()), len(want))


def position_columns(rows: np.ndarray) -> list[int]:
    """The two columns that hold a position: the last two if the first alone looks like a score."""
    scored = [bool(np.all((column >= 0) & (column <= 1))) for column in rows.T]
    return [1, 2] if len(scored) > 2 and scored[0] and not scored[2] else [0, 1]
