"""Reductions scaled by their largest operand, so that nothing on the way leaves the format's range."""

from __future__ import annotations

import onnx_ir as ir

from trtlab.base.number_formats import FP16
from trtlab.fix.rewrites.rewrite import node_rewrite
from trtlab.graph import walk
from trtlab.graph.edit import NodeEdit


def scaled(edit: NodeEdit) -> list[ir.Value] | None:
    """Takes the largest value out before a ReduceL2, ReduceMean or ReduceLogSumExp, and puts it back after."""
    node = edit.node
    source = edit.input(0)
    if (axes := _axes(edit)) is None or not edit.dtype.is_floating_point():
        return None
    keep = walk.attribute(node, "keepdims", 1)
    if node.op_type == "ReduceLogSumExp":
        peak = edit.reduce("ReduceMax", source, axes)
        result = edit.op("Add", _log_sum_exp(edit, edit.op("Sub", source, peak), axes), peak)
    else:
        peak = edit.op("Max", edit.reduce("ReduceMax", edit.op("Abs", source), axes), edit.floats(FP16.smallest_normal))
        unit = edit.op("Div", source, peak)
        if node.op_type == "ReduceL2":
            reduced = edit.op("Sqrt", edit.reduce("ReduceSum", edit.op("Mul", unit, unit), axes))
        else:
            reduced = edit.reduce(node.op_type, unit, axes)
        result = edit.op("Mul", reduced, peak)
    # The reduced axes have one value left, so this ReduceMax only drops them.
    return [result if keep else edit.reduce("ReduceMax", result, axes, keepdims=0)]


def log_softmax(edit: NodeEdit) -> list[ir.Value] | None:
    """Replaces a LogSoftmax by x - logsumexp(x), without the Softmax, whose small results underflow."""
    axes = [walk.attribute(edit.node, "axis", -1 if edit.opset >= 13 else 1)]
    if edit.opset < 13 and axes[0] not in (-1, len(edit.shape(edit.input(0)) or ()) - 1):
        return None  # it used to flatten the axes that follow
    shifted = edit.op("Sub", edit.input(0), edit.reduce("ReduceMax", edit.input(0), axes))
    return [edit.op("Sub", shifted, _log_sum_exp(edit, shifted, axes))]


def global_lp_pool(edit: NodeEdit) -> list[ir.Value] | None:
    """Replaces a GlobalLpPool by the root of a sum of powers."""
    if (shape := edit.shape(edit.input(0))) is None:
        return None
    power = walk.attribute(edit.node, "p", 2)
    raised = edit.op("Pow", edit.op("Abs", edit.input(0)), edit.floats(power))
    return [edit.op("Pow", edit.reduce("ReduceSum", raised, range(2, len(shape))), edit.floats(1 / power))]


def _log_sum_exp(edit: NodeEdit, value: ir.Value, axes: list[int]) -> ir.Value:
    return edit.op("Log", edit.reduce("ReduceSum", edit.op("Exp", value), axes))


def _axes(edit: NodeEdit) -> list[int] | None:
    """Returns the axes that the node reduces, or None if it reduces none or they are not known."""
    node = edit.node
    operand = walk.operand(edit.node, 1)
    given = walk.attribute(node, "axes", ()) if operand is None else walk.constant(operand)
    if given is None or (not len(given) and walk.attribute(node, "noop_with_empty_axes")):
        return None
    return [int(axis) for axis in given] or list(range(len(edit.shape(edit.input(0)) or ()))) or None


REWRITES = [
    node_rewrite("Scale {op} by its largest operand.", scaled, ("ReduceL2", "ReduceMean", "ReduceLogSumExp")),
    node_rewrite(
        "Compute {op} as x - logsumexp(x).", log_softmax, ("LogSoftmax",), "y = x - x.logsumexp(dim, keepdim=True)"
    ),
    node_rewrite("Compute {op} from a sum of powers.", global_lp_pool, ("GlobalLpPool",)),
]
