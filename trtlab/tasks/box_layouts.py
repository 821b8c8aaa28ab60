"""The ways in which detectors lay their boxes out, told apart by the reference's shapes and values."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from trtlab.base.detections import corners_of
from trtlab.base.tensors import Tensors, cast, is_float
from trtlab.tasks.task import are_probabilities

# For each image: every candidate's four numbers, its score and its class.
Candidates = list[tuple[np.ndarray, np.ndarray, np.ndarray]]

# Tables of finished detections, by their columns: the image, the first of the box, the score and the class.
_TABLES: dict[int, list[tuple[int | None, int, int, int]]] = {
    6: [(None, 0, 4, 5), (None, 2, 1, 0)],  # YOLOv10 and Ultralytics with NMS; PaddleDetection
    7: [(0, 1, 6, 5), (0, 3, 2, 1)],  # YOLOv7; SSD's DetectionOutput
}
# The overlaps at which YOLOv5 and Ultralytics suppress by default.
_YOLOV5_OVERLAP, _OVERLAP = 0.45, 0.7
_COCO_CLASSES = 80


@dataclass(frozen=True)
class Layout:
    """How to get candidates out of some outputs."""

    outputs: tuple[str, ...]
    words: str
    split: Callable[[Tensors], Candidates]
    to_corners: Callable[[np.ndarray], np.ndarray]
    # Whether nothing but a detector looks like this, so that it may be read so unasked.
    is_plain: bool
    classes: int | None = None
    # The overlap at which a box suppresses another, where that is left to the caller.
    overlap: float | None = None
    threshold: float = 0.25
    # Where the boxes come as a list in any order: the numbers for each box in each output, and the list's length.
    widths: dict[str, int] = field(default_factory=dict)
    count: str | None = None


def layout_of(expected: Tensors, classes: int | None) -> Layout | None:
    """The first that fits. `classes` is how many the user has named."""
    names = [name for name, array in expected.items() if array.ndim >= 2 and (is_float(array) or _hints(name, "box"))]
    by_name = sorted(names, key=lambda name: not _hints(name, "box"))
    found = (
        layout
        for read in (_lists, _class_scores, _table, _head)
        for name in by_name
        if (layout := read(name, expected, classes))
    )
    return next(found, None)


def rows_of(array: np.ndarray, width: int, images: int) -> np.ndarray:
    """As image x box x number."""
    return array.reshape(images, array.size // max(images * width, 1), width)


def images_in(boxes: np.ndarray) -> int:
    """A list of boxes may lack the batch axis."""
    return len(boxes) if boxes.ndim > 2 else 1


def _lists(name: str, expected: Tensors, classes: int | None) -> Layout | None:
    """Boxes, scores and labels, or boxes that end in their score, with or without a count."""
    boxes = expected[name]
    width, images = boxes.shape[-1], images_in(boxes)
    if width not in (4, 5):
        return None
    others = {key: array for key, array in expected.items() if key != name}
    counts = [key for key, a in others.items() if a.size == images and a.ndim <= 2 and _is_whole(a)]
    count = next((key for key in counts if _hints(key, "num", "count", "valid")), None)
    columns = [key for key, array in others.items() if array.size == boxes.size // width and key != count]
    columns.sort(
        key=lambda key: (not _hints(key, "score", "conf"), _hints(key, "label", "class"), _is_whole(others[key]))
    )
    scores = next((key for key in columns if is_float(others[key])), None) if width == 4 else name
    labels = next((key for key in columns if key != scores and _is_whole(others[key])), None)
    count = count or next((key for key in counts if key not in (scores, labels)), None)
    if scores is None or (width == 5 and not are_probabilities(boxes[..., 4])):
        return None

    def split(outputs: Tensors) -> Candidates:
        images = images_in(outputs[name])
        rows = _floats(outputs[name], width, images)
        sure = rows[..., 4] if scores == name else _floats(outputs[scores], 1, images)[..., 0]
        kinds = _floats(outputs[labels], 1, images)[..., 0] if labels else np.zeros_like(sure)
        ends = np.nan_to_num(_floats(outputs[count], 1, images)).clip(0, rows.shape[1]).ravel() if count else None
        kept = [slice(None if ends is None else int(ends[image])) for image in range(images)]
        return [(rows[image, part, :4], sure[image, part], kinds[image, part]) for image, part in enumerate(kept)]

    valid = np.concatenate([numbers for numbers, _, _ in split(expected)])
    to_corners = _coding(valid)
    if name == "detection_boxes" and np.abs(valid).max(initial=0) <= 2:  # TensorFlow's, which has y before x
        to_corners = _swapped
    widths = {key: 1 for key in (scores, labels) if key} | {name: width}
    is_plain = _hints(name, "box", "dets") or bool(labels and are_probabilities(expected[scores]))
    outputs = tuple(dict.fromkeys(filter(None, (name, scores, labels, count))))
    return Layout(outputs, "a list of boxes", split, to_corners, is_plain, widths=widths, count=count)


def _class_scores(name: str, expected: Tensors, classes: int | None) -> Layout | None:
    """Boxes, and for each a score of every class: DETR's logits, or probabilities that await suppression."""
    boxes = expected[name]
    if boxes.shape[-1] != 4 or boxes.ndim < 3 or not boxes.size:
        return None
    paired = [key for key, a in expected.items() if key != name and is_float(a) and a.shape[:-1] == boxes.shape[:2]]
    if not paired or math.prod(boxes.shape[2:]) != 4:
        return None
    scores = min(paired, key=lambda key: not _hints(key, "logit", "score", "conf", "cls", "class"))
    reference = cast(expected[scores], np.float64)
    if reference.shape[-1] == 4 and are_probabilities(reference) and not _hints(name, "box"):
        return None  # with three classes, it is the logits that were taken for boxes
    width, are_logits = reference.shape[-1], not are_probabilities(reference)
    is_exclusive = are_logits or np.allclose(reference.sum(-1), 1, atol=0.02)
    # A class for "no object" wins in most rows, and with a sigmoid no logit is high in most.
    wins = [end for end in (width - 1, 0) if np.mean(reference.argmax(-1) == end) > 0.5]
    is_focal = are_logits and np.median(reference.max(-1)) < 0
    nothing = next(iter(wins), width - 1 if are_logits else None) if is_exclusive and not is_focal else None
    if width == 1 or (are_logits and nothing != 0 and classes in (width, width - 1)):
        nothing = width - 1 if classes == width - 1 else None

    def split(outputs: Tensors) -> Candidates:
        from scipy.special import expit, softmax

        images = len(outputs[name])
        chances = _floats(outputs[scores], width, images)
        with np.errstate(all="ignore"):
            chances = chances if not are_logits else expit(chances) if nothing is None else softmax(chances, -1)
        if nothing is not None:
            chances[..., nothing] = 0
        return _best(_floats(outputs[name], 4, images), chances)

    is_detr, squash = are_logits and are_probabilities(boxes), "sigmoid" if nothing is None else "softmax"
    return Layout(
        (name, scores),
        f"boxes with logits for a {squash}" if are_logits else "boxes with class scores",
        split,
        corners_of if is_detr else _coding(boxes),
        is_detr or _hints(name, "box"),
        width - (nothing == width - 1),
        None if is_detr else _OVERLAP,
        0.5 if is_detr else 0.25,
    )


def _table(name: str, expected: Tensors, classes: int | None) -> Layout | None:
    """One row for each finished detection."""
    width = expected[name].shape[-1]
    rows = _floats(expected[name], width, 1)[0]
    for image, box, score, label in _TABLES.get(width, ()):
        whole = rows[:, [label] if image is None else [label, image]]
        if _is_whole(whole) and are_probabilities(rows[:, score]) and _are_corners(rows[:, box : box + 4]):
            break
    else:
        return None

    def split(outputs: Tensors) -> Candidates:
        tables = list(_floats(outputs[name], width, images_in(outputs[name]) if image is None else 1))
        if image is not None:
            numbers = tables[0][:, image]
            last = int(np.nan_to_num(numbers).clip(0, len(numbers)).max(initial=0))
            tables = [tables[0][numbers == number] for number in range(last + 1)]
        return [(table[:, box : box + 4], table[:, score], table[:, label]) for table in tables]

    is_plain = bool(rows[:, score].any()) or not len(rows)
    return Layout((name,), "a table of boxes", split, np.asarray, is_plain, widths={name: width})


def _head(name: str, expected: Tensors, classes: int | None) -> Layout | None:
    """A raw YOLO head: for each anchor a box, perhaps an objectness, class scores, and perhaps more."""
    array = expected[name]
    if array.ndim != 3 or min(array.shape[1:]) < 5:
        return None
    turned = {False: array, True: array.swapaxes(1, 2)}
    # Mask coefficients and keypoints follow the scores, and are not confined to 0 to 1.
    lengths = {first: _leading_probabilities(rows[..., 4:]) for first, rows in turned.items()}
    channels_first = max(turned, key=lambda first: (lengths[first] > 0, turned[first].shape[1]))
    rows, are_logits = turned[channels_first], not lengths[channels_first]
    scores = lengths[channels_first] or rows.shape[2] - 4
    if np.any(rows[..., 2:4] < 0) and not _are_corners(rows[..., :4]):
        return None
    known = next((count for count in (classes, _COCO_CLASSES) if count in (scores, scores - 1)), None)
    # Beside an objectness the class scores stay high, also where there is no object.
    likely = scores > 1 and not channels_first and (are_logits or np.median(rows[..., 5 : 4 + scores].max(-1)) > 0.02)
    has_objectness = bool(known == scores - 1 if known else likely)

    def split(outputs: Tensors) -> Candidates:
        from scipy.special import expit

        table = cast(outputs[name].swapaxes(1, 2) if channels_first else outputs[name], np.float32)
        chances = expit(table[..., 4:]) if are_logits else table[..., 4 : 4 + scores]
        with np.errstate(all="ignore"):
            return _best(table[..., :4], chances[..., 1:] * chances[..., :1] if has_objectness else chances)

    return Layout(
        (name,),
        f"a YOLO head {'with' if has_objectness else 'without'} objectness",
        split,
        _coding(rows[..., :4]),
        not are_logits and rows.shape[1] > rows.shape[2] and bool(np.median(rows[..., :4]) > 2),
        scores - has_objectness,
        _YOLOV5_OVERLAP if has_objectness else _OVERLAP,
    )


def _best(boxes: np.ndarray, chances: np.ndarray) -> Candidates:
    return list(zip(boxes, chances.max(-1), chances.argmax(-1), strict=True))


def _floats(array: np.ndarray, width: int, images: int) -> np.ndarray:
    return rows_of(array, width, images).astype(np.float64)


def _leading_probabilities(rows: np.ndarray) -> int:
    inside = ((rows >= 0) & (rows <= 1)).all((0, 1))
    return int(np.cumprod(inside).sum())


def _are_corners(boxes: np.ndarray) -> bool:
    """Few boxes are wider and higher than their centre is far from the origin."""
    ordered = (boxes[..., 2:] >= boxes[..., :2]).all(-1)
    return not ordered.size or bool(ordered.mean() >= 0.9)


def _coding(boxes: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    return np.asarray if _are_corners(boxes) else corners_of


def _swapped(boxes: np.ndarray) -> np.ndarray:
    return boxes[..., [1, 0, 3, 2]]


def _is_whole(array: np.ndarray) -> bool:
    return not is_float(array) or bool(np.all(cast(array, np.float64) == np.rint(cast(array, np.float64))))


def _hints(name: str, *words: str) -> bool:
    return any(word in name.lower() for word in words)
