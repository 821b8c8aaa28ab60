"""For a conversion that went wrong: the graph from before it."""

from collections.abc import Iterator
from contextlib import suppress

from trtlab.check.retrace import Tracer
from trtlab.errors import ExportError
from trtlab.fix.problem import Candidate, Problem
from trtlab.graph import walk
from trtlab.subject.model import converted


def propose(problem: Problem) -> Iterator[Candidate]:
    """The source in the engine's precision. Not for a frozen trace, since a new one would freeze another branch."""
    source = problem.model.source
    if source is None or problem.stage != "conversion" or problem.cause == "baked-trace":
        return
    with suppress(ExportError):
        if source.interpreter:
            model = source.interpreter.model
        else:
            model = Tracer(problem.evidence.case, problem.model, problem.reference).export(problem.feeds).model
        if [(s.name, s.dtype) for s in walk.input_specs(model)] != [(s.name, s.dtype) for s in problem.model.inputs]:
            problem.tried.append("Build from the source. Rejected: it takes other inputs than the deployed graph.")
            return
        graph = converted(model, problem.build.numerics)
        yield Candidate("Build from the source, without the conversion.", graph, reference=model)
