"""The ways in which detectors lay their boxes out, told apart by the reference's shapes and values."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from trtlab.base.detections import corners_of
from trtlab.base.tensors import Tensors, cast, is_float
from trtlab.tasks.task import are_probabilities, is_whole


class Candidates(NamedTuple):
    """One image's boxes before any threshold or suppression."""

    # Four to a box, in the model's own coding.
    numbers: np.ndarray
    scores: np.ndarray
    labels: np.ndarray
    # Box x class, where the model gives a score for every class.
    class_scores: np.ndarray | None = None


class _Columns(NamedTuple):
    """Where a table of finished detections has each thing. A box takes four columns."""

    box: int
    score: int
    label: int
    image: int | None = None

    def fit(self, rows: np.ndarray) -> bool:
        counted = rows[:, [self.label] if self.image is None else [self.label, self.image]]
        return is_whole(counted) and are_probabilities(rows[:, self.score]) and _are_corners(self.of(rows).numbers)

    def of(self, rows: np.ndarray) -> Candidates:
        return Candidates(rows[:, self.box : self.box + 4], rows[:, self.score], rows[:, self.label])


# By their widths.
_TABLES = {
    6: [
        _Columns(box=0, score=4, label=5),  # YOLOv10, and Ultralytics with NMS
        _Columns(label=0, score=1, box=2),  # PaddleDetection
    ],
    7: [
        _Columns(image=0, box=1, label=5, score=6),  # YOLOv7
        _Columns(image=0, label=1, score=2, box=3),  # SSD's DetectionOutput
    ],
}
# The overlaps at which YOLOv5 and Ultralytics suppress by default.
_YOLOV5_OVERLAP, _OVERLAP = 0.45, 0.7
_COCO_CLASSES = 80


@dataclass(frozen=True)
class Layout:
    """How to get candidates out of some outputs."""

    outputs: tuple[str, ...]
    words: str
    # From the outputs to each image's candidates.
    split: Callable[[Tensors], list[Candidates]]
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
    """The first layout that fits the reference's outputs. `classes` is how many the user has named."""
    names = [name for name, array in expected.items() if array.ndim >= 2 and (is_float(array) or _hints(name, "box"))]
    names.sort(key=lambda name: not _hints(name, "box"))
    for read in (_lists, _class_scores, _table, _head):
        for name in names:
            if layout := read(name, expected, classes):
                return layout
    return None


def rows_of(array: np.ndarray, width: int, images: int) -> np.ndarray:
    """The array as image x box x number."""
    return array.reshape(images, array.size // max(images * width, 1), width)


def images_in(boxes: np.ndarray) -> int:
    """How many images the boxes are of. A list may lack the batch axis."""
    return len(boxes) if boxes.ndim > 2 else 1


def lengths_of(boxes: np.ndarray, counts: np.ndarray | None) -> list[int]:
    """How many boxes of each image count: all, unless the model gives `counts`."""
    images, room = rows_of(boxes, boxes.shape[-1], images_in(boxes)).shape[:2]
    if counts is None:
        return [room] * images
    return np.nan_to_num(cast(counts, np.float64)).clip(0, room).astype(int).ravel().tolist()


def _lists(name: str, expected: Tensors, classes: int | None) -> Layout | None:
    """Boxes, scores and labels, or boxes that end in their score, with or without a count."""
    boxes = expected[name]
    width = boxes.shape[-1]
    if width not in (4, 5):
        return None
    scores, labels, count = _beside_boxes(name, expected)
    if scores is None or (width == 5 and not are_probabilities(boxes[..., 4])):
        return None

    def split(outputs: Tensors) -> list[Candidates]:
        images = images_in(outputs[name])
        rows = _floats(outputs[name], width, images)
        chances = rows[..., 4] if scores == name else _floats(outputs[scores], 1, images)[..., 0]
        kinds = _floats(outputs[labels], 1, images)[..., 0] if labels else np.zeros_like(chances)
        ends = lengths_of(outputs[name], outputs[count] if count else None)
        return [Candidates(rows[i, :end, :4], chances[i, :end], kinds[i, :end]) for i, end in enumerate(ends)]

    valid = np.concatenate([image.numbers for image in split(expected)])
    to_corners = _coding(valid)
    if name == "detection_boxes" and np.abs(valid).max(initial=0) <= 2:  # TensorFlow's, which has y before x
        to_corners = _swapped
    widths = {key: 1 for key in (scores, labels) if key} | {name: width}
    is_plain = _hints(name, "box", "dets") or bool(labels and are_probabilities(expected[scores]))
    outputs = tuple(dict.fromkeys(filter(None, (name, scores, labels, count))))
    return Layout(outputs, "a list of boxes", split, to_corners, is_plain, widths=widths, count=count)


def _beside_boxes(name: str, expected: Tensors) -> tuple[str | None, str | None, str | None]:
    """The outputs that hold the scores, the labels and the count of these boxes, by their sizes, values and names."""
    boxes = expected[name]
    width, images = boxes.shape[-1], images_in(boxes)
    others = {key: array for key, array in expected.items() if key != name}
    per_image = [key for key, array in others.items() if array.size == images and array.ndim <= 2 and is_whole(array)]
    count = next((key for key in per_image if _hints(key, "num", "count", "valid")), None)
    per_box = [key for key, array in others.items() if array.size == boxes.size // width and key != count]
    # The likeliest scores first.
    per_box.sort(
        key=lambda key: (not _hints(key, "score", "conf"), _hints(key, "label", "class"), is_whole(others[key]))
    )
    scores = next((key for key in per_box if is_float(others[key])), None) if width == 4 else name
    labels = next((key for key in per_box if key != scores and is_whole(others[key])), None)
    return scores, labels, count or next((key for key in per_image if key not in (scores, labels)), None)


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
    nothing = _class_of_no_object(reference, classes)

    def split(outputs: Tensors) -> list[Candidates]:
        from scipy.special import expit, softmax

        images = len(outputs[name])
        chances = _floats(outputs[scores], width, images)
        if are_logits:
            with np.errstate(all="ignore"):
                chances = expit(chances) if nothing is None else softmax(chances, -1)
        if nothing is not None:
            chances[..., nothing] = 0
        return _best(_floats(outputs[name], 4, images), chances)

    is_detr, squash = are_logits and are_probabilities(boxes), "sigmoid" if nothing is None else "softmax"
    return Layout(
        (name, scores),
        f"boxes with logits for a {squash}" if are_logits else "boxes with class scores",
        split,
        to_corners=corners_of if is_detr else _coding(boxes),
        is_plain=is_detr or _hints(name, "box"),
        classes=width - 1 if nothing == width - 1 else width,
        overlap=None if is_detr else _OVERLAP,
        threshold=0.5 if is_detr else Layout.threshold,
    )


def _class_of_no_object(scores: np.ndarray, classes: int | None) -> int | None:
    """Which of the classes stands for "no object", if one does. It is the last or the first."""
    width, are_logits = scores.shape[-1], not are_probabilities(scores)
    last = width - 1
    if width == 1:
        return None
    # Such a class wins in most rows.
    winners = [end for end in (last, 0) if np.mean(scores.argmax(-1) == end) > 0.5]
    if not are_logits:
        return winners[0] if winners and np.allclose(scores.sum(-1), 1, atol=0.02) else None
    # With a sigmoid, which needs no such class, no logit is high in most rows.
    is_sigmoid = np.median(scores.max(-1)) < 0
    guess = None if is_sigmoid else next(iter(winners), last)
    if guess != 0 and classes in (width, last):  # the names tell
        return last if classes == last else None
    return guess


def _table(name: str, expected: Tensors, classes: int | None) -> Layout | None:
    """One row for each finished detection."""
    width = expected[name].shape[-1]
    if width not in _TABLES:
        return None
    rows = _floats(expected[name], width, 1)[0]
    columns = next((columns for columns in _TABLES[width] if columns.fit(rows)), None)
    if columns is None:
        return None

    def split(outputs: Tensors) -> list[Candidates]:
        if columns.image is None:
            return [columns.of(table) for table in _floats(outputs[name], width, images_in(outputs[name]))]
        table = _floats(outputs[name], width, 1)[0]
        images = table[:, columns.image]
        last = int(np.nan_to_num(images).clip(0, len(images)).max(initial=0))
        return [columns.of(table[images == image]) for image in range(last + 1)]

    is_plain = bool(rows[:, columns.score].any()) or not len(rows)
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

    def split(outputs: Tensors) -> list[Candidates]:
        from scipy.special import expit

        table = cast(outputs[name].swapaxes(1, 2) if channels_first else outputs[name], np.float32)
        chances = expit(table[..., 4:]) if are_logits else table[..., 4 : 4 + scores]
        with np.errstate(all="ignore"):
            return _best(table[..., :4], chances[..., 1:] * chances[..., :1] if has_objectness else chances)

    return Layout(
        (name,),
        f"a YOLO head {'with' if has_objectness else 'without'} objectness",
        split,
        to_corners=_coding(rows[..., :4]),
        is_plain=not are_logits and rows.shape[1] > rows.shape[2] and bool(np.median(rows[..., :4]) > 2),
        classes=scores - 1 if has_objectness else scores,
        overlap=_YOLOV5_OVERLAP if has_objectness else _OVERLAP,
    )


def _best(boxes: np.ndarray, chances: np.ndarray) -> list[Candidates]:
    """Each box counts for its best class only."""
    return [
        Candidates(rows, table.max(-1), table.argmax(-1), table) for rows, table in zip(boxes, chances, strict=True)
    ]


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
    """The function that makes corners of such boxes, which are either corners already or centres and sizes."""
    return np.asarray if _are_corners(boxes) else corners_of


def _swapped(boxes: np.ndarray) -> np.ndarray:
    return boxes[..., [1, 0, 3, 2]]


def _hints(name: str, *words: str) -> bool:
    return any(word in name.lower() for word in words)
