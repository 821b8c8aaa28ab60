"""Reads an output as a mask, keypoints, class scores or a plain tensor."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from trtlab.errors import InputError
from trtlab.tensors import cast, is_float, shape_text

_SMALLEST_SIDE, _MOST_CLASSES = 8, 256


@dataclass(frozen=True)
class Reading:
    task: str
    channels_last: bool = False
    # Of a one-channel mask: 0.5 for probabilities, 0 for logits.
    threshold: float = 0.0
    # The output holds class numbers, not scores.
    holds_labels: bool = False

    def planes(self, array: np.ndarray) -> np.ndarray:
        """A mask output as batch x class x space."""
        if array.ndim <= 3:
            return array.reshape(-1, 1, *array.shape[-2:])
        return np.moveaxis(array, -1, 1) if self.channels_last else array

    def labels(self, array: np.ndarray, threshold: float | None = None) -> np.ndarray:
        """Batch x space."""
        if self.holds_labels:
            planes = self.planes(array)
            whole = np.clip(np.nan_to_num(cast(planes, np.float32)), 0, _MOST_CLASSES).astype(np.int16)
            return whole[:, 0] if planes.shape[1] == 1 else whole
        planes = self.planes(cast(array, np.float32))
        if planes.shape[1] == 1:
            return (planes[:, 0] > (self.threshold if threshold is None else threshold)).astype(np.int16)
        # Plane by plane, since argmax across the class axis would copy the tensor.
        best, labels = planes[:, 0].copy(), np.zeros(planes[:, 0].shape, np.int16)
        for label in range(1, planes.shape[1]):
            labels[planes[:, label] > best] = label
            np.fmax(best, planes[:, label], out=best)
        return labels


def read_as(expected: np.ndarray, task: str | None = None) -> Reading:
    shape = expected.shape
    task = task if task and _can_be(task, expected) else _guess(expected)
    if task != "mask":
        return Reading(task)
    channels_last = len(shape) >= 4 and shape[-1] < shape[1] and shape[-1] < min(shape[2:-1])
    probabilities = is_float(expected) and float(expected.min()) >= 0 and float(expected.max()) <= 1
    return Reading("mask", channels_last, 0.5 if probabilities else 0.0, not is_float(expected))


def check_task(task: str | None, outputs: list[np.ndarray]) -> None:
    if task and not any(_can_be(task, array) for array in outputs):
        shapes = ", ".join(shape_text(array.shape) for array in outputs)
        raise InputError(f"No output ({shapes}) can be read as {task}. Choose another task, or leave it out.")


def _can_be(task: str, array: np.ndarray) -> bool:
    if task == "mask":
        return 2 <= array.ndim <= 5 and array.size > 0
    if task == "keypoints":
        return array.ndim >= 2 and array.size > 0 and array.shape[-1] >= 2
    return task == "tensor" or (array.ndim >= 1 and array.size > 0)


def _guess(array: np.ndarray) -> str:
    shape = array.shape
    if not array.size:
        return "tensor"
    if len(shape) in (4, 5):
        first, last = min(shape[2:]) >= _SMALLEST_SIDE, min(shape[1:-1]) >= _SMALLEST_SIDE
        if (first and shape[1] <= _MOST_CLASSES) or (last and shape[-1] < _SMALLEST_SIDE):
            return "mask"
    if len(shape) == 3 and min(shape[1:]) >= _SMALLEST_SIDE and not is_float(array):
        return "mask" if array.min() >= 0 and array.max() < _MOST_CLASSES else "tensor"
    if len(shape) in (3, 4) and shape[-1] in (2, 3) and is_float(array):
        return "keypoints"
    return "scores" if len(shape) == 2 and shape[1] > 1 and is_float(array) else "tensor"
