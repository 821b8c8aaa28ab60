"""No known cause fits a watched program. The recorded calls still say which side of the engine the fault is on."""

from __future__ import annotations

from trtlab.check.program import STATE_FP16, fits_fp16
from trtlab.diagnose.evidence import Diagnosis, Evidence
from trtlab.feed.watched.samples import CallSamples
from trtlab.result import Cause, Finding, Stage
from trtlab.targets.watched.target import WATCHED, WatchedCalls


def explain(evidence: Evidence) -> Diagnosis:
    """Blames the engine for a wrong call that got the right input, and the code after it for a wrong final result."""
    if isinstance(evidence.target, WatchedCalls):
        return _engine(evidence, evidence.target)
    watched = evidence.chain.find(WATCHED)
    if not (watched and watched.is_right):
        return Diagnosis()
    summary = (
        "The engine's outputs are right, so the fault is in the code that reads them. It is none of the usual "
        "misreadings. Check that the stream is synchronised before the output's buffer is read."
    )
    return Diagnosis(Finding("caller", Cause("unknown", "suspected", summary)))


def _engine(evidence: Evidence, target: WatchedCalls) -> Diagnosis:
    samples: CallSamples = target.samples
    index = samples.indices[evidence.trial.sample]
    engine = samples.calls.records[index].engine
    summary = f"The output of call {index + 1} is wrong for the input that it got."
    if fits_fp16(target, evidence.trial, evidence.reference):
        doubt = f"The error is no larger than FP16 rounding. {STATE_FP16}"
        return Diagnosis(Finding(None, Cause("unknown", "suspected", doubt)), doubt=doubt)
    if samples.calls.has_several_engines:
        doubt = (
            f"{summary} But the program has several engines that take these inputs, and that one may be another "
            "model. Watch a run that calls only this model."
        )
        return Diagnosis(Finding(None, Cause("unknown", "suspected", doubt)), doubt=doubt)
    stage: Stage = "engine-file"
    if samples.calls.is_model_file(engine):
        stage = "tensorrt" if engine.uses_tensorrt else "onnxruntime"
        summary += " The program loaded this very model, so its provider computes it wrongly."
    elif engine.providers:
        summary += " The program loaded another file than this model. To compare the two, give that one as --deployed."
    elif any(run.is_right for run in evidence.chain.at("tensorrt")):
        summary += " A fresh engine is right here. Check that yours was built from this model, and build it again."
    else:
        summary += " Check that the engine was built from this model. With a GPU or --via, trtlab searches a fresh one."
    return Diagnosis(Finding(stage, Cause("unknown", "suspected", summary)))
