"""The metrics by name, and which of them a case gets."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from trtlab.base.parsers import Function
from trtlab.base.tensors import to_numpy
from trtlab.errors import InputError
from trtlab.feed.functions import load_function
from trtlab.tasks import box_metrics, metrics
from trtlab.tasks.box_metrics import COCO_OVERLAPS, count_matches, mean_average_precision
from trtlab.tasks.boxes import Boxes
from trtlab.tasks.metrics import Metric, mean_of_classes, pooled
from trtlab.tasks.task import Task

_WHAT = "Your --metric function"
# The usual metric of each task, against labels and against the reference.
_WITH_LABELS = {"boxes": "map", "mask": "miou", "scores": "top1"}
# mAP overlooks boxes that fall below the threshold, so agreement goes by F1.
_WITHOUT_LABELS = _WITH_LABELS | {"boxes": "f1"}


def known_metrics(threshold: float = 0.0) -> dict[str, Metric]:
    """Returns the built-in metrics by name. `threshold` is the score from which F1 counts a box."""
    known = [
        Metric("miou", "mIoU", "mask", metrics.count_iou, mean_of_classes),
        Metric("dice", "Dice", "mask", metrics.count_dice, mean_of_classes),
        Metric("map", "mAP", "boxes", count_matches(COCO_OVERLAPS), mean_average_precision),
        Metric("map50", "mAP50", "boxes", count_matches(COCO_OVERLAPS[:1]), mean_average_precision),
        Metric("f1", "F1", "boxes", box_metrics.count_f1(threshold), pooled),
        Metric("top1", "top-1", "scores", metrics.count_top(1), pooled),
        Metric("top5", "top-5", "scores", metrics.count_top(5), pooled),
        Metric("similarity", "similarity", None, metrics.count_similarity, pooled),
    ]
    return {metric.name: metric for metric in known}


def metric_for(stated: Function | None, tasks: Sequence[Task], labelled: bool, timeout: float) -> tuple[Metric, Task]:
    """Returns the metric, and the task whose outputs it measures. Raises InputError if there is none."""
    usual = _WITH_LABELS if labelled else _WITHOUT_LABELS
    first = next((task for task in tasks if task.name in usual), tasks[0])
    if callable(stated) or (stated and stated not in known_metrics()):
        return _own_metric(load_function(stated, _WHAT, timeout)), first
    name = stated or usual.get(first.name, "similarity")
    needed = known_metrics()[name].task
    if needed is None and labelled:
        raise InputError(
            "Labels need outputs that are read as a mask, boxes or scores, and a metric for those. "
            "Add --task, or give your own --metric file.py:name."
        )
    task = first if needed is None else next((task for task in tasks if task.name == needed), None)
    if task is None:
        raise InputError(f"The metric {name} needs an output that is read as {needed}. Add --task {needed}.")
    return known_metrics(task.threshold if isinstance(task, Boxes) else 0.0)[name], task


def _own_metric(function: Callable[..., Any]) -> Metric:
    def count(outputs: dict[str, np.ndarray], truth: Any) -> np.ndarray:
        answer = function({name: array.copy() for name, array in outputs.items()}, truth)
        try:
            value = float(to_numpy(answer).item())
        except (TypeError, ValueError):
            value = math.nan
        if not math.isfinite(value):
            raise InputError(f"{_WHAT} returns {answer!r:.40}. Return one finite number, where higher is better.")
        return metrics.one_value(value)

    return Metric("custom", "your metric", None, count, pooled, is_share=False)
