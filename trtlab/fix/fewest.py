"""Finds, on the CPU, how few of a quantised model's layers have to stay in float for the user's target."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from trtlab.diagnose.minimize import minimize, shortest_prefix
from trtlab.fix.problem import Problem
from trtlab.judge.quantization import Quantization

_PRUNED = 12


def widening(problem: Problem, quantization: Quantization, always: Sequence[str] = ()) -> Iterator[list[str]]:
    """The fewest first, then twice as many each time, since an engine errs a little otherwise than emulated."""

    def meets(names: list[str]) -> bool:
        return quantization.meets_target([*always, *names])

    if is_enough := meets([]):
        yield list(always)
    if not problem.subject.case.target:
        return
    order = [name for group in quantization.ranked for name in group if name not in always]
    if not order or not meets(order):
        return
    first = order[:1] if is_enough else shortest_prefix(order, meets)
    yield [*always, *(minimize(first, meets) if len(first) <= _PRUNED else first)]
    count = len(first)
    while count < len(order):
        count *= 2
        yield [*always, *order[:count]]
