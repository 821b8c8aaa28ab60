"""Computes Q/DQ nodes in NumPy: NVIDIA's own, and ONNX's in the types and blocks that ONNX Runtime lacks.

The formulas are those of "Quantization Schemes" in TensorRT's manual, with the defaults of its ONNX parser.
"""

from __future__ import annotations

from typing import Any

import ml_dtypes
import numpy as np
import onnx_ir as ir

from trtlab.base.number_formats import FP4, FP8
from trtlab.base.tensors import cast, is_float, widen
from trtlab.errors import NoReference
from trtlab.graph import quantizers, walk

_EXPONENT_BIAS = 127
_BLOCK_SIZES = {"TRT_MXFP8DynamicQuantize": 32, "TRT_FP4DynamicQuantize": 16, quantizers.FP4_PAIR: 16}


def compute(node: ir.Node, arguments: list[Any]) -> list[np.ndarray]:
    """Returns the results of a Q/DQ node for its operands."""
    values = arguments[0]
    if not quantizers.is_quantize(node):
        return [_dequantized(node, *arguments)]
    steps, scales = _scales(node, arguments)
    rounded = _rounded(node, _divided(node, values, steps), _zero_point(node, values, *arguments[2:]))
    if node.op_type == quantizers.FP4_PAIR:
        return [cast(rounded, np.float32) * steps]
    return [rounded, scales] if quantizers.is_dynamic(node) else [rounded]


def scales_of(quantizer: ir.Node, arguments: list[Any]) -> np.ndarray:
    """Returns the scales that a quantiser divides its operand by, in a shape that broadcasts against it."""
    return _scales(quantizer, arguments)[0]


def step_sizes(quantizer: ir.Node, arguments: list[Any]) -> np.ndarray:
    """Returns, for each value that a quantiser is given, about how far apart the values are that it may round to."""
    scales = scales_of(quantizer, arguments)
    dtype = quantizers.quantized_type(quantizer)
    if dtype.is_integer():
        return scales
    number = ml_dtypes.finfo(dtype.numpy())
    # Within an octave the step is between half of this and all of it.
    relative = np.abs(arguments[0]) * np.float32(float(number.eps) / 2)
    return np.maximum(relative, scales * np.float32(number.smallest_subnormal))


def limits_of(dtype: ir.DataType) -> tuple[float, float]:
    """Returns the lowest and the highest value of a quantised type."""
    info = ml_dtypes.iinfo if dtype.is_integer() else ml_dtypes.finfo
    limits = info(dtype.numpy())
    return float(limits.min), float(limits.max)


def _dequantized(node: ir.Node, values: np.ndarray, scales: np.ndarray, zero_point: Any = None) -> np.ndarray:
    if is_float(values):
        raise NoReference(
            f"{node.op_type} node {node.name} is given floats, so it only marks a weight that is still to be "
            "quantised. Finish the export with ModelOpt's ONNX exporter."
        )
    levels = cast(values, np.float32) - _zero_point(node, values, zero_point)
    return np.asarray(levels * _expanded(node, scales_as_floats(scales), values.shape))


def _scales(quantizer: ir.Node, arguments: list[Any]) -> tuple[np.ndarray, np.ndarray]:
    """Returns a quantiser's scales twice: as floats that broadcast against its operand, and as they are stored."""
    values = arguments[0]
    if quantizer.op_type == quantizers.FP4_PAIR:
        overall = np.abs(values).max() / np.float32(FP4.largest * FP8.largest)
        stored = _block_scales(quantizer, values, overall, ir.DataType[FP8.onnx])
    elif quantizers.is_dynamic(quantizer):
        overall = arguments[1].reshape(()) if len(arguments) > 1 else np.float32(1)
        stored = _block_scales(quantizer, values, overall, quantizers.scale_type(quantizer))
    else:
        overall = np.float32(1)
        stored = arguments[1]
    return _expanded(quantizer, scales_as_floats(stored) * overall, values.shape), stored


def _block_scales(quantizer: ir.Node, values: np.ndarray, overall: Any, dtype: ir.DataType) -> np.ndarray:
    """Returns the scales that bring each block's largest value to the format's, as multiples of `overall`."""
    peaks = np.abs(values)
    for axis, size in enumerate(_block_shape(quantizer, values.shape)):
        if size and size > 1:
            peaks = np.maximum.reduceat(peaks, np.arange(0, peaks.shape[axis], size), axis)
    _, largest = limits_of(quantizers.quantized_type(quantizer))
    scales = _quotient(peaks / np.float32(largest), overall)
    if dtype == ir.DataType.UINT8:  # rounded up to a power of two, so that nothing is clipped
        exponents = np.ceil(np.log2(np.maximum(scales, 2.0**-_EXPONENT_BIAS), dtype=np.float64))
        return cast(exponents + _EXPONENT_BIAS, np.uint8)
    return widen(cast(np.clip(scales, *limits_of(dtype)), dtype.numpy()))


def _block_shape(node: ir.Node, shape: tuple[int, ...]) -> list[int | None]:
    """Returns how many values share a scale along each axis, or None where the node does not say."""
    if stated := walk.attribute(node, "block_shape"):
        return [length if size == -1 else size for size, length in zip(stated, shape, strict=True)]
    sizes: list[int | None] = [None] * len(shape)
    last_by_default = node.op_type in ("TRT_MXFP8DynamicQuantize", quantizers.FP4_PAIR)
    axis = walk.attribute(node, "axis", -1 if last_by_default else 1)
    if size := walk.attribute(node, "block_size") or _BLOCK_SIZES.get(node.op_type):
        sizes[axis] = size
    return sizes


def _expanded(node: ir.Node, scales: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Returns scales or zero points, of the tensor, of each channel or of each block, so that they broadcast."""
    if scales.size == 1:
        return scales.reshape(())
    if scales.ndim < len(shape):
        sizes = [1] * len(shape)
        sizes[walk.attribute(node, "axis", 0 if quantizers.is_nvidias(node) else 1)] = -1
        return scales.reshape(sizes)
    stated = _block_shape(node, shape)
    for axis, length in enumerate(shape):
        if scales.shape[axis] != length:
            size = stated[axis] or length // scales.shape[axis]
            scales = np.take(scales, np.arange(length) // size, axis)
    return scales


def scales_as_floats(scales: np.ndarray) -> np.ndarray:
    """Returns stored scales in FP32. Those in UINT8 are the biased exponents of powers of two."""
    if scales.dtype == np.uint8:
        return np.asarray(np.ldexp(np.float32(1), scales.astype(np.int32) - _EXPONENT_BIAS))
    return cast(scales, np.float32)


def _zero_point(node: ir.Node, values: np.ndarray, given: np.ndarray | None = None) -> np.ndarray:
    if given is None:
        return np.zeros((), np.float32)
    return _expanded(node, cast(given, np.float32), values.shape)


def _divided(quantizer: ir.Node, values: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """Returns the values over their scales, divided in the type that the node's `precision` asks for."""
    dtype = ir.DataType(walk.attribute(quantizer, "precision") or ir.DataType.FLOAT).numpy()
    return cast(_quotient(cast(values, dtype), cast(scales, dtype)), np.float32)


def _quotient(values: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """A block of zeros has the scale zero, and stays zero."""
    return np.divide(values, scales, out=np.zeros_like(values), where=scales != 0)


def _rounded(quantizer: ir.Node, levels: np.ndarray, zero_point: np.ndarray) -> np.ndarray:
    dtype = quantizers.quantized_type(quantizer)
    if dtype.is_integer():
        levels = np.rint(levels)
    levels = levels + zero_point
    if dtype.is_integer() or walk.attribute(quantizer, "saturate", 1):
        levels = np.clip(levels, *limits_of(dtype))
    return cast(levels, dtype.numpy())
