"""Measures any way of running the model over the case's samples, one sample at a time."""

from __future__ import annotations

import itertools
from collections.abc import Callable

import numpy as np

from trtlab.base.tensors import Tensors
from trtlab.judge.subject import Subject
from trtlab.tasks import metrics
from trtlab.tasks.choose import tasks_of
from trtlab.tasks.mask import Mask
from trtlab.tasks.scores import Scores
from trtlab.tasks.tally import Score, Tally


def measure(subject: Subject, run: Callable[[Tensors], Tensors], most: int | None = None) -> Score:
    """The case's metric on up to `most` samples: against their labels, or else as agreement with the reference."""
    tasks = tasks_of(subject.band(subject.samples.first, subject.shipped).expected, subject.case.task).values()
    task = next((task for task in tasks if isinstance(task, Mask | Scores)), None)
    if isinstance(task, Mask):
        metric = metrics.Metric("miou", "mIoU", "mask", metrics.count_iou, metrics.mean_of_classes)
    elif task:
        metric = metrics.Metric("top1", "top-1", "scores", metrics.count_top(1), metrics.pooled)
    else:
        metric = metrics.Metric("similarity", "similarity", None, metrics.count_similarity, metrics.pooled)
    tally = Tally(metric, False)
    for feeds in itertools.islice(subject.samples, most):
        expected, outputs = subject.band(feeds, subject.shipped).expected, run(feeds)
        if task is None:
            tally.add([(outputs, expected)])
            continue
        got, want = outputs[task.outputs[0]], expected[task.outputs[0]]
        if isinstance(task, Mask):
            tally.add(list(zip(task.labels(got), task.labels(want), strict=True)))
        else:
            tally.add(list(zip(got.reshape(-1, got.shape[-1]), np.ravel(want.argmax(-1)), strict=True)))
    return tally.score()
