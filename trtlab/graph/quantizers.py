"""Recognises Q/DQ nodes: ONNX's own, and those that ModelOpt writes in the `trt` domain.

TensorRT's parser goes by the operator's name and ignores its domain, and so does this module.
"""

from __future__ import annotations

import onnx_ir as ir

from trtlab.base import number_formats
from trtlab.base.number_formats import FP4, FP8, INT4, INT8, NumberFormat
from trtlab.graph import walk

# Each with the format that it gives unless a zero point or an attribute says otherwise.
_WITH_GIVEN_SCALES = {
    "QuantizeLinear": INT8,
    "TRT_FP8QuantizeLinear": FP8,
    "TRT_INT4QuantizeLinear": INT4,
    "TRT_MXFP8QuantizeLinear": FP8,
    "TRT_BlockQuantize": FP8,
}
# These work out a scale for each block of their operand, and give the scales as a second result.
_DYNAMIC = {"TRT_FP4DynamicQuantize": FP4, "TRT_MXFP8DynamicQuantize": FP8, "TRT_DynamicQuantize": FP8}
# ModelOpt's mark on a weight that is to be stored in FP4. It stands for a whole pair.
FP4_PAIR = "TRT_FP4QDQ"
_QUANTIZERS = {**_WITH_GIVEN_SCALES, **_DYNAMIC, FP4_PAIR: FP4}
_DEQUANTIZERS = {
    "DequantizeLinear",
    "TRT_FP8DequantizeLinear",
    "TRT_INT4DequantizeLinear",
    "TRT_MXFP8DequantizeLinear",
    "TRT_BlockDequantize",
    FP4_PAIR,
}
# ONNX's number for scales that are powers of two. Here they are held as their biased exponents, in UINT8.
_E8M0 = 24


def is_quantize(node: ir.Node) -> bool:
    """Returns whether the node rounds floats to a quantised format."""
    return node.op_type in _QUANTIZERS


def is_dequantize(node: ir.Node) -> bool:
    """Returns whether the node turns quantised values into floats."""
    return node.op_type in _DEQUANTIZERS


def is_qdq(node: ir.Node) -> bool:
    """Returns whether the node is either half of a Q/DQ pair."""
    return is_quantize(node) or is_dequantize(node)


def is_dynamic(node: ir.Node) -> bool:
    """Returns whether the node is a quantiser that works out its own scales."""
    return node.op_type in _DYNAMIC


def is_nvidias(node: ir.Node) -> bool:
    """Returns whether a Q/DQ node follows the defaults of TensorRT's parser and not those of ONNX."""
    return node.domain == "trt" or node.op_type.startswith("TRT_")


def dequantizers_of(quantizer: ir.Node) -> list[ir.Node]:
    """Returns the nodes that turn a quantiser's result back into floats."""
    if is_dequantize(quantizer):
        return [quantizer]
    return [node for node in quantizer.outputs[0].consumers() if is_dequantize(node)]


def quantized_type(quantizer: ir.Node) -> ir.DataType:
    """Returns the type that a quantiser rounds to: by its zero point, its attributes, or its default."""
    zero_point = walk.operand(quantizer, 2)
    if zero_point is not None and zero_point.dtype is not None:
        return zero_point.dtype
    stated = walk.attribute(quantizer, "output_dtype") or walk.attribute(quantizer, "output_type")
    if stated:
        return ir.DataType(stated)
    if not is_nvidias(quantizer):
        return ir.DataType.UINT8
    return ir.DataType[_QUANTIZERS[quantizer.op_type].onnx]


def scale_type(quantizer: ir.Node) -> ir.DataType:
    """Returns the type of the scales that a dynamic quantiser gives. UINT8 stands for powers of two."""
    defaults = {"TRT_MXFP8DynamicQuantize": _E8M0, "TRT_FP4DynamicQuantize": ir.DataType[FP8.onnx]}
    stated = walk.attribute(quantizer, "scale_type") or defaults.get(quantizer.op_type, ir.DataType.FLOAT)
    return ir.DataType.UINT8 if stated == _E8M0 else ir.DataType(stated)


def result_types(node: ir.Node) -> list[ir.DataType | None]:
    """Returns the types of a Q/DQ node's results, with None for one that is not known."""
    if is_dynamic(node):
        return [quantized_type(node), scale_type(node)]
    if not is_dequantize(node):
        return [quantized_type(node)]
    if stated := walk.attribute(node, "output_dtype"):
        return [ir.DataType(stated)]
    like = node.inputs[0 if node.op_type == FP4_PAIR else 1]
    if like is None or like.dtype is None:
        return [None]
    return [like.dtype if like.dtype.is_floating_point() and like.dtype.bitwidth > 8 else ir.DataType.FLOAT]


def formats_in(model: ir.Model) -> list[NumberFormat]:
    """Returns the formats that the model's Q/DQ nodes quantise to, the finest first."""
    found = {_format_of(node) for node in model.graph.all_nodes() if is_qdq(node)}
    return [row for row in number_formats.QUANTIZED if row in found]


def _format_of(node: ir.Node) -> NumberFormat | None:
    if is_quantize(node):
        return number_formats.from_onnx(quantized_type(node).name)
    # FP4 keeps its scales in FP8, which does not make the model an FP8 one.
    uses = node.outputs[0].uses()
    if uses and all(is_qdq(reader) and position == 1 for reader, position in uses):
        return None
    stored = node.inputs[0]
    if stored is None or stored.dtype is None:
        return None
    return number_formats.from_onnx(stored.dtype.name)
