"""A goal that the user states for a fix, in the task's own terms."""

import numpy as np

from trtlab.compare.effect import overlaps
from trtlab.compare.measure import deviation
from trtlab.compare.task import read_as
from trtlab.errors import InputError
from trtlab.tensors import Tensors, cast, is_float

_TASKS = {"iou": "mask", "top1": "scores"}


def meets(target: str, outputs: Tensors, expected: Tensors, task: str | None) -> bool:
    measure, _, number = target.partition("=")
    names = measured_outputs(target, expected, task)
    if any(outputs[name].shape != expected[name].shape for name in names):
        return False
    if measure == "max-error":
        return all(deviation(outputs[name], expected[name]).max(initial=0) <= float(number) for name in names)
    score = _lowest_iou if measure == "iou" else _top1_agreement
    return all(score(outputs[name], expected[name]) >= float(number) for name in names)


def measured_outputs(target: str, expected: Tensors, task: str | None) -> list[str]:
    measure = target.partition("=")[0]
    names = [name for name, array in expected.items() if _TASKS.get(measure) in (None, read_as(array, task).task)]
    if not names:
        raise InputError(
            f"The target {target} needs an output that is read as {_TASKS[measure]}. Add --task {_TASKS[measure]}."
        )
    return [name for name in names if is_float(expected[name])] or names


def _lowest_iou(values: np.ndarray, expected: np.ndarray) -> float:
    reading = read_as(expected, "mask")
    return min(item.iou for item in overlaps(reading.labels(values), reading.labels(expected)))


def _top1_agreement(values: np.ndarray, expected: np.ndarray) -> float:
    return float(np.mean(cast(values, np.float32).argmax(-1) == expected.argmax(-1)))
