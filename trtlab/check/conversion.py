"""The link between the source and the deployed graph: what a healthy conversion may cost, and what is said of it."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from trtlab.base.tensors import Tensors, finite, is_float
from trtlab.check.chain import Chain
from trtlab.check.subject import Subject
from trtlab.check.verdict import Ruling
from trtlab.errors import InputError
from trtlab.numerics import dither, measure
from trtlab.numerics.band import Band, Judgement
from trtlab.result import Cause, Comparison, Level, Note

_DRAWS, _BEYOND_DOUBT = (3, 9), 10.0
# How many times the largest error of the dithered runs a conversion may cost.
_FACTOR = 3.0
_FP32_ERROR = 1e-5
# Once the relative error times the relative band passes this, a quantiser's noise could hide any fault.
_CANNOT_TELL = 0.1


def adds_quantizer(subject: Subject) -> bool:
    """Whether the deployed graph is quantised and its source is not."""
    return subject.source is not None and not subject.source.is_quantized and dither.is_quantized(subject.graph)


def adds_halves(subject: Subject) -> bool:
    """Whether the deployed graph is in half precision and its source is not."""
    return subject.source is not None and subject.native.format not in ("fp32", subject.source.format)


def judge_source(subject: Subject, feeds: Tensors, band: Band, outputs: Tensors) -> Judgement:
    """The source's `outputs` against the deployed graph's band, which a converter's rounding of constants widens."""
    if subject.tolerance or not (adds_quantizer(subject) or subject.native.format != "fp32"):
        return band.judge(outputs)
    expected, runs = band.expected, list[Tensors]()
    for count in _DRAWS:
        runs += [_dithered(subject, feeds, draw) for draw in range(len(runs), count)]
        if adds_quantizer(subject):
            judgement = Judgement([_in_noise(n, outputs[n], expected[n], runs) for n in expected if n in outputs])
        else:
            judgement = band.judge(outputs, {name: _slack(name, array, runs) for name, array in expected.items()})
        if judgement.inside or judgement.ratio > _BEYOND_DOUBT:
            break
    # Slack hides the very rounding that tells a half-precision graph from its source.
    rounded = [
        replace(c, level="rounding") if c.level == "match" and c.worst_error else c for c in judgement.comparisons
    ]
    return Judgement(rounded)


def with_conversion(subject: Subject, chain: Chain, ruling: Ruling) -> Ruling:
    """A pass also speaks of the conversion, and is none if that could not be judged."""
    run = chain.find("source") or chain.find("torch")
    if subject.source is None or ruling.verdict in ("mismatch", "failure") or subject.lack_of_reference or not run:
        return ruling
    if failure := run.trial.failure:
        gap = Note("The deployed graph was not held against its source.", failure.message)
        return Ruling("incomplete", (*ruling.summary, gap))
    error = max([run.trial.judgement.error, *run.errors])
    if not adds_quantizer(subject) or run.state == "match":
        kept = "equals its source" if run.state == "match" else "differs from its source only by rounding"
        return replace(ruling, summary=(*ruling.summary, Note(f"The deployed graph {kept}.")))
    link = chain.links[run.backend.id]
    effects = link.overall or " ".join(effect.summary for effect in link.effects[:1])
    cost = Note(f"The deployed graph is quantised, and differs from its source (relative error {error:.2g}). {effects}")
    if error * max([error, *(item.relative_band for item in run.trial.judgement.comparisons)]) > _CANNOT_TELL:
        doubt = Note("Quantising could cost that here, and would hide a fault. Check the graph before quantising.")
        return Ruling("incomplete", (cost, doubt, *ruling.summary))
    if ruling.verdict == "incomplete":
        return replace(ruling, summary=(*ruling.summary, cost))
    why = "Quantising rounds to few levels. With sound scales, emulating that on the CPU gives errors of this size."
    return replace(ruling, verdict="rounding", summary=(cost, *ruling.summary), cause=Cause("int8", "reproduced", why))


def _dithered(subject: Subject, feeds: Tensors, draw: int) -> Tensors:
    try:
        return subject.facts(subject.native).engine.run(feeds, hook=dither.Dither(draw))
    except InputError:  # an index went past the end
        return {}


def _slack(name: str, expected: np.ndarray, runs: list[Tensors]) -> np.ndarray:
    alike = [run[name] for run in runs if name in run and run[name].shape == expected.shape and is_float(expected)]
    return np.asarray(
        _FACTOR * np.max([finite(measure.deviation(array, expected)) for array in [expected, *alike]], axis=0)
    )


def _in_noise(name: str, right: np.ndarray, got: np.ndarray, runs: list[Tensors]) -> Comparison:
    """As a whole, since a sound calibration may clip single values."""
    error = _error(got, right)
    calm = runs[0].get(name, got)
    allowed = _FACTOR * max((_error(run[name], calm) for run in runs if name in run), default=0.0) + _FP32_ERROR
    ratio = 1.0 if error == allowed else error / allowed
    level: Level = "rounding" if ratio <= 1 else "outside"
    if problem := measure.incomparable(got, right):
        return Comparison(name, level, ratio, problem, math.inf)
    spread = _slack(name, calm if calm.shape == got.shape else got, runs) / _FACTOR
    spread = np.full_like(spread, spread.mean() if spread.size else 0)
    return replace(measure.describe(name, level, ratio, got, right, spread), relative_band=allowed)


def _error(values: np.ndarray, expected: np.ndarray) -> float:
    if values.shape != expected.shape:
        return math.inf
    return measure.relative_norm(measure.deviation(values, expected), expected)
