"""Removes the Q/DQ pairs that cost most, until the model meets the user's goal against the float graph."""

from collections.abc import Iterator

from trtlab.fix.fewest import widening
from trtlab.fix.problem import Candidate, Problem
from trtlab.numerics.quantize.qdq import without_pairs


def propose(problem: Problem) -> Iterator[Candidate]:
    """Yields the graph without more and more of its Q/DQ pairs."""
    pairs = problem.pairs_at_fault
    if pairs is None:
        return
    for names in filter(None, widening(problem, pairs)):
        words = f"Remove the {len(names)} costliest of {len(pairs.units)} Q/DQ pairs."
        yield Candidate(words, without_pairs(pairs.graph, names), reference=pairs.plain, fp32_nodes=names)
