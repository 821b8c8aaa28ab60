"""True boxes, from COCO's JSON or YOLO's text, in shares of the model's input."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from trtlab.base.detections import Detections
from trtlab.errors import InputError
from trtlab.feed.labels.placement import Place, Placement
from trtlab.feed.labels.source import Truth, Wanted, files_under
from trtlab.formats import coco, yolo_text


def load(source: Path | np.ndarray, wanted: Wanted) -> dict[str, Truth]:
    """Returns the true boxes for each possible numbering of their classes, keyed by a sentence on it."""
    if isinstance(source, np.ndarray):
        raise InputError("Boxes cannot be labelled by an array. Give COCO's JSON, or a folder of YOLO's text files.")
    return _from_coco(source, wanted) if source.suffix.lower() == ".json" else {"": _from_yolo(source, wanted)}


def _from_yolo(source: Path, wanted: Wanted) -> Truth:
    files = files_under(source, (".txt",)) if source.is_dir() else [source]
    is_own = source.is_file() and wanted.samples.given == 1
    places: list[int | None] = [0] if is_own else wanted.paired(list(map(str, files)))
    if places.count(None) == len(places):
        places = list(wanted.places(list(map(str, files)), source))
    if missing := places.count(None):
        wanted.note(f"{missing:,} samples have no file of labels, so they count as images without objects.")
    placement = Placement(wanted.samples)

    def truth(index: int) -> list[Detections]:
        if (place := places[index]) is None:
            return [Detections.of([], [])]
        boxes = yolo_text.read(files[place])
        wanted.check(boxes.labels.tolist(), files[place])
        return [_placed(boxes, placement.of(index))]

    return truth


def _from_coco(path: Path, wanted: Wanted) -> dict[str, Truth]:
    file = coco.read(path)
    placement = Placement(wanted.samples)
    names = list(file.boxes)
    chosen = [names[place] for place in wanted.places(names, path)]
    boxes = [file.boxes[name] for name in chosen]
    sizes = [file.sizes[name] for name in chosen]
    used = {label for item in boxes for label in item.labels.tolist()}

    def numbered(numbers: dict[int, int]) -> Callable[[int], list[Detections]]:
        def truth(index: int) -> list[Detections]:
            labels = np.array([numbers[label] for label in boxes[index].labels], int)
            return [_placed(replace(boxes[index], labels=labels), placement.of(index, sizes[index]))]

        return truth

    return {words: numbered(numbers) for words, numbers in _numberings(file.categories, used, wanted, path).items()}


def _numberings(categories: dict[int, str], used: set[int], wanted: Wanted, path: Path) -> dict[str, dict[int, int]]:
    """Returns the ways to turn COCO's ids, which begin at 1 and have gaps, into the model's class numbers."""
    by_name = {key: number for key in used if (number := wanted.number_of(categories[key])) is not None}
    if wanted.names and len(by_name) == len(used):
        return {"The categories were paired with the classes by name.": by_name}
    if by_name:
        stranger = categories[min(used - by_name.keys())]
        raise InputError(f"{path} has the category {stranger!r}, which is not among the class names. Spell them alike.")
    ways = {
        "The categories' ids were taken as class numbers.": {key: key for key in used},
        "The categories were numbered from 0, in the order of their ids.": {
            key: sorted(categories).index(key) for key in used
        },
        "The categories' ids, less one, were taken as class numbers.": {key: key - 1 for key in used},
    }
    fitting: dict[str, dict[int, int]] = {}
    for words, numbers in ways.items():
        if all(0 <= n < (wanted.classes or np.inf) for n in numbers.values()) and numbers not in fitting.values():
            fitting[words] = numbers
    if not fitting:
        raise InputError(
            f"{path} has {len(categories)} categories, and the model {wanted.classes}. Give --class-names."
        )
    return fitting


def _placed(boxes: Detections, place: Place) -> Detections:
    """Returns the boxes in shares of the input, without those that a crop cuts off."""
    cut = boxes.moved(*place).inside((1, 1))
    return cut[(cut.corners[:, 2:] > cut.corners[:, :2]).all(1)]
