"""FP16 or BF16 cannot hold a value, and that alone gives the wrong output."""

from __future__ import annotations

from contextlib import suppress

import onnx_ir as ir

from trtlab.compare.band import Band
from trtlab.compare.emulation import GraphEmulation, GraphFacts
from trtlab.diagnose import number_range, replay
from trtlab.diagnose.evidence import Evidence
from trtlab.diagnose.minimize import minimize
from trtlab.diagnose.number_range import Excursion
from trtlab.diagnose.probe import Prober
from trtlab.diagnose.search import Fault
from trtlab.graph.retype import retype
from trtlab.result import Cause, Finding, Proof
from trtlab.runners.contract import EngineFailure, run_once

BACKENDS = ("tensorrt", "engine-file", "observed")
ORDER = 30
_TRIED_ALONE = 12


def explain(evidence: Evidence) -> Finding | None:
    subject, trial = evidence.subject, evidence.trial
    live = evidence.link.backend == "tensorrt"
    if trial.failure or subject.torch_is_reference or (live and subject.facts.precision == "fp32"):
        return None
    # A deployment may run in FP16 although the case does not say so.
    assumed = subject.facts.precision == "fp32"
    facts = GraphFacts(retype(subject.graph, "fp16"), subject.graph) if assumed else subject.facts
    found = number_range.excursions(facts, trial.feeds)
    nodes = [item.node for item in found]
    if not found or not number_range.matters(facts, trial.band, trial.feeds, nodes):
        return None

    def recreates(some: list[ir.Node]) -> bool:
        band = number_range.band_with(facts, trial.feeds, some)
        return replay.recreates(band, trial.outputs, trial.band.expected, trial.tf32, trial.slack)

    # A fused kernel works in FP32 inside, so any of the losses may not happen.
    grave = [item.node for item in found if item.grave]
    guesses = [nodes, *([node] for node in grave[:_TRIED_ALONE])]
    proof: Proof = "reproduced"
    if guess := next(filter(recreates, guesses), None):
        guilty = minimize(guess, recreates)
        evidence.log("Emulating the format's range on the CPU recreates the wrong output.")
    else:
        evidence.log("Emulating the format's range on the CPU gives another wrong output than this one.")
        guilty, proof = _harmful(evidence, facts, nodes), "cured"
        if not live or not _is_cured_in_fp32(evidence, number_range.region(facts, guilty, found)):
            return None
    if live:
        _cut_out(evidence, number_range.region(facts, guilty, found))
    return _finding(evidence, [item for item in found if item.node in guilty], proof, assumed)


def _harmful(evidence: Evidence, facts: GraphFacts, nodes: list[ir.Node]) -> list[ir.Node]:
    """A source for each separate way in which the range spoils the output."""
    trial = evidence.trial
    guilty: list[ir.Node] = []

    def matters(some: list[ir.Node]) -> bool:
        return number_range.matters(facts, trial.band, trial.feeds, some)

    while nodes and len(guilty) < _TRIED_ALONE and matters(nodes):
        guilty += minimize(nodes, matters)
        nodes = [node for node in nodes if node not in guilty]
    return guilty


def _is_cured_in_fp32(evidence: Evidence, names: list[str]) -> bool:
    subject, trial = evidence.subject, evidence.trial
    mixed = retype(subject.engine_graph, "fp32", names)
    with suppress(EngineFailure):
        outputs = run_once(evidence.runner, mixed, subject.options, trial.feeds)
        right = Band(GraphEmulation(GraphFacts(mixed, subject.graph), trial.feeds)).judge(outputs, trial.tf32).inside
        evidence.log(f"With those {len(names)} nodes in FP32, the engine is {'right' if right else 'still wrong'}.")
        return right
    return False


def _cut_out(evidence: Evidence, names: list[str]) -> None:
    subject = evidence.subject
    prober = evidence.prober = Prober(
        evidence.runner, subject.engine_graph, evidence.trial.feeds, subject.options, subject.case.budget
    )
    nodes = [node for node in prober.nodes if node.name in names]
    if nodes and (outcome := prober.run(prober.piece(nodes))).symptom == "wrong":
        evidence.faults = [Fault(nodes, outcome)]


def _finding(evidence: Evidence, guilty: list[Excursion], proof: Proof, assumed: bool) -> Finding:
    first = guilty[0]
    summary = (
        f"{first.node.op_type} leaves the range of half precision. {first.words} "
        + "Your engine evidently runs in FP16. " * assumed
        + "That is a limit of the format and no bug in TensorRT: keep those nodes in FP32."
    )
    culprits = [evidence.culprit(item.node, cause="range", pattern=item.words) for item in guilty[:3]]
    return Finding("tensorrt", Cause("range", proof, summary), culprits)
