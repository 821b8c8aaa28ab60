"""Keeps nodes in FP32 where only real engines can tell which, as for a kernel that is wrong in half precision."""

from __future__ import annotations

import shlex
from collections.abc import Container, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace

import onnx_ir as ir

from trtlab.base.number_formats import FORMATS
from trtlab.diagnose.precision.widening import mixed
from trtlab.diagnose.search.minimize import minimize
from trtlab.errors import InputError
from trtlab.fix.problem import Candidate, Problem
from trtlab.fix.verify import holds
from trtlab.graph import provenance, walk
from trtlab.graph.blocks import Blocks
from trtlab.graph.retype import is_half
from trtlab.numerics import number_range
from trtlab.numerics.emulation import GraphFacts
from trtlab.numerics.noise import PRODUCTS
from trtlab.targets.precision import keeping_in_fp32
from trtlab.targets.runner import BuildOptions, EngineFailure

# Builds that are held back from the search, to verify with.
_RESERVE = 8
_NAMED_OPERATORS = 6
_NAMED_MODULES = 8
_BY_CHANCE = "They are not the culprits, so they may help only by changing what the builder fuses."


def propose(problem: Problem) -> Iterator[Candidate]:
    """Yields the smallest set that gives a right engine, and then wider ones."""
    if not (problem.live and can_mix(problem)):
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
            candidate = in_fp32(problem, names)
            if problem.culprits and set(names).isdisjoint(problem.culprits):
                candidate = replace(candidate, summary=f"{candidate.summary} {_BY_CHANCE}")
            yield candidate


def can_mix(problem: Problem) -> bool:
    """Returns whether keeping some nodes in FP32 is possible, and could help."""
    build = problem.build
    plain = problem.evidence.plain_fp32
    is_of_engine = problem.stage == "tensorrt" or problem.is_of_format
    if not is_of_engine or build.facts.precision == "fp32" or problem.reference.is_torch:
        return False
    if build.numerics.int8 and build.numerics.typing == "strong":  # converting the model anew would drop its pairs
        return False
    # An operator that is wrong in FP32 too needs a rewrite, and no choice of precision helps.
    return not (plain and plain.state in ("outside", "failed"))


def in_fp32(
    problem: Problem,
    names: Sequence[str],
    source: ir.Model | None = None,
    said: Sequence[str] = (),
    settled: Container[str | None] = (),
) -> Candidate:
    """Returns the candidate that keeps the named nodes in FP32: by Casts, or under weak typing by constraints.

    `source` is a changed copy of the model to start from, and `said` are the sentences that tell those changes.
    The lines for PyTorch leave out the modules that those changes have `settled`.
    """
    source = source or problem.model.graph
    nodes = [node for node in source.graph if node.name in names]
    kept = [walk.name_of(node) for node in nodes]
    graph, options = _to_build(problem, source, kept)
    flags = _flags(options)
    sentences = list(said)
    if nodes:
        sentences.append(f"{_count(source, nodes)}{', by precision constraints' if flags else ''}.")
    summary = " ".join(sentences)
    steps = [node for node in nodes if provenance.module_of(node) not in settled]
    pytorch = _in_pytorch(source, steps, problem.build.facts.precision)
    if flags:
        return Candidate(summary, options=options, pytorch=pytorch, fp32_nodes=kept, trtexec=flags, label="mixed")
    return Candidate(summary, graph, pytorch=pytorch, fp32_nodes=kept, label="mixed")


def with_range_fixed(problem: Problem, candidate: Candidate) -> Candidate:
    """Returns `candidate`, with the nodes that overflow kept in FP32 if the model has that fault too."""
    finding = problem.diagnosis.finding
    if not finding or not any(culprit.cause == "range" for culprit in finding.culprits):
        return candidate
    graph = candidate.graph or problem.build.graph
    names = _range_region(problem, GraphFacts.of(graph, problem.build.numerics))
    if not names:
        return candidate
    graph, options = keeping_in_fp32(graph, problem.build.options, names)
    summary = f"{candidate.summary} Keep {len(names)} nodes in FP32."
    return replace(candidate, summary=summary, graph=graph, options=options, fp32_nodes=names, trtexec=_flags(options))


def _flags(options: BuildOptions) -> str | None:
    return shlex.join(options.flags.precision_words()) if options.numerics.typing == "weak" else None


def _range_region(problem: Problem, facts: GraphFacts) -> list[str]:
    """Returns the half-precision culprits, and the nodes that their results reach while out of range."""
    found = number_range.excursions(facts, problem.feeds)
    sources = [node for node in facts.engine.model.graph if node.name in problem.culprits and is_half(node)]
    return number_range.region(facts, sources, found)


def _to_build(problem: Problem, source: ir.Model, names: list[str]) -> tuple[ir.Model, BuildOptions]:
    build = problem.build
    if build.numerics.typing == "weak":
        return keeping_in_fp32(build.graph, build.options, names)
    return mixed(source, build.numerics.format, names), build.options


def _works(problem: Problem, names: list[str]) -> bool:
    """Returns whether the searched input comes out right in an engine with those nodes in FP32."""
    with suppress(EngineFailure, InputError):
        graph, options = _to_build(problem, problem.model.graph, names)
        facts = GraphFacts.of(graph, options.numerics, problem.model.graph)
        with closing(problem.engine_of(graph, options)) as engine:
            return holds(problem, facts, engine.run, [problem.feeds])
    return False


def _with_neighbours(graph: ir.Model, names: list[str], among: list[str]) -> list[str]:
    nodes = [node for node in graph.graph if node.name in names]
    near = {other.name for node in nodes for other in [*node.predecessors(), *node.successors()]}
    return [name for name in among if name in near or name in names]


def _count(source: ir.Model, nodes: Sequence[ir.Node]) -> str:
    operators = list(dict.fromkeys(node.op_type for node in nodes))[:_NAMED_OPERATORS]
    words = f"Keep {len(nodes)} of {len(source.graph)} nodes in FP32 ({', '.join(operators)})"
    products = sum(node.op_type in PRODUCTS for node in source.graph)
    wide = sum(node.op_type in PRODUCTS for node in nodes)
    return f"{words}, with {wide or 'none'} of the {products} products among them" if products > 1 else words


def _in_pytorch(source: ir.Model, nodes: Sequence[ir.Node], precision: str) -> str | None:
    """Returns the lines that keep those nodes of `source` in FP32 in PyTorch, or None if there are no nodes."""
    if not nodes:
        return None
    modules = Blocks(source.graph).modules_of(nodes)
    where = f"  # in {', '.join(modules[:_NAMED_MODULES])}" if modules else ""
    more = f" and {len(modules) - _NAMED_MODULES} more" if len(modules) > _NAMED_MODULES else ""
    back = f"y = y.to(torch.{FORMATS[precision].numpy})  # only where the next step is none of these"
    return f"y = step(x.float()){where}{more}\n{back}"
