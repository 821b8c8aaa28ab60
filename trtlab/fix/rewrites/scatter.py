"""A scatter that adds, multiplies or compares, as one that only overwrites."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from trtlab.fix.rewrites.rewrite import node_rewrite
from trtlab.graph import walk
from trtlab.graph.edit import NodeEdit

# For each reduction: its operator, the one that applies it along an axis, and the value that changes nothing.
_REDUCTIONS = {
    "add": ("Add", "ReduceSum", 0.0),
    "mul": ("Mul", "ReduceProd", 1.0),
    "max": ("Max", "ReduceMax", -np.inf),
    "min": ("Min", "ReduceMin", np.inf),
}


def overwriting(edit: NodeEdit) -> list[ir.Value] | None:
    """Replaces a scatter that has a reduction by one that overwrites.

    Updates that go to one place are combined first, so that each of them writes the same final value.
    """
    reduction = walk.attribute(edit.node, "reduction", "none")
    data = edit.shape(edit.input(0))
    indices = edit.shape(edit.input(1))
    if reduction not in _REDUCTIONS or not edit.dtype.is_floating_point() or data is None or not indices:
        return None
    if edit.node.op_type == "ScatterElements":
        present, combined = _by_element(edit, walk.attribute(edit.node, "axis", 0) % len(data))
    elif indices[-1] is not None:
        present, combined = _by_slice(edit, indices[-1])
    else:
        return None
    final = edit.op(_REDUCTIONS[reduction][0], present, combined)
    return edit.again([edit.input(0), edit.input(1), final], reduction=None)


def _by_element(edit: NodeEdit, axis: int) -> tuple[ir.Value, ir.Value]:
    """Returns what ScatterElements' data holds at each update's place, and that place's updates combined."""
    places = _from_the_front(edit, axis, axis + 1)
    same = edit.op("Equal", _with_axis(edit, places, axis + 1), _with_axis(edit, places, axis))
    combined = _combined(edit, same, _with_axis(edit, edit.input(2), axis), axis + 1)
    return edit.op("GatherElements", edit.input(0), places, axis=axis), combined


def _by_slice(edit: NodeEdit, depth: int) -> tuple[ir.Value, ir.Value]:
    """Returns the same as `_by_element` for ScatterND, whose places are rows of `depth` indices."""
    places = _from_the_front(edit, 0, depth)
    rows = edit.op("Reshape", places, edit.ints([-1, depth]))
    gaps = edit.op("Abs", edit.op("Sub", _with_axis(edit, rows, 1), _with_axis(edit, rows, 0)))
    same = edit.op("Equal", edit.reduce("ReduceSum", gaps, [2]), edit.ints(0))
    count = edit.slice(edit.op("Shape", rows), 0, 0, 1)
    updates = edit.op("Reshape", edit.input(2), edit.op("Concat", edit.ints([1]), count, edit.ints([-1]), axis=0))
    combined = edit.op("Reshape", _combined(edit, same, updates, 1), edit.op("Shape", edit.input(2)))
    return edit.op("GatherND", edit.input(0), places), combined


def _from_the_front(edit: NodeEdit, first: int, end: int) -> ir.Value:
    """Returns the indices into the data's axes `first` to `end`, with none of them negative."""
    indices = edit.op("Cast", edit.input(1), to=ir.DataType.INT64)
    sizes = edit.slice(edit.op("Shape", edit.input(0)), 0, first, end)
    return edit.op("Where", edit.op("Less", indices, edit.ints(0)), edit.op("Add", indices, sizes), indices)


def _combined(edit: NodeEdit, same: ir.Value, updates: ir.Value, axis: int) -> ir.Value:
    _, along_axis, neutral = _REDUCTIONS[walk.attribute(edit.node, "reduction")]
    return edit.reduce(along_axis, edit.op("Where", same, updates, edit.floats(neutral)), [axis], keepdims=0)


def _with_axis(edit: NodeEdit, value: ir.Value, axis: int) -> ir.Value:
    return edit.op("Unsqueeze", value, edit.ints([axis]))


REWRITES = [
    node_rewrite(
        "Combine the updates of {op} first, and scatter them with no reduction; that compares every pair of them.",
        overwriting,
        ("ScatterND", "ScatterElements"),
    )
]
