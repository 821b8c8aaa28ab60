"""Reductions scaled by their largest operand, so that nothing on the way leaves the format's range."""

from __future__ import annotations

import onnx_ir as ir

from trtlab.fix.recipe import node_recipe
from trtlab.graph import walk
from trtlab.graph.edit import Builder

ORDER = 120
_TINY = 2.0**-14


def scaled(builder: Builder) -> list[ir.Value] | None:
    node, source = builder.node, builder.input(0)
    if (axes := _axes(builder)) is None or not builder.dtype.is_floating_point():
        return None
    keep = walk.attribute(node, "keepdims", 1)
    if node.op_type == "ReduceLogSumExp":
        peak = builder.reduce("ReduceMax", source, axes)
        result = builder.op("Add", _log_sum_exp(builder, builder.op("Sub", source, peak), axes), peak)
    else:
        peak = builder.op("Max", builder.reduce("ReduceMax", builder.op("Abs", source), axes), builder.floats(_TINY))
        unit = builder.op("Div", source, peak)
        if node.op_type == "ReduceL2":
            reduced = builder.op("Sqrt", builder.reduce("ReduceSum", builder.op("Mul", unit, unit), axes))
        else:
            reduced = builder.reduce(node.op_type, unit, axes)
        result = builder.op("Mul", reduced, peak)
    return [result if keep else builder.reduce("ReduceMax", result, axes, keepdims=0)]


def log_softmax(builder: Builder) -> list[ir.Value] | None:
    axes = [walk.attribute(builder.node, "axis", -1 if builder.opset >= 13 else 1)]
    if builder.opset < 13 and axes[0] not in (-1, len(builder.shape(builder.input(0)) or ()) - 1):
        return None  # it used to flatten the axes that follow
    shifted = builder.op("Sub", builder.input(0), builder.reduce("ReduceMax", builder.input(0), axes))
    return [builder.op("Sub", shifted, _log_sum_exp(builder, shifted, axes))]


def global_lp_pool(builder: Builder) -> list[ir.Value] | None:
    if (shape := builder.shape(builder.input(0))) is None:
        return None
    power = walk.attribute(builder.node, "p", 2)
    raised = builder.op("Pow", builder.op("Abs", builder.input(0)), builder.floats(power))
    return [builder.op("Pow", builder.reduce("ReduceSum", raised, range(2, len(shape))), builder.floats(1 / power))]


def _log_sum_exp(builder: Builder, value: ir.Value, axes: list[int]) -> ir.Value:
    return builder.op("Log", builder.reduce("ReduceSum", builder.op("Exp", value), axes))


def _axes(builder: Builder) -> list[int] | None:
    node, operand = builder.node, walk.operand(builder.node, 1)
    given = walk.attribute(node, "axes", ()) if operand is None else walk.constant(operand)
    if given is None or (not len(given) and walk.attribute(node, "noop_with_empty_axes")):
        return None
    return [int(axis) for axis in given] or list(range(len(builder.shape(builder.input(0)) or ()))) or None


RECIPES = [
    node_recipe("Scale {op} by its largest operand.", scaled, ("ReduceL2", "ReduceMean", "ReduceLogSumExp")),
    node_recipe(
        "Compute {op} as x - logsumexp(x).", log_softmax, ("LogSoftmax",), "y = x - x.logsumexp(dim, keepdim=True)"
    ),
    node_recipe("Compute {op} from a sum of powers.", global_lp_pool, ("GlobalLpPool",)),
]
