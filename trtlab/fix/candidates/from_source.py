"""For a conversion that went wrong: the graph from before it."""

from collections.abc import Iterator
from contextlib import suppress

from trtlab.check import retrace
from trtlab.check.subject import converted
from trtlab.errors import ExportError
from trtlab.fix.problem import Candidate, Problem
from trtlab.graph import walk


def propose(problem: Problem) -> Iterator[Candidate]:
    """The source in the engine's precision. Not for a frozen trace, since a new one would freeze another branch."""
    subject, source = problem.subject, problem.subject.source
    if source is None or problem.stage != "conversion" or problem.cause == "baked-trace":
        return
    with suppress(ExportError):
        model = source.interpreter.model if source.interpreter else retrace.exported_on(subject, problem.feeds).model
        if [(s.name, s.dtype) for s in walk.input_specs(model)] != [(s.name, s.dtype) for s in subject.inputs]:
            problem.tried.append("Build from the source. Rejected: it takes other inputs than the deployed graph.")
            return
        graph = converted(model, problem.build.numerics)
        yield Candidate("Build from the source, without the conversion.", graph, reference=model)
