"""Shrinks a list while some property of it holds."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

T = TypeVar("T")


def minimize(items: Sequence[T], holds: Callable[[list[T]], bool]) -> list[T]:
    """Returns a sublist for which `holds` is true, and from which no single item can be dropped.

    This is delta debugging. `holds(items)` is taken to be true. Later items are dropped first, so of two that
    would each serve, the earlier stays.
    """
    kept = list(items)
    size = len(items)
    while size > 1 and len(kept) > 1:
        size = (min(size, len(kept)) + 1) // 2
        end = len(kept)
        while end > 0:
            rest = kept[: max(0, end - size)] + kept[end:]
            if rest and holds(rest):
                kept = rest
            end -= size
    return kept


def shortest_prefix(items: Sequence[T], holds: Callable[[list[T]], bool]) -> list[T]:
    """Bisects for a prefix for which `holds` is true, and false with one item fewer. Returns that prefix."""
    low = 0
    high = len(items)
    while high - low > 1:
        middle = (low + high) // 2
        if holds(list(items[:middle])):
            high = middle
        else:
            low = middle
    return list(items[:high])


def first_of(items: Sequence[T], is_among: Callable[[list[T]], bool]) -> int | None:
    """Returns the index of the first item that is sought, or None. `is_among` says whether a slice has one.

    This is an exponential search, so an early item is found without a look at the later ones.
    """
    low = 0
    high = 1
    while low < len(items) and not is_among(list(items[low:high])):
        low = high
        high = min(len(items), 2 * high + 1)
    while high - low > 1:
        middle = (low + high) // 2
        if is_among(list(items[low:middle])):
            high = middle
        else:
            low = middle
    return low if low < len(items) else None
