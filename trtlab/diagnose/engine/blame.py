"""Turns the smallest failing pieces into culprits and a cause."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import onnx_ir as ir

from trtlab import thresholds
from trtlab.base.tensors import total_bytes
from trtlab.cpu.interpreter import Compute, Interpreter
from trtlab.cpu.kernels import Kernel
from trtlab.diagnose.engine.variants import variants_of
from trtlab.diagnose.evidence import Evidence
from trtlab.diagnose.search.narrowing import Fault
from trtlab.diagnose.search.probe import BudgetSpent, Outcome, Piece, Prober
from trtlab.errors import NoReference
from trtlab.graph import walk
from trtlab.graph.edit import replace_nodes
from trtlab.graph.retype import retype
from trtlab.numerics import number_range, replay
from trtlab.numerics.band import Band
from trtlab.numerics.emulation import GraphFacts
from trtlab.numerics.pattern import pattern_of
from trtlab.result import Cause, Culprit, Finding

_FAILURES = {
    "unsupported": ("unsupported", "{engine}'s parser refuses {ops}"),
    "build": ("unsupported", "{engine} cannot build {ops}"),
    "run": ("crash", "{engine} builds {ops} but fails to run it"),
    "crash": ("crash", "{engine} kills the process at {ops}"),
    "hang": ("hang", "{engine} hangs at {ops}"),
}
_MOST_NAMED = 8
_MOST_FAULTS = 24
_SLOW_REFERENCE_BYTES = 2**16


def blame(evidence: Evidence, prober: Prober, faults: Sequence[Fault]) -> Finding | None:
    """Returns a finding with the cause of the first fault and the culprits of all, or None if there are no faults."""
    if not faults:
        return None
    explained = [(fault, *_explain(evidence, prober, fault)) for fault in faults[:_MOST_FAULTS]]
    # A graph that failed is reported for its failure, whatever else is wrong in it.
    explained.sort(key=lambda item: item[0].outcome.failure is None)
    first, *later = [cause for _, cause, _ in explained]
    others = [cause.summary for cause in later if cause.summary != first.summary]
    summary = first.summary
    alike = len(later) - len(others)
    if alike:
        summary += f" {alike} more of that kind go wrong too."
    for other in list(dict.fromkeys(others))[:2]:
        summary += f" Also: {other}"
    culprits = [culprit for _, _, some in explained for culprit in some]
    return Finding("tensorrt", replace(first, summary=summary), culprits)


def blame_so_far(evidence: Evidence, faults: Sequence[Fault]) -> Finding:
    """Returns the suspected finding of a search that is still under way, without further experiments."""
    nodes = [node for fault in faults for node in _without_constants(fault)]
    failure = faults[0].outcome.failure
    summary = f"The search had narrowed the fault to {_count(nodes)}: {_ops(nodes)}."
    cause = Cause(_FAILURES[failure.kind][0] if failure else "unknown", "suspected", summary)
    named = nodes if len(nodes) <= _MOST_NAMED or faults[0].minimal else []
    return Finding("tensorrt", cause, [evidence.culprit(node) for node in named[:_MOST_FAULTS]])


def computed_in_place(outcome: Outcome, node: ir.Node) -> str | None:
    """Returns the words for the variant of a lone node that gives what the engine gave, or None if none does."""
    piece = outcome.piece
    first = walk.operand(node, 0)
    operand = None if first is None else piece.feeds.get(walk.name_of(first))
    shape = None if operand is None else operand.shape
    for variant in variants_of(node, walk.opset(piece.model), shape):
        changed = replace_nodes(piece.model, [walk.name_of(node)], variant.rule)
        if not changed:
            continue
        band = Band.of(changed, piece.feeds, piece.options.numerics)
        if replay.recreates(band, outcome.outputs, piece.band.expected):
            return variant.words
    return None


def _explain(evidence: Evidence, prober: Prober, fault: Fault) -> tuple[Cause, list[Culprit]]:
    """Returns the cause of one fault, and its culprits."""
    outcome = fault.outcome
    nodes = _without_constants(fault)
    ops = _ops(nodes)
    engine = evidence.target.name
    pattern = computed = None
    if not fault.minimal:
        summary = f"The budget ran out with the fault narrowed to {_count(nodes)}: {ops}. Raise --budget."
        cause = Cause(_FAILURES[outcome.failure.kind][0] if outcome.failure else "unknown", "suspected", summary)
    elif outcome.failure:
        kind, words = _FAILURES[outcome.failure.kind]
        ending = " together." if len(nodes) > 1 else ", also on its own."
        cause = Cause(kind, "reproduced", words.format(engine=engine, ops=ops) + ending)
    elif magnitude := _out_of_range(prober, outcome):
        pattern = magnitude
        cause = Cause("range", "reproduced", f"{ops} leaves the range of half precision. {magnitude}")
    elif len(nodes) > 1:
        pattern = _pattern(outcome)
        summary = f"{engine} computes {ops} wrongly together, although each is right without the others."
        cause = Cause("fusion", "reproduced", summary)
    else:
        # Alike faults share the outcome of the first, whose piece ends in that one's node.
        own = [node for node in outcome.piece.model.graph if node.op_type == nodes[0].op_type][-1]
        pattern = _pattern(outcome)
        computed = computed_in_place(outcome, own)
        ending = f": it gives the result with {computed}." if computed else "."
        summary = f"{engine} computes {ops} wrongly, also on its own{ending}"
        if _specification_agrees(outcome):
            summary += " The onnx package's reference implementation does the same, unlike ONNX Runtime."
        cause = Cause("operator", "reproduced", summary)
    return cause, [evidence.culprit(n, cause=cause.id, pattern=pattern, computed=computed) for n in nodes[:_MOST_NAMED]]


def _without_constants(fault: Fault) -> list[ir.Node]:
    return [node for node in fault.nodes if node.op_type != "Constant"] or fault.nodes


def _ops(nodes: Sequence[ir.Node]) -> str:
    return ", ".join(node.op_type for node in nodes[:_MOST_NAMED]) + (" and more" if len(nodes) > _MOST_NAMED else "")


def _count(nodes: Sequence[ir.Node]) -> str:
    return "one node" if len(nodes) == 1 else f"{len(nodes)} nodes"


def _specification_agrees(outcome: Outcome) -> bool:
    """Returns whether the onnx package's reference implementation gives what the engine gave.

    Then the standard may be read two ways, or ONNX Runtime may be the one that is wrong.
    """
    piece = outcome.piece
    if total_bytes(piece.feeds) > _SLOW_REFERENCE_BYTES:
        return False

    def by_specification(node: ir.Node, arguments: list[Any], compute: Compute) -> list[Any]:
        return Kernel(node, piece.model.opset_imports).by_specification(arguments)

    with suppress(NoReference):
        second = Interpreter(piece.model).run(piece.feeds, hook=by_specification)
        gap = replay.distance(outcome.outputs, piece.band.expected)
        return replay.distance(outcome.outputs, second) < thresholds.SPECIFICATION_CLOSER * gap
    return False


def _pattern(outcome: Outcome) -> str:
    """Returns a sentence on where the worst output is wrong."""
    name = max(outcome.judgement.comparisons, key=lambda item: item.ratio).output
    band = outcome.piece.band
    return pattern_of(outcome.outputs[name], band.expected[name], band.allowed()[name])


def _out_of_range(prober: Prober, outcome: Outcome) -> str | None:
    """Returns a sentence on the values that leave half precision's range, or None if that is not the fault."""
    piece = outcome.piece
    facts = GraphFacts.of(piece.model, piece.options.numerics)
    if facts.precision == "fp32":
        return None
    found = number_range.excursions(facts, piece.feeds)
    if found and number_range.Losses(facts, piece.feeds).matter([item.node for item in found], piece.band):
        return max(found, key=lambda item: item.grave).words
    guess = _hidden_overflow(piece, facts)
    if guess:
        # No emulation can see inside a kernel, so the proof is that the piece is right in FP32.
        with suppress(BudgetSpent):
            wide = prober.run(Piece(retype(piece.model, "fp32"), piece.feeds, piece.options.plain()))
            return guess if wide.symptom is None else None
    return None


def _hidden_overflow(piece: Piece, facts: GraphFacts) -> str | None:
    """Returns a sentence on the first node that may overflow inside its kernel, or None if there is none."""
    size = max(array.size for array in piece.band.expected.values())
    # Under weak typing, only the emulated graph says which nodes are narrow.
    emulated = {node.name: node for node in facts.engine.model.graph}
    for node in piece.model.graph:
        operands = walk.reads(node)
        given = piece.feeds.get(walk.name_of(operands[0])) if operands else None
        if given is None:
            continue
        guess = number_range.hidden_overflow(emulated[node.name], given, size)
        if guess:
            return guess
    return None
