"""Builds from the source, where the conversion to the deployed graph went wrong."""

from collections.abc import Iterator
from contextlib import suppress

from trtlab.check.retrace import Tracer
from trtlab.errors import ExportError
from trtlab.fix.problem import Candidate, Problem
from trtlab.graph import walk
from trtlab.subject.model import converted


def propose(problem: Problem) -> Iterator[Candidate]:
    """Yields the source in the engine's precision, unless a trace is at fault: a new one would freeze as much."""
    source = problem.model.source
    if source is None or problem.stage != "conversion" or problem.cause == "baked-trace":
        return
    with suppress(ExportError):
        if source.interpreter:
            model = source.interpreter.model
        else:
            model = Tracer(problem.evidence.case, problem.model, problem.reference).export(problem.feeds).model
        source_inputs = [(spec.name, spec.dtype) for spec in walk.input_specs(model)]
        deployed_inputs = [(spec.name, spec.dtype) for spec in problem.model.inputs]
        if source_inputs != deployed_inputs:
            problem.tried.append("Build from the source. Rejected: it takes other inputs than the deployed graph.")
            return
        graph = converted(model, problem.build.numerics)
        summary = "Build from the source, without the conversion."
        if problem.model.adds_quantizer:
            summary += " That gives up the quantisation, and its speed."
        yield Candidate(summary, graph, reference=model)
