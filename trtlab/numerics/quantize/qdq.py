"""Graphs that say with QuantizeLinear and DequantizeLinear nodes how they are quantised."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from trtlab import thresholds
from trtlab.cpu.interpreter import Compute, Hook
from trtlab.cpu.kernels import Kernel
from trtlab.errors import InputError, first_line
from trtlab.graph import walk
from trtlab.graph.edit import NodeEdit, drop_unused_weights
from trtlab.graph.prepare import infer_types, prepare
from trtlab.numerics.quantize.layers import PRODUCTS, Layer, Scales, weight_scales

# The first with a scale for each channel.
_OPSET = 13


def has_qdq(model: ir.Model) -> bool:
    """Whether the model has Q/DQ nodes, in which case TensorRT uses no calibration."""
    return any(node.op_type == "DequantizeLinear" for node in model.graph.all_nodes())


def stores_integers(model: ir.Model) -> bool:
    """Whether it holds weights that are quantised already."""
    readers = [node for node in model.graph if node.op_type == "DequantizeLinear"]
    return any(np.ndim(walk.constant(node.inputs[0])) > 1 for node in readers)


def with_float_weights(model: ir.Model, source: ir.Model) -> ir.Model:
    """A copy that makes each stored integer weight from the float one in `source`, where that can be found."""
    copy, floats = model.clone(), [walk.constant(value) for node in source.graph for value in walk.reads(node)]
    for node in [node for node in copy.graph if node.op_type == "DequantizeLinear"]:
        operands = [walk.constant(value) for value in node.inputs]
        if len(operands) < 3 or any(array is None for array in operands) or operands[0].ndim < 2:
            continue
        (rounded,) = Kernel(node, copy.opset_imports)(operands)
        if (found := _before_rounding(rounded, operands[1], floats)) is not None:
            edit = NodeEdit(copy, node)
            stored = edit.op("QuantizeLinear", edit.weight(found), *node.inputs[1:], **node.attributes)
            stored.type = edit.input(0).type
            node.replace_input_with(0, stored)
            copy.graph.insert_before(node, edit.nodes)
    drop_unused_weights(copy)
    return copy


def pairs_in(model: ir.Model) -> dict[str, ir.Node]:
    """Each QuantizeLinear, by its first DequantizeLinear. Weights that are stored as integers have no pair."""
    return {
        walk.name_of(readers[0]): node
        for node in model.graph
        if node.op_type == "QuantizeLinear"
        and (readers := node.outputs[0].consumers())
        and all(reader.op_type == "DequantizeLinear" and reader.graph is model.graph for reader in readers)
        and not node.outputs[0].is_graph_output()
    }


def source_of(quantizer: ir.Node) -> ir.Node:
    """The node whose result is quantised or, for an input or a weight, the node that reads it."""
    value = quantizer.inputs[0]
    producer = value.producer() if value is not None else None
    readers = [reader for node in quantizer.successors() for reader in node.successors()]
    return producer if producer and producer.op_type != "Constant" else next(iter(readers), quantizer)


def limit_of(quantizer: ir.Node) -> float | None:
    """The largest magnitude that a pair with one scale of an integer type lets through."""
    ends = _ends(quantizer)
    return max(map(abs, ends)) if ends else None


def bypassing(quantizers: Collection[ir.Node]) -> Hook:
    """A hook under which these pairs change nothing."""
    clips = {node: _folded_activation(node) for node in quantizers}
    readers = {reader for node in quantizers for reader in node.successors()}

    def hook(node: ir.Node, arguments: list[Any], compute: Compute) -> list[Any]:
        if ends := clips.get(node):
            return [np.clip(arguments[0], *ends)]
        return arguments[:1] if node in clips or node in readers else compute(arguments)

    return hook


def without_pairs(model: ir.Model, names: Collection[str]) -> ir.Model:
    """A copy with the named pairs bypassed."""
    copy = model.clone()
    for quantizer in [node for name, node in pairs_in(copy).items() if name in names]:
        ends = _folded_activation(quantizer)
        for reader in quantizer.successors():
            value, result = quantizer.inputs[0], reader.outputs[0]
            if ends and ends[1] < np.inf:
                edit = NodeEdit(copy, reader)
                bounds = [edit.weight(np.array(end, (result.dtype or ir.DataType.FLOAT).numpy())) for end in ends]
                plain = ir.node("Clip", [value, *bounds], name=reader.name)
            else:
                plain = ir.node("Relu" if ends else "Identity", [value], name=reader.name)
            ir.convenience.replace_nodes_and_values(copy.graph, reader, [reader], [plain], [result], plain.outputs)
    return RemoveUnusedNodesPass()(copy).model


def with_pairs(model: ir.Model, layers: Mapping[str, Layer], scales: Scales) -> ir.Model:
    """A copy with a pair before each operand of the products among `layers`, for a builder without a calibrator."""
    copy, paired = _at_opset(model), dict[tuple[ir.Value, int | None], ir.Value]()
    for node in list(copy.graph):
        layer = layers.get(walk.name_of(node))
        if layer is None or layer.op not in PRODUCTS or not set(layer.reads.values()) <= scales.keys():
            continue
        operands: dict[int, tuple[Any, int | None]] = {p: (scales[name], None) for p, name in layer.reads.items()}
        if layer.channel_axis is not None:
            if (weights := walk.constant(node.inputs[1])) is None:
                continue
            operands[1] = weight_scales(weights, layer.channel_axis).reshape(-1), layer.channel_axis % weights.ndim
        edit = NodeEdit(copy, node)
        for place, (scale, axis) in operands.items():
            if (key := (edit.input(place), axis)) not in paired:
                paired[key] = _pair(edit, *key, scale)
            node.replace_input_with(place, paired[key])
        copy.graph.insert_before(node, edit.nodes)
    return infer_types(copy)


def _before_rounding(rounded: np.ndarray, scale: np.ndarray, weights: list[Any]) -> np.ndarray | None:
    """The first of the weights that is within half a step of `rounded`."""
    alike = (item for item in weights if item is not None and (item.shape, item.dtype) == (rounded.shape, scale.dtype))
    return next(
        (item for item in alike if np.abs(item - rounded).max() <= thresholds.ROUNDED_WEIGHT_STEPS * scale.max()), None
    )


def _pair(edit: NodeEdit, value: ir.Value, axis: int | None, scale: Any) -> ir.Value:
    """Adds a pair after `value`. It works in FP32, since only later opsets quantise anything else."""
    operands = edit.weight(np.asarray(scale, np.float32)), edit.weight(np.zeros(np.shape(scale), np.int8))
    is_narrow = value.dtype not in (None, ir.DataType.FLOAT)
    wide = edit.op("Cast", value, to=ir.DataType.FLOAT) if is_narrow else value
    result = edit.op("DequantizeLinear", edit.op("QuantizeLinear", wide, *operands, axis=axis), *operands, axis=axis)
    return edit.op("Cast", result, to=value.dtype) if is_narrow else result


def _at_opset(model: ir.Model) -> ir.Model:
    if walk.opset(model) >= _OPSET:
        return model.clone()
    try:
        return prepare(ir.from_proto(onnx.version_converter.convert_version(ir.to_proto(model), _OPSET)))
    except (RuntimeError, onnx.version_converter.ConvertError, onnx.shape_inference.InferenceError) as error:
        raise InputError(
            f"This TensorRT takes INT8 only as Q/DQ nodes, and the model does not convert to their opset "
            f"({first_line(error)}). Export it at opset {_OPSET} or later."
        ) from None


def _ends(quantizer: ir.Node) -> tuple[float, float] | None:
    """The lowest and highest value that it lets through. None unless it has one scale and an integer type."""
    scale, zero = (walk.constant(walk.operand(quantizer, place)) for place in (1, 2))
    zero = np.zeros((), np.uint8) if walk.operand(quantizer, 2) is None else zero
    if scale is None or zero is None or scale.size != 1 or zero.dtype.kind not in "iu":
        return None
    whole = np.iinfo(zero.dtype)
    return (whole.min - zero.item()) * float(scale.item()), (whole.max - zero.item()) * float(scale.item())


def _folded_activation(quantizer: ir.Node) -> tuple[float, float] | None:
    """The ends of a ReLU or ReLU6 that a quantiser may have dropped, since this pair clips the same values."""
    ends, value = _ends(quantizer), quantizer.inputs[0]
    if not ends or ends[0] != 0 or value is None or value.producer() is None:
        return None
    return 0.0, 6.0 if abs(ends[1] - 6) < 1e-3 else np.inf
