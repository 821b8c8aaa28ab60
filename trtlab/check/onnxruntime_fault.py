"""ONNX Runtime is in the chain for comparison. Its own fault must not become the verdict on what the user ships."""

from __future__ import annotations

from trtlab.check.chain import Chain, Run
from trtlab.check.subject import Subject
from trtlab.numerics import dither, replay


def set_onnxruntime_aside(subject: Subject, chain: Chain) -> Chain:
    """Makes its fault a note where the user's own outputs or engine, or a fault of TensorRT's, give the verdict."""
    ort = chain.find("ort")
    if ort is None or not ort.broken:
        return chain
    faulty = [run for run in chain.of_kind("tensorrt", "strict", "engine-file", "observed") if run.broken]
    own_is_right = any(run.is_right for run in chain.of_kind("engine-file", "observed"))
    # Its integer kernels saturate on many processors, which says nothing of a quantised graph or of TensorRT.
    is_quantized = dither.is_quantized(subject.graph)
    if not (faulty or own_is_right or is_quantized) or any(_repeats(run, ort) for run in faulty):
        return chain
    advice = "" if faulty or is_quantized else " To find its cause, run again without --observed and --engine."
    return chain.updated(ort.as_advice()).noted(
        f"{ort.backend.label} goes wrong on this model, so do not compare your outputs with it. "
        f"The verdict rests on its unoptimised CPU kernels.{advice}"
    )


def _repeats(run: Run, ort: Run) -> bool:
    """Whether the run gives ONNX Runtime's wrong output, as a deployment on ONNX Runtime does."""
    trial, theirs = run.trial, run.trial.siblings.get(ort.backend.id)
    if not (trial.outputs and theirs):
        return False
    return replay.distance(trial.outputs, theirs) <= replay.CLOSER * replay.distance(trial.outputs, trial.band.expected)
