"""Gives the user's labels the form of a task's predictions."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from trtlab.base.tensors import Tensors
from trtlab.errors import InputError
from trtlab.feed.labels import boxes, classes
from trtlab.feed.labels.masks import Masks
from trtlab.feed.labels.placement import frame_of
from trtlab.feed.labels.source import Truth, Wanted, files_under
from trtlab.formats import mask_file
from trtlab.tasks import box_metrics, metrics
from trtlab.tasks.boxes import Boxes
from trtlab.tasks.task import Task

# From a sample's number to the reference's outputs.
Expected = Callable[[int], Tensors]

_TRIED_SAMPLES = 12


def truth_for(task: Task, source: Path | np.ndarray, wanted: Wanted, reference: Expected) -> Truth:
    """Returns each sample's labels from `source`. Raises InputError for labels that do not fit."""
    if isinstance(task, Boxes):
        return _boxes(task, boxes.load(source, wanted), wanted, reference)
    if task.name == "mask":
        return _masks(task, Masks.load(source, wanted), wanted, reference)
    if task.name == "scores":
        return classes.load(source, wanted)
    return _arrays(source, wanted)


def streamed_truth(task: Task, wanted: Wanted, reference: Expected) -> Truth | None:
    """Returns the labels that an iterator gave with its samples, if they are such as the task takes."""
    samples = wanted.samples
    first = samples.truth(0)
    if first is None:
        return None

    def numbers(index: int) -> list[int]:
        return classes.of_array(samples.truth(index), wanted, f"Sample {index}")

    if isinstance(first, np.ndarray) and first.dtype.kind in "biuf" and task.name in ("mask", "scores"):
        masks = Masks(lambda index: (samples.truth(index), f"Sample {index}"), wanted)
        truth = numbers if task.name == "scores" else _masks(task, masks, wanted, reference)
        try:
            truth(0)
            return truth
        except InputError:  # nobody asked for them, so they must not stop the run
            pass
    wanted.note("The labels that came with the samples do not fit the outputs, and were left out. See --labels.")
    return None


def _masks(task: Task, masks: Masks, wanted: Wanted, reference: Expected) -> Truth:
    """Returns the masks as labels, at the size of the model's predictions."""
    shapes: dict[tuple[Any, ...], tuple[int, ...]] = {}

    def truth(index: int) -> list[np.ndarray]:
        # Inputs of one shape give outputs of one shape, so the reference seldom has to run.
        key = tuple(array.shape for array in wanted.samples[index].values())
        if key not in shapes:
            shapes[key] = task.predictions(reference(index))[0].shape
        return masks.of(index, shapes[key])

    return truth


def _boxes(task: Boxes, numberings: dict[str, Truth], wanted: Wanted, reference: Expected) -> Truth:
    """Returns the labels under the numbering of classes that the reference's boxes fit best."""

    def in_pixels(truth: Truth) -> Truth:
        def scaled(index: int) -> list[Any]:
            frame = frame_of(wanted.samples[index])
            if frame is None:
                raise InputError("The boxes are in pixels, but no input is a picture. Scale them with --postprocess.")
            return [item.moved(frame) for item in truth(index)]

        return scaled

    ways = {words: truth if task.in_shares else in_pixels(truth) for words, truth in numberings.items()}
    tried = range(min(wanted.samples.given, _TRIED_SAMPLES) if len(ways) > 1 else 0)
    found = [task.predictions(reference(index))[:1] for index in tried]
    count = box_metrics.count_f1(task.threshold)

    def fit(words: str) -> float:
        counts = [count(*pair) for index in tried for pair in zip(found[index], ways[words](index), strict=True)]
        return metrics.pooled(counts)(np.ones(len(counts)))[0] if counts else 0.0

    words = max(ways, key=fit)
    if words:
        wanted.note(words)
    return ways[words]


def _arrays(source: Path | np.ndarray, wanted: Wanted) -> Truth:
    """Returns the labels as they were saved, for the user's own metric."""
    if isinstance(source, Path) and source.is_dir():
        files = files_under(source, mask_file.SUFFIXES)
        chosen = [files[place] for place in wanted.places(list(map(str, files)), source)]
        return lambda index: [mask_file.read(chosen[index])]
    if isinstance(source, Path) and source.suffix.lower() not in mask_file.SUFFIXES:
        raise InputError(f"{source} cannot label these outputs. Add --task, or give arrays as .npy files.")
    array = mask_file.read(source) if isinstance(source, Path) else source
    if wanted.samples.given == 1:
        return lambda index: [array]
    return wanted.in_order(list(np.atleast_1d(array)), "The labels")
