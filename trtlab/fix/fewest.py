"""Finds, on the CPU, how few of a quantised model's layers have to stay in float for the user's goal."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from trtlab.diagnose.search.minimize import minimize, shortest_prefix
from trtlab.fix.problem import Problem
from trtlab.subject.quantization import Quantization

# A longer list would take too many emulated runs to thin out.
_MOST_THINNED = 12


def widening(problem: Problem, quantization: Quantization, always: Sequence[str] = ()) -> Iterator[list[str]]:
    """Yields growing sets of layers to keep in float, each of which includes those that are `always` kept.

    The smallest that meets the goal in emulation comes first. A real engine errs a little differently, so each
    further set is twice as large.
    """

    def meets(names: list[str]) -> bool:
        return quantization.meets_goal([*always, *names])

    is_enough = meets([])
    if is_enough:
        yield list(always)
    if is_enough and not problem.evidence.case.target:
        return
    order = [name for group in quantization.ranked for name in group if name not in always]
    if not order or not meets(order):
        return
    first = order[:1] if is_enough else shortest_prefix(order, meets)
    fewest = minimize(first, meets) if len(first) <= _MOST_THINNED else first
    yield [*always, *fewest]
    count = len(first)
    while count < len(order):
        count *= 2
        yield [*always, *order[:count]]
