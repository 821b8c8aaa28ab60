"""Pooling without ceil_mode, built-in padding or dilation."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable

import ml_dtypes
import numpy as np
import onnx_ir as ir

from trtlab.fix.rewrites.parts import TO_THE_END, Window, combined, window_of
from trtlab.fix.rewrites.rewrite import node_rewrite
from trtlab.graph import walk
from trtlab.graph.edit import NodeEdit

_MOST_SLICES = 125


def padded_first(edit: NodeEdit) -> list[ir.Value] | None:
    """Replaces a pooling by a Pad and a pooling with neither padding nor ceil_mode."""
    window = window_of(edit)
    if window is None or not any(window.pads + window.overhang) or set(window.dilations) != {1}:
        return None
    return _after_padding(edit, window, functools.partial(_pooled, edit, window))


def by_slices(edit: NodeEdit) -> list[ir.Value] | None:
    """Replaces a pooling by a Pad and one strided Slice for each place in the window."""
    window = window_of(edit)
    if window is None or np.prod(window.kernel) > _MOST_SLICES:
        return None
    return _after_padding(edit, window, functools.partial(_sliced, edit, window))


def _after_padding(edit: NodeEdit, window: Window, pool: Callable[[ir.Value], ir.Value]) -> list[ir.Value] | None:
    """Returns the node's result from a `pool` that pads nothing."""
    node = edit.node
    if len(walk.writes(node)) > 1:  # a MaxPool's indices
        return None
    source = edit.input(0)
    rank = len(window.kernel)
    beyond = [0] * rank + window.overhang
    whole = [a + b for a, b in zip(window.pads, beyond, strict=True)]
    if node.op_type == "MaxPool":
        if not edit.dtype.is_floating_point():
            return None
        lowest = float(ml_dtypes.finfo(edit.dtype.numpy()).min)
        return [_trimmed(edit, window, pool(edit.pad(source, whole, lowest)))]
    # The same pooling of ones gives the share of each window that counts.
    sizes = edit.op("Concat", edit.ints([1, 1]), edit.slice(edit.op("Shape", source), 0, 2, TO_THE_END), axis=0)
    ones = edit.op("Expand", edit.floats(1), sizes)
    counted = edit.pad(edit.pad(ones, window.pads, walk.attribute(node, "count_include_pad", 0)), beyond)
    sums, shares = (_trimmed(edit, window, pool(value)) for value in (edit.pad(source, whole), counted))
    return [edit.op("Div", sums, shares)]


def _pooled(edit: NodeEdit, window: Window, value: ir.Value) -> ir.Value:
    return edit.op(edit.node.op_type, value, kernel_shape=window.kernel, strides=window.strides)


def _sliced(edit: NodeEdit, window: Window, value: ir.Value) -> ir.Value:
    axes = edit.ints(range(2, 2 + len(window.kernel)))
    steps = edit.ints(window.strides)
    parts = []
    for offsets in itertools.product(*map(range, window.kernel)):
        starts = np.multiply(offsets, window.dilations)
        ends = [start + 1 - span or TO_THE_END for start, span in zip(starts, window.spans, strict=True)]
        parts.append(edit.op("Slice", value, edit.ints(starts), edit.ints(ends), axes, steps))
    return combined(edit, "Max" if edit.node.op_type == "MaxPool" else "Add", parts)


def _trimmed(edit: NodeEdit, window: Window, value: ir.Value) -> ir.Value:
    """Returns the value without a last window that starts beyond the input, which ceil_mode must drop."""
    rank = len(window.kernel)
    for axis, stride in enumerate(window.strides):
        if window.overhang[axis] and window.pads[rank + axis] + stride > window.spans[axis]:
            size = edit.slice(edit.op("Shape", edit.input(0)), 0, axis + 2, axis + 3)
            reach = edit.op("Add", size, edit.ints([window.pads[axis] + stride - 1]))
            count = edit.op("Div", reach, edit.ints([stride]))
            value = edit.op("Slice", value, edit.ints([0]), count, edit.ints([axis + 2]))
    return value


_OPS = ("AveragePool", "MaxPool")
REWRITES = [
    node_rewrite(
        "Pad explicitly, and use {op} without ceil_mode or padding.",
        padded_first,
        _OPS,
        "# F.pad by stride - 1 on the right and below, then pool with ceil_mode=False;\n"
        "# divide an average by the same pooling of ones",
    ),
    node_rewrite("Compute {op} from strided slices.", by_slices, _OPS),
]
