"""Finds the layers that cost most when they alone are quantised, without trying each of a large graph's."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from trtlab.base.progress import counted


class Cost(NamedTuple):
    """What is lost of the metric, and the outputs' relative error."""

    loss: float
    error: float


def costliest(names: Sequence[str], cost: Callable[[Sequence[str]], Cost], runs: int) -> dict[tuple[str, ...], Cost]:
    """The costliest first, in about `runs` calls of `cost`. With too few for all, the costliest group is halved."""
    size = 1 if len(names) <= runs else -(-len(names) // max(2, runs // 6))
    waiting = [tuple(names[start : start + size]) for start in range(0, len(names), size)]
    costs: dict[tuple[str, ...], Cost] = {}
    for _ in counted(range(len(names) if size == 1 else runs), "ranking the layers"):
        if not waiting:
            if not (groups := [group for group in costs if len(group) > 1]):
                break
            del costs[worst := max(groups, key=lambda group: sum(costs[group]))]
            waiting = [worst[: len(worst) // 2], worst[len(worst) // 2 :]]
        group = waiting.pop()
        costs[group] = cost(group)
    costs |= {group: cost(group) for group in waiting}
    return dict(sorted(costs.items(), key=lambda item: np.divide(item[1], len(item[0])).tolist(), reverse=True))
