"""Decides whether a difference from the reference changes the user's answer, whatever has caused it."""

from __future__ import annotations

import numpy as np

from trtlab import thresholds
from trtlab.base.tensors import Tensors, cast, is_float
from trtlab.errors import InputError
from trtlab.tasks import goals
from trtlab.tasks.boxes import Boxes
from trtlab.tasks.choose import tasks_of
from trtlab.tasks.ranked_lists import is_same_list
from trtlab.tasks.reading import PROCESSED, Reading
from trtlab.tasks.task import Task, has_word

# Words in an output's name that confirm the task which its shape suggests.
_NAMED = {"scores": ("logit", "prob", "class"), "mask": ("mask", "seg")}


def harm_of(outputs: Tensors, expected: Tensors, reading: Reading, goal: str | None) -> str | None:
    """Returns a sentence that says how the user's answer changes and what the limit is, or None if it does not.

    Args:
        outputs: One sample's outputs, with or without what `reading.postprocess` makes of them. Any that are
            absent are not judged.
        expected: The reference's outputs for that sample.
        reading: How the outputs are read.
        goal: The `--target` setting. It replaces the usual limits for the outputs that it measures. Under a goal
            for the whole data set, such as `map=0.37`, only a new NaN or infinity is harm.
    """
    expected = _processed(expected, reading)
    try:
        outputs = _processed(outputs, reading)
    except InputError:
        return "Your --postprocess function fails on these outputs, and not on the right ones."
    tasks = [task for task in dict.fromkeys(tasks_of(expected, reading).values()) if _is_given(task, outputs)]
    for task in tasks:
        if harm := _undefined_values(task, outputs, expected):
            return harm
    if goal is not None:
        if not goals.is_for_each_sample(goal):
            return None
        measured = goals.measured_outputs(goal, expected, reading)
        if harm := goals.shortfall(goal, outputs, expected, measured):
            return harm
        tasks = [task for task in tasks if measured.keys().isdisjoint(task.outputs)]
    if reading.postprocess is not None or any(name.startswith(PROCESSED) for name in expected):
        # What the user's function makes of the outputs is the answer.
        tasks = [task for task in tasks if task.outputs[0].startswith(PROCESSED)]
    for task in tasks:
        if harm := _harm_to(task, outputs, expected, _is_certain(task, reading)):
            return harm
    return None


def _processed(outputs: Tensors, reading: Reading) -> Tensors:
    if any(name.startswith(PROCESSED) for name in outputs):
        return outputs
    return reading.processed(outputs)


def _is_given(task: Task, outputs: Tensors) -> bool:
    return all(name in outputs for name in task.outputs)


def _is_certain(task: Task, reading: Reading) -> bool:
    """Returns whether more than a shape says that this is the task: the user, or the output's name."""
    if task.name == reading.task:
        return True
    return task.name in _NAMED and (bool(reading.names) or has_word(task.outputs[0], *_NAMED[task.name]))


def _harm_to(task: Task, outputs: Tensors, expected: Tensors, is_certain: bool) -> str | None:
    if all(np.array_equal(outputs[name], expected[name]) for name in task.outputs):
        return None
    harm = task.harm(outputs, expected, is_certain)
    if harm is None or isinstance(task, Boxes):
        return harm
    if is_same_list(task.outputs[0], outputs, expected):
        return None
    if not is_certain and task.harm(outputs, expected, True) is None:
        return f"{harm} Read as {task.words}, the answer stays: if that is right, add --task {task.name}."
    return harm


def _undefined_values(task: Task, outputs: Tensors, expected: Tensors) -> str | None:
    """Returns a sentence if there is NaN or infinity where the reference has a number."""
    if isinstance(task, Boxes):
        outputs = task.counted_rows(outputs)
        expected = task.counted_rows(expected)
    for name in task.outputs:
        if not is_float(outputs[name]) or np.isfinite(outputs[name]).all():
            continue
        got = cast(outputs[name], np.float64)
        want = cast(expected[name], np.float64)
        if got.shape == want.shape:
            # Minus infinity may stand for a fill value such as -1e9. The task judges that.
            is_filled = np.isneginf(got) & (want <= thresholds.FILL_VALUE)
            count = np.count_nonzero(~np.isfinite(got) & ~is_filled & np.isfinite(want))
            count += np.count_nonzero(np.isnan(got) & np.isinf(want))
        else:
            count = np.count_nonzero(~np.isfinite(got)) - np.count_nonzero(~np.isfinite(want))
        if count > 0:
            return f"NaN or infinity takes the place of {count:,} of {got.size:,} values; none is allowed."
    return None
