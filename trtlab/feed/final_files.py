"""Finds the final results among the observed files: pictures, COCO's JSON of detections, or YOLO's text."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from trtlab.base.detections import Detections
from trtlab.base.parsers import Source
from trtlab.errors import InputError
from trtlab.feed.inputs import Samples
from trtlab.feed.labels.source import Wanted
from trtlab.formats import coco, image, yolo_text
from trtlab.formats.folders import in_natural_order

# Boxes that were mapped back wrongly may lie outside the photograph, but not as far as pixels would.
_LARGEST_SHARE = 4


def files_in(sources: Sequence[Source], samples: Samples) -> list[Path]:
    """Returns the sources' files without the samples' own, or none if any source is not a file or a folder."""
    files = []
    for source in sources:
        if not isinstance(source.value, str):
            return []
        path = Path(source.value)
        files += in_natural_order(list(path.glob("[!.]*"))) if path.is_dir() else [path]
    own = {path.resolve() for path in samples.files if path}
    return [file for file in files if file.resolve() not in own] or files


def are_pictures(files: Sequence[Path]) -> bool:
    """Returns whether the files are all pictures."""
    return bool(files) and all(file.suffix.lower() in image.SUFFIXES for file in files)


def are_coco(files: Sequence[Path]) -> bool:
    """Returns whether the files are all COCO's JSON of detections."""
    return bool(files) and all(file.suffix.lower() == ".json" and coco.holds_results(file) for file in files)


def are_yolo(files: Sequence[Path]) -> bool:
    """Returns whether the files are all YOLO's text: on each line a class, and a place in shares of the image."""
    if not files or any(file.suffix.lower() != ".txt" or not file.is_file() for file in files):
        return False
    try:
        lists = [yolo_text.read_results(file) for file in files]
    except InputError:
        return False
    return all(np.abs(boxes.corners).max(initial=0) <= _LARGEST_SHARE for boxes in lists)


def for_each_sample(files: Sequence[Path], samples: Samples, may_lack: bool = False) -> list[Path | None]:
    """Returns each sample's file: the one named after it, or else the one at its place in order.

    Raises:
        InputError: If a sample has none, unless it `may_lack` one, as an image without detections does.
    """
    places = _places([str(file) for file in files], samples, may_lack)
    return [None if place is None else files[place] for place in places]


def coco_boxes(files: Sequence[Path], samples: Samples) -> list[Detections]:
    """Returns each sample's boxes in pixels, from one file for all samples or one file for each."""
    if len(files) > 1:
        lists = [coco.read_results(file) for file in filter(None, for_each_sample(files, samples))]
        if any(len(by_image) > 1 for by_image in lists):
            raise InputError("Several files of detections each hold several images. Give one file for all samples.")
        return [next(iter(by_image.values()), Detections.of([], [])) for by_image in lists]
    by_image = coco.read_results(files[0])
    images = in_natural_order(list(by_image))
    places = _places(images, samples, may_lack=True) if images else [None] * samples.given
    return [Detections.of([], []) if place is None else by_image[images[place]] for place in places]


def _places(names: Sequence[str], samples: Samples, may_lack: bool) -> list[int | None]:
    places = Wanted(samples, None, {}).paired(names)
    named = len(places) - places.count(None)
    if named == len(places) or (may_lack and named and (named == len(names) or len(names) > samples.given)):
        return places
    if len(names) != samples.given:
        raise InputError(
            f"There are {samples.given} input samples but results for {len(names)} images, and their names do not "
            "pair them. Name each result, or its image_id, after its input's file."
        )
    if len(names) > 1:
        samples.note("Your results are not named after the samples, so they were paired with them in order.")
    return list(range(len(names)))
