"""A node is wrong in the inner tensors that a kit brought back from the device."""

from __future__ import annotations

from dataclasses import replace

import onnx_ir as ir

from trtlab import thresholds
from trtlab.base.tensors import Tensors
from trtlab.diagnose.engine.blame import blame
from trtlab.diagnose.evidence import Diagnosis, Evidence
from trtlab.diagnose.search.local_error import Survey, judge_node, measure_nodes
from trtlab.diagnose.search.narrowing import Fault
from trtlab.diagnose.search.probe import Outcome, Prober
from trtlab.graph import cut, walk
from trtlab.numerics import replay
from trtlab.result import Cause, Finding
from trtlab.targets.build import Build

_NO_REPRODUCER = "A kit's result gives no reproducer, since a smaller model cannot be tried on the device."


def explain(evidence: Evidence) -> Diagnosis:
    """Recomputes each node on the CPU from the engine's own inputs to it, and blames those that differ."""
    build = evidence.build
    kit = build.runner.kit
    if kit is None or evidence.trial.failure:
        return Diagnosis()
    feeds = evidence.samples[kit.contents.probed_sample]
    band = evidence.reference.band(feeds, build.numerics)
    wrong = build.engine.run(feeds)
    if not kit.contents.probes or band.judge(wrong).inside:
        return Diagnosis(_unknown("The kit brought back no inner tensors of a run that is wrong."))
    prober = Prober(build.runner, build.graph, feeds, build.options, budget=0)
    survey = Survey()
    faults = []
    survives = True
    gap = replay.distance(wrong, band.expected)
    for tensors in map(kit.tensors, kit.contents.probes):
        found = _faults(prober, tensors, survey)
        # A wrong node explains the fault only if the build that exposed it had that fault too.
        if found:
            survives &= replay.distance(wrong, tensors) <= thresholds.REBUILD_CLOSER * gap
        faults += found
    experiment = f"{len(survey.errors)} nodes were redone on the CPU from the inner tensors that the kit recorded."
    maps = {"layer-error": survey.maps} if survey.maps else {}
    diagnosis = Diagnosis(None, [experiment, _NO_REPRODUCER], node_errors=survey.errors, tensors=maps)
    if kit.contents.curing_tensor:
        return replace(diagnosis, finding=_fusion(evidence, build, kit.contents.curing_tensor))
    finding = blame(evidence, prober, faults)
    if finding is None:
        return replace(diagnosis, finding=_unknown("No node is wrong by itself in the kit's inner tensors."))
    if not survives:
        doubt = " With its inner tensors as outputs the engine goes wrong in another way, so there may be more."
        cause = replace(finding.cause, proof="suspected", summary=finding.cause.summary + doubt)
        finding = replace(finding, cause=cause)
    return replace(diagnosis, finding=finding)


def _faults(prober: Prober, tensors: Tensors, survey: Survey) -> list[Fault]:
    """Returns the nodes that are wrong on their own inputs, among those whose `tensors` one build recorded."""
    known = {*tensors, *prober.feeds}
    data = walk.data_dependent(prober.model.graph)
    measured = {item.node for item in survey.errors}

    def has_inputs(node: ir.Node) -> bool:
        return all(value.name in known or value.name not in data for value in walk.reads(node))

    nodes = [node for node in prober.nodes if node.name not in measured and has_inputs(node)]
    exposed = cut.with_outputs(prober.model, [name for name in tensors if name in data])
    whole = replace(prober.piece(prober.nodes), model=exposed, feeds=prober.feeds)
    before = len(survey.suspects)
    measure_nodes(prober, nodes, Outcome(whole, tensors, whole.band.judge(tensors)), survey)
    faults = []
    for node in survey.suspects[before:]:
        outcome = judge_node(prober, node, tensors)
        if outcome:
            faults.append(Fault([node], outcome))
    return faults


def _fusion(evidence: Evidence, build: Build, tensor: str) -> Finding:
    """Returns the finding for an engine that is right once `tensor` is an output."""
    value = walk.values_by_name(build.graph.graph)[tensor]
    nodes = [node for node in [value.producer(), *value.consumers()] if node is not None]
    ops = ", ".join(node.op_type for node in nodes)
    engine = evidence.target.name
    summary = f"{engine} computes {ops} wrongly together: with the tensor between them as an output, it is right."
    return Finding("tensorrt", Cause("fusion", "cured", summary), [evidence.culprit(n, cause="fusion") for n in nodes])


def _unknown(why: str) -> Finding:
    summary = f"{why} To search further, trtlab has to reach the device, with --via."
    return Finding("tensorrt", Cause("unknown", "suspected", summary))
