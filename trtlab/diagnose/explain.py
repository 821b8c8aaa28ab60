"""Tries the causes in order."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from trtlab.diagnose.caller import calling_code, stale_buffer, unexplained_outputs, unwritten_output
from trtlab.diagnose.engine import (
    inherited,
    inner_tensors,
    kernel_choice,
    nodes,
    operator_variant,
    stale_engine,
    training_graph,
)
from trtlab.diagnose.evidence import Diagnosis, Evidence
from trtlab.diagnose.export import exporter_lowering, exporter_optimizer, pytorch_itself, train_mode
from trtlab.diagnose.graph import baked_trace, graph_rewrite, ort_optimizer
from trtlab.diagnose.precision import bad_calibration, int8_layers, overflow
from trtlab.result import BackendKind, Cause, Finding

# Each cause with the kinds of backend that it can explain. A cheap, narrow test comes before a search.
CAUSES: tuple[tuple[Callable[[Evidence], Diagnosis], tuple[BackendKind, ...]], ...] = (
    (train_mode.explain, ("torch-train",)),
    (pytorch_itself.explain, ("torch",)),
    (baked_trace.explain, ("torch", "torch-other")),
    (graph_rewrite.explain, ("torch", "source")),
    (exporter_optimizer.explain, ("torch",)),
    (exporter_lowering.explain, ("torch",)),
    (ort_optimizer.explain, ("ort",)),
    (inherited.explain, ("engine-file", "observed")),
    (training_graph.explain, ("tensorrt",)),
    (overflow.explain, ("tensorrt", "engine-file", "observed")),
    (bad_calibration.explain, ("tensorrt", "engine-file", "observed")),
    (int8_layers.explain, ("tensorrt", "engine-file", "observed")),
    (inner_tensors.explain, ("tensorrt", "strict")),
    (nodes.explain, ("tensorrt", "strict")),
    (kernel_choice.explain, ("tensorrt", "strict")),
    (stale_buffer.explain, ("observed",)),
    (calling_code.explain, ("observed",)),
    (bad_calibration.guess, ("engine-file", "observed")),
    (stale_engine.explain, ("engine-file",)),
    (operator_variant.explain, ("engine-file", "observed")),
    # After the operators' variants, since an overflow or a wrong padding also gives zeros.
    (unwritten_output.explain, ("observed",)),
    (unexplained_outputs.explain, ("observed",)),
)


def explain(evidence: Evidence) -> Diagnosis:
    """The first cause that an experiment proves, or else the first that is suspected, with all experiments made."""
    tried: list[Diagnosis] = []
    for cause, kinds in CAUSES:
        if evidence.run.backend.kind in kinds:
            tried.append(cause(evidence))
            if _is_proven(tried[-1]):
                break
    unknown = Cause("unknown", "suspected", "No experiment recreated or removed the fault.")
    candidates = [*filter(_is_proven, tried), *(item for item in tried if item.finding)]
    return replace(
        candidates[0] if candidates else Diagnosis(Finding(evidence.run.backend.stage, unknown)),
        experiments=[line for item in tried for line in item.experiments],
        node_errors=[error for item in tried for error in item.node_errors],
        tensors={name: group for item in tried for name, group in item.tensors.items()},
        doubt=next((item.doubt for item in tried if item.doubt), None),
    )


def _is_proven(diagnosis: Diagnosis) -> bool:
    return diagnosis.finding is not None and diagnosis.finding.cause.proof != "suspected"
