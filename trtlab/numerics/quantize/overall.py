"""Holds a quantised output as a whole against the emulation: the size of its error, its gain and its offset.

Element by element, the band of a quantised engine is about five times the emulated error, so that no single value
raises an alarm by chance. Sums over a tensor scatter far less, and show faults of the size of that error itself.
"""

from __future__ import annotations

import functools
import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from trtlab import thresholds
from trtlab.base.tensors import Tensors, cast, finite, is_float
from trtlab.numerics.emulation import GraphEmulation
from trtlab.numerics.noise import Arithmetic
from trtlab.numerics.quantize import qdq


class _Summary(NamedTuple):
    """An error's norm, and the parts of that norm which a gain and an offset of the expected values make up."""

    norm: float
    gain: float
    offset: float
    # How many elements share the error. Where a few carry it all, its norm scatters as much as they do.
    carriers: float


class OverallErrors:
    """The summaries of each output's error in the draws of one quantised emulation."""

    def __init__(self, emulation: GraphEmulation, arithmetic: Arithmetic) -> None:
        self._emulation = emulation
        self._arithmetic = arithmetic
        self._drawn: dict[int, dict[str, _Summary]] = {}

    def record(self, index: int, drawn: Tensors) -> None:
        """Takes note of a draw that was made for the band, so that it is not made twice."""
        self._drawn[index] = _summaries(self._emulation, drawn)

    def ratio(self, name: str, values: np.ndarray, error: np.ndarray) -> float:
        """Returns an output's overall error over its limit, from no more draws than it takes to decide.

        Args:
            name: The output.
            values: What the target gave for it.
            error: Their absolute error, less what printing explains.
        """
        expected = self._emulation.expected[name]
        if not error.any() or not is_float(expected) or name in self._emulation.facts.decided:
            return 0.0
        seen = _summary(np.copysign(error, _difference(values, expected)), expected)
        has_own_scales = self._emulation.has_own_scales
        factor = thresholds.OVERALL_FACTOR if has_own_scales else thresholds.OVERALL_FACTOR_OTHER_SCALES
        for draws in (1, *thresholds.DRAWS):
            drawn = self._summaries_of(name, draws)
            if (ratio := self._against(seen, drawn, factor, 0.0)) <= 1:
                return ratio
        if not drawn or np.median([item.carriers for item in drawn]) < thresholds.OVERALL_CARRIERS:
            return 0.0
        coarser = [summaries[name] for summaries in self._coarser if name in summaries]
        unquantized = [summaries[name].norm for summaries in self._unquantized if name in summaries]
        rounding = thresholds.ELEMENT_FACTOR * max(unquantized, default=0.0)
        return min(
            self._against(seen, drawn, factor, rounding),
            self._against(seen, coarser, thresholds.OVERALL_FACTOR, rounding),
        )

    @functools.cached_property
    def _coarser(self) -> list[dict[str, _Summary]]:
        return [_summaries(self._emulation, drawn) for drawn in self._emulation.coarser_draws(self._arithmetic)]

    @functools.cached_property
    def _unquantized(self) -> list[dict[str, _Summary]]:
        """Draws of floating point alone. Its rounding is known less well, so it keeps a wide band of its own."""
        facts = self._emulation.facts
        plain = GraphEmulation(facts, self._emulation.feeds, qdq.bypassing(qdq.pairs_in(facts.engine.model).values()))
        arithmetic = replace(self._arithmetic, steps=False)
        return [_summaries(plain, plain.draw(arithmetic, index)) for index in range(thresholds.DRAWS[0])]

    def _against(self, seen: _Summary, drawn: list[_Summary], factor: float, rounding: float) -> float:
        """Returns the worst of the three measures over its limit, which `rounding` widens."""
        if not drawn:
            return math.inf
        norms = np.array([item.norm for item in drawn])
        limit = factor * norms.max()
        if len(drawn) >= thresholds.DRAWS[-1]:
            limit = max(limit, norms.mean() + thresholds.OVERALL_DEVIATIONS * norms.std(ddof=1))
        pairs = [(seen.norm, limit)]
        if self._emulation.has_own_scales:  # other scales clip other values, which changes the gain and the offset
            least = thresholds.TREND_LEAST_SHARE * norms.max()
            pairs.append((seen.gain, max(least, thresholds.TREND_FACTOR * max(item.gain for item in drawn))))
            pairs.append((seen.offset, max(least, thresholds.TREND_FACTOR * max(item.offset for item in drawn))))
        return max(found / (math.hypot(most, rounding) + thresholds.AS_GOOD_AS_ZERO) for found, most in pairs)

    def _summaries_of(self, name: str, draws: int) -> list[_Summary]:
        for index in set(range(draws)) - self._drawn.keys():
            self.record(index, self._emulation.draw(self._arithmetic, index))
        return [self._drawn[index][name] for index in range(draws) if name in self._drawn[index]]


def _summaries(emulation: GraphEmulation, drawn: Tensors) -> dict[str, _Summary]:
    summaries = {}
    for name in emulation.facts.dtypes.keys() & drawn.keys():
        expected = emulation.expected[name]
        if is_float(expected) and drawn[name].shape == expected.shape:
            summaries[name] = _summary(_difference(drawn[name], expected), expected)
    return summaries


def _difference(values: np.ndarray, expected: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        return finite(np.asarray(cast(values, np.float32) - expected))


def _summary(error: np.ndarray, expected: np.ndarray) -> _Summary:
    flat = finite(cast(error, np.float64)).reshape(-1)
    energy = float(flat @ flat)
    if not energy:
        return _Summary(0.0, 0.0, 0.0, 0.0)
    variation = finite(cast(expected, np.float64)).reshape(-1)
    variation = variation - variation.mean()
    gain = abs(flat @ variation) / (np.linalg.norm(variation) or 1)
    offset = abs(flat.sum()) / math.sqrt(flat.size)
    shares = flat**2 / energy
    return _Summary(math.sqrt(energy), float(gain), float(offset), 1 / float(shares @ shares))
