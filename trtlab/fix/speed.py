"""What a fix costs: its engine timed in turns with the one that it replaces and, in half precision, with FP32."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from statistics import median

from trtlab import thresholds
from trtlab.base.tensors import Tensors
from trtlab.fix.problem import Problem
from trtlab.numerics.measure import relative_error
from trtlab.result import Role, Timing
from trtlab.targets.build import Build
from trtlab.targets.runner import Engine, EngineFailure

_ROUNDS = 3


def timings(problem: Problem, engine: Engine, label: str) -> list[Timing]:
    """Returns the latency and the error of the fixed engine, and then of those that it is held against.

    They take turns, so that a GPU that warms up or is shared slows them all alike.
    """
    engines: dict[Role, Engine] = {"fix": engine}
    outputs = {"fix": engine.run(problem.feeds)}
    before = None if problem.evidence.trial.failure else problem.build
    rivals: dict[Role, Build | None] = {"before": before, "fp32": problem.in_fp32}
    for role, build in rivals.items():
        with suppress(EngineFailure):
            if build is not None:
                outputs[role] = build.engine.run(problem.feeds)
                engines[role] = build.engine
    rounds = [{role: item.latency_ms(problem.feeds) for role, item in engines.items()} for _ in range(_ROUNDS)]
    labels = {"fix": label, "before": "unchanged", "fp32": "FP32"}
    return [
        Timing(role, labels[role], median(times[role] for times in rounds), _error(problem, outputs[role]))
        for role in engines
    ]


def latency_of(measured: Sequence[Timing], role: Role) -> float | None:
    """Returns the latency of the engine with that role, if it was timed."""
    return next((item.latency_ms for item in measured if item.role == role), None)


def kept_gain(measured: Sequence[Timing]) -> float | None:
    """Returns the share of half precision's gain over FP32 that the fix keeps. None if there is no gain to speak of."""
    fix = latency_of(measured, "fix")
    half = latency_of(measured, "before")
    fp32 = latency_of(measured, "fp32")
    if not (fix and half and fp32) or half > (1 - thresholds.LEAST_GAIN) * fp32:
        return None
    return (fp32 - fix) / (fp32 - half)


def relative_latency(measured: Sequence[Timing]) -> float:
    """Returns the fix's latency over FP32's in the same turns, by which fixes are ranked. Infinite if not timed."""
    fix = latency_of(measured, "fix")
    fp32 = latency_of(measured, "fp32")
    return fix / fp32 if fix and fp32 else math.inf


def is_fast_enough(measured: Sequence[Timing]) -> bool:
    """Returns whether a faster fix is not worth more builds."""
    share = kept_gain(measured)
    return share is None or share >= thresholds.KEPT_GAIN


def against_fp32(measured: Sequence[Timing]) -> str:
    """Returns a sentence that compares the fix with FP32, or nothing if FP32 was not timed."""
    fix = latency_of(measured, "fix")
    fp32 = latency_of(measured, "fp32")
    if not (fix and fp32):
        return ""
    times = f"{fix:.3g} ms against {fp32:.3g} ms"
    if fix > (1 - thresholds.LEAST_GAIN) * fp32:
        return f"At this size it is no faster than FP32 ({times}), so building in FP32 is the simpler fix."
    share = kept_gain(measured)
    kept = "" if share is None else f", and keeps {min(share, 1):.0%} of what half precision gains"
    return f"It is {fp32 / fix:.2g} times as fast as FP32 ({times}){kept}."


def formats_in(engine: Engine) -> list[str]:
    """Returns a sentence on the formats that the engine's layers write, if its inspector tells them."""
    layers = [layer for layer in engine.summary.layers if layer.precision]
    counts = Counter(layer.precision for layer in layers)
    if not counts:
        return []
    if len(layers) == 1:
        return [f"The inspector shows the format of one layer, which writes {layers[0].precision}."]
    parts = [f"{count} {'writes' if count == 1 else 'write'} {name}" for name, count in counts.most_common()]
    return [f"Of the {len(layers)} layers whose format the inspector shows, {' and '.join(parts)}."]


def _error(problem: Problem, outputs: Tensors) -> float:
    expected = problem.evidence.trial.band.expected
    return max((relative_error(outputs[name], right) for name, right in expected.items()), default=0.0)
