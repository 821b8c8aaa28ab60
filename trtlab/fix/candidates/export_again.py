"""A last resort for a TensorRT fault: another export may spell the operator another way."""

from collections.abc import Iterator
from dataclasses import replace

from trtlab.fix.candidates.export_settings import other_exports
from trtlab.fix.problem import Candidate, Problem
from trtlab.subject.model import converted


def propose(problem: Problem) -> Iterator[Candidate]:
    """Yields the model as exported with other settings, in the engine's precision."""
    if problem.stage == "tensorrt" and problem.model.torch and problem.live:
        for candidate in other_exports(problem):
            assert candidate.graph is not None
            yield replace(candidate, graph=converted(candidate.graph, problem.build.numerics))
