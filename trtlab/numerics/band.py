"""The rounding band: how far a correct engine's outputs may lie from the reference, for one graph and input.

A "draw" is one emulated run under rounding. An element's "spread" is the largest error that the draws gave it, and
the band is a few spreads wide.
"""

from __future__ import annotations

import copy
import math
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from trtlab import thresholds
from trtlab.base import cache
from trtlab.base.background import side_by_side
from trtlab.base.numerics import Numerics
from trtlab.base.progress import counted
from trtlab.base.tensors import Tensors, finite, is_float
from trtlab.numerics import measure
from trtlab.numerics.choices.hull import Hull
from trtlab.numerics.choices.ties import Tie, Ties
from trtlab.numerics.emulation import Emulation, GraphEmulation, GraphFacts
from trtlab.numerics.noise import Arithmetic
from trtlab.numerics.quantize.overall import OverallErrors
from trtlab.result import LEVELS, Comparison, Level


@dataclass(frozen=True)
class Tolerance:
    """An absolute and a relative tolerance, as in numpy.isclose."""

    atol: float
    rtol: float


@dataclass(frozen=True)
class Judgement:
    """How each of a run's outputs compares with the band."""

    comparisons: list[Comparison]

    @property
    def level(self) -> Level:
        """The level of the worst output."""
        return max((item.level for item in self.comparisons), key=LEVELS.index, default="match")

    @property
    def ratio(self) -> float:
        """The largest ratio of an output's error to its band. Above 1 is outside."""
        return max((item.ratio for item in self.comparisons), default=0.0)

    @property
    def error(self) -> float:
        """The largest relative error of any output."""
        return max((item.relative_error for item in self.comparisons), default=0.0)

    @property
    def inside(self) -> bool:
        """Whether rounding or ties explain every output."""
        return self.level != "outside"


class Band:
    """Judges outputs for one input. A `tolerance` that the user states takes the place of the emulated error."""

    def __init__(self, emulation: Emulation, numerics: Numerics, tolerance: Tolerance | None = None) -> None:
        self.emulation = emulation
        self.facts = emulation.facts
        self.numerics = numerics
        self._tolerance = tolerance
        self._envelopes: dict[Arithmetic, _Envelope] = {}

    @classmethod
    def of(cls, model: ir.Model, feeds: Tensors, numerics: Numerics, reference: ir.Model | None = None) -> Band:
        """Returns the band of an engine built from `model`.

        `reference` is the model that it was converted from, if any.
        """
        return cls(GraphEmulation(GraphFacts.of(model, numerics, reference), feeds), numerics)

    def under(self, numerics: Numerics) -> Band:
        """Returns the band for numerics that differ only in TF32 or INT8. The two bands share their draws."""
        other = copy.copy(self)
        other.numerics = numerics
        return other

    @property
    def expected(self) -> Tensors:
        """The reference's outputs."""
        return {name: self.emulation.expected[name] for name in self.facts.dtypes}

    @property
    def arithmetic(self) -> Arithmetic:
        """The part of the numerics that this graph can use."""
        steps = self.facts.quantizes or (self.numerics.int8 and isinstance(self.emulation, GraphEmulation))
        return Arithmetic(self.numerics.tf32 and self.facts.has_products, self.facts.precision != "fp32", steps)

    def judge(self, observed: Tensors, slack: Tensors | None = None, slight: float = 1.0) -> Judgement:
        """Returns how the outputs in `observed` compare with the band.

        Args:
            observed: Outputs by name. Those that are missing are not judged.
            slack: For each output, the error that printing it may have caused.
            slight: A ratio up to this does not matter to the caller, so no further draws are spent on it.
        """
        slack = slack or {}
        names = [name for name in self.facts.dtypes if name in observed]
        comparisons = {name: self._compare(name, observed[name], slack.get(name, 0.0), slight) for name in names}
        outside = [item for item in comparisons.values() if item.level == "outside"]
        doubted = [item.output for item in outside if self._may_be_tie(item, observed)]
        for name, tie in self._envelope(self.arithmetic).ties(doubted, observed, slack).items():
            comparisons[name] = _excused(comparisons[name], tie)
        return Judgement(list(comparisons.values()))

    def prepare(self) -> None:
        """Makes the draws that every judgement needs, ahead of the first one."""
        kinds = {self.arithmetic}
        if self.emulation.is_heavy and not self.facts.converted:
            kinds.add(Arithmetic())  # for ONNX Runtime, and for the engine in plain FP32

        def grow(arithmetic: Arithmetic) -> None:
            envelope = self._envelope(arithmetic)
            envelope.grow(envelope.fewest)
            for name in self.facts.dtypes:
                envelope.spread(name)

        _ = self.emulation.key  # once, and not by each thread
        list(side_by_side(grow, kinds, self.emulation.width))

    def allowed(self) -> Tensors:
        """Returns, for each output, the error that each of its elements may have."""
        envelope = self._envelope(self.arithmetic)
        envelope.grow(envelope.fewest)
        spreads = {n: self._stated(n) if self._tolerance else envelope.spread(n) for n in self.facts.dtypes}
        return {name: spread * np.float32(thresholds.ELEMENT_FACTOR) for name, spread in spreads.items()}

    def _compare(self, name: str, values: np.ndarray, slack: np.ndarray | float, slight: float) -> Comparison:
        expected = self.emulation.expected[name]
        envelope = self._envelope(self.arithmetic)
        if self.emulation.baseline is not None:
            return self._as_whole(name, values, envelope)
        if problem := measure.incomparable(values, expected):
            return Comparison(name, "outside", math.inf, problem, math.inf)
        error = measure.deviation(values, expected)
        if self._tolerance:
            return self._by_tolerance(name, values, error)
        error = measure.beyond(error, slack)
        ratio = envelope.ratio(name, error, slight=slight)
        overall = envelope.overall.ratio(name, values, error) if ratio <= 1 and envelope.overall else 0.0
        if overall > 1:
            item = measure.describe(name, "outside", overall, values, expected, envelope.spread(name))
            return replace(item, relative_band=item.relative_error / overall)
        level = self._level(name, error, ratio)
        del error
        spread = envelope.spread(name) + slack / thresholds.ELEMENT_FACTOR
        return measure.describe(name, level, ratio, values, expected, spread)

    def _level(self, name: str, error: np.ndarray, ratio: float) -> Level:
        """Returns an output's level, which is `match` if plain FP32 explains its error too."""
        if ratio > 1:
            return "outside"
        if self.arithmetic == Arithmetic():
            return "match"
        if not ratio < thresholds.PERHAPS_FP32_RATIO:
            return "rounding"
        draws = 0 if self.facts.converted else thresholds.DRAWS[0]
        return "match" if self._envelope(Arithmetic()).ratio(name, error, draws) <= 1 else "rounding"

    def _as_whole(self, name: str, values: np.ndarray, envelope: _Envelope) -> Comparison:
        """Judges only the relative error, since a sound calibration may clip single values."""
        expected = self.emulation.expected[name]
        error = measure.relative_error(expected, values)
        allowed = envelope.allowed_as_whole(name, error)
        ratio = 1.0 if error == allowed else error / allowed
        level: Level = "rounding" if ratio <= 1 else "outside"
        if problem := measure.incomparable(expected, values):
            return Comparison(name, level, ratio, problem, math.inf)
        spread = np.full(expected.shape, envelope.spread(name).mean() if expected.size else 0, np.float32)
        return replace(measure.describe(name, level, ratio, expected, values, spread), relative_band=allowed)

    def _may_be_tie(self, item: Comparison, observed: Tensors) -> bool:
        """Returns whether an output that is outside depends on a choice, which a near-tie could have changed."""
        if self.emulation.baseline is not None:  # its draws are free to flip any choice
            return False
        problem = measure.incomparable(observed[item.output], self.emulation.expected[item.output])
        # Only a list can come out in another shape.
        changeable = self.facts.listed if problem else self.facts.decided
        return not self._tolerance and item.output in changeable

    def _by_tolerance(self, name: str, values: np.ndarray, error: np.ndarray) -> Comparison:
        spread = self._stated(name)
        with np.errstate(all="ignore"):
            ratio = float(np.max(error / spread, initial=0)) / thresholds.ELEMENT_FACTOR
        level: Level = "match" if ratio <= 1 else "outside"
        return measure.describe(name, level, ratio, values, self.emulation.expected[name], spread)

    def _stated(self, name: str) -> np.ndarray:
        """Returns the spread that stands for the user's tolerance."""
        assert self._tolerance is not None
        size = finite(np.abs(self.emulation.expected[name].astype(np.float32)))
        allowed = self._tolerance.atol + self._tolerance.rtol * size + 1e-37
        return np.asarray(allowed / thresholds.ELEMENT_FACTOR, np.float32)

    def _envelope(self, arithmetic: Arithmetic) -> _Envelope:
        if arithmetic not in self._envelopes:
            self._envelopes[arithmetic] = _Envelope(self.emulation, arithmetic)
        return self._envelopes[arithmetic]


def _excused(item: Comparison, tie: Tie) -> Comparison:
    """Returns the comparison of an output that a near-tie explains."""
    # A list of another length has no error to measure.
    error = item.relative_error if item.size else 0.0
    band = max(item.relative_band, tie.relative_band)
    problem = None if item.size else item.problem
    return replace(item, level="tie", ratio=tie.ratio, problem=problem, relative_error=error, relative_band=band)


class _Envelope:
    """The largest error of each element over the draws made so far, under one arithmetic."""

    def __init__(self, emulation: Emulation, arithmetic: Arithmetic) -> None:
        self._emulation = emulation
        self._arithmetic = arithmetic
        self.overall: OverallErrors | None = None
        if arithmetic.steps and isinstance(emulation, GraphEmulation):
            self.overall = OverallErrors(emulation, arithmetic)
        self._peaks: Tensors = {}
        self._spreads: Tensors = {}
        self._hulls: dict[str, Hull] | None = None
        self._ties: Ties | None = None
        self._draws = 0
        # The largest relative error of each output, for an emulation with a baseline.
        self._largest: dict[str, float] = {}

    @property
    def fewest(self) -> int:
        """The number of draws that are always made."""
        # A single draw's band is the narrowest, so a heavy graph passes nothing that two draws would not.
        return 1 if self._emulation.is_heavy else thresholds.DRAWS[0]

    def grow(self, draws: int) -> None:
        """Makes draws until there are that many."""
        indices = range(self._draws, draws)
        if not indices:
            return
        drawn = side_by_side(self._errors, indices, self._emulation.width)
        for index, errors in enumerate(counted(drawn, "emulating rounding", len(indices)), indices.start):
            self._spreads.clear()
            for name, error in errors.items():
                self._peaks[name] = np.maximum(error, self._peaks.get(name, 0), out=error)
            self._draws = index + 1

    def _errors(self, index: int) -> Tensors:
        """Returns the absolute error of each float tensor in one draw, from the cache if it is there."""
        expected = self._emulation.expected
        if (baseline := self._emulation.baseline) is not None:
            return self._errors_from(baseline, index)
        key = self._emulation.key and cache.key_of(self._emulation.key, self._arithmetic, index)
        if key and (kept := cache.fetch(key)):
            return kept
        drawn = self._emulation.draw(self._arithmetic, index)
        if self.overall:
            self.overall.record(index, drawn)
        errors = {
            name: measure.deviation(values, expected[name])
            for name, values in drawn.items()
            if is_float(values) and values.shape == expected[name].shape
        }
        if key:
            cache.keep(key, errors)
        return errors

    def _errors_from(self, baseline: Tensors, index: int) -> Tensors:
        errors = {}
        for name, values in self._emulation.draw(self._arithmetic, index).items():
            start = baseline.get(name, self._emulation.expected[name])
            self._largest[name] = max(self._largest.get(name, 0.0), measure.relative_error(values, start))
            if values.shape == start.shape == self._emulation.expected[name].shape:
                errors[name] = measure.deviation(values, start)
        return errors

    def allowed_as_whole(self, name: str, error: float) -> float:
        """Returns the relative error that an output may have, from no more draws than it takes to judge `error`."""
        for draws in thresholds.DRAWS[:2]:
            self.grow(draws)
            allowed = thresholds.QUANTIZER_FACTOR * self._largest.get(name, 0.0) + thresholds.FP32_RELATIVE_ERROR
            if error <= allowed or error > thresholds.BEYOND_DOUBT_RATIO * allowed:
                break
        return allowed

    def spread(self, name: str) -> np.ndarray:
        """Returns the spread of each element of a tensor, by the draws made so far."""
        if name not in self._spreads:
            facts = self._emulation.facts
            expected = self._emulation.expected[name]
            precision = facts.precision if self._arithmetic.halves else "fp32"
            self._spreads[name] = measure.unit_of(self._peaks.get(name, 0), expected, facts.dtypes.get(name), precision)
        return self._spreads[name]

    def ratio(self, name: str, error: np.ndarray, most_draws: int = thresholds.DRAWS[-1], slight: float = 1.0) -> float:
        """Returns an output's error over its band, from no more draws than it takes to decide."""
        if not error.any():
            return 0.0
        least = 0 if self._arithmetic == Arithmetic() else self.fewest
        rounds = [count for count in sorted({0, self.fewest, *thresholds.DRAWS}) if least <= count <= most_draws]
        for draws in rounds:
            self.grow(draws)
            ratio = measure.ratio_of(self._telling(name, error), self.spread(name))
            if ratio <= (slight if self._draws >= self.fewest else 1):
                break
            if self._draws >= thresholds.DRAWS[0] and self._is_beyond_doubt(name, error, ratio):
                break
        return ratio

    def _telling(self, name: str, error: np.ndarray) -> np.ndarray:
        """Returns the error without the few values that quantising may have tipped, or half precision magnified."""
        if name not in self._peaks:
            return error
        if self._arithmetic.steps:
            return measure.without_rare(error, self.spread(name), self._emulation.expected[name])
        if self._arithmetic.halves:
            return measure.with_outliers_damped(error, self.spread(name))
        return error

    def _is_beyond_doubt(self, name: str, error: np.ndarray, ratio: float) -> bool:
        """Returns whether the error is so far outside that no further draw will excuse it."""
        if self._draws >= thresholds.DRAWS[1] and ratio > thresholds.BEYOND_DOUBT_RATIO:
            return True
        if name in self._emulation.facts.decided:
            return False
        for draws, count, factor in thresholds.BEYOND_DOUBT_ELEMENTS:
            limit = np.float32(factor * thresholds.ELEMENT_FACTOR)
            if self._draws >= draws and np.count_nonzero(error > limit * self.spread(name)) >= count:
                return True
        return False

    def ties(self, names: list[str], observed: Tensors, slack: Tensors) -> dict[str, Tie]:
        """Returns the ties of those of the named outputs that another choice explains."""
        found: dict[str, Tie] = {}
        for name in names:
            if name not in found and isinstance(self._emulation, GraphEmulation):
                self._ties = self._ties or Ties(self._emulation, self._arithmetic)
                found |= self._ties.judge(name, observed, slack)
            if name not in found:
                found[name] = self._hull(name).judge(observed[name], slack.get(name, 0.0))
        return {name: found[name] for name in names if found[name].ratio <= 1}

    def _hull(self, name: str) -> Hull:
        """Returns an output's hull. The first call runs the other choices, for all outputs at once."""
        if self._hulls is None:
            self.grow(thresholds.DRAWS[1])
            facts = self._emulation.facts
            expected = self._emulation.expected
            self._hulls = {
                output: Hull(expected[output], self.spread(output), output in facts.listed, output in facts.blended)
                for output in facts.dtypes
                if output in facts.decided
            }
            # Scores that no draw moved are exact, and leave no doubt about the choice.
            play = {
                score: finite(self.spread(score)) * thresholds.WHOLE_FACTOR * (peak > 0)
                for score, peak in self._peaks.items()
                if peak.any()
            }
            for other, whole in self._emulation.alternatives(self._arithmetic, play):
                for output in self._hulls.keys() & other.keys():
                    self._hulls[output].add(other[output], whole)
        return self._hulls[name]
