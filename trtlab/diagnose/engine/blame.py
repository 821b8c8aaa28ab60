"""Turns the smallest failing pieces into culprits and a cause."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import onnx_ir as ir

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
_MOST_NAMED, _MOST_FAULTS = 8, 24
_SLOW_REFERENCE_BYTES = 2**16


def blame(evidence: Evidence, prober: Prober, faults: Sequence[Fault]) -> Finding | None:
    """The cause of the first fault, and the culprits of all."""
    if not faults:
        return None
    explained = [_explain(evidence, prober, fault) for fault in faults[:_MOST_FAULTS]]
    # A graph that failed is reported for its failure, whatever else is wrong in it.
    failed = [c for c, fault in zip(explained, faults, strict=False) if fault.outcome.failure]
    explained = failed + [item for item in explained if item not in failed]
    first = explained[0][0]
    others = [cause.summary for cause, _ in explained[1:] if cause.summary != first.summary]
    alike = len(explained) - len(others) - 1
    summary = first.summary + (f" {alike} more of that kind go wrong too." if alike else "")
    summary += "".join(f" Also: {other}" for other in list(dict.fromkeys(others))[:2])
    return Finding("tensorrt", replace(first, summary=summary), [c for _, culprits in explained for c in culprits])


def blame_so_far(evidence: Evidence, faults: Sequence[Fault]) -> Finding:
    """What a search that is still under way can say, without further experiments."""
    nodes = [node for fault in faults for node in _without_constants(fault)]
    failure = faults[0].outcome.failure
    summary = f"The search had narrowed the fault to {_count(nodes)}: {_ops(nodes)}."
    cause = Cause(_FAILURES[failure.kind][0] if failure else "unknown", "suspected", summary)
    named = nodes if len(nodes) <= _MOST_NAMED or faults[0].minimal else []
    return Finding("tensorrt", cause, [evidence.culprit(node) for node in named[:_MOST_FAULTS]])


def computed_in_place(outcome: Outcome, node: ir.Node) -> str | None:
    """The variant of a lone node that gives what the engine gave."""
    piece = outcome.piece
    operand = piece.feeds.get(walk.name_of(node.inputs[0])) if node.inputs and node.inputs[0] is not None else None
    for variant in variants_of(node, walk.opset(piece.model), None if operand is None else operand.shape):
        changed = replace_nodes(piece.model, [walk.name_of(node)], variant.rule)
        if changed and replay.recreates(
            Band.of(changed, piece.feeds, piece.options.numerics), outcome.outputs, piece.band.expected
        ):
            return variant.words
    return None


def _explain(evidence: Evidence, prober: Prober, fault: Fault) -> tuple[Cause, list[Culprit]]:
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
        cause = Cause(
            kind,
            "reproduced",
            words.format(engine=engine, ops=ops) + (" together." if len(nodes) > 1 else ", also on its own."),
        )
    elif magnitude := _out_of_range(prober, outcome):
        pattern, cause = (
            magnitude,
            Cause("range", "reproduced", f"{ops} leaves the range of half precision. {magnitude}"),
        )
    elif len(nodes) > 1:
        pattern = _pattern(outcome)
        summary = f"{engine} computes {ops} wrongly together, although each is right without the others."
        cause = Cause("fusion", "reproduced", summary)
    else:
        # Alike faults share the outcome of the first, whose piece ends in that one's node.
        own = [node for node in outcome.piece.model.graph if node.op_type == nodes[0].op_type][-1]
        pattern, computed = _pattern(outcome), computed_in_place(outcome, own)
        summary = f"{engine} computes {ops} wrongly, also on its own" + (
            f": it gives the result with {computed}." if computed else "."
        )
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
    """A maintainer will ask: the standard may be read two ways, or ONNX Runtime may be the one that is wrong."""
    piece = outcome.piece
    if total_bytes(piece.feeds) > _SLOW_REFERENCE_BYTES:
        return False

    def by_specification(node: ir.Node, arguments: list[Any], compute: Compute) -> list[Any]:
        return Kernel(node, piece.model.opset_imports).by_specification(arguments)

    with suppress(NoReference):
        second = Interpreter(piece.model).run(piece.feeds, hook=by_specification)
        return replay.distance(outcome.outputs, second) < 0.05 * replay.distance(outcome.outputs, piece.band.expected)
    return False


def _pattern(outcome: Outcome) -> str:
    name = max(outcome.judgement.comparisons, key=lambda item: item.ratio).output
    band = outcome.piece.band
    return pattern_of(outcome.outputs[name], band.expected[name], band.allowed()[name])


def _out_of_range(prober: Prober, outcome: Outcome) -> str | None:
    piece = outcome.piece
    facts = GraphFacts.of(piece.model, piece.options.numerics)
    if facts.precision == "fp32":
        return None
    found = number_range.excursions(facts, piece.feeds)
    if found and number_range.matters(facts, piece.band, piece.feeds, [item.node for item in found]):
        return max(found, key=lambda item: item.grave).words
    size = max(array.size for array in piece.band.expected.values())
    operands = [
        (node, piece.feeds.get(walk.name_of(value))) for node in piece.model.graph for value in walk.reads(node)[:1]
    ]
    # Under weak typing, only the emulated graph says which nodes are narrow.
    narrow = {node.name: node for node in facts.engine.model.graph}
    guesses = (number_range.hidden_overflow(narrow[n.name], given, size) for n, given in operands if given is not None)
    if guess := next(filter(None, guesses), None):
        # No emulation can see inside a kernel, so the proof is that FP32 cures it.
        with suppress(BudgetSpent):
            wide = prober.run(Piece(retype(piece.model, "fp32"), piece.feeds, piece.options.plain()))
            return guess if wide.symptom is None else None
    return None
