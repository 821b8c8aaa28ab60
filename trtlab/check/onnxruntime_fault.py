"""ONNX Runtime is in the chain for comparison. Its own fault must not become the verdict on what the user ships."""

from __future__ import annotations

from dataclasses import replace

import onnx_ir as ir

from trtlab import thresholds
from trtlab.check.chain import Chain, Run
from trtlab.numerics import conversion, replay
from trtlab.result import ENGINE_STAGES


def set_onnxruntime_aside(chain: Chain, graph: ir.Model) -> Chain:
    """Makes its fault a note where the user's own outputs or engine, or a fault of TensorRT's, give the verdict."""
    ort = next((run for run in chain.broken if run.stage == "onnxruntime"), None)
    if ort is None:
        return chain
    faulty = [run for run in chain.broken if run.stage in ENGINE_STAGES]
    own_is_right = any(run.is_right and run.is_users for run in chain.runs)
    # Its integer kernels saturate on many processors, which says nothing of a quantised graph or of TensorRT.
    is_quantized = conversion.is_quantized(graph)
    if not (faulty or own_is_right or is_quantized) or any(_repeats(run, ort) for run in faulty):
        return chain
    advice = "" if faulty or is_quantized else " To find its cause, run again without --observed and --engine."
    return chain.updated(replace(ort, advisory=True)).noted(
        f"{ort.target.label} goes wrong on this model, so do not compare your outputs with it. "
        f"The verdict rests on its unoptimised CPU kernels.{advice}"
    )


def _repeats(run: Run, ort: Run) -> bool:
    """Returns whether the run gives ONNX Runtime's wrong output, as a deployment on ONNX Runtime does."""
    trial = run.trial
    theirs = trial.tensors.get(ort.target.id)
    if not (trial.outputs and theirs):
        return False
    return replay.distance(trial.outputs, theirs) <= thresholds.REPLAY_CLOSER * replay.distance(
        trial.outputs, trial.band.expected
    )
