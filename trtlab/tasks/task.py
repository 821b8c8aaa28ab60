"""What a task is: a way to read some of a model's outputs, and to say what a difference does to them."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from typing import Any, ClassVar, Protocol, Self

import numpy as np

from trtlab.base.tensors import Tensors, is_float, shape_text
from trtlab.result import Effect
from trtlab.tasks.reading import Reading


class Task(Protocol):
    """A way to read outputs that belong together, as boxes do with their scores."""

    # As in `--task`.
    name: ClassVar[str]

    @classmethod
    def find(cls, expected: Tensors, stated: bool, reading: Reading) -> Sequence[Task]:
        """Returns a task for the outputs that look like this kind or, if the user `stated` it, can be read so."""

    @property
    def words(self) -> str:
        """What the page calls such outputs."""

    @property
    def outputs(self) -> tuple[str, ...]:
        """The names of the outputs that it reads."""

    @property
    def classes(self) -> int | None:
        """How many classes there are, where the outputs tell."""

    def fits(self, values: Tensors, expected: Tensors) -> bool:
        """Returns whether `values` has all that it reads, in a shape that can be held against `expected`."""

    def predictions(self, values: Tensors) -> list[Any]:
        """Returns what a metric counts, for each image."""

    def effect(self, output: str, values: Tensors, expected: Tensors, allowed: Tensors) -> Effect:
        """Returns what changes for the user if `values` come in place of `expected`. `allowed` is the band."""

    def harm(self, values: Tensors, expected: Tensors, is_stated: bool) -> str | None:
        """Returns a sentence with the limit if the user's answer changes, or None.

        A task that was only guessed from a shape (`is_stated` is False) also holds the values to a plain
        tensor's limit, since they may be something else.
        """

    def changes(self, values: Tensors, expected: Tensors) -> Counter[str]:
        """Returns counts of changes that add up over samples. Among them are `changed` and `total`."""

    def describe(self, changes: Counter[str]) -> str:
        """Returns the counts of `changes` as a clause."""


class OneOutputTask(ABC):
    """A task that reads each output by itself."""

    name: ClassVar[str]
    words: str
    # Completes "3 of 40".
    change: str
    classes: int | None = None

    def __init__(self, output: str, expected: np.ndarray, threshold: float | None = None) -> None:
        self.outputs = (output,)
        self.stated_threshold = threshold

    @classmethod
    def find(cls, expected: Tensors, stated: bool, reading: Reading) -> list[Self]:
        """Returns a reading for each output that suits."""
        return [
            cls(name, array, reading.threshold)
            for name, array in expected.items()
            if cls.can_read(array) and (stated or cls.recognises(array))
        ]

    def fits(self, values: Tensors, expected: Tensors) -> bool:
        """Returns whether `values` has the output, in the reference's shape."""
        name = self.outputs[0]
        return name in values and values[name].shape == expected[name].shape

    def predictions(self, values: Tensors) -> list[Any]:
        """Returns the batch's rows."""
        return list(np.atleast_1d(values[self.outputs[0]]))

    def effect(self, output: str, values: Tensors, expected: Tensors, allowed: Tensors) -> Effect:
        """Returns what `compare` finds. An output of another shape has changed throughout."""
        got = values[output]
        want = expected[output]
        if got.shape != want.shape:
            summary = f"The shape is {shape_text(got.shape)}, not {shape_text(want.shape)}."
            return Effect(output, self.name, summary, want.size, want.size)
        return self.compare(got, want, allowed.get(output))

    def harm(self, values: Tensors, expected: Tensors, is_stated: bool) -> str | None:
        """Returns what `harm_between` finds. Another shape is always harm."""
        got = values[self.outputs[0]]
        want = expected[self.outputs[0]]
        if got.shape != want.shape:
            return f"The output's shape is {shape_text(got.shape)}, and has to be {shape_text(want.shape)}."
        return self.harm_between(got, want, is_stated)

    def changes(self, values: Tensors, expected: Tensors) -> Counter[str]:
        """Returns how many elements change, and of how many."""
        effect = self.effect(self.outputs[0], values, expected, {})
        return Counter(changed=effect.changed, total=effect.total)

    def describe(self, changes: Counter[str]) -> str:
        """Returns a clause such as "3 of 40 pixels change class"."""
        count = f"{changes['changed']:,} of" if changes["changed"] else "none of the"
        return f"{count} {changes['total']:,} {self.change_of(changes['changed'])}"

    def change_of(self, count: int) -> str:
        """Returns `change`, with its verb in the singular for a count of one."""
        if count != 1:
            return self.change
        noun, verb, *rest = self.change.replace("their", "its").split()
        return " ".join([noun, f"{verb}s", *rest])

    @staticmethod
    @abstractmethod
    def can_read(array: np.ndarray) -> bool:
        """Returns whether the shape allows this reading at all."""

    @staticmethod
    @abstractmethod
    def recognises(array: np.ndarray) -> bool:
        """Returns whether to read the array so although the user has not asked for it."""

    @abstractmethod
    def compare(self, values: np.ndarray, expected: np.ndarray, allowed: np.ndarray | None) -> Effect:
        """Returns the effect, for arrays of one shape."""

    @abstractmethod
    def harm_between(self, values: np.ndarray, expected: np.ndarray, is_stated: bool) -> str | None:
        """Returns what `Task.harm` does, for arrays of one shape."""


def are_probabilities(array: np.ndarray) -> bool:
    """Returns whether the array holds floats from 0 to 1."""
    return is_float(array) and bool(np.all((array >= 0) & (array <= 1)))


def is_whole(array: np.ndarray) -> bool:
    """Returns whether the array holds whole numbers, in whatever type."""
    return not is_float(array) or bool(np.all(array == np.rint(array)))


def has_word(name: str, *words: str) -> bool:
    """Returns whether an output's name holds any of the words."""
    return any(word in name.lower() for word in words)


def cut_for(scores: np.ndarray, threshold: float | None) -> float:
    """Returns where to cut these scores. A threshold between 0 and 1 is a probability, also where they are logits."""
    threshold = 0.5 if threshold is None else threshold
    is_logit = is_float(scores) and 0 < threshold < 1 and not are_probabilities(scores)
    return math.log(threshold / (1 - threshold)) if is_logit else threshold
