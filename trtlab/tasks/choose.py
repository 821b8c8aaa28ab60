"""Decides which task each of a model's outputs serves."""

from __future__ import annotations

import re

from trtlab.base.tensors import Tensors, shape_text
from trtlab.errors import InputError
from trtlab.tasks.boxes import Boxes
from trtlab.tasks.keypoints import Keypoints
from trtlab.tasks.mask import Mask
from trtlab.tasks.plain import PlainTensor
from trtlab.tasks.reading import PROCESSED, Reading
from trtlab.tasks.scores import Scores
from trtlab.tasks.task import Task

# The most particular first. The last takes whatever is left.
TASKS: tuple[type[Task], ...] = (Boxes, Mask, Keypoints, Scores, PlainTensor)
# A decoder's cache has the shape of a mask, with its heads for classes.
_KV_CACHE = re.compile(r"^present[._]|key_values|kv_cache", re.IGNORECASE)
_BY_SHAPE = Reading()


def tasks_of(expected: Tensors, reading: Reading = _BY_SHAPE) -> dict[str, Task]:
    """Returns each output's task, the most telling first.

    A stated task takes every output that it can read, and the others go by their shapes.
    """
    processed = {name: array for name, array in expected.items() if name.startswith(PROCESSED)}
    raw = {name: array for name, array in expected.items() if name not in processed}
    if processed and raw:
        return tasks_of(processed, reading) | tasks_of(raw)
    turns = [(kind, True) for kind in TASKS if kind.name == reading.task] + [(kind, False) for kind in TASKS]
    chosen: dict[str, Task] = {}
    for kind, is_stated in turns:
        free = {name: array for name, array in expected.items() if name not in chosen}
        if kind is not PlainTensor:
            free = {name: array for name, array in free.items() if not _KV_CACHE.search(name)}
        chosen |= {name: task for task in kind.find(free, is_stated, reading) for name in task.outputs}
    return chosen


def check_task(reading: Reading, expected: Tensors) -> None:
    """Refuses a stated task that no output can serve."""
    if reading.task and not any(task.name == reading.task for task in tasks_of(expected, reading).values()):
        shapes = ", ".join(shape_text(array.shape) for array in expected.values())
        raise InputError(
            f"No output ({shapes}) can be read as {reading.task}. Choose another task, leave it out, "
            "or decode the outputs with --postprocess."
        )
