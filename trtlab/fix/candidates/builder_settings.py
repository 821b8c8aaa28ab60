"""Builds the same graph another way."""

from collections.abc import Iterator
from dataclasses import replace

from trtlab.fix.problem import Candidate, Problem
from trtlab.graph.cut import with_static_inputs

_LEVELS = (0, 5)
_WORKSPACES_MIB = (16384, 16)


def propose(problem: Problem) -> Iterator[Candidate]:
    """Yields builds at other optimisation levels, with other workspaces, and with static shapes."""
    if problem.stage != "tensorrt" or not problem.live:
        return
    options = problem.build.options
    levels = [level for level in _LEVELS if level != options.optimization_level and problem.build.traits.has_levels]
    for level in levels:
        settings = {"optimization_level": level}
        words = f"Build at optimisation level {level}."
        yield Candidate(words, options=replace(options, optimization_level=level), settings=settings)
    for size in _WORKSPACES_MIB:
        words = f"Build with a workspace of {size} MiB."
        yield Candidate(words, options=replace(options, workspace=size), settings={"workspace": size})
    if problem.model.is_dynamic:
        static = with_static_inputs(problem.build.graph, problem.feeds)
        yield Candidate("Build an engine for this one shape, with no dynamic axes.", static, static=True)
