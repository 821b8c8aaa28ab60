"""A mistake in calling code, in a form that can be replayed."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence, Set
from dataclasses import dataclass, field

import numpy as np

from trtlab.base.tensors import Tensors
from trtlab.case import Case
from trtlab.diagnose.caller.mistakes.input_origin import Origin, origin_of

Change = Callable[[Tensors], Tensors]
# The steps of a pipeline, in their order.
GEOMETRY, CHANNELS, SCALE, LAYOUT, TYPE, BINDING, READING = range(7)


@dataclass(frozen=True)
class Family:
    """Mistakes that differ only in a few numbers, which can be fitted."""

    # The numbers that a fit starts from, and the mistake that any numbers stand for.
    start: Callable[[], np.ndarray]
    make: Callable[[np.ndarray], Mistake]
    # The `feed` of what `make` gives, where that is much quicker than finding the words too.
    feed: Callable[[np.ndarray], Change] | None = None


@dataclass(frozen=True)
class Mistake:
    """One mistake in preparing the input, which has a `feed`, or in reading the output, which has an `undo`."""

    # The cause that it is reported as, what went wrong, and the correction in each language.
    id: str
    words: str
    python: str
    cpp: str
    # Turns the right inputs into what the network got.
    feed: Change | None = None
    # Turns what the user read into what the network wrote.
    undo: Change | None = None
    # Where in the pipeline it happens. Mistakes of different steps can be replayed together.
    step: int = BINDING
    # Flags that make this the right way to read an image, if that is how the model was trained.
    flags: str | None = None
    # Other mistakes often give the same output, as anything that wipes the input out or mirrors the result does.
    look_alike: bool = False
    # A fault of the engine that gives the same output, so that no replay can tell the two apart.
    rival: str | None = None
    # A common one is tried first, and together with others. A rare one is tried last, if the model is small.
    is_common: bool = False
    rare: bool = False
    # Gives similar mistakes, which are tried if this one comes close.
    nearby: Callable[[], Iterator[Mistake]] | None = None
    # Its kind of geometry, which `nearby` does not lead out of.
    frame: str = ""
    family: Family | None = None
    # How many of its numbers were fitted to the wrong output.
    freedom: int = 0
    # It works on the tensor for want of the photograph, so it can only come close, and is never a proof.
    is_imitation: bool = False

    @property
    def inputs(self) -> tuple[str, ...]:
        """The names of the inputs that it changes. Empty if it mixes inputs, or changes none."""
        return self.feed.names if isinstance(self.feed, _Each) else ()


@dataclass(frozen=True)
class ObservedRun:
    """What went in, what should have come out, and what the user recorded."""

    case: Case
    feeds: Tensors
    expected: Tensors
    observed: Tensors
    # The outputs that list what TopK, NMS or the like chose, and those that are outside their band.
    listed: Set[str] = frozenset()
    wrong: Set[str] = frozenset()
    # The sample's image file, as RGBA.
    photo: np.ndarray | None = None
    _origins: dict[str, Origin] = field(default_factory=dict)

    def origin(self, name: str) -> Origin:
        """Returns what is known of how the named input was made."""
        if name not in self._origins:
            self._origins[name] = origin_of(self.feeds[name], self.photo, self.case)
        return self._origins[name]

    @property
    def guessed_values(self) -> bool:
        """Whether trtlab read an image and was not told how to normalise it."""
        case = self.case
        return self.photo is not None and not (case.preprocess or case.image_mean or case.image_std)

    def misread(self, suits: Callable[[str], object]) -> list[str]:
        """Returns the names of the wrong outputs that `suits` accepts. One reading is tried on all at once."""
        return [name for name in self.observed if name in self.wrong and suits(name)]

    def undoing(self, names: Sequence[str], change: Callable[..., np.ndarray], *more: object) -> Change:
        """Returns an `undo` that applies `change(recorded, right, *more)` to the named outputs."""
        return lambda outputs: outputs | {name: change(outputs[name], self.expected[name], *more) for name in names}

    def targets(
        self,
        suits: Callable[[np.ndarray], object] = lambda array: True,
        rank: int | None = None,
        dtype: str | None = None,
    ) -> Iterator[tuple[str, list[str]]]:
        """Yields the inputs that a mistake may have hit, as words and names: all that suit, and then each alone."""
        names = []
        for name, array in self.feeds.items():
            if array.size > 1 and suits(array) and rank in (None, array.ndim) and dtype in (None, array.dtype.name):
                names.append(name)
        if len(self.feeds) == len(names) == 1:
            yield "the input", names
            return
        if len(names) > 1:
            yield "the inputs", names
        for name in names:
            yield f"input {list(self.feeds).index(name) + 1}", [name]


@dataclass(frozen=True)
class _Each:
    names: tuple[str, ...]
    change: Callable[[np.ndarray], np.ndarray]

    def __call__(self, tensors: Tensors) -> Tensors:
        return tensors | {name: self.change(tensors[name]) for name in self.names}


def each(names: Sequence[str], change: Callable[..., np.ndarray], *more: object) -> Change:
    """Returns a change that applies `change(array, *more)` to the named tensors."""
    return _Each(tuple(names), lambda array: change(array, *more))


def channel_axis(array: np.ndarray) -> int | None:
    """Returns the axis of an image's three or four colours, or None if the array has none."""
    candidates = (1, array.ndim - 1, 0) if array.ndim == 3 else (1, array.ndim - 1)
    return next((axis for axis in candidates if array.ndim >= 3 and array.shape[axis] in (3, 4)), None)


def white_of(array: np.ndarray) -> int:
    """Returns the value of a white pixel, 255 or 1, to judge by the array's range."""
    return 255 if array.max() > 16 else 1


def into_buffer(data: np.ndarray, like: np.ndarray) -> np.ndarray:
    """Returns what a tensor like `like` holds once the bytes of `data` are copied into its zeroed memory."""
    buffer = np.zeros(math.prod(like.shape) * like.itemsize, np.uint8)
    raw = np.ascontiguousarray(data).reshape(-1).view(np.uint8)[: buffer.size]
    buffer[: raw.size] = raw
    return buffer.view(like.dtype).reshape(like.shape)
