"""What every kind of final result can do."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol, Self

from trtlab.base.tensors import Tensors
from trtlab.feed.labels.placement import Place
from trtlab.feed.observed import Recorded
from trtlab.numerics.band import Band


class FinalResult(Protocol):
    """One sample's result as the user's program wrote it, with the way in which it is read."""

    def misfit(self, outputs: Tensors) -> float:
        """Returns how far it is from what these outputs would give, such as a count of pixels. Zero is a fit."""

    def judged(self, band: Band) -> Recorded:
        """Returns outputs that would give it, with their comparisons against the band's reference."""

    def is_telling(self, expected: Tensors) -> bool:
        """Returns whether it differs from the right result in so many ways that no guess fits it by chance."""

    def needs_photograph(self, expected: Tensors) -> bool:
        """Returns whether it may have been mapped back to a photograph, so that its place in the input matters."""

    def placed(self, place: Place) -> Self:
        """Returns the same result, of a program that put the photograph elsewhere in the input."""

    def mistakes(self, expected: Tensors) -> Iterator[LateMistake]:
        """Yields the mistakes after the engine that could have led to it."""


@dataclass(frozen=True)
class LateMistake:
    """A mistake between the engine's output and the final result."""

    words: str
    # The result, read as a program with this mistake writes it.
    result: FinalResult
    python: str
    cpp: str
    id: str = "postprocessing"
    # The flags that make it no mistake, where it may be the user's choice.
    flags: str | None = None
