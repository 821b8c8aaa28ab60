"""FP16 or BF16 cannot hold a value, and that alone gives the wrong output."""

from __future__ import annotations

from dataclasses import replace

import onnx_ir as ir

from trtlab.diagnose.evidence import Diagnosis, Evidence
from trtlab.diagnose.search.minimize import minimize
from trtlab.diagnose.search.narrowing import Fault
from trtlab.diagnose.search.probe import Prober
from trtlab.numerics import number_range, replay
from trtlab.numerics.band import Band
from trtlab.numerics.emulation import GraphFacts
from trtlab.numerics.number_range import Excursion
from trtlab.result import Cause, Finding, Proof, Stage
from trtlab.targets.precision import keeping_in_fp32
from trtlab.targets.runner import EngineFailure, run_once
from trtlab.targets.target import Capability

_TRIED_ALONE = 12


def explain(evidence: Evidence) -> Diagnosis:
    """Proved by emulating the loss on the CPU or, with a live engine, by keeping those nodes in FP32."""
    trial, numerics = evidence.trial, evidence.target.numerics
    live = evidence.target.can(Capability.REBUILD)
    # A deployment may run in FP16 although the case does not say so.
    assumed = numerics.format == "fp32"
    if trial.failure or evidence.reference.is_torch or (assumed and not evidence.run.is_users):
        return Diagnosis()
    facts = evidence.reference.facts(replace(numerics, format="fp16") if assumed else numerics)
    found = number_range.excursions(facts, trial.feeds)
    nodes = [item.node for item in found]
    if not found or not number_range.matters(facts, trial.band, trial.feeds, nodes):
        return Diagnosis()

    def recreates(some: list[ir.Node]) -> bool:
        band = number_range.band_with(facts, trial.feeds, some)
        return replay.recreates(band, trial.outputs, trial.band.expected, trial.slack)

    # A fused kernel works in FP32 inside, so any of the losses may not happen.
    grave = [item.node for item in found if item.grave]
    guess = next(filter(recreates, [nodes, *([node] for node in grave[:_TRIED_ALONE])]), None)
    gives = "recreates the wrong output" if guess else "gives another wrong output than this one"
    experiments = [f"Emulating the format's range on the CPU {gives}."]
    if not guess and not live:
        return Diagnosis(experiments=experiments)
    sources = minimize(guess, recreates) if guess else _harmful(evidence, facts, nodes)
    region = number_range.region(facts, sources, found)
    if not guess:
        cured = _is_cured_in_fp32(evidence, region)
        experiments.append(
            f"With those {len(region)} nodes in FP32, the engine is {'right' if cured else 'not right'}."
        )
        if not cured:
            return Diagnosis(experiments=experiments)
    excursions = [item for item in found if item.node in sources]
    finding = _finding(evidence, excursions, "reproduced" if guess else "cured", assumed)
    return Diagnosis(finding, experiments, *_cut_out(evidence, region)) if live else Diagnosis(finding, experiments)


def _harmful(evidence: Evidence, facts: GraphFacts, nodes: list[ir.Node]) -> list[ir.Node]:
    """A source for each separate way in which the range spoils the output."""
    trial = evidence.trial
    sources: list[ir.Node] = []

    def matters(some: list[ir.Node]) -> bool:
        return number_range.matters(facts, trial.band, trial.feeds, some)

    while nodes and len(sources) < _TRIED_ALONE and matters(nodes):
        sources += minimize(nodes, matters)
        nodes = [node for node in nodes if node not in sources]
    return sources


def _is_cured_in_fp32(evidence: Evidence, names: list[str]) -> bool:
    build, feeds = evidence.build, evidence.trial.feeds
    mixed, options = keeping_in_fp32(build.graph, build.options, names)
    try:
        outputs = run_once(build.runner, mixed, options, feeds)
    except EngineFailure:
        return False
    return Band.of(mixed, feeds, build.numerics, evidence.model.graph).judge(outputs).inside


def _cut_out(evidence: Evidence, names: list[str]) -> tuple[Prober, list[Fault]]:
    build = evidence.build
    prober = Prober(build.runner, build.graph, evidence.trial.feeds, build.options, evidence.case.budget)
    nodes = [node for node in prober.nodes if node.name in names]
    if nodes and (outcome := prober.run(prober.piece(nodes))).symptom == "wrong":
        return prober, [Fault(nodes, outcome)]
    return prober, []


def _finding(evidence: Evidence, sources: list[Excursion], proof: Proof, assumed: bool) -> Finding:
    first = sources[0]
    summary = (
        f"{first.node.op_type} leaves the range of half precision. {first.words} "
        + ("Your engine evidently runs in FP16. " if assumed else "")
        + "That is a limit of the format and no bug in TensorRT: keep those nodes in FP32."
    )
    culprits = [evidence.culprit(item.node, cause="range", pattern=item.words) for item in sources[:3]]
    stage: Stage = "conversion" if evidence.model.adds_halves else "tensorrt"
    return Finding(stage, Cause("range", proof, summary), culprits)
