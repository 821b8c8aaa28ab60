"""The ways in which detectors lay their boxes out, told apart by the reference's shapes and values."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from trtlab.base.detections import corners_of
from trtlab.base.tensors import Tensors, cast, is_float
from trtlab.tasks.task import are_probabilities, has_word, is_whole

# The overlaps at which YOLOv5 and Ultralytics suppress by default.
_YOLOV5_OVERLAP = 0.45
_OVERLAP = 0.7
_COCO_CLASSES = 80
# Coordinates up to this are shares of the image, and not pixels.
LARGEST_SHARE = 2

Coding = Callable[[np.ndarray], np.ndarray]


class Candidates(NamedTuple):
    """One image's boxes before any threshold or suppression, a row for each."""

    corners: np.ndarray
    scores: np.ndarray
    labels: np.ndarray
    # The score of every class, where the model gives them.
    class_scores: np.ndarray | None = None
    # What comes with each box, such as keypoints or a mask's coefficients.
    extras: np.ndarray | None = None


@dataclass(frozen=True)
class Layout:
    """How to get candidates out of some outputs."""

    outputs: tuple[str, ...]
    words: str
    # From the outputs to each image's candidates.
    split: Callable[[Tensors], list[Candidates]]
    # Whether nothing but a detector looks like this, so that it may be read so unasked.
    is_plain: bool
    classes: int | None = None
    # The overlap at which a box suppresses another, where that is left to the caller.
    overlap: float | None = None
    threshold: float = 0.25
    # Where the boxes come as a list in any order: the numbers for each box in each output, and the list's length.
    widths: dict[str, int] = field(default_factory=dict)
    count: str | None = None


class _Columns(NamedTuple):
    """Where a table of finished detections has each thing. A box takes four columns."""

    box: int
    score: int
    label: int
    image: int | None = None

    def fit(self, rows: np.ndarray) -> bool:
        """Returns whether the rows hold whole numbers and probabilities where these columns want them."""
        if self.image is not None and not is_whole(rows[:, self.image]):
            return False
        return is_whole(rows[:, self.label]) and are_probabilities(rows[:, self.score])

    def boxes(self, rows: np.ndarray) -> np.ndarray:
        """Returns the four numbers of each box that is not padding."""
        numbers = rows[:, self.box : self.box + 4]
        return numbers[numbers.any(1)]


# YOLOv10 and Ultralytics. Mask coefficients, keypoints or an angle may follow.
_ULTRALYTICS = _Columns(box=0, score=4, label=5)
# Tables of corners, by their widths.
_TABLES = {
    6: [
        _ULTRALYTICS,
        _Columns(label=0, score=1, box=2),  # PaddleDetection
    ],
    7: [
        _Columns(image=0, box=1, label=5, score=6),  # YOLOv7
        _Columns(image=0, label=1, score=2, box=3),  # SSD's DetectionOutput
    ],
}


def layout_of(expected: Tensors, classes: int | None) -> Layout | None:
    """Returns the first layout that fits the reference's outputs. `classes` is how many the user has named."""
    names = [name for name, array in expected.items() if array.ndim >= 2 and (is_float(array) or has_word(name, "box"))]
    names.sort(key=lambda name: not has_word(name, "box"))
    for read in (_lists, _class_scores, _table, _ranked_table, _head):
        for name in names:
            layout = read(name, expected, classes)
            if layout:
                return layout
    return None


def rows_of(array: np.ndarray, width: int, images: int) -> np.ndarray:
    """Returns the array as image x box x number."""
    return array.reshape(images, array.size // max(images * width, 1), width)


def images_in(boxes: np.ndarray) -> int:
    """Returns how many images the boxes are of. A list may lack the batch axis."""
    return len(boxes) if boxes.ndim > 2 else 1


def lengths_of(boxes: np.ndarray, counts: np.ndarray | None) -> list[int]:
    """Returns how many boxes of each image count: all, unless the model gives `counts`."""
    images, room, _ = rows_of(boxes, boxes.shape[-1], images_in(boxes)).shape
    if counts is None:
        return [room] * images
    return np.nan_to_num(cast(counts, np.float64)).clip(0, room).astype(int).ravel().tolist()


def _lists(name: str, expected: Tensors, classes: int | None) -> Layout | None:
    """Reads boxes, scores and labels, or boxes that end in their score, with or without a count."""
    boxes = expected[name]
    width = boxes.shape[-1]
    if width not in (4, 5):
        return None
    scores, labels, count = _beside_boxes(name, expected)
    if scores is None or (width == 5 and not are_probabilities(boxes[..., 4])):
        return None

    def split(outputs: Tensors, to_corners: Coding) -> list[Candidates]:
        images = images_in(outputs[name])
        rows = _floats(outputs[name], width, images)
        chances = rows[..., 4] if scores == name else _floats(outputs[scores], 1, images)[..., 0]
        kinds = _floats(outputs[labels], 1, images)[..., 0] if labels else np.zeros_like(chances)
        ends = lengths_of(outputs[name], outputs[count] if count else None)
        return [
            Candidates(to_corners(rows[image, :end, :4]), chances[image, :end], kinds[image, :end])
            for image, end in enumerate(ends)
        ]

    numbers = np.concatenate([image.corners for image in split(expected, np.asarray)])
    coding = _coding(numbers)
    # TensorFlow puts y before x. EfficientNMS has the same names with x first, and gives its classes as integers.
    is_efficient_nms = labels is not None and not is_float(expected[labels])
    if name == "detection_boxes" and not is_efficient_nms and np.abs(numbers).max(initial=0) <= LARGEST_SHARE:
        coding = _from_y_first
    return Layout(
        tuple(dict.fromkeys(filter(None, (name, scores, labels, count)))),
        "a list of boxes",
        lambda outputs: split(outputs, coding),
        is_plain=has_word(name, "box", "dets") or bool(labels and are_probabilities(expected[scores])),
        widths={key: 1 for key in (scores, labels) if key} | {name: width},
        count=count,
    )


def _beside_boxes(name: str, expected: Tensors) -> tuple[str | None, str | None, str | None]:
    """Returns the outputs that hold the scores, the labels and the count of these boxes, where there are such."""
    boxes = expected[name]
    width = boxes.shape[-1]
    images = images_in(boxes)
    others = {key: array for key, array in expected.items() if key != name}
    per_image = [key for key, array in others.items() if array.size == images and array.ndim <= 2 and is_whole(array)]
    count = next((key for key in per_image if has_word(key, "num", "count", "valid")), None)
    per_box = [key for key, array in others.items() if array.size == boxes.size // width and key != count]

    def unlike_scores(key: str) -> tuple[bool, bool, bool]:
        return not has_word(key, "score", "conf"), has_word(key, "label", "class"), is_whole(others[key])

    per_box.sort(key=unlike_scores)
    scores: str | None = name
    if width == 4:
        scores = next((key for key in per_box if is_float(others[key])), None)
    labels = next((key for key in per_box if key != scores and is_whole(others[key])), None)
    if count is None:
        count = next((key for key in per_image if key not in (scores, labels)), None)
    return scores, labels, count


def _class_scores(name: str, expected: Tensors, classes: int | None) -> Layout | None:
    """Reads boxes with a score of every class: DETR's logits, or probabilities that await suppression."""
    boxes = expected[name]
    if boxes.shape[-1] != 4 or boxes.ndim < 3 or not boxes.size:
        return None
    paired = [key for key, a in expected.items() if key != name and is_float(a) and a.shape[:-1] == boxes.shape[:2]]
    if not paired or math.prod(boxes.shape[2:]) != 4:
        return None
    scores = min(paired, key=lambda key: not has_word(key, "logit", "score", "conf", "cls", "class"))
    reference = cast(expected[scores], np.float64)
    width = reference.shape[-1]
    are_logits = not are_probabilities(reference)
    if width == 4 and not are_logits and not has_word(name, "box"):
        return None  # with three classes, it is the logits that were taken for boxes
    nothing = _class_of_no_object(reference, classes)
    is_detr = are_logits and are_probabilities(boxes)
    to_corners = corners_of if is_detr else _coding(boxes)

    def split(outputs: Tensors) -> list[Candidates]:
        from scipy.special import expit, softmax

        images = len(outputs[name])
        chances = _floats(outputs[scores], width, images)
        if are_logits:
            chances = expit(chances) if nothing is None else softmax(chances, -1)
        if nothing is not None:
            chances[..., nothing] = 0
        return list(map(_with_best_class, to_corners(_floats(outputs[name], 4, images)), chances))

    words = "boxes with class scores"
    if are_logits:
        words = f"boxes with logits for a {'sigmoid' if nothing is None else 'softmax'}"
    return Layout(
        (name, scores),
        words,
        split,
        is_plain=is_detr or has_word(name, "box"),
        classes=width - 1 if nothing == width - 1 else width,
        overlap=None if is_detr else _OVERLAP,
        threshold=0.5 if is_detr else Layout.threshold,
    )


def _class_of_no_object(scores: np.ndarray, classes: int | None) -> int | None:
    """Returns the class that stands for "no object", if one does. It is the last or the first."""
    width = scores.shape[-1]
    last = width - 1
    if width == 1:
        return None
    # Such a class wins in most rows.
    winners = [end for end in (last, 0) if np.mean(scores.argmax(-1) == end) > 0.5]
    if are_probabilities(scores):
        return winners[0] if winners and np.allclose(scores.sum(-1), 1, atol=0.02) else None
    # With a sigmoid, which needs no such class, no logit is high in most rows.
    is_sigmoid = np.median(scores.max(-1)) < 0
    guess = None if is_sigmoid else next(iter(winners), last)
    if guess != 0 and classes in (width, last):  # the names tell
        return last if classes == last else None
    return guess


def _table(name: str, expected: Tensors, classes: int | None) -> Layout | None:
    """Reads a row of corners, score and class for each finished detection."""
    width = expected[name].shape[-1]
    if width not in _TABLES:
        return None
    rows = _floats(expected[name], width, 1)[0]
    for columns in _TABLES[width]:
        if columns.fit(rows) and _are_corners(columns.boxes(rows)):
            return _table_layout(name, rows, columns, "a table of boxes", np.asarray)
    return None


def _ranked_table(name: str, expected: Tensors, classes: int | None) -> Layout | None:
    """Reads Ultralytics' other finished rows: RT-DETR's centres and sizes, and rows with more after the class.

    A raw head has the same shape, but its scores are not in falling order.
    """
    array = expected[name]
    width = array.shape[-1]
    if array.ndim > 3 or width < 6 or not array.size:
        return None
    scores = cast(array[..., _ULTRALYTICS.score], np.float32)
    if not are_probabilities(scores) or np.any(np.diff(scores) > 0):
        return None
    if scores.size > 1 and scores.min() == scores.max() > 0:  # a constant column is no ranking
        return None
    rows = _floats(array, width, 1)[0]
    if not _ULTRALYTICS.fit(rows) or rows[:, _ULTRALYTICS.label].min() < 0:
        return None
    boxes = _ULTRALYTICS.boxes(rows)
    are_corners = _are_corners(boxes)
    if not are_corners and np.any(boxes[:, 2:] < 0):
        return None
    if width == 7 and not (are_corners and is_whole(rows[:, 6])):
        return _table_layout(name, rows, _ULTRALYTICS, "a table of oriented boxes", None)
    return _table_layout(name, rows, _ULTRALYTICS, "a table of boxes", _coding(boxes))


def _table_layout(name: str, rows: np.ndarray, columns: _Columns, words: str, to_corners: Coding | None) -> Layout:
    """Returns the layout of a table like `rows`. Without `to_corners`, its boxes are turned by the last column."""
    width = rows.shape[1]

    def candidates(table: np.ndarray) -> Candidates:
        numbers = table[:, columns.box : columns.box + 4]
        scores = table[:, columns.score]
        labels = table[:, columns.label]
        if to_corners is None:
            return Candidates(_around_oriented(numbers, table[:, -1]), scores, labels)
        return Candidates(to_corners(numbers), scores, labels, extras=table[:, 6:] if width > 7 else None)

    def split(outputs: Tensors) -> list[Candidates]:
        if columns.image is None:
            return list(map(candidates, _floats(outputs[name], width, images_in(outputs[name]))))
        table = _floats(outputs[name], width, 1)[0]
        images = table[:, columns.image]
        last = int(np.nan_to_num(images).clip(0, len(images)).max(initial=0))
        return [candidates(table[images == image]) for image in range(last + 1)]

    # A table without a single box is all zeros. Other tensors seldom are.
    is_plain = bool(rows[:, columns.score].any()) or not len(rows)
    return Layout((name,), words, split, is_plain, widths={name: width})


def _head(name: str, expected: Tensors, classes: int | None) -> Layout | None:
    """Reads a raw YOLO head: for each anchor a box, perhaps an objectness, class scores, and perhaps more."""
    array = expected[name]
    if array.ndim != 3 or min(array.shape[1:]) < 5:
        return None
    turned = {False: array, True: array.swapaxes(1, 2)}
    # Mask coefficients and keypoints follow the scores, and are not confined to 0 to 1.
    lengths = {first: _leading_probabilities(rows[..., 4:]) for first, rows in turned.items()}
    channels_first = max(turned, key=lambda first: (lengths[first] > 0, turned[first].shape[1]))
    rows = turned[channels_first]
    are_logits = not lengths[channels_first]
    scores = lengths[channels_first] or rows.shape[2] - 4
    if np.any(rows[..., 2:4] < 0) and not _are_corners(rows[..., :4]):
        return None
    known = next((count for count in (classes, _COCO_CLASSES) if count in (scores, scores - 1)), None)
    if known:
        has_objectness = known == scores - 1
    elif scores == 1 or channels_first:
        has_objectness = False
    else:
        # Beside an objectness the class scores stay high, also where there is no object.
        has_objectness = are_logits or bool(np.median(rows[..., 5 : 4 + scores].max(-1)) > 0.02)
    to_corners = _coding(rows[..., :4])

    def candidates(table: np.ndarray) -> Candidates:
        from scipy.special import expit

        chances = expit(table[:, 4:]) if are_logits else table[:, 4 : 4 + scores]
        if has_objectness:
            chances = chances[:, 1:] * chances[:, :1]
        extras = table[:, 4 + scores :]
        if channels_first and extras.shape[1] == 1:
            return _with_best_class(_around_oriented(table[:, :4], extras[:, 0]), chances)
        return _with_best_class(to_corners(table[:, :4]), chances)._replace(extras=extras if extras.size else None)

    def split(outputs: Tensors) -> list[Candidates]:
        tables = outputs[name].swapaxes(1, 2) if channels_first else outputs[name]
        return list(map(candidates, cast(tables, np.float32)))

    return Layout(
        (name,),
        f"a YOLO head {'with' if has_objectness else 'without'} objectness",
        split,
        is_plain=not are_logits and rows.shape[1] > rows.shape[2] and bool(np.median(rows[..., :4]) > LARGEST_SHARE),
        classes=scores - 1 if has_objectness else scores,
        overlap=_YOLOV5_OVERLAP if has_objectness else _OVERLAP,
    )


def _with_best_class(corners: np.ndarray, chances: np.ndarray) -> Candidates:
    """Returns one image's candidates, each counted for its best class only."""
    return Candidates(corners, chances.max(-1), chances.argmax(-1), chances)


def _floats(array: np.ndarray, width: int, images: int) -> np.ndarray:
    return rows_of(array, width, images).astype(np.float64)


def _leading_probabilities(rows: np.ndarray) -> int:
    inside = ((rows >= 0) & (rows <= 1)).all((0, 1))
    return int(np.cumprod(inside).sum())


def _are_corners(boxes: np.ndarray) -> bool:
    """Returns whether the boxes are corners. Few boxes are wider and higher than their centre is far from zero."""
    ordered = (boxes[..., 2:] >= boxes[..., :2]).all(-1)
    return not ordered.size or bool(ordered.mean() >= 0.9)


def _coding(boxes: np.ndarray) -> Coding:
    """Returns the function that makes corners of such boxes, which are either corners or centres and sizes."""
    return np.asarray if _are_corners(boxes) else corners_of


def _from_y_first(boxes: np.ndarray) -> np.ndarray:
    return boxes[..., [1, 0, 3, 2]]


def _around_oriented(centred: np.ndarray, angles: np.ndarray) -> np.ndarray:
    """Returns the corners of the upright boxes around these, which are turned by `angles` in radians."""
    cosine = np.abs(np.cos(angles))[:, None]
    sine = np.abs(np.sin(angles))[:, None]
    sides = centred[:, 2:] * cosine + centred[:, [3, 2]] * sine
    return corners_of(np.hstack([centred[:, :2], sides]))
