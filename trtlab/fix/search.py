"""Tries each kind of fix in turn, and keeps the first that passes and is fast enough."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from trtlab.base.progress import say
from trtlab.base.tensors import Tensors
from trtlab.diagnose.search.probe import BudgetSpent
from trtlab.fix import speed
from trtlab.fix.candidates import (
    builder_settings,
    dequantize,
    export_again,
    export_settings,
    from_source,
    half_precision,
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
from trtlab.result import Fix, Timing

# The less intrusive first. Each yields candidates, or nothing where it does not apply.
PROPOSERS: tuple[Callable[[Problem], Iterator[Candidate]], ...] = (
    export_settings.propose,
    ort_pass.propose,
    recalibrate.propose,
    rescale.propose,
    tf32_off.propose,
    requantize.propose,
    dequantize.propose,
    half_precision.propose,
    half_precision.all_but_products,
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


@dataclass(frozen=True)
class _Passed:
    candidate: Candidate
    verification: Verification


def search(problem: Problem, folder: Path) -> FoundFix:
    """Returns the best candidate of the first kind that has one, and writes its graph or cache into `folder`."""
    if problem.in_fp32 and not problem.build.traits.times_kernels:
        problem.in_fp32.start()  # while the CPU searches
    try:
        for propose in PROPOSERS:
            if passed := _passing(problem, propose(problem)):
                return _accepted(problem, passed, folder)
    except BudgetSpent:
        return FoundFix(Fix("The budget ran out before a fix was found. Raise --budget.", False, tried=problem.tried))
    return FoundFix(Fix("No fix was found.", False, tried=problem.tried))


def _passing(problem: Problem, candidates: Iterable[Candidate]) -> list[_Passed]:
    """Returns the candidates that pass their checks, up to the first that is fast enough."""
    passed: list[_Passed] = []
    for candidate in candidates:
        say(f"trying: {candidate.summary}")
        try:
            verification = verify(problem, candidate)
        except Rejected as reason:
            problem.tried.append(f"{candidate.summary} Rejected: {reason}.")
        else:
            passed.append(_Passed(candidate, verification))
        if passed and (speed.is_fast_enough(passed[-1].verification.timings) or not problem.has_builds_beyond(0)):
            break
    return passed


def _accepted(problem: Problem, passed: list[_Passed], folder: Path) -> FoundFix:
    best, *slower = sorted(passed, key=lambda item: speed.relative_latency(item.verification.timings))
    candidate = best.candidate
    verification = best.verification
    timings: list[Timing] = list(verification.timings)
    for other in slower:
        problem.tried.append(f"{other.candidate.summary} It is right too, but slower.")
        timings += [replace(item, role="slower") for item in other.verification.timings if item.role == "fix"]
    file = None
    if candidate.cache:
        (folder / FIXED_CACHE).write_bytes(candidate.cache.encode())
        file = FIXED_CACHE
    if candidate.graph:
        write_model(candidate.graph, folder / FIXED_MODEL)
        file = FIXED_MODEL
    sentences = [candidate.summary]
    trtexec = candidate.trtexec
    if trtexec and candidate.fp32_nodes and not problem.build.traits.trtexec_sets_layers:
        sentences.append(_BY_API)
        trtexec = None
    fix = Fix(
        " ".join([*sentences, speed.against_fp32(timings)]).strip(),
        verification.verified,
        file=file,
        settings=candidate.settings,
        pytorch=candidate.pytorch,
        fp32_nodes=candidate.fp32_nodes,
        checks=verification.checks,
        tried=problem.tried,
        latency_before_ms=speed.latency_of(timings, "before"),
        latency_after_ms=speed.latency_of(timings, "fix"),
        trtexec=trtexec,
        timings=timings,
    )
    return FoundFix(fix, verification.outputs, verification.label)
