"""Tries each kind of fix in turn, and keeps the first that passes."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from trtlab.base.progress import say
from trtlab.base.tensors import Tensors
from trtlab.diagnose.search.probe import BudgetSpent
from trtlab.fix.candidates import (
    builder_settings,
    dequantize,
    export_again,
    export_settings,
    from_source,
    mixed_precision,
    ort_pass,
    recalibrate,
    requantize,
    rescale,
    rewrite_culprits,
    separate_nodes,
    tf32_off,
)
from trtlab.fix.problem import FIXED_CACHE, FIXED_MODEL, Candidate, Problem
from trtlab.fix.verify import Rejected, Verification, verify
from trtlab.formats.onnx_model import write_model
from trtlab.result import Fix
from trtlab.targets.runner import EngineFailure

# The less intrusive first. Each yields candidates, or nothing where it does not apply.
PROPOSERS: tuple[Callable[[Problem], Iterator[Candidate]], ...] = (
    export_settings.propose,
    ort_pass.propose,
    recalibrate.propose,
    rescale.propose,
    tf32_off.propose,
    requantize.propose,
    dequantize.propose,
    mixed_precision.propose,
    rewrite_culprits.propose,
    separate_nodes.by_barriers,
    builder_settings.propose,
    from_source.propose,
    export_again.propose,
    separate_nodes.by_outputs,
)
_BY_API = (
    "This release's trtexec has no flag for that: build through the API, with OBEY_PRECISION_CONSTRAINTS, and with "
    "layer.precision and layer.set_output_type on those layers."
)


@dataclass(frozen=True)
class FoundFix:
    """What the search for a fix found. `fix` is None where there was nothing to fix."""

    fix: Fix | None = None
    # What the fixed model gives on the input that the report shows, and where that ran.
    outputs: Tensors = field(default_factory=dict)
    label: str = ""


def search(problem: Problem, folder: Path) -> FoundFix:
    """Returns the first candidate that passes its checks, and writes its graph or cache into `folder`."""
    before = None
    if problem.live and not problem.evidence.trial.failure:
        with suppress(EngineFailure):
            before = problem.build.engine.latency_ms(problem.feeds)
    try:
        for propose in PROPOSERS:
            for candidate in propose(problem):
                say(f"trying: {candidate.summary}")
                try:
                    return _accepted(problem, candidate, verify(problem, candidate), folder, before)
                except Rejected as reason:
                    problem.tried.append(f"{candidate.summary} Rejected: {reason}.")
    except BudgetSpent:
        return FoundFix(Fix("The budget ran out before a fix was found. Raise --budget.", False, tried=problem.tried))
    return FoundFix(Fix("No fix was found.", False, tried=problem.tried))


def _accepted(
    problem: Problem, candidate: Candidate, passed: Verification, folder: Path, before: float | None
) -> FoundFix:
    if candidate.graph:
        write_model(candidate.graph, folder / FIXED_MODEL)
    if candidate.cache:
        (folder / FIXED_CACHE).write_bytes(candidate.cache.encode())
    summary = candidate.summary
    trtexec = candidate.trtexec
    if trtexec and candidate.fp32_nodes and not problem.build.traits.trtexec_sets_layers:
        summary += f" {_BY_API}"
        trtexec = None
    fix = Fix(
        summary,
        passed.verified,
        file=FIXED_MODEL if candidate.graph else FIXED_CACHE if candidate.cache else None,
        settings=candidate.settings,
        pytorch=candidate.pytorch,
        fp32_nodes=candidate.fp32_nodes,
        checks=passed.checks,
        tried=problem.tried,
        latency_before_ms=before if passed.latency_ms else None,
        latency_after_ms=passed.latency_ms,
        trtexec=trtexec,
    )
    return FoundFix(fix, passed.outputs, passed.label)
