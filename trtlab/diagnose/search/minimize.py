"""Shrinks a list while some property of it holds."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

T = TypeVar("T")


def minimize(items: Sequence[T], holds: Callable[[list[T]], bool]) -> list[T]:
    """Delta debugging: `holds(items)` is taken as true, and no single item of the answer can be dropped.

    Later items are dropped first, so of two that would each serve, the earlier stays.
    """
    kept, size = list(items), len(items)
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
    """By bisection: a prefix for which `holds`, where one item fewer does not."""
    low, high = 0, len(items)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if holds(list(items[:middle])) else (middle, high)
    return list(items[:high])


def first_of(items: Sequence[T], is_among: Callable[[list[T]], bool]) -> int | None:
    """The place of the first item that is sought, from tests of stretches that double in length, and then halve.

    An early item is found without a look at the later ones.
    """
    low, high = 0, 1
    while low < len(items) and not is_among(list(items[low:high])):
        low, high = high, min(len(items), 2 * high + 1)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if is_among(list(items[low:middle])) else (middle, high)
    return low if low < len(items) else None
