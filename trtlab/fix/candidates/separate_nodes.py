"""Keeps more and more nodes apart, for a wrong fusion that no single rewrite fixes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from contextlib import closing, suppress

import onnx_ir as ir

from trtlab.diagnose.search.minimize import minimize
from trtlab.fix.problem import Candidate, Problem
from trtlab.fix.rewrites import barrier
from trtlab.fix.rewrites.rewrite import Rewrite
from trtlab.graph import walk
from trtlab.graph.cut import with_outputs
from trtlab.targets.runner import EngineFailure

Change = Callable[[list[str]], ir.Model | None]
# Builds that are held back from narrowing a set down, to verify with.
_RESERVE = 6
# A larger graph would take too long to build with every node on its own.
_MOST_NODES = 100


def by_barriers(problem: Problem) -> Iterator[Candidate]:
    """Yields the graph with the fewest barriers that make the whole engine right."""
    for seed in _seeds(problem):
        for rewrite in barrier.REWRITES[1:]:  # the first may still be fused with its neighbours
            change = functools.partial(_with_barriers, problem, rewrite)
            for names in _working(problem, seed, change):
                yield Candidate(rewrite.words.format(op=_ops(problem, names)), change(names), pytorch=rewrite.pytorch)


def by_outputs(problem: Problem) -> Iterator[Candidate]:
    """Yields the graph with the fewest further outputs that make the engine right. The user has to bind those."""
    graph = problem.build.graph

    def change(names: list[str]) -> ir.Model | None:
        results = [node.outputs[0] for node in graph.graph if node.name in names]
        inner = [walk.name_of(value) for value in results if not value.is_graph_output()]
        return with_outputs(graph, inner) if inner else None

    for seed in _seeds(problem):
        for names in _working(problem, seed, change):
            words = f"Make the result of {_ops(problem, names)} an output, so that it is not fused, and bind a buffer."
            yield Candidate(words, change(names))


def _with_barriers(problem: Problem, rewrite: Rewrite, names: list[str]) -> ir.Model | None:
    return rewrite.apply(problem.build.graph, names, {})


def _seeds(problem: Problem) -> list[list[str]]:
    """Returns the sets of nodes to start from: the culprits with the nodes that feed them, and then all nodes."""
    if problem.stage != "tensorrt" or not problem.live or problem.cause not in ("fusion", "operator", "nondeterminism"):
        return []
    if problem.reference.is_torch:
        return []
    graph = problem.build.graph.graph
    data = walk.data_dependent(graph)
    computing = [node for node in graph if node.outputs[0].name in data]
    culprits = [node for node in computing if node.name in problem.culprits]
    near = {other for node in culprits for other in [node, *node.predecessors()]}
    seeds = [[node for node in computing if node in near]]
    if problem.cause != "operator" and len(seeds[0]) < len(computing) <= _MOST_NODES:
        seeds.append(computing)
    return [[walk.name_of(node) for node in seed] for seed in seeds if seed]


def _working(problem: Problem, seed: list[str], change: Change) -> list[list[str]]:
    """Returns the smallest subset of `seed` that works on the searched input, then all of it. Empty if none works."""

    def works(names: list[str]) -> bool:
        build = problem.evidence.searched_build  # without TF32, where its band would hide the fault
        changed = change(names)
        if changed is None:
            return False
        with suppress(EngineFailure), closing(problem.engine_of(changed, build.options)) as engine:
            return problem.reference.band(problem.feeds, build.numerics).judge(engine.run(problem.feeds)).inside
        return False

    if not works(seed):
        return []
    small = minimize(seed, lambda names: problem.has_builds_beyond(_RESERVE) and works(names))
    return [small, seed] if len(small) < len(seed) else [seed]


def _ops(problem: Problem, names: list[str]) -> str:
    ops = [node.op_type for node in problem.build.graph.graph if node.name in names]
    return ", ".join(ops) if len(ops) <= 3 else f"{len(ops)} nodes"
