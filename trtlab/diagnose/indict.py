"""Turns the smallest failing pieces into culprits and a cause."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from typing import Any

import onnx_ir as ir

from trtlab.compare.band import Band
from trtlab.compare.emulation import GraphFacts
from trtlab.compare.pattern import pattern_of
from trtlab.diagnose import number_range, replay
from trtlab.diagnose.evidence import Evidence
from trtlab.diagnose.probe import BudgetSpent, Outcome
from trtlab.diagnose.search import Fault
from trtlab.diagnose.variants import variants_of
from trtlab.errors import NoReference
from trtlab.graph import walk
from trtlab.graph.edit import rewrite
from trtlab.graph.retype import retype
from trtlab.result import Cause, Culprit, Finding
from trtlab.runners.kernels import Kernel
from trtlab.runners.reference import Compute, Interpreter
from trtlab.tensors import total_bytes

_FAILURES = {
    "unsupported": ("unsupported", "TensorRT's parser refuses {}"),
    "build": ("unsupported", "TensorRT cannot build {}"),
    "run": ("crash", "TensorRT builds {} but fails to run it"),
    "crash": ("crash", "TensorRT kills the process at {}"),
    "hang": ("hang", "TensorRT hangs at {}"),
}
_MOST_NAMED, _MOST_FAULTS = 8, 24
_SLOW_REFERENCE_BYTES = 2**16


def indict(evidence: Evidence) -> Finding | None:
    if not evidence.faults:
        return None
    charges = [_charge(evidence, fault) for fault in evidence.faults[:_MOST_FAULTS]]
    # A graph that failed is reported for its failure, whatever else is wrong in it.
    failed = [c for c, fault in zip(charges, evidence.faults, strict=False) if fault.outcome.failure]
    charges = failed + [charge for charge in charges if charge not in failed]
    first = charges[0][0]
    others = [cause.summary for cause, _ in charges[1:] if cause.summary != first.summary]
    alike = len(charges) - len(others) - 1
    summary = first.summary + f" {alike} more of that kind go wrong too." * bool(alike)
    summary += "".join(f" Also: {other}" for other in list(dict.fromkeys(others))[:2])
    return Finding("tensorrt", replace(first, summary=summary), [c for _, culprits in charges for c in culprits])


def computed_in_place(outcome: Outcome, node: ir.Node) -> str | None:
    """The variant of a lone node that gives what the engine gave."""
    piece = outcome.piece
    operand = piece.feeds.get(walk.name_of(node.inputs[0])) if node.inputs and node.inputs[0] is not None else None
    for variant in variants_of(node, walk.opset(piece.model), None if operand is None else operand.shape):
        changed = rewrite(piece.model, [walk.name_of(node)], variant.rule)
        if changed and replay.recreates(
            Band.of(changed, piece.feeds), outcome.outputs, piece.band.expected, piece.options.tf32
        ):
            return variant.words
    return None


def _charge(evidence: Evidence, fault: Fault) -> tuple[Cause, list[Culprit]]:
    outcome = fault.outcome
    nodes = [node for node in fault.nodes if node.op_type != "Constant"] or fault.nodes
    ops = ", ".join(node.op_type for node in nodes[:_MOST_NAMED]) + " and more" * (len(nodes) > _MOST_NAMED)
    pattern = computed = None
    if not fault.minimal:
        summary = f"The budget ran out with the fault narrowed to {len(nodes)} nodes: {ops}. Raise --budget."
        cause = Cause(_FAILURES[outcome.failure.kind][0] if outcome.failure else "unknown", "suspected", summary)
    elif outcome.failure:
        kind, words = _FAILURES[outcome.failure.kind]
        cause = Cause(
            kind, "reproduced", words.format(ops) + (" together." if len(nodes) > 1 else ", also on its own.")
        )
    elif magnitude := _out_of_range(evidence, outcome):
        pattern, cause = (
            magnitude,
            Cause("range", "reproduced", f"{ops} leaves the range of half precision. {magnitude}"),
        )
    elif len(nodes) > 1:
        pattern = _pattern(outcome)
        summary = f"TensorRT computes {ops} wrongly together, although each is right without the others."
        cause = Cause("fusion", "reproduced", summary)
    else:
        # Alike faults share the outcome of the first, whose piece holds that one's node.
        own = next(node for node in outcome.piece.model.graph if walk.signature(node) == walk.signature(nodes[0]))
        pattern, computed = _pattern(outcome), computed_in_place(outcome, own)
        summary = f"TensorRT computes {ops} wrongly, also on its own" + (
            f": it gives the result with {computed}." if computed else "."
        )
        if _specification_agrees(outcome):
            summary += " The onnx package's reference implementation does the same, unlike ONNX Runtime."
        cause = Cause("operator", "reproduced", summary)
    return cause, [evidence.culprit(n, cause=cause.id, pattern=pattern, computed=computed) for n in nodes[:_MOST_NAMED]]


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
    return pattern_of(outcome.outputs[name], band.expected[name], band.allowed(outcome.piece.options.tf32)[name])


def _out_of_range(evidence: Evidence, outcome: Outcome) -> str | None:
    piece = outcome.piece
    facts = GraphFacts(piece.model)
    if facts.precision == "fp32":
        return None
    found = number_range.excursions(facts, piece.feeds)
    if found and number_range.matters(facts, piece.band, piece.feeds, [item.node for item in found]):
        return max(found, key=lambda item: item.grave).words
    size = max(array.size for array in piece.band.expected.values())
    operands = [
        (node, piece.feeds.get(walk.name_of(value))) for node in piece.model.graph for value in walk.reads(node)[:1]
    ]
    guesses = (number_range.hidden_overflow(node, operand, size) for node, operand in operands if operand is not None)
    if (guess := next(filter(None, guesses), None)) and evidence.prober:
        # No emulation can see inside a kernel, so the proof is that FP32 cures it.
        with suppress(BudgetSpent):
            wide = evidence.prober.run(replace(piece, model=retype(piece.model, "fp32")))
            return guess if wide.symptom is None else None
    return None
