"""One emulated run's rounding: a hook that rounds where an engine of a given number format would."""

from __future__ import annotations

import math
import zlib
from collections.abc import Container
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from trtlab import thresholds
from trtlab.base.number_formats import FLOATS, FP16, HALVES, TF32, NumberFormat
from trtlab.base.tensors import finite, is_float
from trtlab.cpu.interpreter import Compute
from trtlab.cpu.quantizers import scales_of, step_sizes
from trtlab.graph import quantizers, walk
from trtlab.graph.nms_plugins import is_nms_plugin
from trtlab.numerics.rounding import round_mantissa

# Operators that run on tensor cores, and how many of their operands do.
PRODUCTS = {"Conv": 2, "ConvTranspose": 2, "MatMul": 2, "Gemm": 2, "DeformConv": 2, "Einsum": 9}
PRODUCTS |= {"Attention": 3, "LSTM": 3, "GRU": 3, "RNN": 3, "STFT": 1, "DFT": 1}
# They round inside, where sums cancel or an operand is magnified; rounding the operands stands in for that.
COMPOUND = {"AveragePool", "GlobalAveragePool", "LpPool", "GlobalLpPool", "CumSum", "Softmax", "LogSoftmax", "LRN"}
COMPOUND |= {"BatchNormalization", "InstanceNormalization", "LayerNormalization", "GroupNormalization"}
COMPOUND |= {"RMSNormalization", "LpNormalization", "MeanVarianceNormalization", "GridSample", "RoiAlign", "Sum"}
COMPOUND |= {"ReduceSum", "ReduceMean", "ReduceL1", "ReduceL2", "ReduceSumSquare", "ReduceProd", "ReduceLogSum"}
COMPOUND |= {"ReduceLogSumExp", "Mean", "RotaryEmbedding", "Det"}
# They move or select values and compute none.
EXACT = {"Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Concat", "Split", "Slice", "Pad"}
EXACT |= {"Gather", "GatherElements", "GatherND", "Expand", "Tile", "Where", "Relu", "Clip", "Abs", "Neg", "Sign"}
EXACT |= {"Max", "Min", "MaxPool", "GlobalMaxPool", "ReduceMax", "ReduceMin", "TopK", "Floor", "Ceil", "Round"}
EXACT |= {"DepthToSpace", "SpaceToDepth", "Trilu", "Dropout", "Constant", "ConstantOfShape", "Compress", "OneHot"}
EXACT |= {"Hardmax", "EyeLike", "ReverseSequence", "Unique", "MaxUnpool", "SequenceAt"}
# Kernels compute these from short polynomials.
_APPROXIMATED = {"Tanh", "Selu", "Gelu", "Mish", "Softplus", "Erf"}
# Their tails are small differences of large terms, as in 1 + erf(x).
_CANCELLING = {"Gelu", "Elu", "Selu", "Celu", "Softplus"}
_HALF_FORMATS = {ir.DataType[row.onnx]: row for row in HALVES}


@dataclass(frozen=True)
class Arithmetic:
    """The kinds of rounding that an engine may do. With none of them, it computes in plain FP32."""

    tf32: bool = False
    halves: bool = False
    # Tensors are quantised, by Q/DQ nodes or by a calibration's scales.
    steps: bool = False


class Noise:
    """A hook that rounds as one draw does.

    Draw 0 truncates to TF32 and rounds the rest to nearest, as measured hardware does. Later draws vary that.

    Args:
        arithmetic: The kinds of rounding to do.
        draw: The draw's number, which seeds it.
        folded: The tensors that do not depend on the inputs' values.
        fewer_bits: How many more bits to drop than an engine does.
        last_sigmoids: The Sigmoid nodes that no product follows.
    """

    def __init__(
        self,
        arithmetic: Arithmetic,
        draw: int,
        folded: Container[str],
        fewer_bits: int = 0,
        last_sigmoids: Container[ir.Node] = (),
    ) -> None:
        self.arithmetic = arithmetic
        self.draw = draw
        self.fewer_bits = fewer_bits
        self._folded = folded
        self._last_sigmoids = last_sigmoids
        self._random = np.random.default_rng(draw)

    def __call__(self, node: ir.Node, arguments: list[Any], compute: Compute) -> list[Any]:
        """Returns the node's results, with its operands and results rounded."""
        if quantizers.is_quantize(node):
            flips = self.arithmetic.steps and self._varies(node)
            return compute(self._off_the_grid(node, arguments) if flips else arguments)
        half = self._half_format(node)
        if _is_exact(node, half) or not (half or self._varies(node)):
            return compute(arguments)
        if half:
            bits = half.bits
        elif node.op_type in _APPROXIMATED:
            bits = thresholds.APPROXIMATED_BITS
        else:
            bits = thresholds.FP32_KERNEL_BITS
        if node.op_type in PRODUCTS:
            arguments = self._product_operands(node, arguments, half)
        elif node.op_type in COMPOUND:
            # A running sum is rounded at every step.
            gain = math.sqrt(arguments[0].shape[arguments[1].item()]) / 2 if node.op_type == "CumSum" else 1
            arguments = [self._round(value, bits, gain=max(1, gain)) for value in arguments]
        results = compute(arguments)
        if node.op_type in ("Add", "Sub") and is_float(results[0]):
            results = [self._uncancelled(results[0], arguments[0], bits)]
        if node.op_type in _CANCELLING and is_float(results[0]):
            lost = arguments[0] if node.op_type == "Gelu" else 1
            total = finite(results[0] + lost)
            results = [np.asarray(results[0] + (self._round(total, thresholds.CANCELLING_BITS) - total))]
        if half and node in self._last_sigmoids:
            rest = np.asarray(1 - results[0])
            results = [np.asarray(np.abs(results[0] + (rest - self._round(rest, thresholds.HALF_SIGMOID_BITS))))]
        return [result if _is_unrounded(node, result) else self._round(result, bits) for result in results]

    def _uncancelled(self, result: np.ndarray, operand: np.ndarray, bits: int) -> np.ndarray:
        """Returns a sum in which equal values do not quite cancel, as after a fused multiply-add."""
        cancelled = (result == 0) & (operand != 0)
        if not cancelled.any():
            return result
        # Whole numbers are exact. The rest stays positive, since a root may follow.
        rest = np.abs(self._round(operand, bits) - operand)
        return np.where(cancelled & (operand != np.rint(operand)), rest, result)

    def _off_the_grid(self, node: ir.Node, arguments: list[Any]) -> list[Any]:
        """Returns a quantiser's operands with its values moved a little, so that those near a step's edge flip.

        Two draws in a row move each value up and down. Neighbouring steps move in opposite directions, so that
        the tensor's mean stays, and equal values move together.
        """
        values = arguments[0]
        steps = step_sizes(node, arguments)
        sign = (-1) ** (self.draw + zlib.crc32(walk.name_of(node).encode()))
        shift = np.float32(sign * self._random.uniform(*thresholds.QUANTIZER_SHIFT_STEPS)) * steps
        if quantizers.quantized_type(node).is_integer():
            is_odd = finite(np.floor(values / steps)) % 2
        else:  # the steps grow with the values, so octaves take turns
            is_odd = np.frexp(values / scales_of(node, arguments))[1] % 2
        direction = 1 - 2 * is_odd + thresholds.QUANTIZER_COMMON_SHIFT
        return [np.asarray(values + shift * direction, values.dtype), *arguments[1:]]

    def _product_operands(self, node: ir.Node, arguments: list[Any], half: NumberFormat | None) -> list[Any]:
        """Returns a product's operands, rounded so as to stand for the error of its sums too."""
        terms = _terms(node, arguments)
        gain = 1.0
        if half:
            bits = half.bits
            if half is FP16:
                gain = max(1, math.sqrt(terms / thresholds.FP16_SUM_TERMS))
        elif self.arithmetic.tf32:
            bits = TF32.bits
        else:
            bits = thresholds.FP32_KERNEL_BITS
            gain = max(thresholds.FP32_LEAST_GAIN, terms / thresholds.FP32_SUM_TERMS)
        truncate = not half and self._truncates()
        count = PRODUCTS[node.op_type]
        return [self._round(value, bits, truncate, gain) for value in arguments[:count]] + arguments[count:]

    def _truncates(self) -> bool:
        if self.draw == 0:
            return True
        return self.draw % 2 == 0 and self._random.random() < thresholds.TF32_TRUNCATING_SHARE

    def _round(self, value: Any, bits: int, truncate: bool = False, gain: float = 1.0) -> Any:
        if not is_float(value):
            return value
        scale = 1.0 if self.draw == 0 else float(self._random.uniform(0.5, 1))
        return round_mantissa(value, bits - self.fewer_bits, truncate, scale, gain)

    def _half_format(self, node: ir.Node) -> NumberFormat | None:
        """Returns the half format that the node computes in, or None for FP32."""
        if not self.arithmetic.halves:
            return None
        first = [] if is_nms_plugin(node) else node.outputs[:1]  # a plugin's first result is a count
        typed = [value.dtype for value in [*first, *node.inputs] if value is not None and value.dtype]
        return _HALF_FORMATS.get(typed[0]) if typed else None

    def _varies(self, node: ir.Node) -> bool:
        """Returns whether the node runs on the GPU.

        Arithmetic on shapes and constants is folded exactly on the host.
        """
        return not any(value.name in self._folded for value in node.outputs)


def is_whole(value: Any) -> bool:
    """Returns whether the value is an array of floats that are all whole numbers."""
    if not is_float(value):
        return False
    head = value.flat[:64]
    return bool(np.array_equal(head, np.rint(head)) and np.array_equal(value, np.rint(value)))


def _is_unrounded(node: ir.Node, result: Any) -> bool:
    if node.op_type in PRODUCTS or node.op_type in COMPOUND or not is_float(result):
        return False
    # Whole numbers are indices or counts. A format too narrow for them is a range fault, not rounding.
    return is_whole(result) or (node.op_type in ("Add", "Sub", "Mul") and _fits_every_format(result))


def _fits_every_format(value: np.ndarray) -> bool:
    parts = (value.flat[:64], value)
    return all(np.array_equal(part, round_mantissa(part, min(row.bits for row in FLOATS))) for part in parts)


def _is_exact(node: ir.Node, half: NumberFormat | None) -> bool:
    """Returns whether the node only moves or selects values."""
    if node.op_type in ("Cast", "CastLike"):
        from_double = any(value.dtype == ir.DataType.DOUBLE for value in walk.reads(node))
        return half is None and not from_double
    if quantizers.is_dequantize(node):
        return half is None
    if node.op_type in ("Resize", "Upsample"):
        return walk.attribute(node, "mode", "nearest") == "nearest"
    if node.op_type in ("ScatterND", "ScatterElements"):
        return walk.attribute(node, "reduction", "none") not in ("add", "mul")
    return node.op_type in EXACT


def _terms(node: ir.Node, arguments: list[Any]) -> int:
    """Returns how many products each result of the node sums."""
    first = arguments[0]
    if node.op_type in ("Conv", "ConvTranspose", "DeformConv"):
        weights = arguments[1]
        return weights.size // max(1, weights.shape[node.op_type == "ConvTranspose"])
    return first.shape[0 if walk.attribute(node, "transA") else -1] if first.ndim else 1
