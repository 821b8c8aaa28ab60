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

# For each measure that every sample must reach: the task that has it, how that task works it out, and its name.
_MEASURES: dict[str, tuple[type[Task], Callable[[Any, np.ndarray, np.ndarray], float], str]] = {
    "iou": (Mask, Mask.lowest_iou, "The lowest IoU of a class"),
    "top1": (Scores, Scores.top1_agreement, "The share of rows that keep their top class"),
}


def metric_in(case: Case) -> Function | None:
    """Returns the metric of the whole data set that the case's goal is about, or None if it has no such goal."""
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


def value_in(goal: str) -> float:
    """Returns the number that the goal's measure has to reach."""
    return float(goal.partition("=")[2])


def is_for_each_sample(goal: str) -> bool:
    """Returns whether each sample has to reach the goal by itself, held against the reference."""
    measure = goal.partition("=")[0]
    return measure in ("iou", "max-error") or (measure == "top1" and value_in(goal) == 1)


def meets(goal: str, outputs: Tensors, expected: Tensors, reading: Reading) -> bool:
    """Returns whether every output of one sample that has the goal's measure reaches it."""
    if goal.partition("=")[0] in _MEASURES:
        outputs = reading.processed(outputs)
        expected = reading.processed(expected)
    measured = measured_outputs(goal, expected, reading)
    return measured.keys() <= outputs.keys() and shortfall(goal, outputs, expected, measured) is None


def shortfall(goal: str, outputs: Tensors, expected: Tensors, measured: dict[str, Task]) -> str | None:
    """Returns a sentence on the first of the `measured` outputs that misses the goal, or None if none does."""
    measure = goal.partition("=")[0]
    limit = value_in(goal)
    for name, task in measured.items():
        if name not in outputs:
            continue
        if outputs[name].shape != expected[name].shape:
            return f"An output has another shape than the right one, so it misses your target of {goal}."
        if measure == "max-error":
            error = float(deviation(outputs[name], expected[name]).max(initial=0))
            if error > limit:
                return f"A value is off by {error:.3g}; your target is {goal}."
            continue
        _, score, words = _MEASURES[measure]
        value = score(task, outputs[name], expected[name])
        if value < limit:
            return f"{words} is {value:.4g}; your target is {goal}."
    return None


def measured_outputs(goal: str, expected: Tensors, reading: Reading) -> dict[str, Task]:
    """Returns the outputs that the goal is about, floats where there are any. Raises InputError if there is none."""
    measure = goal.partition("=")[0]
    tasks = tasks_of(expected, reading)
    if measure in _MEASURES:
        kind = _MEASURES[measure][0]
        tasks = {name: task for name, task in tasks.items() if isinstance(task, kind)}
        if not tasks:
            raise InputError(f"The target {goal} needs an output that is read as {kind.name}. Add --task {kind.name}.")
    return {name: task for name, task in tasks.items() if is_float(expected[name])} or tasks
