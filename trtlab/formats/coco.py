"""COCO's files of annotations, and of a detector's results."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import msgspec

from trtlab.base.detections import Detections
from trtlab.errors import InputError
from trtlab.formats.json_data import read_json
from trtlab.formats.text import read_text

_Size = Annotated[float, msgspec.Meta(gt=0)]
_Place = Annotated[float, msgspec.Meta(ge=-1e9, le=1e9)]
_Side = Annotated[float, msgspec.Meta(ge=0, le=1e9)]
_Category = Annotated[int, msgspec.Meta(ge=0, lt=2**16)]


class _Image(msgspec.Struct):
    id: int | str
    file_name: str
    width: _Size
    height: _Size


class _Annotation(msgspec.Struct):
    image_id: int | str
    category_id: _Category
    bbox: tuple[_Place, _Place, _Side, _Side]
    iscrowd: bool | float = False


class _Result(msgspec.Struct):
    category_id: int
    bbox: tuple[_Place, _Place, _Place, _Place]
    image_id: int | str = 0
    score: float = math.nan


class _Named(msgspec.Struct):
    id: _Category
    name: str = ""


class _File(msgspec.Struct):
    images: list[_Image]
    annotations: list[_Annotation]
    categories: list[_Named]


@dataclass(frozen=True)
class Coco:
    """Boxes are in shares of their image's width and height, and their labels are category ids."""

    categories: dict[int, str]
    # By file name.
    boxes: dict[str, Detections]
    sizes: dict[str, tuple[float, float]]


def read(path: Path) -> Coco:
    """Returns the file's categories and boxes. Raises InputError, which names the entry."""
    try:
        file = msgspec.convert(read_json(path), _File, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(
            f"{path} is not COCO's JSON of images, annotations and categories: {error}. Mend that."
        ) from None
    categories = {item.id: item.name for item in file.categories}
    ids = {str(image.id) for image in file.images}
    if len(ids) < len(file.images) or len({image.file_name for image in file.images}) < len(file.images):
        raise InputError(f"{path} has two images of one id or file name. Give each its own.")
    by_image = defaultdict(list)
    for index, item in enumerate(file.annotations):
        if item.category_id not in categories:
            raise InputError(
                f"{path}: annotation {index} has category {item.category_id}, which is not listed. Add it."
            )
        by_image[str(item.image_id)].append(item)
    if by_image and not by_image.keys() & ids:
        raise InputError(f"{path}: no annotation's image_id is the id of an image. Correct them.")
    boxes = {image.file_name: _boxes(by_image[str(image.id)], image) for image in file.images}
    return Coco(categories, boxes, {image.file_name: (image.width, image.height) for image in file.images})


def holds_results(path: Path) -> bool:
    """Returns whether the JSON file holds boxes with categories, or is an empty list."""
    if not path.is_file():
        return False
    text = read_text(path)
    return ('"bbox"' in text and '"category_id"' in text) or re.fullmatch(r"\s*\[\s*\]\s*", text) is not None


def read_results(path: Path) -> dict[str, Detections]:
    """Returns each image's boxes in pixels, by its file name or else its id. A missing score is NaN.

    The file is a list of results, or has the form of an annotation file.

    Raises:
        InputError: If it is neither. The message names the entry.
    """
    data = read_json(path)
    try:
        if isinstance(data, dict):
            images = msgspec.convert(data.get("images", []), list[_Image], strict=False)
            data = data.get("annotations")
        else:
            images = []
        results = msgspec.convert(data, list[_Result], strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"{path} is not COCO's JSON of detections: {error}. Mend that.") from None
    names = {str(image.id): image.file_name for image in images}
    by_image: dict[str, list[_Result]] = {name: [] for name in names.values()}
    for item in results:
        by_image.setdefault(names.get(str(item.image_id), str(item.image_id)), []).append(item)
    return {
        name: Detections.of(_corners(items), [item.category_id for item in items], [item.score for item in items])
        for name, items in by_image.items()
    }


def _corners(items: list[_Annotation] | list[_Result]) -> list[tuple[float, float, float, float]]:
    return [(left, top, left + width, top + height) for left, top, width, height in (item.bbox for item in items)]


def _boxes(items: list[_Annotation], image: _Image) -> Detections:
    found = Detections.of(_corners(items), [item.category_id for item in items], crowd=[item.iscrowd for item in items])
    return found.moved((1 / image.width, 1 / image.height))
