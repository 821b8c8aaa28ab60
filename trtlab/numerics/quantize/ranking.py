"""Finds the layers that cost most when they alone are quantised, without trying each of a large graph's."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from trtlab.base.progress import counted

# The names of layers that are quantised together.
Group = tuple[str, ...]


class Cost(NamedTuple):
    """What is lost of the metric, and the outputs' relative error."""

    loss: float
    error: float


def costliest(names: Sequence[str], cost: Callable[[Sequence[str]], Cost], runs: int) -> dict[Group, Cost]:
    """Returns groups of layers and what each costs, the costliest for its size first.

    It calls `cost` about `runs` times. With enough runs each layer is a group. Otherwise the groups start large, and
    the costliest is halved in turn.
    """
    size = 1 if len(names) <= runs else math.ceil(len(names) / max(2, runs // 6))
    waiting = [tuple(names[start : start + size]) for start in range(0, len(names), size)]
    costs: dict[Group, Cost] = {}
    for _ in counted(range(min(len(names), runs)), "ranking the layers"):
        if not waiting:
            worst = max((group for group in costs if len(group) > 1), key=lambda group: sum(costs[group]), default=None)
            if worst is None:
                break
            del costs[worst]
            waiting = [worst[: len(worst) // 2], worst[len(worst) // 2 :]]
        group = waiting.pop()
        costs[group] = cost(group)
    costs |= {group: cost(group) for group in waiting}

    def for_each_layer(group: Group) -> Cost:
        return Cost(costs[group].loss / len(group), costs[group].error / len(group))

    return {group: costs[group] for group in sorted(costs, key=for_each_layer, reverse=True)}
