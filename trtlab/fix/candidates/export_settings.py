"""Exports again: in eval mode, without the optimiser, with the other exporter, or at another opset."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from trtlab.errors import ExportError, InputError
from trtlab.fix.problem import Candidate, Problem
from trtlab.graph import walk

_OPSETS = (18, 21, 17)


def propose(problem: Problem) -> Iterator[Candidate]:
    """For a fault of the model's mode or of its export."""
    torch_side = problem.model.torch
    if torch_side is None or problem.stage not in ("pytorch", "export"):
        return
    # Only a model that could be switched to eval mode was exported so. A traced one keeps its training.
    if (
        problem.cause == "train-mode"
        and problem.evidence.run.stage == "pytorch"
        and torch_side.model is not torch_side.as_given
    ):
        yield Candidate(
            "Put the model in eval mode before exporting.", torch_side.exported.model, pytorch="model.eval()"
        )
    if problem.stage == "pytorch":
        return
    if torch_side.exported.unoptimized and problem.cause != "exporter-lowering":
        yield Candidate(
            "Export with the exporter's optimiser off.",
            torch_side.exported.unoptimized,
            settings={"exporter_optimizer": False},
            pytorch="torch.onnx.export(..., dynamo=True, optimize=False)",
        )
    yield from other_exports(problem)


def other_exports(problem: Problem) -> Iterator[Candidate]:
    """The model as exported with one setting changed. An export that fails is added to what was tried."""
    from trtlab.export.exporter import export

    assert problem.model.torch is not None
    used = problem.model.torch.exported.exporter
    other = "legacy" if used == "dynamo" else "dynamo"
    changes: list[tuple[str, dict[str, Any], str]] = [
        (f"with the {other} exporter", {"exporter": other}, f"dynamo={other == 'dynamo'}")
    ]
    if used == "legacy":
        changes.insert(0, ("without constant folding", {"exporter_optimizer": False}, "do_constant_folding=False"))
    changes += [
        (f"at opset {n}", {"opset": n}, f"opset_version={n}") for n in _OPSETS if n != walk.opset(problem.model.graph)
    ]
    for words, settings, argument in changes:
        case = replace(problem.evidence.case, **{"exporter": used, **settings})
        try:
            graph = export(problem.model.torch.model, problem.evidence.samples.first, case).model
        except (ExportError, InputError):
            problem.tried.append(f"Export {words}. Rejected: the export fails.")
            continue
        yield Candidate(f"Export {words}.", graph, settings=settings, pytorch=f"torch.onnx.export(..., {argument})")
