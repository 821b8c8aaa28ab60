"""Pooling without ceil_mode, built-in padding or dilation."""

from __future__ import annotations

import functools
import itertools
from dataclasses import dataclass

import ml_dtypes
import numpy as np
import onnx_ir as ir

from trtlab.fix.recipe import node_recipe
from trtlab.graph import walk
from trtlab.graph.edit import NodeEdit

_TO_THE_END = 2**31 - 1
_MOST_SLICES = 125


@dataclass(frozen=True)
class _Window:
    kernel: list[int]
    strides: list[int]
    dilations: list[int]
    pads: list[int]
    # What ceil_mode adds after the padding: with stride - 1 more, rounding down gives the size of rounding up.
    overhang: list[int]

    @property
    def spans(self) -> list[int]:
        return [(size - 1) * dilation + 1 for size, dilation in zip(self.kernel, self.dilations, strict=True)]


def explicit(by_slices: bool, edit: NodeEdit) -> list[ir.Value] | None:
    """A Pad, and then a plain pooling or, `by_slices`, one strided Slice for each place in the window."""
    node, window = edit.node, _window(edit)
    if window is None or len(walk.writes(node)) > 1:
        return None
    plain = not any(window.pads + window.overhang)
    if np.prod(window.kernel) > _MOST_SLICES if by_slices else plain or set(window.dilations) != {1}:
        return None
    pool = functools.partial(_sliced if by_slices else _pooled, edit, window)
    source, rank = edit.input(0), len(window.kernel)
    beyond = [0] * rank + window.overhang
    whole = [a + b for a, b in zip(window.pads, beyond, strict=True)]
    if node.op_type == "MaxPool":
        if not edit.dtype.is_floating_point():
            return None
        lowest = float(ml_dtypes.finfo(edit.dtype.numpy()).min)
        return [_trimmed(edit, window, pool(edit.pad(source, whole, lowest)))]
    # The same pooling of ones gives the share of each window that counts.
    sizes = edit.op("Concat", edit.ints([1, 1]), edit.slice(edit.op("Shape", source), 0, 2, _TO_THE_END), axis=0)
    ones = edit.op("Expand", edit.floats(1), sizes)
    counted = edit.pad(edit.pad(ones, window.pads, walk.attribute(node, "count_include_pad", 0)), beyond)
    sums, shares = (_trimmed(edit, window, pool(value)) for value in (edit.pad(source, whole), counted))
    return [edit.op("Div", sums, shares)]


def _window(edit: NodeEdit) -> _Window | None:
    node = edit.node
    kernel = list(walk.attribute(node, "kernel_shape"))
    rank = len(kernel)
    strides, dilations = (list(walk.attribute(node, name, [1] * rank)) for name in ("strides", "dilations"))
    pads = explicit_pads(edit, kernel, strides, dilations)
    overhang = [(stride - 1) * walk.attribute(node, "ceil_mode", 0) for stride in strides]
    return None if pads is None else _Window(kernel, strides, dilations, pads, overhang)


def explicit_pads(edit: NodeEdit, kernel: list[int], strides: list[int], dilations: list[int]) -> list[int] | None:
    """None where auto_pad depends on a size that is dynamic."""
    mode = walk.attribute(edit.node, "auto_pad", "NOTSET")
    if not mode.startswith("SAME"):
        return list(walk.attribute(edit.node, "pads", [0] * 2 * len(kernel)))
    totals = []
    for size, length, stride, dilation in zip(
        (edit.shape(edit.input(0)) or [None] * 9)[2:], kernel, strides, dilations, strict=False
    ):
        if size is None and stride > 1:
            return None
        totals.append(max(0, (length - 1) * dilation + 1 - ((size or 1) % stride or stride)))
    smaller, larger = [total // 2 for total in totals], [total - total // 2 for total in totals]
    return smaller + larger if mode == "SAME_UPPER" else larger + smaller


def _pooled(edit: NodeEdit, window: _Window, value: ir.Value) -> ir.Value:
    return edit.op(edit.node.op_type, value, kernel_shape=window.kernel, strides=window.strides)


def _sliced(edit: NodeEdit, window: _Window, value: ir.Value) -> ir.Value:
    axes, steps = edit.ints(range(2, 2 + len(window.kernel))), edit.ints(window.strides)
    parts = []
    for offsets in itertools.product(*map(range, window.kernel)):
        starts = np.multiply(offsets, window.dilations)
        ends = [start + 1 - span or _TO_THE_END for start, span in zip(starts, window.spans, strict=True)]
        parts.append(edit.op("Slice", value, edit.ints(starts), edit.ints(ends), axes, steps))
    return functools.reduce(functools.partial(edit.op, "Max" if edit.node.op_type == "MaxPool" else "Add"), parts)


def _trimmed(edit: NodeEdit, window: _Window, value: ir.Value) -> ir.Value:
    """Drops a last window that starts beyond the input, as ceil_mode must."""
    rank = len(window.kernel)
    for axis, stride in enumerate(window.strides):
        if window.overhang[axis] and window.pads[rank + axis] + stride > window.spans[axis]:
            size = edit.slice(edit.op("Shape", edit.input(0)), 0, axis + 2, axis + 3)
            reach = edit.op("Add", size, edit.ints([window.pads[axis] + stride - 1]))
            count = edit.op("Div", reach, edit.ints([stride]))
            value = edit.op("Slice", value, edit.ints([0]), count, edit.ints([axis + 2]))
    return value


_OPS = ("AveragePool", "MaxPool")
RECIPES = [
    node_recipe(
        "Pad explicitly, and use {op} without ceil_mode or padding.",
        functools.partial(explicit, False),
        _OPS,
        "# F.pad by stride - 1 on the right and below, then pool with ceil_mode=False;\n"
        "# divide an average by the same pooling of ones",
    ),
    node_recipe("Compute {op} from strided slices.", functools.partial(explicit, True), _OPS),
]
