"""Measures any way of running the model over the case's samples, one sample at a time."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from trtlab import thresholds
from trtlab.base import limits
from trtlab.base.detections import Detections
from trtlab.base.tensors import Tensors
from trtlab.case import Case
from trtlab.errors import InputError
from trtlab.feed.inputs import Samples
from trtlab.feed.labels.placement import frame_of
from trtlab.feed.labels.source import Truth, Wanted
from trtlab.subject.reference import Reference
from trtlab.subject.truth import streamed_truth, truth_for
from trtlab.tasks import goals
from trtlab.tasks.boxes import Boxes, padded
from trtlab.tasks.choose import check_task, tasks_of
from trtlab.tasks.choose_metric import metric_for
from trtlab.tasks.harm import harm_of
from trtlab.tasks.reading import Reading
from trtlab.tasks.tally import Score, Tally

Run = Callable[[Tensors], Tensors]

# An empty list shows little of how boxes are laid out, so this many samples are searched for one that is not.
_SEARCHED = 20


class Dataset:
    """A case's metric, and the truth that it holds each sample against. Raises InputError if they do not fit."""

    def __init__(self, case: Case, samples: Samples, reference: Reference, is_dynamic: bool) -> None:
        self._case = case
        self._expected = reference.expected
        self._is_dynamic = is_dynamic
        self.samples = samples
        self.goal = case.target
        self.reading = Reading.of(case)
        self._kept: dict[int, list[Any]] = {}
        self._kept_bytes = 0
        expected = self._typical_outputs()
        check_task(self.reading, expected)
        self._tasks = list(dict.fromkeys(tasks_of(expected, self.reading).values()))
        named = goals.metric_in(case)
        # Whether the goal is a value of the metric over all samples, and not one that each sample must reach.
        self.has_metric_goal = named is not None
        if case.target and not self.has_metric_goal:
            goals.measured_outputs(case.target, expected, self.reading)
        self._stated = named or case.metric
        self.metric, self.task = metric_for(self._stated, self._tasks, case.labels is not None, case.timeout)
        self._check_names()
        self._labels = self._load_labels()
        self.labelled = self._labels is not None

    @property
    def sample_goal(self) -> str | None:
        """The case's goal, if each sample has to reach it by itself."""
        return None if self.has_metric_goal else self.goal

    @property
    def is_wanted(self) -> bool:
        """Whether there is more to say than the effect on a single sample says."""
        return self.labelled or self._stated is not None or self.samples.given > 1

    def measure(self, run: Run, most: int | None = None) -> Score:
        """Returns the metric of `run` on up to `most` samples: against their labels, or else against the reference."""
        tally = Tally(self.metric, self.labelled)
        for index in range(self.samples.given)[:most]:
            outputs = self.reading.processed(run(self.samples[index]))
            tally.add(self.pairs(index, outputs))
        return tally.score()

    def reaches(self, run: Run, most: int | None = None) -> bool:
        """Returns whether `run` meets the case's goal or, with none, does no harm, on up to `most` samples."""
        if self.goal and self.has_metric_goal:
            return self.measure(run, most).value >= goals.value_in(self.goal)
        indices = range(len(self.samples))[:most]
        spare = 0 if self.goal else int(thresholds.HARMED_SAMPLES_SHARE * len(indices))
        for index in indices:
            feeds = self.samples[index]
            if harm_of(run(feeds), self._expected(feeds), self.reading, self.goal):
                spare -= 1
            if spare < 0:
                return False
        return True

    def truth(self, index: int, expected: Tensors | None = None) -> list[Any]:
        """Returns the truth for each of a sample's images. Giving `expected` saves a run of the reference."""
        if index in self._kept:
            return self._kept[index]
        truth = self._labels(index) if self._labels else self._of_reference(expected or self._reference(index))
        size = sum(map(_bytes, truth))
        if expected is None and index < limits.KEPT_TRUTHS and self._kept_bytes + size <= limits.KEPT_TRUTH_BYTES:
            self._kept[index] = truth
            self._kept_bytes += size
        return truth

    def pairs(self, index: int, outputs: Tensors, truth: list[Any] | None = None) -> list[tuple[Any, Any]]:
        """Returns what the metric counts of a sample: each image's prediction with its truth."""
        if truth is None:
            truth = self.truth(index)
        if self.metric.task is None:
            plain = [_as_dict(item) if isinstance(item, Detections) else item for item in truth]
            return [(outputs, plain[0] if len(plain) == 1 else plain)]
        predictions = self.task.predictions(outputs)
        if isinstance(self.task, Boxes) and self.labelled:
            feeds = self.samples[index if self._is_dynamic else 0]
            frame = (1, 1) if self.task.in_shares else frame_of(feeds) or (np.inf, np.inf)
            predictions = [item.inside(frame) for item in padded(predictions, len(truth))]
        elif isinstance(self.task, Boxes):
            # The reference's faint boxes are no truth, so a backend's faint ones are no mistakes.
            predictions = [item.above(self.task.threshold) for item in padded(predictions, len(truth))]
            truth = padded(truth, len(predictions))
        if len(predictions) != len(truth) and not (self.labelled and self.samples.from_images):
            raise InputError(
                f"{self.samples.labels[index]} gives {len(predictions)} predictions, but has "
                f"{len(truth)} labels. Give one label for each image, and one image to a sample for boxes."
            )
        return list(zip(predictions, truth, strict=False))

    def _typical_outputs(self) -> Tensors:
        """Returns the reference's outputs for the first sample that has no empty one, or else for the first."""
        for index in range(min(self.samples.given, _SEARCHED)):
            outputs = self._reference(index)
            if all(array.size for array in outputs.values()):
                return outputs
        return self._reference(0)

    def _reference(self, index: int) -> Tensors:
        return self.reading.processed(self._expected(self.samples[index]))

    def _of_reference(self, expected: Tensors) -> list[Any]:
        """Returns the reference's predictions, in the form of labels."""
        if self.metric.task is None:
            return [expected]
        if isinstance(self.task, Boxes):
            return self.task.predictions(expected, self.task.threshold)
        predictions = self.task.predictions(expected)
        return [int(row.argmax()) for row in predictions] if self.task.name == "scores" else predictions

    def _load_labels(self) -> Truth | None:
        wanted = Wanted(self.samples, self.task.classes, self.reading.names)
        labels = self._case.labels
        if labels is None:
            return None if self.metric.name == "similarity" else streamed_truth(self.task, wanted, self._reference)
        source = labels.value if isinstance(labels.value, np.ndarray) else Path(str(labels.value))
        return truth_for(self.task, source, wanted, self._reference)

    def _check_names(self) -> None:
        """Raises InputError unless each class has a name. Without the background's, all would be off by one."""
        names = self.reading.names
        classes = self.task.classes
        if names and classes and max(names) + 1 != classes:
            raise InputError(
                f"The class names run from {min(names)} to {max(names)}, but the model's classes from 0 to "
                f"{classes - 1}. Name each of them, also the background."
            )


def _as_dict(boxes: Detections) -> Tensors:
    return {"boxes": boxes.corners, "labels": boxes.labels}


def _bytes(item: Any) -> int:
    """Returns the size of one image's truth."""
    if isinstance(item, Detections):
        item = vars(item)
    if isinstance(item, dict):
        return sum(np.asarray(part).nbytes for part in item.values())
    return np.asarray(item).nbytes
