"""Decides which task each of a model's outputs serves."""

from __future__ import annotations

from trtlab.base.tensors import Tensors, shape_text
from trtlab.errors import InputError
from trtlab.tasks.keypoints import Keypoints
from trtlab.tasks.mask import Mask
from trtlab.tasks.plain import PlainTensor
from trtlab.tasks.scores import Scores
from trtlab.tasks.task import Task

# The most particular first. The last takes whatever is left.
TASKS: tuple[type[Task], ...] = (Mask, Keypoints, Scores, PlainTensor)


def tasks_of(expected: Tensors, stated: str | None = None) -> dict[str, Task]:
    """By output. The `stated` task reads all that it can, and the rest are told by their shapes."""
    turns = [(kind, True) for kind in TASKS if kind.name == stated] + [(kind, False) for kind in TASKS]
    chosen: dict[str, Task] = {}
    for kind, is_stated in turns:
        free = {name: array for name, array in expected.items() if name not in chosen}
        chosen |= {name: task for task in kind.find(free, is_stated) for name in task.outputs}
    return chosen


def check_task(stated: str | None, expected: Tensors) -> None:
    """Refuses a stated task that no output can serve."""
    if stated and not any(task.name == stated for task in tasks_of(expected, stated).values()):
        shapes = ", ".join(shape_text(array.shape) for array in expected.values())
        raise InputError(f"No output ({shapes}) can be read as {stated}. Choose another task, or leave it out.")
