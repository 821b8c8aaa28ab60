"""Steps that change no value, and that TensorRT's compiler does not fuse across."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from trtlab.fix.rewrites.rewrite import Rewrite, node_rewrite
from trtlab.graph import walk
from trtlab.graph.edit import NodeEdit

Barrier = Callable[[NodeEdit, ir.Value], ir.Value]


def maximum(edit: NodeEdit, value: ir.Value) -> ir.Value:
    """Adds Max(x, -inf), which is x. It breaks a pattern of operators, but may still end up in one kernel with them."""
    dtype = edit.node.outputs[0].dtype or edit.dtype
    return edit.op("Max", value, edit.weight(np.asarray(-np.inf).astype(dtype.numpy())))


def pooled(edit: NodeEdit, value: ir.Value) -> ir.Value:
    """Adds a MaxPool in which each window holds one value and the padding. One of size 1 would be optimised away."""
    column = edit.op("Reshape", value, edit.ints([1, 1, -1, 1]))
    return _shaped_like(edit, edit.op("MaxPool", column, kernel_shape=[1, 2], pads=[0, 0, 0, 1]), value)


def scattered(edit: NodeEdit, value: ir.Value) -> ir.Value:
    """Adds a scatter of the first value over itself, for which the whole tensor has to be in memory."""
    flat = edit.op("Reshape", value, edit.ints([-1]))
    return _shaped_like(edit, edit.op("ScatterElements", flat, edit.ints([0]), edit.slice(flat, 0, 0, 1)), value)


def ranked(edit: NodeEdit, value: ir.Value) -> ir.Value:
    """Adds a TopK that takes the best of each row, in rows of one value."""
    column = edit.op("Reshape", value, edit.ints([-1, 1]))
    return _shaped_like(edit, edit.multi("TopK", [column, edit.ints([1])], {}, 2)[0], value)


def _shaped_like(edit: NodeEdit, result: ir.Value, value: ir.Value) -> ir.Value:
    shape = edit.shape(edit.node.outputs[0])
    return edit.op("Reshape", result, edit.op("Shape", value) if shape is None or None in shape else edit.ints(shape))


def _rewrite(barrier: Barrier, words: str, pytorch: str | None = None) -> Rewrite:
    def rule(edit: NodeEdit) -> list[ir.Value] | None:
        node = edit.node
        dtype = edit.node.outputs[0].dtype
        if dtype is None or not dtype.is_floating_point() or any(walk.subgraphs(node)) or node.op_type == "Constant":
            return None
        if edit.opset < 11 or 0 in (edit.shape(node.outputs[0]) or ()):
            return None
        first, *others = edit.again()
        return [barrier(edit, first), *others]

    return node_rewrite(f"Put a barrier after {{op}}, so that it is not fused: {words}.", rule, pytorch=pytorch)


# The cheapest first.
REWRITES = [
    _rewrite(maximum, "a Max with -inf"),
    _rewrite(
        pooled,
        "a MaxPool that changes no value",
        "y = F.max_pool2d(x.reshape(1, 1, -1, 1), (1, 2), 1, (0, 1))[..., 0].reshape(x.shape)",
    ),
    _rewrite(scattered, "a scatter of one value onto itself"),
    _rewrite(ranked, "a TopK of rows that hold one value", "y = x.reshape(-1, 1).topk(1).values.reshape(x.shape)"),
]
