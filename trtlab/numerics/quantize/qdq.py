"""Graphs that say with Q/DQ nodes how they are quantised."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from trtlab import thresholds
from trtlab.base.number_formats import INT8, NumberFormat
from trtlab.base.tensors import dtype_named, is_float
from trtlab.cpu.interpreter import Compute, Hook
from trtlab.cpu.quantizers import compute as compute_qdq
from trtlab.cpu.quantizers import limits_of, step_sizes
from trtlab.errors import InputError, first_line
from trtlab.graph import quantizers, walk
from trtlab.graph.edit import NodeEdit, drop_unused_weights
from trtlab.graph.prepare import infer_types, prepare
from trtlab.numerics.quantize.layers import PRODUCTS, Layer, Scales, weight_scales

# The first with a scale for each channel.
_OPSETS = {"int8": 13, "fp8": 19}


def has_qdq(model: ir.Model) -> bool:
    """Returns whether the model has Q/DQ nodes, in which case TensorRT uses no calibration."""
    return any(map(quantizers.is_dequantize, model.graph.all_nodes()))


def stores_integers(model: ir.Model) -> bool:
    """Returns whether the model holds weights that are quantised already."""
    return any(map(_reads_stored_weights, model.graph))


def with_float_weights(model: ir.Model, source: ir.Model) -> ir.Model:
    """Returns a copy that quantises the float weights of `source` in place of its stored ones, where they are found."""
    copy = model.clone()
    floats = [walk.constant(value) for node in source.graph for value in walk.reads(node)]
    for node in list(filter(_reads_stored_weights, copy.graph)):
        operands = [walk.constant(value) for value in node.inputs if value is not None]
        if any(array is None for array in operands) or node.op_type == "TRT_BlockDequantize":
            continue
        edit = NodeEdit(copy, node)
        attributes = {name: item for name, item in node.attributes.items() if name != "output_dtype"}
        if len(operands) == 2 and node.op_type == "DequantizeLinear" and operands[0].dtype != np.uint8:
            extra = [edit.weight(np.zeros(operands[1].shape, operands[0].dtype))]
        else:
            extra = []
        op_type = node.op_type.replace("Dequantize", "Quantize")
        (stored,) = edit.multi(op_type, [*filter(None, node.inputs), *extra], attributes, 1, node.domain)
        stored.type = edit.input(0).type
        (quantizer,) = edit.nodes
        found = _before_rounding(node, quantizer, operands, floats)
        if found is None:
            quantizer.resize_inputs(0)
            continue
        quantizer.replace_input_with(0, edit.weight(found))
        node.replace_input_with(0, stored)
        copy.graph.insert_before(node, quantizer)
    drop_unused_weights(copy)
    return copy


def pairs_in(model: ir.Model) -> dict[str, ir.Node]:
    """Returns each quantiser by the name of its first dequantiser. Weights that are stored quantised have no pair."""
    pairs = {}
    for node in filter(quantizers.is_quantize, model.graph):
        readers = quantizers.dequantizers_of(node)
        result = node.outputs[0]
        is_read_otherwise = result.is_graph_output() or any(
            reader not in readers or reader.graph is not model.graph for reader in result.consumers()
        )
        if readers == [node] or (readers and not is_read_otherwise):
            pairs[walk.name_of(readers[0])] = node
    return pairs


def source_of(quantizer: ir.Node) -> ir.Node:
    """Returns the node whose result is quantised or, for an input or a weight, the node that reads it."""
    value = quantizer.inputs[0]
    producer = value.producer() if value is not None else None
    if producer and producer.op_type != "Constant":
        return producer
    readers = [reader for node in quantizers.dequantizers_of(quantizer) for reader in node.successors()]
    return next(iter(readers), quantizer)


def limit_of(quantizer: ir.Node) -> float | None:
    """Returns the largest magnitude that a pair lets through, or None unless it has one constant scale."""
    ends = _ends(quantizer)
    return max(map(abs, ends)) if ends else None


def bypassing(pairs: Collection[ir.Node]) -> Hook:
    """Returns a hook under which the pairs of these quantisers change nothing."""
    clips = {node: _folded_activation(node) for node in pairs}
    readers = {reader for node in pairs for reader in quantizers.dequantizers_of(node)}

    def hook(node: ir.Node, arguments: list[Any], compute: Compute) -> list[Any]:
        if ends := clips.get(node):
            return [np.clip(arguments[0], *ends)]
        if node in clips and quantizers.is_dynamic(node):
            return [arguments[0], compute(arguments)[1]]
        if node in clips or node in readers:
            return arguments[:1]
        return compute(arguments)

    return hook


def without_pairs(model: ir.Model, names: Collection[str]) -> ir.Model:
    """Returns a copy in which the named pairs are bypassed."""
    copy = model.clone()
    for quantizer in [node for name, node in pairs_in(copy).items() if name in names]:
        for reader in quantizers.dequantizers_of(quantizer):
            edit = NodeEdit(copy, reader)
            plain = _bypass(edit, quantizer)
            edit.nodes[-1].name = reader.name
            ir.convenience.replace_nodes_and_values(copy.graph, reader, [reader], edit.nodes, reader.outputs, [plain])
    return RemoveUnusedNodesPass()(copy).model


def can_rescale(quantizer: ir.Node) -> bool:
    """Returns whether the pair has one constant scale, which is not what stands in for a ReLU6."""
    clip = _folded_activation(quantizer)
    return _ends(quantizer) is not None and (clip is None or clip[1] == np.inf)


def with_ranges(model: ir.Model, ranges: Mapping[str, tuple[float, float]]) -> ir.Model:
    """Returns a copy in which each named pair has the least scale that holds its range, at the same zero point."""
    copy = model.clone()
    for name, quantizer in pairs_in(copy).items():
        if name not in ranges or (ends := _ends(quantizer)) is None:
            continue
        # A side on which the pair has no room is clipped on purpose, as by a ReLU.
        factor = max(needed / end for needed, end in zip(ranges[name], ends, strict=True) if end)
        old = walk.constant(quantizer.inputs[1])
        scale = NodeEdit(copy, quantizer).weight(np.asarray(old * (factor or 1), old.dtype))
        for node in [quantizer, *quantizers.dequantizers_of(quantizer)]:
            node.replace_input_with(1, scale)
    _with_float_biases(copy)
    copy = RemoveUnusedNodesPass()(copy).model
    drop_unused_weights(copy)
    return copy


def _with_float_biases(model: ir.Model) -> None:
    """Dequantises int32 biases in place. A runtime takes their scale for the product of scales that have changed."""
    for node in list(filter(quantizers.is_dequantize, model.graph)):
        operands = [walk.constant(value) for value in node.inputs if value is not None]
        if all(array is not None for array in operands) and operands[0].dtype == np.int32:
            (bias,) = compute_qdq(node, operands)
            dtype = (node.outputs[0].dtype or ir.DataType.FLOAT).numpy()
            node.outputs[0].replace_all_uses_with(NodeEdit(model, node).weight(bias.astype(dtype)))


def with_pairs(model: ir.Model, layers: Mapping[str, Layer], scales: Scales, number: NumberFormat = INT8) -> ir.Model:
    """Returns a copy with a pair before each operand of the products in `layers`, for a builder with no calibrator."""
    copy = _at_opset(model, number)
    paired = dict[tuple[ir.Value, int | None], ir.Value]()
    for node in list(copy.graph):
        layer = layers.get(walk.name_of(node))
        if layer is None or layer.op not in PRODUCTS or not set(layer.reads.values()) <= scales.keys():
            continue
        operands: dict[int, tuple[Any, int | None]] = {p: (scales[name], None) for p, name in layer.reads.items()}
        if layer.channel_axis is not None:
            weights = walk.constant(node.inputs[1])
            if weights is None:
                continue
            by_channel = weight_scales(weights, layer.channel_axis).reshape(-1) * (INT8.largest / number.largest)
            operands[1] = by_channel, layer.channel_axis % weights.ndim
            if node.op_type in ("Conv", "ConvTranspose"):  # TensorRT 8 cannot read it from dequantised weights
                node.attributes.add(ir.AttrInt64s("kernel_shape", weights.shape[2:]))
        edit = NodeEdit(copy, node)
        for place, (scale, axis) in operands.items():
            key = edit.input(place), axis
            if key not in paired:
                paired[key] = _pair(edit, *key, scale, number)
            node.replace_input_with(place, paired[key])
        copy.graph.insert_before(node, edit.nodes)
    return infer_types(copy)


def _reads_stored_weights(node: ir.Node) -> bool:
    stored = walk.constant(node.inputs[0]) if quantizers.is_dequantize(node) else None
    return stored is not None and stored.ndim > 1 and not is_float(stored)


def _before_rounding(
    dequantizer: ir.Node, quantizer: ir.Node, operands: list[np.ndarray], weights: list[Any]
) -> np.ndarray | None:
    """Returns the first of the float weights that is within half a step of what the dequantiser gives."""
    (rounded,) = compute_qdq(dequantizer, operands)
    dtype = (dequantizer.outputs[0].dtype or ir.DataType.FLOAT).numpy()
    steps = step_sizes(quantizer, [rounded, *operands[1:]])
    # The steps of FP8 and FP4 may be twice as wide as their estimate.
    widest = steps.max() if quantizers.quantized_type(quantizer).is_integer() else 2 * steps.max()
    for item in weights:
        is_alike = item is not None and item.shape == rounded.shape and item.dtype == dtype
        if is_alike and np.abs(item - rounded).max() <= thresholds.ROUNDED_WEIGHT_STEPS * widest:
            return item
    return None


def _bypass(edit: NodeEdit, quantizer: ir.Node) -> ir.Value:
    """Adds the nodes that stand in for the pair whose dequantiser is being edited, and returns their result."""
    value = quantizer.inputs[0]
    assert value is not None
    dtype = edit.node.outputs[0].dtype or value.dtype or ir.DataType.FLOAT
    if value.dtype not in (None, dtype):
        value = edit.op("Cast", value, to=dtype)
    ends = _folded_activation(quantizer)
    if ends is None:
        return edit.op("Identity", value)
    if ends[1] == np.inf:
        return edit.op("Relu", value)
    return edit.op("Clip", value, *(edit.weight(np.array(end, dtype.numpy())) for end in ends))


def _pair(edit: NodeEdit, value: ir.Value, axis: int | None, scale: Any, number: NumberFormat) -> ir.Value:
    """Adds a pair after `value` and returns its result. It works in FP32, since only later opsets take other types."""
    zero_point = np.zeros(np.shape(scale), dtype_named(number.numpy))
    operands = edit.weight(np.asarray(scale, np.float32)), edit.weight(zero_point)
    is_narrow = value.dtype not in (None, ir.DataType.FLOAT)
    wide = edit.op("Cast", value, to=ir.DataType.FLOAT) if is_narrow else value
    result = edit.op("DequantizeLinear", edit.op("QuantizeLinear", wide, *operands, axis=axis), *operands, axis=axis)
    return edit.op("Cast", result, to=value.dtype) if is_narrow else result


def _at_opset(model: ir.Model, number: NumberFormat) -> ir.Model:
    """Returns a copy at an opset that has a scale for each channel. Raises InputError if it cannot be converted."""
    opset = _OPSETS[number.name]
    if walk.opset(model) >= opset:
        return model.clone()
    try:
        return prepare(ir.from_proto(onnx.version_converter.convert_version(ir.to_proto(model), opset)))
    except (RuntimeError, onnx.version_converter.ConvertError, onnx.shape_inference.InferenceError) as error:
        raise InputError(
            f"This TensorRT takes {number.label} only as Q/DQ nodes, and the model does not convert to their opset "
            f"({first_line(error)}). Export it at opset {opset} or later."
        ) from None


def _ends(quantizer: ir.Node) -> tuple[float, float] | None:
    """Returns the lowest and highest value that it lets through, or None unless it has one constant scale."""
    scale = walk.constant(walk.operand(quantizer, 1))
    if quantizers.is_dynamic(quantizer) or not is_float(scale) or scale.size != 1:
        return None
    zero_point = np.zeros(()) if walk.operand(quantizer, 2) is None else walk.constant(quantizer.inputs[2])
    if zero_point is None:
        return None
    lowest, highest = limits_of(quantizers.quantized_type(quantizer))
    step = float(scale.item())
    shift = float(zero_point.item())
    return (lowest - shift) * step, (highest - shift) * step


def _folded_activation(quantizer: ir.Node) -> tuple[float, float] | None:
    """Returns the ends of a ReLU or ReLU6 that was perhaps dropped since this pair clips alike, or None."""
    ends = _ends(quantizer)
    value = quantizer.inputs[0]
    if not ends or ends[0] != 0 or value is None or value.producer() is None:
        return None
    return 0.0, 6.0 if abs(ends[1] - 6) < 1e-3 else np.inf
