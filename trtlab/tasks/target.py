"""A goal that the user states for a fix, in the task's own terms."""

from collections.abc import Callable
from typing import Any

import numpy as np

from trtlab.base.tensors import Tensors, is_float
from trtlab.compare.measure import deviation
from trtlab.errors import InputError
from trtlab.tasks.choose import tasks_of
from trtlab.tasks.mask import Mask
from trtlab.tasks.scores import Scores
from trtlab.tasks.task import Task

# For each measure that must be reached: the task whose outputs have it, and how that task works it out.
_MEASURES: dict[str, tuple[type[Task], Callable[[Any, np.ndarray, np.ndarray], float]]] = {
    "iou": (Mask, Mask.lowest_iou),
    "top1": (Scores, Scores.top1_agreement),
}


def meets(target: str, outputs: Tensors, expected: Tensors, task: str | None) -> bool:
    """Whether every output that has the target's measure reaches it."""
    measure, _, number = target.partition("=")
    measured = measured_outputs(target, expected, task)
    if any(outputs[name].shape != expected[name].shape for name in measured):
        return False
    if measure not in _MEASURES:
        return all(deviation(outputs[name], expected[name]).max(initial=0) <= float(number) for name in measured)
    score = _MEASURES[measure][1]
    return all(score(reading, outputs[name], expected[name]) >= float(number) for name, reading in measured.items())


def measured_outputs(target: str, expected: Tensors, task: str | None) -> dict[str, Task]:
    """The outputs that the target is about, floats where there are any. Raises InputError if there is none."""
    measure, readings = target.partition("=")[0], tasks_of(expected, task)
    if measure in _MEASURES:
        kind = _MEASURES[measure][0]
        readings = {name: reading for name, reading in readings.items() if isinstance(reading, kind)}
        if not readings:
            raise InputError(
                f"The target {target} needs an output that is read as {kind.name}. Add --task {kind.name}."
            )
    return {name: reading for name, reading in readings.items() if is_float(expected[name])} or readings
