"""Fits the scales of a graph's Q/DQ pairs to the user's inputs, so that the fixed model is still quantised."""

from __future__ import annotations

from collections.abc import Iterator

from trtlab.base.tensors import Tensors, finite
from trtlab.cpu.interpreter import Interpreter
from trtlab.fix.problem import Candidate, Problem
from trtlab.graph import walk
from trtlab.numerics.quantize import qdq
from trtlab.subject.quantization import ByPairs
from trtlab.tasks.harm import harm_of


def propose(problem: Problem) -> Iterator[Candidate]:
    """Yields the graph with each activation's scale set by min-max, if that keeps the answer in emulation."""
    pairs = problem.pairs_at_fault
    if pairs is None:
        return
    samples = [pairs.evaluator.dataset.samples[index] for index in range(pairs.evaluator.samples)]
    ranges = _ranges(pairs, samples)
    if not ranges:
        return
    graph = qdq.with_ranges(pairs.graph, ranges)
    run = Interpreter(graph).run
    words = (
        f"Requantise: set the scales of {len(ranges)} of {len(pairs.units)} Q/DQ pairs from these inputs, by min-max."
    )
    in_float = pairs.evaluator.reference.run
    goal = problem.evidence.case.target
    is_harmed = any(harm_of(run(feeds), in_float(feeds), problem.dataset.reading, goal) for feeds in samples)
    if is_harmed or not pairs.evaluator.reaches(run):
        problem.tried.append(f"{words} Rejected: in emulation it still changes the answer.")
        return
    yield Candidate(words, graph, reference=pairs.plain, emulation=run)


def _ranges(pairs: ByPairs, samples: list[Tensors]) -> dict[str, tuple[float, float]]:
    """Returns the lowest and highest value that each activation's pair is given in float, by the pair's name."""
    activations = walk.data_dependent(pairs.graph.graph)
    tensors = {}
    for name, quantizer in qdq.pairs_in(pairs.graph).items():
        value = quantizer.inputs[0]
        if value and value.name in activations and qdq.can_rescale(quantizer):
            tensors[name] = walk.name_of(value)
    if not tensors:
        return {}
    ranges = dict.fromkeys(tensors, (0.0, 0.0))
    for feeds in samples:
        values = pairs.evaluator.reference.run(feeds, list(dict.fromkeys(tensors.values())))
        for name, (low, high) in ranges.items():
            array = finite(values[tensors[name]])
            ranges[name] = float(array.min(initial=low)), float(array.max(initial=high))
    return ranges
