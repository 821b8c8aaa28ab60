"""The graph was exported or traced in train mode, and the target refuses its batch normalisation."""

from __future__ import annotations

from contextlib import closing, suppress

import onnx_ir as ir

from trtlab.diagnose.evidence import Diagnosis, Evidence
from trtlab.graph import walk
from trtlab.result import Cause, Finding
from trtlab.targets.runner import EngineFailure


def explain(evidence: Evidence) -> Diagnosis:
    """Builds the graph with training switched off, and blames train mode if that succeeds."""
    build = evidence.build
    failure = evidence.trial.failure
    if failure is None or failure.kind != "unsupported" or not _in_training(build.graph):
        return Diagnosis()
    in_eval = build.graph.clone()
    for node in _in_training(in_eval):
        if any(value.uses() or value.is_graph_output() for value in node.outputs[1:]):
            return Diagnosis()
        del node.attributes["training_mode"]
        node.resize_outputs(1)
    with suppress(EngineFailure), closing(build.runner.build(in_eval, build.options)):
        engine = evidence.target.name
        summary = f"The model was exported or traced in train mode, and {engine} builds no training. Call eval() first."
        culprits = [evidence.culprit(node, cause="train-mode") for node in _in_training(build.graph)[:3]]
        finding = Finding("pytorch", Cause("train-mode", "cured", summary, {"Python": "model.eval()"}), culprits)
        return Diagnosis(finding, ["With training_mode off in every BatchNormalization, the engine builds."])
    return Diagnosis()


def _in_training(model: ir.Model) -> list[ir.Node]:
    return [n for n in model.graph if n.op_type == "BatchNormalization" and walk.attribute(n, "training_mode")]
