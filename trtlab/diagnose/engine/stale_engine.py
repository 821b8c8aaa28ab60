"""The user's engine file was built from something else than this model, or with other flags."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from trtlab import thresholds
from trtlab.diagnose.engine.weights import weights_missing
from trtlab.diagnose.evidence import Diagnosis, Evidence
from trtlab.formats.plan import read_plan
from trtlab.numerics import replay
from trtlab.result import Cause, Finding, Proof
from trtlab.targets.engine_file import OtherModel
from trtlab.targets.runner import EngineFailure, run_once

_REBUILD = {"Shell": "trtexec --onnx=model.onnx --saveEngine=model.engine"}
_GIVE_FLAGS = "Give the flags that built it as --trtexec, so that the fresh engine is built the same way."


def explain(evidence: Evidence) -> Diagnosis:
    """Compares the engine file with a fresh engine. It is called stale only if its flags cannot be what differs."""
    failure = evidence.trial.failure
    fresh = evidence.chain.find(evidence.build.id)
    fresh_is_right = fresh is not None and fresh.is_right
    proof: Proof = "cured" if fresh_is_right else "suspected"
    if isinstance(failure, OtherModel):
        return Diagnosis(_finding("stale-engine", proof, f"{failure} It was built from another model."))
    if failure:
        contrast = ", and a fresh build does" if fresh_is_right else ""
        summary = f"The engine file does not survive loading and running{contrast}."
        cause = failure.kind if failure.kind in ("crash", "hang") else "serialization"
        return Diagnosis(_finding(cause, proof, summary))
    if not fresh_is_right or evidence.target.numerics.int8:  # in INT8, its scales or layers may be what differs
        return Diagnosis()
    found = _by_flags(evidence) or _by_weights(evidence)
    return replace(found, experiments=["An engine freshly built from the model is right.", *found.experiments])


def _by_flags(evidence: Evidence) -> Diagnosis | None:
    """Returns a diagnosis if the file may be of this model, but in INT8 or FP16, and otherwise None."""
    build = evidence.build
    trial = evidence.trial
    fresh = {layer.precision for layer in build.engine.summary.layers}
    if any(layer.precision == "INT8" for layer in evidence.target.layers) and "INT8" not in fresh:
        words = (
            "Your engine file has INT8 layers, which the fresh engine lacks, so its calibration may be what differs."
        )
        return Diagnosis(Finding("engine-file", Cause("build-flags", "suspected", words)))
    if build.numerics.format != "fp32":
        return None
    # As trtexec would build it, where this release has the flag.
    half = replace(build.numerics, format="fp16", typing="weak" if "weak" in build.traits.typings else "strong")
    with suppress(EngineFailure):
        outputs = run_once(build.runner, build.settings.graph_for(half), build.settings.options(half), trial.feeds)
        gap = replay.distance(trial.outputs, trial.band.expected)
        if replay.distance(trial.outputs, outputs) <= thresholds.REPLAY_CLOSER * gap:
            words = "Your engine file is of this model, but in FP16: a fresh FP16 engine gives the same output."
            correction = {"Shell": "trtlab run ... --trtexec=--fp16"}
            cause = Cause("build-flags", "reproduced", f"{words} {_GIVE_FLAGS}", correction)
            return Diagnosis(Finding("engine-file", cause), ["One built in FP16 gives what your engine file does."])
    return None


def _by_weights(evidence: Evidence) -> Diagnosis:
    """Returns a diagnosis from whether the model's weights are in the file."""
    case = evidence.case
    build = evidence.build
    missing = looked_for = 0
    with suppress(EngineFailure):
        missing, looked_for = weights_missing(build.graph, read_plan(Path(str(case.engine))).data, build.engine.plan())
    if missing:
        summary = "Your engine file holds other weights than the model: it is from another checkpoint. Rebuild it."
        experiment = (
            f"{missing} of {looked_for} weight tensors that the fresh engine holds are not in your engine file."
        )
        return Diagnosis(_finding("stale-engine", "cured", summary), [experiment])
    experiments = []
    source = "other weights or another graph"
    if looked_for:
        experiments.append(f"Your engine file holds all {looked_for} weight tensors that could be looked for.")
        source = "another graph with the same weights"
    if case.trtexec and not evidence.deployment.command.ignored:
        summary = f"A fresh engine with your flags is right, so your engine file is from {source}. Rebuild it."
        return Diagnosis(_finding("stale-engine", "cured", summary), experiments)
    summary = f"Your engine file is from {source}, or was built with other flags. {_GIVE_FLAGS}"
    return Diagnosis(_finding("unknown", "suspected", summary), experiments)


def _finding(cause: str, proof: Proof, summary: str) -> Finding:
    return Finding("engine-file", Cause(cause, proof, summary, _REBUILD))
