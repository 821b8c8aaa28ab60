"""Builds the same graph another way."""

from collections.abc import Iterator
from dataclasses import replace

from trtlab.fix.problem import Candidate, Problem
from trtlab.graph.cut import with_static_inputs

_WORKSPACES_MIB = (16384, 16)


def propose(problem: Problem) -> Iterator[Candidate]:
    """Other optimisation levels and workspaces, and a static engine."""
    subject = problem.subject
    if problem.stage != "tensorrt" or not problem.live:
        return
    options = problem.build.options
    for level in {0, 5} - {options.optimization_level} if problem.build.traits.has_levels else ():
        words = f"Build at optimisation level {level}."
        yield Candidate(
            words, options=replace(options, optimization_level=level), settings={"optimization_level": level}
        )
    for size in _WORKSPACES_MIB:
        words = f"Build with a workspace of {size} MiB."
        yield Candidate(words, options=replace(options, workspace=size), settings={"workspace": size})
    if subject.is_dynamic:
        static = with_static_inputs(problem.build.graph, problem.feeds)
        yield Candidate("Build an engine for this one shape, with no dynamic axes.", static, static=True)
