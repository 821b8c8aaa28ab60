"""FP16 or BF16 cannot hold a value, and that alone gives the wrong output."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import onnx_ir as ir

from trtlab import thresholds
from trtlab.check.trial import Trial
from trtlab.diagnose.evidence import Diagnosis, Evidence
from trtlab.diagnose.precision.origins import Origin, origins_of_range
from trtlab.diagnose.search.minimize import minimize
from trtlab.errors import InputError
from trtlab.numerics import chance, number_range, replay
from trtlab.numerics.band import Band
from trtlab.result import Cause, Finding, Proof, Stage
from trtlab.targets.precision import keeping_in_fp32
from trtlab.targets.runner import EngineFailure, run_once
from trtlab.targets.target import Capability

_TRIED_ALONE = 12
_NAMED = 3


def explain(evidence: Evidence) -> Diagnosis:
    """Names the first nodes that leave the range to some effect, and not the later ones that suffer from it.

    It is proved by emulating the loss on the CPU or, failing that, by one engine with those nodes in FP32.
    """
    trial = evidence.trial
    numerics = evidence.target.numerics
    # A deployment may run in FP16 although the case does not say so.
    assumed = numerics.format == "fp32"
    if trial.failure or evidence.reference.is_torch or (assumed and not evidence.run.is_users):
        return Diagnosis()
    if assumed:
        numerics = replace(numerics, format="fp16")
    facts = evidence.reference.facts(numerics)
    found = number_range.excursions(facts, trial.feeds)
    if not found:
        return Diagnosis()
    # FP16's rounding alone leaves FP32's band, and is no loss of range.
    in_half = evidence.reference.band(trial.feeds, numerics) if assumed else trial.band
    everywhere = [item.node for item in found]
    losses = number_range.Losses(facts, trial.feeds)
    if not losses.matter(everywhere, in_half):
        return Diagnosis()
    origins = origins_of_range(evidence.model.graph, found)
    harmful = harmful_origins(losses, in_half, origins)
    if not harmful:
        return Diagnosis()
    if evidence.run.stage == "forecast":
        experiment = "The format's limits at the culprits alone take the emulated engine out of the band."
        return Diagnosis(_finding(evidence, harmful, "reproduced", assumed), [experiment])

    def recreates(nodes: list[ir.Node]) -> bool:
        band = losses.band(nodes)
        if not assumed and _nearly_recreates(band, trial):
            return True
        return replay.recreates(band, trial.outputs, trial.band.expected, trial.slack)

    # A fused kernel may work in FP32 inside, so any of the losses may not happen.
    guesses = [(harmful, everywhere), *(([origin], _nodes([origin])) for origin in harmful)]
    named = next((some for some, nodes in guesses if recreates(nodes)), None)
    gives = "recreates the wrong output" if named else "gives another wrong output than this one"
    experiments = [f"Emulating the format's range on the CPU {gives}."]
    if named:
        return Diagnosis(_finding(evidence, named, "reproduced", assumed), experiments)
    if not evidence.target.can(Capability.REBUILD):
        return Diagnosis(experiments=experiments)
    region = number_range.region(facts, _nodes(harmful), found)
    is_right = _is_right_in_fp32(evidence, region)
    experiments.append(f"With those {len(region)} nodes in FP32, the engine is {'right' if is_right else 'not right'}.")
    return Diagnosis(_finding(evidence, harmful, "cured", assumed) if is_right else None, experiments)


def harmful_origins(losses: number_range.Losses, band: Band, origins: Sequence[Origin]) -> list[Origin]:
    """Returns those of `origins` whose loss takes the outputs out of the band. A mask that overflows seldom does."""

    def matter(some: Sequence[Origin]) -> bool:
        return bool(some) and losses.matter(_nodes(some), band)

    grave = [origin for origin in origins if origin.excursions[0].grave]
    if harmful := [origin for origin in grave[:_TRIED_ALONE] if matter([origin])]:
        return harmful
    # Nearly every tensor underflows somewhere, so that is suspected last.
    suspects = next(filter(matter, (grave, origins)), None)
    return minimize(suspects, matter) if suspects else []


def _nearly_recreates(band: Band, trial: Trial) -> bool:
    """Returns whether the emulation gives the wrong output but for a few values, which lay at the range's very end."""
    if chance.is_coarse(trial.outputs):  # many faults give zeros or NaN throughout
        return False
    try:
        left = replay.distance(trial.outputs, band.expected)
    except InputError:  # an index went past the end
        return False
    return left <= thresholds.OVERFLOW_CLOSER * replay.distance(trial.outputs, trial.band.expected)


def _nodes(origins: Sequence[Origin]) -> list[ir.Node]:
    return [item.node for origin in origins for item in origin.excursions]


def _is_right_in_fp32(evidence: Evidence, names: list[str]) -> bool:
    build = evidence.build
    mixed, options = keeping_in_fp32(build.graph, build.options, names)
    try:
        outputs = run_once(build.runner, mixed, options, evidence.trial.feeds)
    except EngineFailure:
        return False
    return evidence.trial.band.judge(outputs).inside


def _finding(evidence: Evidence, origins: Sequence[Origin], proof: Proof, assumed: bool) -> Finding:
    first, *later = origins[:_NAMED]
    sentences = [f"Values first leave the range of half precision at {first.words}.", first.excursions[0].words]
    if later:
        sentences.append(f"They also do at {' and at '.join(origin.words for origin in later)}.")
    if assumed:
        sentences.append("Your engine evidently runs in FP16.")
    sentences.append("That is a limit of the format and no bug in TensorRT: those values need FP32 or a smaller scale.")
    culprits = [origin.culprit(evidence, "range") for origin in origins[:_NAMED]]
    stage: Stage = "conversion" if evidence.model.adds_halves else evidence.engine_stage
    return Finding(stage, Cause("range", proof, " ".join(sentences)), culprits)
