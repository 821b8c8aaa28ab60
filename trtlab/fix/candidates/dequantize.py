"""Removes the Q/DQ pairs that cost most, until the model meets the user's goal against the float graph."""

from collections.abc import Iterator

from trtlab.fix.fewest import widening
from trtlab.fix.problem import Candidate, Problem
from trtlab.numerics.quantize.qdq import without_pairs
from trtlab.subject.quantization import ByPairs


def propose(problem: Problem) -> Iterator[Candidate]:
    """Yields the graph without more and more of its Q/DQ pairs."""
    pairs = problem.quantization
    if problem.cause not in ("quantization", "calibration") or not isinstance(pairs, ByPairs):
        return
    for names in filter(None, widening(problem, pairs)):
        words = f"Remove the {len(names)} costliest of {len(pairs.units)} Q/DQ pairs."
        yield Candidate(words, without_pairs(pairs.graph, names), reference=pairs.plain, fp32_nodes=names)
