"""The band of an engine that is calibrated to INT8."""

from __future__ import annotations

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


@dataclass(frozen=True)
class KnownScheme:
    """A scheme whose layers and scales are worked out already."""

    layers: Mapping[str, Layer]
    scale_sets: Sequence[Scales]


class Int8Emulation(GraphEmulation):
    """Each draw of INT8 arithmetic quantises: on other grids, and with other layers kept in float."""

    # Draws depend on the scales, which no key of the graph and the input covers.
    key = None

    def __init__(self, facts: GraphFacts, feeds: Tensors, scheme: Scheme, fault: Hook | None = None) -> None:
        super().__init__(facts, feeds, fault)
        self.scheme = scheme

    def draw(self, arithmetic: Arithmetic, index: int) -> Tensors:
        """One way in which the outputs may come out. They get INT8's steps too, since the last layers may have them."""
        drawn, random = super().draw(arithmetic, index), np.random.default_rng(index)
        for name in [name for name in self.facts.dtypes if arithmetic.steps and is_float(drawn.get(name))]:
            sizes = finite(np.abs(drawn[name]))
            # A score is not given the steps of the coordinates beside it.
            steps = np.minimum(np.maximum(sizes, 1), sizes.max(initial=0)) / INT8.largest
            drawn[name] = np.asarray(drawn[name] + steps * (random.random(sizes.shape, np.float32) - 0.5))
        return drawn

    def _noise(self, arithmetic: Arithmetic, index: int, fewer_bits: int = 0) -> Any:
        noise = super()._noise(arithmetic, index, fewer_bits)
        if not arithmetic.steps:
            return noise
        layers, sets, random = self.scheme.layers, self.scheme.scale_sets, np.random.default_rng(index)
        in_float = {name for name in layers if index % 3 == 2 and random.random() < thresholds.INT8_KEPT_IN_FLOAT}
        quantizer = Quantizer(layers, sets[index % len(sets)], index or None).without(in_float)

        def hook(node: ir.Node, arguments: list[Any], compute: Compute) -> list[Any]:
            if node.name in quantizer.layers and self.facts.precision == "fp32":  # TF32 is lost in INT8's steps
                return quantizer(node, arguments, compute)
            return quantizer(node, arguments, lambda given: noise(node, given, compute))

        return hook
