"""GridSample from its coordinates, corner by corner."""

from __future__ import annotations

import itertools
import math

import numpy as np
import onnx_ir as ir

from trtlab.fix.rewrites.parts import combined
from trtlab.fix.rewrites.rewrite import node_rewrite
from trtlab.graph import walk
from trtlab.graph.edit import NodeEdit

# A whole position along one axis, and its weight.
Tap = tuple[ir.Value, ir.Value]


def by_gathers(edit: NodeEdit) -> list[ir.Value] | None:
    """Replaces a nearest or linear GridSample, of an input of fixed size, by weighted GatherElements."""
    node = edit.node
    shape = edit.shape(edit.input(0))
    sizes = [size for size in (shape or [])[2:] if size is not None]
    if not shape or len(sizes) != len(shape) - 2 or "cubic" in walk.attribute(node, "mode", "linear"):
        return None
    op = edit.op
    rank = len(sizes)
    # Positions are worked out in FP32, since FP16 cannot count past 2,048.
    points = op("Reshape", op("Cast", edit.input(1), to=ir.DataType.FLOAT), edit.ints([0, 1, -1, rank]))
    taps = [
        _taps(edit, op("Gather", points, edit.ints(rank - 1 - axis), axis=3), size) for axis, size in enumerate(sizes)
    ]
    flat = op("Reshape", edit.input(0), edit.ints([0, 0, -1]))
    leading = edit.slice(op("Shape", flat), 0, 0, 2)
    for_all_channels = op("Concat", leading, edit.ints([1]), axis=0)
    parts = []
    for corner in itertools.product(*taps):
        offsets = [op("Mul", index, edit.ints(math.prod(sizes[axis + 1 :]))) for axis, (index, _) in enumerate(corner)]
        index = op("Expand", combined(edit, "Add", offsets), for_all_channels)
        weight = combined(edit, "Mul", [weight for _, weight in corner])
        parts.append(op("Mul", op("GatherElements", flat, index, axis=2), op("Cast", weight, to=edit.dtype)))
    final = op("Concat", leading, edit.slice(op("Shape", edit.input(1)), 0, 1, 1 + rank), axis=0)
    return [op("Reshape", combined(edit, "Add", parts), final)]


def _taps(edit: NodeEdit, coordinate: ir.Value, size: int) -> list[Tap]:
    """Returns the one or two positions that a coordinate from -1 to 1 reads. One outside the input weighs nothing."""
    node = edit.node
    op = edit.op

    def number(value: float) -> ir.Value:
        return edit.weight(np.asarray(value, np.float32))

    def clipped(value: ir.Value) -> ir.Value:
        return op("Min", op("Max", value, number(0)), number(size - 1))

    aligned = walk.attribute(node, "align_corners", 0)
    padding = walk.attribute(node, "padding_mode", "zeros")
    low, span = (0.0, size - 1) if aligned else (-0.5, size)
    offset = op("Mul", op("Add", coordinate, number(1)), number(span / 2))
    if padding == "reflection" and span:
        periods = op("Round", op("Div", offset, number(2 * span)))
        offset = op("Abs", op("Sub", offset, op("Mul", periods, number(2 * span))))
    position = op("Add", offset, number(low))
    position = position if padding == "zeros" else clipped(position)
    if walk.attribute(node, "mode") == "nearest":
        places = [(op("Round", position), number(1))]
    else:
        below = op("Floor", position)
        fraction = op("Sub", position, below)
        places = [(below, op("Sub", number(1), fraction)), (op("Add", below, number(1)), fraction)]
    taps = []
    for place, weight in places:
        nearest = clipped(place)
        inside = op("Sub", number(1), op("Min", op("Abs", op("Sub", place, nearest)), number(1)))
        taps.append((op("Cast", nearest, to=ir.DataType.INT64), op("Mul", weight, inside)))
    return taps


REWRITES = [node_rewrite("Compute {op} with GatherElements.", by_gathers, ("GridSample",))]
