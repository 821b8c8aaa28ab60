"""The graph was exported or traced in train mode, and TensorRT refuses its batch normalisation."""

from __future__ import annotations

from contextlib import closing, suppress

import onnx_ir as ir

from trtlab.diagnose.evidence import Evidence
from trtlab.graph import walk
from trtlab.result import Cause, Finding
from trtlab.runners.contract import EngineFailure

BACKENDS = ("tensorrt",)
ORDER = 20


def explain(evidence: Evidence) -> Finding | None:
    subject, failure = evidence.subject, evidence.trial.failure
    if failure is None or failure.kind != "unsupported" or not _in_training(subject.engine_graph):
        return None
    calm = subject.engine_graph.clone()
    for node in _in_training(calm):
        if any(value.uses() or value.is_graph_output() for value in node.outputs[1:]):
            return None
        del node.attributes["training_mode"]
        node.resize_outputs(1)
    with suppress(EngineFailure), closing(evidence.runner.build(calm, subject.options)):
        evidence.log("With training_mode off in every BatchNormalization, the engine builds.")
        summary = "The model was exported or traced in train mode, and TensorRT builds no training. Call eval() first."
        culprits = [evidence.culprit(node, cause="train-mode") for node in _in_training(subject.engine_graph)[:3]]
        return Finding("pytorch", Cause("train-mode", "cured", summary, {"Python": "model.eval()"}), culprits)
    return None


def _in_training(model: ir.Model) -> list[ir.Node]:
    return [n for n in model.graph if n.op_type == "BatchNormalization" and walk.attribute(n, "training_mode")]
