"""Calibrates again on the user's own inputs, and keeps the costliest layers in float where that is not enough."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace

from trtlab.fix.fewest import widening
from trtlab.fix.problem import FIXED_CACHE, Candidate, Problem
from trtlab.formats.calibration_cache import Cache
from trtlab.subject.calibration import Calibration
from trtlab.subject.quantization import ByScales
from trtlab.targets.calibrator import calibrate_with
from trtlab.targets.precision import keeping_out_of_int8

# The user's scales are kept if their error is below this many times a fresh calibration's.
_NEARLY_AS_GOOD = 1.25


def propose(problem: Problem) -> Iterator[Candidate]:
    """Yields each cache with more and more layers in float. The culprits are always among those."""
    calibration = problem.evidence.calibration
    if not (
        calibration
        and problem.build.numerics.int8
        and problem.cause in ("calibration", "operator", "precision", "rounding")
    ):
        return
    plain = problem.evidence.plain_fp32
    culprits = [name for name in problem.culprits if name in calibration.layers]
    if problem.cause == "operator" and (not culprits or (plain and not plain.is_right)):
        return
    for cache in _caches(problem, calibration):
        quantization = ByScales(problem.model.graph, calibration, cache)
        for names in widening(problem, quantization, culprits):
            if names or cache is not calibration.cache:
                yield _candidate(problem, calibration, quantization, names)


def _caches(problem: Problem, calibration: Calibration) -> Iterator[Cache]:
    """Yields the caches to try: the user's own, unless one made from their inputs is clearly better."""
    own = calibration.cache
    best = calibration.fresh[0]
    is_sound = problem.cause != "calibration" and calibration.is_sound(own)
    if is_sound and (
        problem.cause == "operator" or calibration.error_of(own) < _NEARLY_AS_GOOD * calibration.error_of(best)
    ):
        yield own
        return
    if problem.live:
        # TensorRT's own cache also has the tensors that only its parser makes.
        by_tensorrt = calibrate_with(problem.build.runner, problem.build.settings, best.algorithm, own=True)
        if by_tensorrt and calibration.is_sound(by_tensorrt):
            yield by_tensorrt
    yield best


def _candidate(problem: Problem, calibration: Calibration, quantization: ByScales, names: Sequence[str]) -> Candidate:
    """Returns the candidate with that quantisation's scales, and the layers `names` in float."""
    build = problem.build
    cache = quantization.cache
    is_new = cache is not calibration.cache
    ops = dict.fromkeys(calibration.layers[name].op for name in names)
    words = [f"Calibrate on these inputs, by {cache.method}."] if is_new else []
    if names:
        kept = f"{len(names)} of {len(quantization.units)} layers"
        words.append(f"Keep {kept} in {build.numerics.format.upper()} ({', '.join(list(ops)[:6])}).")
    candidate = Candidate(" ".join(words), fp32_nodes=list(names), emulation=lambda f: quantization.run(f, names))
    if build.numerics.typing == "strong":
        graph = calibration.as_graph(build.numerics.format, cache, names)
        return replace(candidate, graph=graph, reference=problem.model.graph)
    options = keeping_out_of_int8(build.graph, build.options, names) if names else build.options
    # Scales that were made here are part of the fix, since the user has none of their own.
    text = calibration.as_read(cache).text() if is_new or not calibration.given else None
    options = replace(options, flags=replace(options.flags, calibration=text or cache.text()))
    # The user's flags lack what trtlab may have added to make the builder prefer INT8.
    users_flags = keeping_out_of_int8(build.graph, build.settings.options(build.numerics), names).flags
    flags = [f"--calib={FIXED_CACHE}"] if text else []
    if names:
        flags += users_flags.precision_words()
    return replace(candidate, options=options, cache=text, trtexec=shlex.join(flags))
