"""What a task is: a way to read some of a model's outputs, and to say what a difference does to them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar, Protocol, Self

import numpy as np

from trtlab.base.tensors import Tensors, shape_text
from trtlab.result import Effect


class Task(Protocol):
    """An instance reads outputs that belong together, as boxes do with their scores."""

    # As in `--task`, and as the page says it.
    name: ClassVar[str]
    words: ClassVar[str]

    @classmethod
    def find(cls, expected: Tensors, stated: bool) -> Sequence[Task]:
        """Readings of the outputs that look like this task's or, if the user `stated` it, of all that can be."""

    @property
    def outputs(self) -> tuple[str, ...]:
        """The names of those that it reads."""

    def effect(self, output: str, values: Tensors, expected: Tensors, allowed: Tensors) -> Effect:
        """What it does to the task that `values` came in place of `expected`. `allowed` is the band."""


class OneOutputTask(ABC):
    """A task that reads each output by itself."""

    name: ClassVar[str]
    words: ClassVar[str]

    def __init__(self, output: str, expected: np.ndarray) -> None:
        self.outputs = (output,)

    @classmethod
    def find(cls, expected: Tensors, stated: bool) -> list[Self]:
        """A reading for each output that suits."""
        suitable = {name: array for name, array in expected.items() if cls.can_read(array)}
        return [cls(name, array) for name, array in suitable.items() if stated or cls.recognises(array)]

    def effect(self, output: str, values: Tensors, expected: Tensors, allowed: Tensors) -> Effect:
        """An output of another shape has changed throughout."""
        got, want = values[output], expected[output]
        if got.shape != want.shape:
            summary = f"The shape is {shape_text(got.shape)}, not {shape_text(want.shape)}."
            return Effect(output, self.name, summary, want.size, want.size)
        return self.compare(got, want, allowed.get(output))

    @staticmethod
    @abstractmethod
    def can_read(array: np.ndarray) -> bool:
        """Whether the shape allows this reading at all."""

    @staticmethod
    @abstractmethod
    def recognises(array: np.ndarray) -> bool:
        """Whether to read it so unasked."""

    @abstractmethod
    def compare(self, values: np.ndarray, expected: np.ndarray, allowed: np.ndarray | None) -> Effect:
        """The effect, for arrays of one shape."""
