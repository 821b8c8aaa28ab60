"""The deployed graph computes something else than its source."""

from __future__ import annotations

import copy
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from trtlab import thresholds
from trtlab.base.numerics import ON_CPU, Numerics
from trtlab.base.tensors import Tensors, finite
from trtlab.check.retrace import Tracer
from trtlab.diagnose.evidence import Diagnosis, Evidence
from trtlab.diagnose.export import exporter_lowering, exporter_optimizer
from trtlab.diagnose.graph.changes import Change, change_at
from trtlab.diagnose.graph.divergence import Divergence, WrongOutputs, find_divergence
from trtlab.diagnose.graph.matching import GraphRun
from trtlab.errors import ExportError, NoReference
from trtlab.graph import provenance
from trtlab.numerics import conversion, replay
from trtlab.numerics.band import Band
from trtlab.numerics.measure import deviation
from trtlab.numerics.pattern import pattern_of
from trtlab.result import Cause, Culprit, Finding, Proof
from trtlab.subject.model import Model, TorchOrigin, converted

_NAMED = 3


def explain(evidence: Evidence) -> Diagnosis:
    """Locates the change by running part of one graph and the rest of the other."""
    trial = evidence.trial
    if evidence.model.source is None or trial.failure:
        return Diagnosis()
    if evidence.model.source.interpreter:
        return _located(evidence, evidence.model.source.interpreter.model)
    assert evidence.model.torch is not None
    try:
        exported = Tracer(evidence.case, evidence.model, evidence.reference).export(trial.feeds)
        band = Band.of(exported.model, evidence.model.source.typed(trial.feeds), ON_CPU)
        is_right = band.judge(trial.outputs).inside
    except (ExportError, NoReference):
        return _unlocated("The model does not export here, so there is no graph to compare node by node.")
    if is_right:
        return _located(evidence, exported.model)
    deployed = trial.band.expected  # the deployed graph is the reference, and the trial's outputs are PyTorch's
    if replay.distance(band.expected, deployed) > thresholds.REPLAY_CLOSER * replay.distance(trial.outputs, deployed):
        return _unlocated("A fresh export is wrong too, in another way. Run again without --deployed to find that.")
    exported_anew = replace(evidence.model.torch, exported=exported)
    return _in_exporter(evidence, exported_anew, evidence.model.source.typed(trial.feeds))


def _in_exporter(evidence: Evidence, pytorch: TorchOrigin, feeds: Tensors) -> Diagnosis:
    """Diagnoses the fresh export in `pytorch`, for a conversion that only kept what the exporter got wrong."""
    fresh = copy.copy(evidence)
    fresh.model = Model(pytorch.exported.model, pytorch)
    fresh.trial = replace(evidence.trial, feeds=feeds)
    found = exporter_optimizer.explain(fresh)
    if not found.finding:
        found = exporter_lowering.explain(fresh)
    same = "A fresh export gives the deployed graph's wrong output. For a reproducer, run again without --deployed."
    return Diagnosis(found.finding, [same, *found.experiments])


def divergence_of(
    model: Model, right: ir.Model, other: ir.Model, feeds: Tensors
) -> tuple[Divergence, GraphRun, GraphRun]:
    """Returns where `other` diverges from `right`, and the runs of the two. `right` takes the source's inputs."""
    assert model.source is not None
    source = GraphRun(right, model.source.typed(feeds))
    deployed = GraphRun(other, feeds)
    wrong = _judge(model.native, source, deployed, by_band=not model.adds_quantizer)
    storage = "quantized" if conversion.is_quantized(other) else model.native.format
    tolerance = thresholds.MATCHING_DISTANCE[storage]
    return find_divergence(source, deployed, wrong, tolerance), source, deployed


def _judge(native: Numerics, source: GraphRun, deployed: GraphRun, by_band: bool) -> WrongOutputs:
    """Returns a function that names the wrong ones among some outputs.

    An output is wrong if it is outside the source's band. Without `by_band`, or if the deployed graph is inside that
    band, it is wrong if it has much of the deployed graph's error.
    """
    right = {name: array for name, array in source.outputs.items() if name in deployed.outputs}
    narrowed = converted(source.model, native) if native.format != "fp32" else source.model
    band = Band.of(narrowed, source.feeds, native, source.model)
    gap = replay.distance(deployed.outputs, right)

    def outside(outputs: Tensors) -> list[str]:
        judgement = band.judge({name: outputs[name] for name in right})
        return [item.output for item in judgement.comparisons if item.level == "outside"]

    def far(outputs: Tensors) -> list[str]:
        gaps = {name: replay.distance({name: outputs[name]}, right) for name in right}
        return [name for name in right if gaps[name] >= thresholds.REPLAY_CLOSER * gap / len(right) ** 0.5]

    return outside if by_band and outside(deployed.outputs) else far


def _located(evidence: Evidence, model: ir.Model) -> Diagnosis:
    """Names the first place where the deployed graph diverges from `model`, and what was changed there."""
    divergence, source, deployed = divergence_of(evidence.model, model, evidence.model.graph, evidence.trial.feeds)
    change = change_at(divergence, source, deployed, evidence.case.private)
    experiments = [
        f"Tensors that are equal in both graphs before that place: {len(divergence.shared)}. "
        "The source gives the right output from those, so the fault enters after them.",
        "Given the source's tensor at that place, the deployed graph "
        + ("is right." if divergence.is_only else "is still wrong, so more was changed."),
    ]
    more = "" if divergence.is_only else " That is the first of several places where they diverge."
    proof: Proof = "cured" if divergence.is_only else "reproduced"
    if change.is_guess:
        proof = "suspected"
    pattern = _pattern(deployed.value(divergence.deployed_tensor), source.value(divergence.source_tensor))
    culprits = _culprits(evidence, change, divergence, pattern)[:_NAMED]
    cause = Cause(change.cause, proof, f"{change.words}{more} {change.advice}")
    return Diagnosis(Finding("conversion", cause, culprits), experiments)


def _culprits(evidence: Evidence, change: Change, divergence: Divergence, pattern: str) -> list[Culprit]:
    """Returns the changed nodes, with the lines of code that only the source knows, and the nodes that were lost."""
    changed = [evidence.culprit(node, cause=change.cause, pattern=pattern) for node in change.nodes[:_NAMED]]
    origins = {node.op_type: node for node in [*divergence.source[::-1], *change.lost[::-1]]}
    for culprit in changed:
        origin = origins.get(culprit.op)
        if origin:
            culprit.module = provenance.module_of(origin) or culprit.module
            culprit.source = provenance.source_of(origin) or culprit.source
    lost = [node for node in change.lost if change.is_dropped or all(node.op_type != item.op for item in changed)]
    gone = [evidence.culprit(node, cause=change.cause, pattern="Only the source has this node.") for node in lost]
    return [*gone, *changed] if change.is_dropped else [*changed, *gone]


def _pattern(values: np.ndarray, expected: np.ndarray) -> str:
    """Returns a sentence on where the values differ, leaving out differences below 1% of the largest."""
    if values.size == expected.size:
        values = values.reshape(expected.shape)
    largest = 0
    if values.shape == expected.shape:
        largest = finite(deviation(values, expected)).max(initial=0)
    return pattern_of(values, expected, np.asarray(0.01 * largest))


def _unlocated(experiment: str) -> Diagnosis:
    summary = "The deployed graph computes something else than PyTorch. Give the ONNX file that it was made from."
    return Diagnosis(Finding("conversion", Cause("graph-rewrite", "suspected", summary)), [experiment])
