"""The magnitudes that a graph's tensors take over some samples, and the scales that follow from them."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping
from typing import Any

import numpy as np
import onnx_ir as ir

from trtlab.base.number_formats import INT8
from trtlab.base.tensors import Tensors, is_float
from trtlab.cpu.interpreter import Compute, Interpreter
from trtlab.formats.calibration_cache import MIN_MAX, Cache
from trtlab.graph import walk

_BINS = 4096
_COUNTED = 2**18
# How many ranges the entropy method chooses from.
_CANDIDATES = 48


class Histogram:
    """A tensor's magnitudes, less the zeros, which every scale keeps exactly. Its span doubles when it has to."""

    def __init__(self) -> None:
        self.counts = np.zeros(_BINS)
        self.span = 0.0
        self.peak = 0.0

    def add(self, array: np.ndarray) -> None:
        """Counts the array's finite values. Of a large array only a part is counted, but its peak is exact."""
        sizes = np.abs(array, dtype=np.float32).reshape(-1)
        peak = float(sizes.max(initial=0))
        if not math.isfinite(peak):
            self.add(sizes[np.isfinite(sizes)])
            return
        self.peak = max(self.peak, peak)
        if peak > self.span:
            self._widen(2.0 ** math.ceil(math.log2(peak)))
        step = sizes.size // _COUNTED | 1  # odd, so that it does not fall in with the tensor's sides
        sizes = sizes[::step]
        sizes = sizes[sizes > 0]
        if sizes.size:
            bins = np.minimum(sizes / self.span * _BINS, _BINS - 1).astype(int)
            self.counts += np.bincount(bins, minlength=_BINS) * step

    def share_below(self, edges: Any) -> np.ndarray:
        """Returns, for each edge, the share of the values that are smaller."""
        shares = np.concatenate([[0], np.cumsum(self.counts)]) / max(1, self.counts.sum())
        return np.interp(edges, np.linspace(0, self.span, _BINS + 1), shares)

    def entropy_range(self) -> float:
        """Returns the range at which clipping and merging into INT8's steps lose the least information."""
        used = min(_BINS, math.ceil(self.peak / self.span * _BINS))
        ends = np.unique(np.geomspace(2 * INT8.largest, used, _CANDIDATES).round().astype(int))
        return min(self.peak, float(min(ends[::-1], key=self._divergence)) * self.span / _BINS)

    def _widen(self, span: float) -> None:
        bins = (np.arange(_BINS) * (self.span / span)).astype(int)
        self.counts[:] = np.bincount(bins, self.counts, _BINS)
        self.span = span

    def _divergence(self, end: int) -> float:
        """Returns the KL divergence between the values clipped at the bin `end` and those merged into INT8's steps."""
        kept = self.counts[:end]
        steps = np.arange(end) * int(-INT8.lowest) // end
        clipped = kept.copy()
        clipped[-1] += self.counts[end:].sum()
        filled = clipped > 0
        merged = (np.bincount(steps, kept) / np.maximum(np.bincount(steps, filled), 1))[steps][filled]
        if not merged.size or not merged.all():
            return math.inf
        real = clipped[filled] / clipped.sum()
        return float(np.sum(real * np.log(real * merged.sum() / merged)))


def histograms_of(
    reference: Interpreter, samples: Iterable[Tensors], only: Container[str] | None = None
) -> dict[str, Histogram]:
    """Returns a histogram over the samples for each float tensor, or `only` those, that the inputs change.

    Tensors that are always zero are left out.
    """
    found: dict[str, Histogram] = defaultdict(Histogram)
    data = walk.data_dependent(reference.model.graph)

    def count(name: str, array: Any) -> None:
        if name in data and (only is None or name in only) and is_float(array):
            found[name].add(array)

    def record(node: ir.Node, arguments: list[Any], compute: Compute) -> list[Any]:
        results = compute(arguments)
        for value, array in zip(node.outputs, results, strict=False):
            count(walk.name_of(value), array)
        return results

    for feeds in samples:
        for name, array in feeds.items():
            count(name, array)
        reference.run(feeds, hook=record)
    return {name: histogram for name, histogram in found.items() if histogram.peak}


def calibrated(histograms: Mapping[str, Histogram], algorithm: str) -> Cache:
    """Returns the cache that a calibrator would write, which goes by the largest magnitude or by entropy."""
    ranges = {name: item.peak if algorithm == MIN_MAX else item.entropy_range() for name, item in histograms.items()}
    return Cache({name: float(np.float32(end / INT8.largest)) for name, end in ranges.items()}, algorithm)
