"""Removes the Q/DQ pairs that cost most, until the model meets the user's target against its float self."""

from collections.abc import Iterator

from trtlab.fix.problem import Candidate, Problem
from trtlab.fix.quantization import pair_costs, without_pairs
from trtlab.runners.cpu.reference import Interpreter
from trtlab.tasks import target

_MOST_CANDIDATES = 4


def propose(problem: Problem) -> Iterator[Candidate]:
    """The fewest pairs first."""
    graph, case = problem.build.graph, problem.subject.case
    if problem.cause != "quantization" or not case.target:
        return
    costliest = list(pair_costs(graph, problem.feeds))
    plain = without_pairs(graph, costliest)
    expected, offered = Interpreter(plain).run(problem.feeds), 0
    for count in range(1, len(costliest) + 1):
        changed = without_pairs(graph, costliest[:count])
        if target.meets(case.target, Interpreter(changed).run(problem.feeds), expected, case.task):
            words = f"Remove the {count} costliest of {len(costliest)} Q/DQ pairs."
            yield Candidate(words, changed, reference=plain, fp32_nodes=costliest[:count])
            if (offered := offered + 1) == _MOST_CANDIDATES:
                return
