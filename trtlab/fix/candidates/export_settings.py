"""Exports again: in eval mode, without the optimiser, with the other exporter, or at another opset."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from trtlab.errors import ExportError, InputError
from trtlab.fix.half_edits import CLAMP_MASKS, with_masks_clamped
from trtlab.fix.problem import Candidate, Problem
from trtlab.graph import walk

_OPSETS = (18, 21, 17)


def propose(problem: Problem) -> Iterator[Candidate]:
    """Yields other exports, for a fault of the model's mode or of its export."""
    pytorch = problem.model.torch
    if pytorch is None or problem.stage not in ("pytorch", "export"):
        return
    # A traced model cannot be switched to eval mode, so its export keeps its training.
    was_switched = pytorch.model is not pytorch.as_given
    if problem.cause == "train-mode" and problem.evidence.run.stage == "pytorch" and was_switched:
        yield Candidate("Put the model in eval mode before exporting.", pytorch.exported.model, pytorch="model.eval()")
    if problem.stage == "pytorch":
        return
    unoptimized = pytorch.exported.unoptimized
    if unoptimized and problem.cause == "range" and (clamped := with_masks_clamped(unoptimized)):
        yield Candidate(CLAMP_MASKS, clamped)
    if unoptimized and problem.cause != "exporter-lowering":
        yield Candidate(
            "Export with the exporter's optimiser off.",
            unoptimized,
            settings={"exporter_optimizer": False},
            pytorch="torch.onnx.export(..., dynamo=True, optimize=False)",
        )
    yield from other_exports(problem)


def other_exports(problem: Problem) -> Iterator[Candidate]:
    """Yields the model as exported with one setting changed. An export that fails is added to `problem.tried`."""
    from trtlab.export.exporter import export

    assert problem.model.torch is not None
    used = problem.model.torch.exported.exporter
    other = "legacy" if used == "dynamo" else "dynamo"
    # Each change in words, as a case's settings, and as an argument of torch.onnx.export.
    changes: list[tuple[str, dict[str, Any], str]] = []
    if used == "legacy":
        changes.append(("without constant folding", {"exporter_optimizer": False}, "do_constant_folding=False"))
    changes.append((f"with the {other} exporter", {"exporter": other}, f"dynamo={other == 'dynamo'}"))
    for opset in _OPSETS:
        if opset != walk.opset(problem.model.graph):
            changes.append((f"at opset {opset}", {"opset": opset}, f"opset_version={opset}"))
    for words, settings, argument in changes:
        case = replace(problem.evidence.case, **{"exporter": used, **settings})
        try:
            graph = export(problem.model.torch.model, problem.evidence.samples.first, case).model
        except (ExportError, InputError):
            problem.tried.append(f"Export {words}. Rejected: the export fails.")
            continue
        yield Candidate(f"Export {words}.", graph, settings=settings, pytorch=f"torch.onnx.export(..., {argument})")
