"""Normalisations from their means and variances."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from trtlab.fix.recipe import node_recipe
from trtlab.graph import walk
from trtlab.graph.edit import Builder

ORDER = 110


def by_group(builder: Builder) -> list[ir.Value] | None:
    node, source = builder.node, builder.input(0)
    groups = walk.attribute(node, "num_groups", 0)  # Reshape reads 0 as "keep", which gives a group for each channel
    grouped = _standardized(builder, builder.op("Reshape", source, builder.ints([0, groups, -1])), [2])
    # Before opset 21, scale and bias belong to groups, and since then to channels.
    if groups and builder.opset >= 21:
        channels = builder.slice(builder.op("Shape", source), 0, 1, 2)
        grouped = builder.op(
            "Reshape", grouped, builder.op("Concat", builder.ints([0]), channels, builder.ints([-1]), axis=0)
        )
    scale, bias = (builder.op("Reshape", builder.input(p), builder.ints([-1, 1])) for p in (1, 2))
    return [
        builder.op("Reshape", builder.op("Add", builder.op("Mul", grouped, scale), bias), builder.op("Shape", source))
    ]


def by_layer(builder: Builder) -> list[ir.Value] | None:
    node, shape = builder.node, builder.shape(builder.input(0))
    axis = walk.attribute(node, "axis", -1)
    if len(walk.writes(node)) > 1 or (axis >= 0 and shape is None):
        return None
    axes = list(range(axis, 0) if axis < 0 else range(axis, len(shape or ())))
    result = _standardized(builder, builder.input(0), axes, centre=node.op_type == "LayerNormalization")
    result = builder.op("Mul", result, builder.input(1))
    return [result if walk.operand(node, 2) is None else builder.op("Add", result, builder.input(2))]


def _standardized(builder: Builder, value: ir.Value, axes: list[int], centre: bool = True) -> ir.Value:
    """In FP32, since the squares overflow FP16."""
    narrow = builder.dtype != ir.DataType.FLOAT
    value = builder.op("Cast", value, to=ir.DataType.FLOAT) if narrow else value
    if centre:
        value = builder.op("Sub", value, builder.reduce("ReduceMean", value, axes))
    variance = builder.reduce("ReduceMean", builder.op("Mul", value, value), axes)
    epsilon = builder.weight(np.asarray(walk.attribute(builder.node, "epsilon", 1e-5), np.float32))
    value = builder.op("Div", value, builder.op("Sqrt", builder.op("Add", variance, epsilon)))
    return builder.op("Cast", value, to=builder.dtype) if narrow else value


_WORDS = "Compute {op} from its mean and variance."
RECIPES = [
    node_recipe(
        _WORDS,
        by_group,
        ("GroupNormalization", "InstanceNormalization"),
        "g = x.reshape(len(x), groups, -1)\n"
        "y = ((g - g.mean(2, True)) / (g.var(2, False, True) + eps).sqrt()).reshape(x.shape) * weight + bias",
    ),
    node_recipe(_WORDS, by_layer, ("LayerNormalization", "RMSNormalization")),
]
