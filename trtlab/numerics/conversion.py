"""Emulates what a converter may fairly cost, by runs in which each number that it rounded is rounded anew."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import onnx_ir as ir

from trtlab import thresholds
from trtlab.base.number_formats import HALVES
from trtlab.base.tensors import Tensors, cast, finite, is_float
from trtlab.cpu.interpreter import Compute
from trtlab.graph import quantizers, walk
from trtlab.numerics.emulation import GraphEmulation
from trtlab.numerics.noise import Arithmetic

_HALF_STEPS = {ir.DataType[row.onnx]: row.epsilon for row in HALVES}
_RELU6 = 6
_ON_INTEGERS = ("QLinear", "QGemm", "MatMulInteger", "ConvInteger")


def is_quantized(model: ir.Model) -> bool:
    """Returns whether the graph has Q/DQ nodes, or operators that compute on quantised integers."""
    return any(
        quantizers.is_dequantize(node) or node.op_type.startswith(_ON_INTEGERS) for node in model.graph.all_nodes()
    )


def levels_of(value: ir.Value | None) -> tuple[int, int]:
    """Returns the least and the greatest whole number of a quantised tensor's type.

    FP8 is about as fine as five bits.
    """
    dtype = value.dtype if value is not None and value.dtype else ir.DataType.INT8
    if not dtype.is_integer():
        return (-16, 15) if dtype.bitwidth == 8 else (-4, 3)
    return int(dtype.min), int(dtype.max)


def activated(quantizer: ir.Node, values: np.ndarray) -> np.ndarray:
    """Returns a quantiser's operand after the ReLU or Clip that was dropped for it.

    A range that ends at zero or at a small whole number does that node's work.
    """
    scale = walk.constant(walk.operand(quantizer, 1))
    zero = walk.constant(walk.operand(quantizer, 2))
    if scale is None or scale.size != 1 or not quantizers.quantized_type(quantizer).is_integer():
        return values
    shift = 0.0 if zero is None else float(zero.item())
    ends = [(level - shift) * float(scale.item()) for level in levels_of(quantizer.outputs[0])]
    most = 0 if quantizer.inputs[0] is not None and quantizer.inputs[0].is_graph_input() else _RELU6
    low, high = (end if abs(end - round(end)) <= 1e-3 * abs(end) and abs(round(end)) <= most else None for end in ends)
    return values if low is None and high is None else np.asarray(np.clip(values, low, high))


class Dither:
    """A hook that puts a sound calibration's noise in each Q/DQ pair's place, so that bad scales are not excused.

    Draw 0 has no noise: it is what the other draws are measured from.
    """

    def __init__(self, draw: int) -> None:
        self._random = np.random.default_rng(draw)
        self._gain = np.float32(draw > 0)
        # What each quantiser was given, once for each node that is still to read its result.
        self._given: dict[ir.Value | None, list[np.ndarray]] = {}

    def __call__(self, node: ir.Node, arguments: list[Any], compute: Compute) -> list[Any]:
        """Computes the node, with the noise that rounding its operands or its result gives."""
        if node.op_type == quantizers.FP4_PAIR:  # it takes its scales from the weights, so they fit
            return compute(arguments) if self._gain else arguments[:1]
        if quantizers.is_quantize(node):
            given = activated(node, arguments[0])
            self._given[node.outputs[0]] = [given] * len(quantizers.dequantizers_of(node))
        elif quantizers.is_dequantize(node):
            waiting = self._given.get(node.inputs[0])
            return [self._requantized(node, waiting.pop() if waiting else compute(arguments)[0], arguments[1])]
        elif node.op_type.startswith(_ON_INTEGERS):
            arguments = [self._stepped(array) for array in arguments]
        elif node.op_type not in ("Resize", "Upsample", "Range", "Equal"):  # their constants decide sizes and choices
            operands = zip([*node.inputs, *walk.captured(node)], arguments, strict=True)
            arguments = [self._rerounded(value, array) for value, array in operands]
        return compute(arguments)

    def _noise(self, shape: tuple[int, ...]) -> np.ndarray:
        return np.asarray(self._gain * (self._random.random(shape, np.float32) - np.float32(0.5)))

    def _rerounded(self, value: ir.Value | None, array: Any) -> Any:
        """Returns a half-precision constant as if it had been rounded another way, and anything else as it is."""
        if value is None or value.dtype not in _HALF_STEPS or not is_float(array) or walk.constant(value) is None:
            return array
        moved = array * (1 + _HALF_STEPS[value.dtype] * self._noise(array.shape))
        return cast(np.where(array == np.rint(array), array, moved), array.dtype)

    def _requantized(self, node: ir.Node, result: np.ndarray, scale: np.ndarray) -> np.ndarray:
        """Returns a dequantiser's result with the noise of steps that fit its values."""
        quantized = node.inputs[0]
        size = finite(np.abs(result))
        low, high = levels_of(quantized)
        producer = quantized.producer() if quantized is not None else None
        stored = walk.constant(producer.inputs[0] if producer and producer.inputs else quantized) is not None
        if stored and result.ndim > 1:
            # Each output channel can have a scale of its own. A matrix may hold those along either axis.
            reach = size.max(tuple(range(1, size.ndim)), keepdims=True)
            reach = np.minimum(reach, size.max(0)) if size.ndim == 2 else reach
        else:
            reach = size.max(initial=0)
        needed = 2 * reach / (high - low)
        step = np.clip(float(np.max(scale)), needed, thresholds.CALIBRATION_HEADROOM * needed)
        # Zero is exact in every quantiser, and a ReLU gives many.
        return cast(result + step * self._noise(result.shape) * (result != 0), result.dtype)

    def _stepped(self, array: Any) -> Any:
        """Returns 8-bit integers with some of them moved by one step, and anything else as it is."""
        if not isinstance(array, np.ndarray) or array.dtype.name not in ("int8", "uint8") or array.ndim < 2:
            return array
        limits = np.iinfo(array.dtype)
        return cast(np.clip(array + np.rint(1.2 * self._noise(array.shape)), limits.min, limits.max), array.dtype)


class HalfConversion(GraphEmulation):
    """Emulates a graph that was converted to half precision, whose constants were rounded too."""

    # A key of the graph and the input would not tell these draws from an engine's.
    key = None

    def _noise(self, arithmetic: Arithmetic, index: int, fewer_bits: int = 0) -> Any:
        noise = super()._noise(arithmetic, index, fewer_bits)
        if not arithmetic.halves:
            return noise
        dither = Dither(index + 1)
        return lambda node, arguments, compute: dither(node, arguments, lambda given: noise(node, given, compute))


class Quantizing(GraphEmulation):
    """Emulates a graph that was quantised with sound scales."""

    key = None
    # One at a time, since each draw adds to the band's largest relative error.
    width = 1

    @functools.cached_property
    def baseline(self) -> Tensors:  # type: ignore[override]
        """The outputs with neither the graph's own steps nor any noise in their place."""
        return self._attempt(self.feeds, self._outputs, Dither(0))

    def draw(self, arithmetic: Arithmetic, index: int) -> Tensors:
        """Returns the outputs under one draw of a sound quantiser's noise, which is free to flip any choice."""
        return self._attempt(self.feeds, self._outputs, Dither(index + 1))
