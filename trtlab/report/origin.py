"""Where a fault lies in the user's terms, and who can mend it.

A result's `stage` is only the step at which outputs first go wrong. An engine that follows a bad calibration goes
wrong in TensorRT, and yet NVIDIA has nothing to mend.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from trtlab.result import Result


@dataclass(frozen=True)
class Origin:
    """`place` completes "The fault is in ...". The ticket goes to `addressee`, at `tracker` if that is public."""

    place: str
    addressee: str
    tracker: str | None = None


TENSORRT = Origin("TensorRT", "NVIDIA", "https://github.com/NVIDIA/TensorRT/issues")
_EXPORT = Origin("the export to ONNX", "PyTorch", "https://github.com/pytorch/pytorch/issues")
_MODEL = Origin("the PyTorch model", "the model's author")
_PLUGIN = Origin("a custom operator's plugin", "whoever supplies that plugin")
_QUANTIZER = Origin("the graph's quantisation", "whoever quantises the graph")
_BY_STAGE = {
    "pytorch": _MODEL,
    "export": _EXPORT,
    "conversion": Origin("the deployed graph", "whoever converts the graph"),
    "onnxruntime": Origin("ONNX Runtime", "ONNX Runtime", "https://github.com/microsoft/onnxruntime/issues"),
    "tensorrt": TENSORRT,
    "forecast": Origin("the choice of precision", "whoever chooses the engine's precision"),
    "engine-file": Origin("your engine file", "whoever builds the engine"),
    "caller": Origin("your calling code", "whoever maintains the calling code"),
    None: Origin("your deployment", "whoever maintains the deployment"),
}
# Causes that show in a library which did as it was told.
_BY_CAUSE = {
    ("tensorrt", "calibration"): Origin("the INT8 calibration", "whoever calibrates the engine"),
    ("tensorrt", "range"): Origin("the choice of half precision", "whoever chooses the engine's precision"),
    ("tensorrt", "precision"): Origin("the choice of precision", "whoever chooses the engine's precision"),
    ("conversion", "calibration"): _QUANTIZER,
    ("conversion", "quantization"): _QUANTIZER,
    ("export", "baked-trace"): replace(_MODEL, place=_EXPORT.place),
}


def origin_of(result: Result) -> Origin:
    """For a result as it was found: a private copy no longer says which operators are custom ones."""
    if (stage_and_cause := (result.stage, result.cause.id if result.cause else None)) in _BY_CAUSE:
        return _BY_CAUSE[stage_and_cause]
    custom = result.model.custom_operators if result.model else []
    if result.stage == "tensorrt" and result.culprits and result.culprits[0].op in custom:
        return _PLUGIN
    return _BY_STAGE[result.stage]
