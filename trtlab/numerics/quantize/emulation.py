"""The band of an engine that is calibrated to INT8."""

from __future__ import annotations

import copy
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import onnx_ir as ir

from trtlab import thresholds
from trtlab.base.number_formats import INT8
from trtlab.base.tensors import Tensors, finite, is_float
from trtlab.cpu.interpreter import Compute, Hook
from trtlab.numerics.emulation import GraphEmulation, GraphFacts
from trtlab.numerics.noise import Arithmetic
from trtlab.numerics.quantize.layers import Layer, Quantizer, Scales


class Scheme(Protocol):
    """How a graph may be quantised."""

    @property
    def layers(self) -> Mapping[str, Layer]:
        """The layers that may run in INT8, by node name."""

    @property
    def scale_sets(self) -> Sequence[Scales]:
        """The sets of scales, of which the engine may have any."""

    @property
    def is_exact(self) -> bool:
        """Whether the engine was built with one of those sets, and not only with scales like them."""


@dataclass(frozen=True)
class KnownScheme:
    """A scheme whose layers and scales are worked out already."""

    layers: Mapping[str, Layer]
    scale_sets: Sequence[Scales]
    is_exact: bool = False


class Int8Emulation(GraphEmulation):
    """Each draw of INT8 arithmetic quantises: on other grids, and with other layers kept in float."""

    # Draws depend on the scales, which no key of the graph and the input covers.
    key = None

    def __init__(self, facts: GraphFacts, feeds: Tensors, scheme: Scheme, fault: Hook | None = None) -> None:
        super().__init__(facts, feeds, fault)
        self.scheme = scheme

    @property
    def has_own_scales(self) -> bool:
        """Whether it quantises by the engine's own scales. The scheme may need the reference to tell."""
        return self.scheme.is_exact

    def draw(self, arithmetic: Arithmetic, index: int) -> Tensors:
        """Returns one way in which the outputs may come out. They get INT8's steps too, as the last layers may."""
        drawn = super().draw(arithmetic, index)
        if not arithmetic.steps:
            return drawn
        random = np.random.default_rng(index)
        quantizer = self._quantizer(index)
        written = {tensor for layer in quantizer.layers.values() for tensor in layer.writes.values()}
        for name in self.facts.dtypes:
            has_steps = name in written and name in quantizer.scales
            if is_float(drawn.get(name)) and not has_steps and name not in self._offset_outputs:
                sizes = finite(np.abs(drawn[name]))
                # A score is not given the steps of the coordinates beside it.
                steps = np.minimum(np.maximum(sizes, 1), sizes.max(initial=0)) / INT8.largest
                drawn[name] = np.asarray(drawn[name] + steps * (random.random(sizes.shape, np.float32) - 0.5))
        return drawn

    def coarser_draws(self, arithmetic: Arithmetic) -> list[Tensors]:
        """Returns draws under the coarsest scales that the engine may have, or none if its scales are known."""
        if self.has_own_scales:
            return []
        wider = [
            {name: scale * thresholds.CALIBRATION_HEADROOM for name, scale in scales.items()}
            for scales in self.scheme.scale_sets
        ]
        coarser = copy.copy(self)
        coarser.scheme = KnownScheme(self.scheme.layers, wider)
        return [coarser.draw(arithmetic, index) for index in range(thresholds.DRAWS[1])]

    @functools.cached_property
    def _offset_outputs(self) -> set[str]:
        """The outputs whose variation is so small beside their mean that INT8's steps would erase it."""
        return {name for name in self.facts.dtypes if _is_mostly_offset(self.expected[name])}

    def _noise(self, arithmetic: Arithmetic, index: int, fewer_bits: int = 0) -> Any:
        noise = super()._noise(arithmetic, index, fewer_bits)
        if not arithmetic.steps:
            return noise
        quantizer = self._quantizer(index)

        def hook(node: ir.Node, arguments: list[Any], compute: Compute) -> list[Any]:
            if node.name in quantizer.layers and self.facts.precision == "fp32":  # TF32 is lost in INT8's steps
                return quantizer(node, arguments, compute)
            return quantizer(node, arguments, lambda given: noise(node, given, compute))

        return hook

    def _quantizer(self, index: int) -> Quantizer:
        """Returns the hook of one draw. That of draw 0 quantises every layer by the first scales, exactly."""
        layers = self.scheme.layers
        scales = self.scheme.scale_sets[index % len(self.scheme.scale_sets)]
        in_float = set()
        if index % 3 == 2:
            random = np.random.default_rng(index)
            in_float = {name for name in layers if random.random() < thresholds.INT8_KEPT_IN_FLOAT}
        return Quantizer(layers, scales, index or None).without(in_float).writing_floats(self._offset_outputs)


def _is_mostly_offset(values: np.ndarray) -> bool:
    if not is_float(values) or values.size < thresholds.OFFSET_ELEMENTS:
        return False
    mean = abs(float(finite(values).mean()))
    # Probabilities that saturate at 1 lose nothing to a step.
    return mean > max(1.0, thresholds.OFFSET_DEVIATIONS * float(finite(values).std()))
