"""Which nodes of a half-precision graph need FP32's range, also on inputs that were not seen."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from trtlab import thresholds
from trtlab.diagnose.precision.origins import Origin, origins_of_range
from trtlab.diagnose.precision.overflow import harmful_origins
from trtlab.diagnose.precision.widening import Widening, mixed
from trtlab.fix.problem import Problem
from trtlab.graph import walk
from trtlab.graph.blocks import Blocks
from trtlab.numerics import number_range
from trtlab.numerics.emulation import GraphFacts
from trtlab.numerics.noise import PRODUCTS


@dataclass(frozen=True)
class RangeNeeds:
    """What half precision cannot hold."""

    # The names of the nodes that need FP32, in the order of the graph.
    wide: list[str]
    # The largest result to expect of each of them at which an overflow begins.
    peaks: dict[str, float]


def range_needs(problem: Problem, widening: Widening) -> RangeNeeds:
    """Returns the needs of the problem's input, and of inputs that are somewhat larger.

    An overflow that begins in several blocks begins in others on another input, so it is provided for in all.
    """
    graph = widening.graph
    facts = problem.build.facts
    if graph is not problem.model.graph:
        facts = GraphFacts(mixed(graph, widening.format, ()), problem.model.graph)
    headroom = thresholds.RANGE_HEADROOM
    found = number_range.excursions(facts, problem.feeds, headroom)
    losses = number_range.Losses(facts, problem.feeds, headroom)
    harmful = harmful_origins(losses, problem.evidence.trial.band, origins_of_range(graph, found))
    by_node = Blocks(graph.graph).counterparts()
    counterparts = {walk.name_of(node): list(map(walk.name_of, others)) for node, others in by_node.items()}

    wide: set[str] = set()
    peaks: dict[str, float] = {}
    for origin in harmful:
        region = number_range.region(facts, [item.node for item in origin.excursions], found)
        others = counterparts if len(origin.blocks) > 1 else {}
        wide.update(other for name in region for other in others.get(name, [name]))
        peaks |= _peaks(origin, others)
    return RangeNeeds(_without_gaps(widening.narrow_nodes(), wide), peaks)


def _peaks(origin: Origin, counterparts: Mapping[str, Sequence[str]]) -> dict[str, float]:
    """Returns the peak of each node at which the origin overflows. Counterparts share the largest of theirs."""
    peaks: dict[str, float] = {}
    for item in origin.excursions:
        if item.loss == "overflow" and not item.origins:
            name = walk.name_of(item.node)
            for other in counterparts.get(name, [name]):
                peaks[other] = max(item.peak, peaks.get(other, 0))
    return peaks


def _without_gaps(narrow: Sequence[ir.Node], names: Collection[str]) -> list[str]:
    """Returns the named nodes, and each cheap one between two of them, which would only add two Casts."""
    wide = {node for node in narrow if node.name in names}
    for node in narrow:
        is_between = not wide.isdisjoint(node.predecessors()) and wide.issuperset(node.successors())
        if is_between and node.successors() and node.op_type not in PRODUCTS:
            wide.add(node)
    return [walk.name_of(node) for node in narrow if node in wide]
