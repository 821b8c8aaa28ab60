"""Finds a small set of nodes to keep in FP32, so that a half-precision model is right or meets a target."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import replace

import onnx_ir as ir

from trtlab.base.tensors import Tensors
from trtlab.diagnose.search.minimize import minimize
from trtlab.errors import InputError
from trtlab.fix.problem import Candidate, Problem
from trtlab.fix.verify import holds
from trtlab.graph import provenance, walk
from trtlab.graph.retype import is_half, retype
from trtlab.numerics import number_range
from trtlab.numerics.emulation import GraphFacts
from trtlab.numerics.noise import Arithmetic
from trtlab.targets.precision import keeping_in_fp32
from trtlab.targets.runner import BuildOptions, EngineFailure

# Builds that are held back from the search, to verify with.
_RESERVE = 8


def propose(problem: Problem) -> Iterator[Candidate]:
    """The smallest set that works, and then wider ones."""
    if not _may_help(problem):
        return
    build = problem.build
    computed = build.facts.engine.model
    seeds = [_range_region(problem, build.facts)]
    if problem.cause not in ("operator", "fusion"):
        narrow = {node.name for node in computed.graph if is_half(node) and node.op_type != "Constant"}
        seeds.append([walk.name_of(node) for node in build.graph.graph if node.name in narrow])
    for seed in filter(None, seeds):
        if not _works(problem, seed):
            problem.tried.append(f"Keep {len(seed)} nodes in FP32. Rejected: the result is still not right.")
            continue
        small = minimize(seed, lambda names: problem.has_builds_beyond(_RESERVE) and _works(problem, names))
        # The smallest set for one input may be too tight for the next, so wider ones follow.
        by_size = {len(names): names for names in (small, _with_neighbours(computed, small, seed), seed)}
        for names in by_size.values():
            yield _candidate(problem, names)


def _may_help(problem: Problem) -> bool:
    build, plain = problem.build, problem.evidence.plain_fp32
    is_of_engine = problem.stage == "tensorrt" or (problem.stage, problem.cause) == ("conversion", "range")
    if not is_of_engine or build.facts.precision == "fp32" or problem.reference.is_torch:
        return False
    if build.numerics.int8 and build.numerics.typing == "strong":  # converting the model anew would drop its pairs
        return False
    if problem.cause == "operator" and not problem.live:  # the emulation does not have the operator's fault
        return False
    # An operator that is wrong in FP32 too needs a rewrite, and no choice of precision helps.
    return not (plain and plain.state in ("outside", "failed"))


def with_range_cured(problem: Problem, candidate: Candidate) -> Candidate:
    """Where the model also overflows, `candidate` with the nodes that do so kept in FP32."""
    finding = problem.diagnosis.finding
    if not finding or not any(culprit.cause == "range" for culprit in finding.culprits):
        return candidate
    graph, options = candidate.graph or problem.build.graph, problem.build.options
    if not (names := _range_region(problem, GraphFacts.of(graph, options.numerics))):
        return candidate
    graph, options = keeping_in_fp32(graph, options, names)
    summary = f"{candidate.summary} Keep {len(names)} nodes in FP32."
    return replace(candidate, summary=summary, graph=graph, options=options, fp32_nodes=names, trtexec=_flags(options))


def _flags(options: BuildOptions) -> str | None:
    return shlex.join(options.flags.precision_words()) if options.numerics.typing == "weak" else None


def _range_region(problem: Problem, facts: GraphFacts) -> list[str]:
    """The half-precision culprits, and the nodes whose values leave the format's range."""
    found = number_range.excursions(facts, problem.feeds)
    sources = [node for node in facts.engine.model.graph if node.name in problem.culprits and is_half(node)]
    return number_range.region(facts, sources, found)


def _mixed(problem: Problem, names: list[str]) -> ir.Model:
    """The graph that computes as the engine then should."""
    if problem.model.native.format != "fp32":
        return retype(problem.build.graph, "fp32", names)
    # Converted from the FP32 model, so that the kept nodes keep their FP32 weights too.
    others = {walk.name_of(node) for node in problem.model.graph.graph} - set(names)
    return retype(problem.model.graph, problem.build.numerics.format, others)


def _to_build(problem: Problem, names: list[str]) -> tuple[ir.Model, BuildOptions]:
    build = problem.build
    if build.numerics.typing == "weak":
        return keeping_in_fp32(build.graph, build.options, names)
    return _mixed(problem, names), build.options


def _works(problem: Problem, names: list[str]) -> bool:
    """Whether the searched input comes out right with those nodes in FP32: in an engine, or else in emulation."""
    with suppress(EngineFailure, InputError):
        if not problem.live:
            facts = GraphFacts(_mixed(problem, names), problem.model.graph)
            return holds(problem, facts, lambda feeds: _emulated(facts, feeds), [problem.feeds])
        graph, options = _to_build(problem, names)
        facts = GraphFacts.of(graph, options.numerics, problem.model.graph)
        with closing(problem.engine_of(graph, options)) as engine:
            return holds(problem, facts, engine.run, [problem.feeds])
    return False


def _emulated(facts: GraphFacts, feeds: Tensors) -> Tensors:
    narrow = [item.node for item in number_range.excursions(facts, feeds)]
    outputs = number_range.band_with(facts, feeds, narrow).emulation.draw(Arithmetic(halves=True), 0)
    if not outputs:
        raise InputError("The emulated engine fails.")
    return outputs


def _with_neighbours(graph: ir.Model, names: list[str], among: list[str]) -> list[str]:
    nodes = [node for node in graph.graph if node.name in names]
    near = {other.name for node in nodes for other in [*node.predecessors(), *node.successors()]}
    return [name for name in among if name in near or name in names]


def _candidate(problem: Problem, names: list[str]) -> Candidate:
    nodes = [node for node in problem.model.graph.graph if node.name in names]
    ops = ", ".join(list(dict.fromkeys(node.op_type for node in nodes))[:6])
    modules = list(dict.fromkeys(filter(None, map(provenance.module_of, nodes))))
    where = f"  # in {', '.join(modules[:4])}" if modules else ""
    graph, options = _to_build(problem, names)
    kept = [walk.name_of(node) for node in nodes]
    summary = f"Keep {len(nodes)} of {len(problem.model.graph.graph)} nodes in FP32 ({ops})"
    if flags := _flags(options):
        return Candidate(f"{summary}, by precision constraints.", options=options, fp32_nodes=kept, trtexec=flags)
    return Candidate(f"{summary}.", graph, pytorch=f"y = step(x.float()).to(x.dtype){where}", fp32_nodes=kept)
