"""The user's engine file was built from something else than this model."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from trtlab.diagnose.evidence import Diagnosis, Evidence
from trtlab.diagnose.weights import weights_missing
from trtlab.formats.plan import read_plan
from trtlab.judge.engine_file import OtherModel
from trtlab.result import Cause, Finding, Proof
from trtlab.runners.contract import EngineFailure

_REBUILD = {"Shell": "trtexec --onnx=model.onnx --saveEngine=model.engine"}


def explain(evidence: Evidence) -> Diagnosis:
    """Holds the file against a fresh engine, and looks for the model's weights in it."""
    failure, fresh = evidence.trial.failure, evidence.chain.find(evidence.build.id_of("tensorrt"))
    cured = fresh is not None and fresh.is_right
    proof: Proof = "cured" if cured else "suspected"
    if isinstance(failure, OtherModel):
        return _diagnosis("stale-engine", proof, f"{failure} It was built from another model.")
    if failure:
        summary = f"The engine file does not survive loading and running{', and a fresh build does' if cured else ''}."
        return _diagnosis(failure.kind if failure.kind in ("crash", "hang") else "serialization", proof, summary)
    if not cured:
        return Diagnosis()
    experiments = ["An engine freshly built from the model is right."]
    missing = looked_for = 0
    with suppress(EngineFailure):
        theirs = read_plan(Path(str(evidence.subject.case.engine))).data
        missing, looked_for = weights_missing(evidence.build.graph, theirs, evidence.build.engine.plan())
    if missing:
        experiments.append(
            f"{missing} of {looked_for} weight tensors that the fresh engine holds are not in your engine file."
        )
        summary = "Your engine file holds other weights than the model: it is from another checkpoint. Rebuild it."
    elif looked_for:
        experiments.append(f"Your engine file holds all {looked_for} weight tensors that could be looked for.")
        summary = (
            "Your engine file has the model's weights, but came from another graph or other build settings. Rebuild it."
        )
    else:
        summary = "Your engine file was built from other weights, another graph or other settings. Rebuild it."
    return _diagnosis("stale-engine", "cured", summary, experiments)


def _diagnosis(cause: str, proof: Proof, summary: str, experiments: Sequence[str] = ()) -> Diagnosis:
    return Diagnosis(Finding("engine-file", Cause(cause, proof, summary, _REBUILD)), experiments)
