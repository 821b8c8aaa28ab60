"""A goal that the user states for a fix, in the task's own terms."""

from collections.abc import Callable
from typing import Any

import numpy as np

from trtlab.base.parsers import METRICS, Function
from trtlab.base.tensors import Tensors, is_float
from trtlab.case import Case
from trtlab.errors import InputError
from trtlab.numerics.measure import deviation
from trtlab.tasks.choose import tasks_of
from trtlab.tasks.mask import Mask
from trtlab.tasks.reading import Reading
from trtlab.tasks.scores import Scores
from trtlab.tasks.task import Task

# For each measure that every sample must reach: the task whose outputs have it, and how that task works it out.
_MEASURES: dict[str, tuple[type[Task], Callable[[Any, np.ndarray, np.ndarray], float]]] = {
    "iou": (Mask, Mask.lowest_iou),
    "top1": (Scores, Scores.top1_agreement),
}


def metric_in(case: Case) -> Function | None:
    """The metric that the case's target sets a value of, over all samples together."""
    name, _, number = (case.target or "").partition("=")
    # Full agreement is asked of each sample, so that inputs which the search never saw can be held to it too.
    if name not in (*METRICS, "metric") or (name == "top1" and float(number) == 1 and case.labels is None):
        return None
    if name == "metric" and case.metric is None:
        raise InputError(f"The target {case.target} is for your own metric. Add --metric file.py:name.")
    if name != "metric" and case.metric not in (None, name):
        raise InputError(
            f"The target is about {name}, and --metric names another. Write the target as metric={number}."
        )
    return case.metric or name


def value_in(target: str) -> float:
    """The number that the target's measure has to reach."""
    return float(target.partition("=")[2])


def meets(target: str, outputs: Tensors, expected: Tensors, reading: Reading) -> bool:
    """Whether every output of one sample that has the target's measure reaches it."""
    measure, _, number = target.partition("=")
    if measure in _MEASURES:
        outputs, expected = reading.processed(outputs), reading.processed(expected)
    measured = measured_outputs(target, expected, reading)
    if any(outputs[name].shape != expected[name].shape for name in measured):
        return False
    if measure == "max-error":
        return all(deviation(outputs[name], expected[name]).max(initial=0) <= float(number) for name in measured)
    score = _MEASURES[measure][1]
    return all(score(task, outputs[name], expected[name]) >= float(number) for name, task in measured.items())


def measured_outputs(target: str, expected: Tensors, reading: Reading) -> dict[str, Task]:
    """The outputs that the target is about, floats where there are any. Raises InputError if there is none."""
    measure, tasks = target.partition("=")[0], tasks_of(expected, reading)
    if measure in _MEASURES:
        kind = _MEASURES[measure][0]
        tasks = {name: task for name, task in tasks.items() if isinstance(task, kind)}
        if not tasks:
            raise InputError(
                f"The target {target} needs an output that is read as {kind.name}. Add --task {kind.name}."
            )
    return {name: task for name, task in tasks.items() if is_float(expected[name])} or tasks
