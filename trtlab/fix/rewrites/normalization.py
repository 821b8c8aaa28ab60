"""Normalisations from their means and variances."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from trtlab.fix.rewrites.rewrite import node_rewrite
from trtlab.graph import walk
from trtlab.graph.edit import NodeEdit


def by_group(edit: NodeEdit) -> list[ir.Value] | None:
    """Replaces a GroupNormalization or an InstanceNormalization by its mean and variance."""
    node = edit.node
    source = edit.input(0)
    groups = walk.attribute(node, "num_groups", 0)  # Reshape reads 0 as "keep", which gives a group for each channel
    grouped = _standardized(edit, edit.op("Reshape", source, edit.ints([0, groups, -1])), [2])
    # Before opset 21, scale and bias belong to groups, and since then to channels.
    if groups and edit.opset >= 21:
        channels = edit.slice(edit.op("Shape", source), 0, 1, 2)
        grouped = edit.op("Reshape", grouped, edit.op("Concat", edit.ints([0]), channels, edit.ints([-1]), axis=0))
    scale, bias = (edit.op("Reshape", edit.input(p), edit.ints([-1, 1])) for p in (1, 2))
    return [edit.op("Reshape", edit.op("Add", edit.op("Mul", grouped, scale), bias), edit.op("Shape", source))]


def by_layer(edit: NodeEdit) -> list[ir.Value] | None:
    """Replaces a LayerNormalization or an RMSNormalization by its mean and variance."""
    node = edit.node
    shape = edit.shape(edit.input(0))
    axis = walk.attribute(node, "axis", -1)
    if len(walk.writes(node)) > 1 or (axis >= 0 and shape is None):
        return None
    axes = list(range(axis, 0) if axis < 0 else range(axis, len(shape or ())))
    result = _standardized(edit, edit.input(0), axes, centre=node.op_type == "LayerNormalization")
    result = edit.op("Mul", result, edit.input(1))
    return [result if walk.operand(node, 2) is None else edit.op("Add", result, edit.input(2))]


def _standardized(edit: NodeEdit, value: ir.Value, axes: list[int], centre: bool = True) -> ir.Value:
    """Returns the value with a variance of 1 along `axes`. It is computed in FP32, since the squares overflow FP16."""
    narrow = edit.dtype != ir.DataType.FLOAT
    value = edit.op("Cast", value, to=ir.DataType.FLOAT) if narrow else value
    if centre:
        value = edit.op("Sub", value, edit.reduce("ReduceMean", value, axes))
    variance = edit.reduce("ReduceMean", edit.op("Mul", value, value), axes)
    epsilon = edit.weight(np.asarray(walk.attribute(edit.node, "epsilon", 1e-5), np.float32))
    value = edit.op("Div", value, edit.op("Sqrt", edit.op("Add", variance, epsilon)))
    return edit.op("Cast", value, to=edit.dtype) if narrow else value


_WORDS = "Compute {op} from its mean and variance."
REWRITES = [
    node_rewrite(
        _WORDS,
        by_group,
        ("GroupNormalization", "InstanceNormalization"),
        "g = x.reshape(len(x), groups, -1)\n"
        "y = ((g - g.mean(2, True)) / (g.var(2, False, True) + eps).sqrt()).reshape(x.shape)\n"
        "y = (y.movedim(1, -1) * weight + bias).movedim(-1, 1)",
    ),
    node_rewrite(_WORDS, by_layer, ("LayerNormalization", "RMSNormalization")),
]
