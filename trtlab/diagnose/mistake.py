"""A mistake in calling code, in a form that can be replayed."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence, Set
from dataclasses import dataclass

import numpy as np

from trtlab.base.tensors import Tensors
from trtlab.case import Case

Change = Callable[[Tensors], Tensors]


@dataclass(frozen=True)
class Mistake:
    """`feed` turns the right inputs into what the network got; `undo` turns what was read into what it wrote."""

    id: str
    words: str
    python: str
    cpp: str
    feed: Change | None = None
    undo: Change | None = None
    # Common enough to be tried in pairs. Within a pair, the lower step happens first.
    step: int | None = None
    # Flags that make this the right way to read an image, if that is how the model was trained.
    flags: str | None = None
    # Other mistakes often give the same output, as anything that wipes the input out or mirrors the result does.
    look_alike: bool = False
    # A fault of the engine that gives the same output, so that no replay can tell the two apart.
    rival: str | None = None


@dataclass(frozen=True)
class ObservedRun:
    """What went in, what should have come out, and what the user recorded."""

    case: Case
    feeds: Tensors
    expected: Tensors
    observed: Tensors
    # The outputs that list what TopK, NMS or the like chose.
    listed: Set[str] = frozenset()

    def targets(
        self,
        suits: Callable[[np.ndarray], object] = lambda array: True,
        rank: int | None = None,
        dtype: str | None = None,
    ) -> Iterator[tuple[str, list[str]]]:
        """The suitable inputs all together, and then each alone, with words for them."""
        names = [name for name, array in self.feeds.items() if array.size > 1 and suits(array)]
        names = [n for n in names if rank in (None, self.feeds[n].ndim) and dtype in (None, self.feeds[n].dtype.name)]
        if names:
            yield (
                "the input" if len(self.feeds) == 1 else "the inputs" if len(names) > 1 else self._ordinal(names[0]),
                names,
            )
        if len(names) > 1:
            yield from ((self._ordinal(name), [name]) for name in names)

    def _ordinal(self, name: str) -> str:
        return f"input {list(self.feeds).index(name) + 1}"


def stated_normalisation(case: Case) -> tuple[Sequence[float], Sequence[float]] | None:
    """The case's mean and deviation, if it gives either."""
    return (case.image_mean or (0.0,), case.image_std or (1.0,)) if case.image_mean or case.image_std else None


def each(names: list[str], change: Callable[..., np.ndarray], *more: object) -> Change:
    """Applies `change(array, *more)` to the named tensors."""
    return lambda tensors: {name: change(array, *more) if name in names else array for name, array in tensors.items()}


def channel_axis(array: np.ndarray) -> int | None:
    """Where an image has its three or four colours."""
    candidates = (1, array.ndim - 1, 0) if array.ndim == 3 else (1, array.ndim - 1)
    return next((axis for axis in candidates if array.ndim >= 3 and array.shape[axis] in (3, 4)), None)


def into_buffer(data: np.ndarray, like: np.ndarray) -> np.ndarray:
    """What a tensor like `like` holds once the bytes of `data` are copied into its zeroed memory."""
    buffer = np.zeros(math.prod(like.shape) * like.itemsize, np.uint8)
    raw = np.ascontiguousarray(data).reshape(-1).view(np.uint8)[: buffer.size]
    buffer[: raw.size] = raw
    return buffer.view(like.dtype).reshape(like.shape)
