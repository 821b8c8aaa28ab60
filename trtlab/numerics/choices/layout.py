"""Finds which elements of an output belong to which place of a chosen list, by changing the list."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from trtlab.base.tensors import Tensors, cast
from trtlab.errors import InputError, NoReference
from trtlab.numerics.choices.rivals import Field

_PROBES = 5


@dataclass(frozen=True)
class Layout:
    """An output's memory as the axes `outer`, lanes before, `middle`, places, lanes after, and `inner`."""

    outer: int
    before: int
    middle: int
    after: int
    inner: int

    @property
    def width(self) -> int:
        """How many elements belong to each place."""
        return self.outer * self.middle * self.inner

    def rows(self, array: np.ndarray) -> np.ndarray:
        """Returns an output's elements by lane, place and element."""
        lanes = self.before * self.after
        places = array.size // (lanes * self.width)
        split = array.reshape(self.outer, self.before, self.middle, places, self.after, self.inner)
        return split.transpose(1, 4, 3, 0, 2, 5).reshape(lanes, places, self.width)

    def restored(self, rows: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        """Returns rows in the output's own shape, which is the inverse of `rows`."""
        split = rows.reshape(self.before, self.after, rows.shape[1], self.outer, self.middle, self.inner)
        return split.transpose(3, 0, 4, 2, 1, 5).reshape(shape)


def layouts_of(
    run: Callable[[np.ndarray], Tensors], lanes: tuple[int, int], places: int, among: int
) -> dict[str, Layout]:
    """Returns the layouts of the outputs in which each place depends on nothing but what was picked for it.

    Args:
        run: Gives the outputs for picks by lane and place.
        lanes: How many lanes there are before the list's axis, and after it.
        places: The length of a list.
        among: How many candidates there are to pick from.
    """
    random = np.random.default_rng(0)
    count = math.prod(lanes)
    first = random.integers(among, size=(count, places))
    pool = [first, (first + random.integers(1, max(2, among), first.shape)) % among]
    pooled = [run(picked) for picked in pool]
    # Each probe deals the two lists' picks out anew, so a layout is right if its rows follow their picks.
    deals = [random.integers(2 * places, size=first.shape) for _ in range(_PROBES)]
    dealt = [run(np.take_along_axis(np.concatenate(pool, 1), deal, 1)) for deal in deals]

    def follows(name: str, layout: Layout) -> bool:
        rows = np.concatenate([layout.rows(cast(outputs[name], np.float64)) for outputs in pooled], 1)
        return all(
            np.allclose(layout.rows(seen[name]), np.take_along_axis(rows, deal[..., None], 1), 1e-5, 0, True)
            for deal, seen in zip(deals, dealt, strict=True)
        )

    found = {}
    for name, array in pooled[0].items():
        width, rest = divmod(array.size, first.size)
        if width and not rest and all(outputs[name].shape == array.shape for outputs in pooled + dealt):
            layout = next((item for item in _candidates(width, *lanes) if follows(name, item)), None)
            if layout:
                found[name] = layout
    return found


def places_shown(run: Callable[[np.ndarray], Tensors], field: Field) -> int | None:
    """Returns how many places the outputs keep if they drop the end of a list of all candidates, or else None."""
    picked = np.tile(np.arange(max(field.places, field.index.shape[1])) % field.among, (len(field.index), 1))
    with suppress(InputError, NoReference):  # the graph may insist on the list's length
        whole = run(picked)
        first = run(picked[:, :1])
        shown = max(array.size // max(1, first[name].size) for name, array in whole.items())
        if 1 < shown < picked.shape[1]:
            kept = run(picked[:, :shown])
            return shown if all(np.array_equal(kept[name], array) for name, array in whole.items()) else None
    return None


def _candidates(width: int, before: int, after: int) -> Iterator[Layout]:
    divisors = np.flatnonzero(width % np.arange(1, width + 1) == 0) + 1
    for outer in divisors.tolist():
        for middle in divisors.tolist() if before > 1 else [1]:
            if width % (outer * middle) == 0:
                yield Layout(outer, before, middle, after, width // (outer * middle))
