"""An INT8 engine departs from its own scales, in some of its layers."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import closing, suppress
from dataclasses import replace
from typing import Any

import numpy as np
import onnx_ir as ir

from trtlab import thresholds
from trtlab.base.progress import say
from trtlab.cpu.interpreter import Compute, Hook
from trtlab.diagnose.evidence import Diagnosis, Evidence
from trtlab.diagnose.search.minimize import minimize
from trtlab.diagnose.search.narrowing import Fault
from trtlab.diagnose.search.probe import BudgetSpent, Prober
from trtlab.graph import walk
from trtlab.numerics import chance, replay
from trtlab.numerics.band import Band
from trtlab.numerics.quantize.emulation import Int8Emulation, KnownScheme
from trtlab.numerics.quantize.layers import MOVING, PRODUCTS, Layer, Quantizer
from trtlab.result import Cause, Finding, Proof
from trtlab.subject.calibration import Calibration
from trtlab.targets.precision import keeping_out_of_int8
from trtlab.targets.runner import EngineFailure
from trtlab.targets.target import Capability

_UNSCALED = "its input's integers under its output's scale"
_MOST_NAMED = 8
_MOST_ALIKE = 24


def explain(evidence: Evidence) -> Diagnosis:
    """Replays a forgotten change of scale on the CPU. A live engine is then searched by holding layers in float."""
    calibration = evidence.calibration
    build = evidence.build
    plain = evidence.plain_fp32
    if not (calibration and evidence.target.numerics.int8) or evidence.reference.lack:
        return Diagnosis()
    # A strongly typed engine has its scales in Q/DQ nodes, and the ordinary search covers those.
    has_these_scales = calibration.given if evidence.run.is_users else build.numerics.typing == "weak"
    if evidence.trial.failure or not has_these_scales:
        return Diagnosis()
    live = evidence.target.can(Capability.REBUILD)
    if evidence.reference.tolerance:  # a layer that only rounds would be blamed for missing it
        return Diagnosis()
    if live and plain and not plain.is_right:  # the fault is not INT8's
        return Diagnosis()
    is_sound = calibration.is_sound(calibration.cache)
    scales = "The calibration is not to blame." if is_sound else "Besides, the calibration does not fit these inputs."
    if names := _unscaled(evidence, calibration):
        op = calibration.layers[names[0]].op
        summary = f"{evidence.target.name} computes {op} wrongly in INT8: it gives {_UNSCALED}. {scales}"
        lucky = chance.could_be_chance(evidence.trial.band, evidence.trial.outputs, len(calibration.layers))
        finding = _finding(evidence, names, summary, "suspected" if lucky else "reproduced", _UNSCALED)
        experiments = [f"Emulated from the scales, {op} with {_UNSCALED} gives the wrong output within the band."]
    elif live and is_sound and (names := _searched(evidence, calibration)):
        ops = ", ".join(dict.fromkeys(calibration.layers[name].op for name in names))
        summary = f"The engine departs from its own INT8 scales at {ops}: with that held in float, it is right."
        finding = _finding(evidence, names, summary, "cured")
        experiments = [f"With {len(names)} of {len(calibration.layers)} layers held in float, the engine is right."]
    else:
        return Diagnosis()
    if not live:
        return Diagnosis(finding, experiments)
    prober, faults = _cut_out(evidence, names)
    return Diagnosis(finding, experiments, prober, faults)


def _finding(evidence: Evidence, names: list[str], summary: str, proof: Proof, computed: str | None = None) -> Finding:
    nodes = [walk.node_named(evidence.model.graph, name) for name in names[:_MOST_NAMED]]
    culprits = [evidence.culprit(node, cause="operator", computed=computed) for node in nodes]
    return Finding("tensorrt", Cause("operator", proof, summary), culprits)


def _unscaled(evidence: Evidence, calibration: Calibration) -> list[str]:
    """Returns the names of one operator's nodes that give the wrong output if they skip their rescaling."""
    trial = evidence.trial
    scales = calibration.cache.scales
    numerics = evidence.target.numerics
    # For each node that only moves values, the factor that its result is off by if it skips the rescaling.
    factors = {
        name: scales[layer.writes[0]] / scales[layer.reads[0]]
        for name, layer in calibration.layers.items()
        if layer.op in MOVING and len(layer.reads) == 1 and {layer.reads.get(0), layer.writes.get(0)} <= scales.keys()
    }

    def fault(names: Collection[str]) -> Hook:
        def hook(node: ir.Node, arguments: list[Any], compute: Compute) -> list[Any]:
            first, *rest = compute(arguments)
            return [first * np.float32(factors[walk.name_of(node)]) if node.name in names else first, *rest]

        return hook

    def layers(names: Collection[str]) -> dict[str, Layer]:
        return {name: replace(item, writes={}) if name in names else item for name, item in calibration.layers.items()}

    def distance(names: Collection[str]) -> float:
        faulty = fault(names)
        quantizer = Quantizer(layers(names), scales)

        def hook(node: ir.Node, arguments: list[Any], compute: Compute) -> list[Any]:
            return faulty(node, arguments, lambda given: quantizer(node, given, compute))

        return replay.distance(trial.outputs, calibration.evaluator.reference.run(trial.feeds, hook=hook))

    rescaling = [name for name, factor in factors.items() if abs(factor - 1) > thresholds.SAME_SCALE_SHARE]
    for kind in _by_operator(calibration, rescaling):
        least = distance(kind)
        culprits = set(kind)
        for name in kind[:_MOST_ALIKE]:
            if len(culprits) == 1:
                break
            tried = distance(culprits - {name})
            if tried < least:
                least = tried
                culprits.remove(name)
        scheme = KnownScheme(layers(culprits), [scales])
        band = Band(Int8Emulation(evidence.reference.facts(numerics), trial.feeds, scheme, fault(culprits)), numerics)
        if least <= thresholds.REPLAY_CLOSER * distance(()) and band.judge(trial.outputs, trial.slack).inside:
            return [name for name in kind if name in culprits]
    return []


def _by_operator(calibration: Calibration, names: Collection[str]) -> Iterator[list[str]]:
    """Yields the layers' names in groups of one operator. Products come last, since their kernels are best tested."""
    for op in sorted({calibration.layers[name].op for name in names}, key=lambda op: (op in PRODUCTS, op)):
        yield [name for name in names if calibration.layers[name].op == op]


def _searched(evidence: Evidence, calibration: Calibration) -> list[str]:
    """Returns the fewest layers that make the engine right when they are held in float, or none."""
    build = evidence.build
    trial = evidence.trial
    builds_left = evidence.case.budget // 2
    say("holding layers in float")

    def is_right_without_int8(names: list[str]) -> bool:
        nonlocal builds_left
        if builds_left <= 0:
            return False
        builds_left -= 1
        options = keeping_out_of_int8(build.graph, build.options, names)
        with suppress(EngineFailure), closing(build.runner.build(build.graph, options)) as engine:
            # A builder that then gives INT8 up altogether says nothing of these layers.
            formats = {layer.precision for layer in engine.summary.layers} - {None}
            return ("INT8" in formats or not formats) and trial.band.judge(engine.run(trial.feeds)).inside
        return False

    every = [name for name, layer in calibration.layers.items() if layer.reads]
    halves = [every[: len(every) // 2], every[len(every) // 2 :]]
    group = next(filter(is_right_without_int8, [*_by_operator(calibration, every), *halves]), [])
    names = minimize(group, is_right_without_int8)
    return names if len(names) <= _MOST_NAMED else []


def _cut_out(evidence: Evidence, names: list[str]) -> tuple[Prober, list[Fault]]:
    """Returns a prober, and a small piece that shows the fault if it finds one, for the reproducer.

    In a small piece the builder has to be told to use INT8, and needs a next node to write INT8 for.
    """
    build = evidence.build
    forced = dict.fromkeys(names, "int8")
    flags = replace(build.options.flags, layer_precisions=forced, layer_output_types=forced)
    options = replace(build.options, flags=replace(flags, precision_constraints="obey"))
    prober = Prober(build.runner, build.graph, evidence.trial.feeds, options, evidence.case.budget)
    with suppress(BudgetSpent):
        for culprit in [node for node in prober.nodes if node.name in names][:2]:
            nodes = [node for node in prober.nodes if node is culprit or node in culprit.successors()]
            outcome = prober.run(prober.piece(nodes))
            if outcome.symptom == "wrong":
                return prober, [Fault(nodes, outcome)]
    return prober, []
