"""The user's engine file was built from something else than this model."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

from trtlab.backends import OtherModel
from trtlab.diagnose.evidence import Evidence
from trtlab.diagnose.weights import weights_missing
from trtlab.formats.plan import read_plan
from trtlab.result import Cause, Finding
from trtlab.runners.contract import EngineFailure

BACKENDS = ("engine-file",)
ORDER = 50
_REBUILD = {"Shell": "trtexec --onnx=model.onnx --saveEngine=model.engine"}


def explain(evidence: Evidence) -> Finding | None:
    subject, failure = evidence.subject, evidence.trial.failure
    fresh = evidence.result.link("tensorrt")
    cured = fresh is not None and bool(fresh.comparisons) and not fresh.broken
    if isinstance(failure, OtherModel):
        cause = Cause(
            "stale-engine", "cured" if cured else "suspected", f"{failure} It was built from another model.", _REBUILD
        )
        return Finding("engine-file", cause)
    if failure:
        kind = failure.kind if failure.kind in ("crash", "hang") else "serialization"
        summary = "The engine file does not survive loading and running" + ", and a fresh build does." * cured
        return Finding(
            "engine-file", Cause(kind, "cured" if cured else "suspected", summary.rstrip(".") + ".", _REBUILD)
        )
    if not cured or evidence.engine is None:
        return None
    evidence.log("An engine freshly built from the model is right.")
    missing = looked_for = 0
    with suppress(EngineFailure):
        theirs = read_plan(Path(str(subject.case.engine))).data
        missing, looked_for = weights_missing(subject.engine_graph, theirs, evidence.engine.plan())
    if missing:
        evidence.log(
            f"{missing} of {looked_for} weight tensors that the fresh engine holds are not in your engine file."
        )
        summary = "Your engine file holds other weights than the model: it is from another checkpoint. Rebuild it."
    elif looked_for:
        evidence.log(f"Your engine file holds all {looked_for} weight tensors that could be looked for.")
        summary = (
            "Your engine file has the model's weights, but came from another graph or other build settings. Rebuild it."
        )
    else:
        summary = "Your engine file was built from other weights, another graph or other settings. Rebuild it."
    return Finding("engine-file", Cause("stale-engine", "cured", summary, _REBUILD))
