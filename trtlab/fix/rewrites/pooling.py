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
from trtlab.graph.edit import Builder

ORDER = 100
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


def explicit(by_slices: bool, builder: Builder) -> list[ir.Value] | None:
    node, window = builder.node, _window(builder)
    if window is None or len(walk.writes(node)) > 1:
        return None
    plain = not any(window.pads + window.overhang)
    if np.prod(window.kernel) > _MOST_SLICES if by_slices else plain or set(window.dilations) != {1}:
        return None
    pool = functools.partial(_sliced if by_slices else _pooled, builder, window)
    source, rank = builder.input(0), len(window.kernel)
    beyond = [0] * rank + window.overhang
    whole = [a + b for a, b in zip(window.pads, beyond, strict=True)]
    if node.op_type == "MaxPool":
        if not builder.dtype.is_floating_point():
            return None
        lowest = float(ml_dtypes.finfo(builder.dtype.numpy()).min)
        return [_trimmed(builder, window, pool(builder.pad(source, whole, lowest)))]
    # The same pooling of ones gives the share of each window that counts.
    sizes = builder.op(
        "Concat", builder.ints([1, 1]), builder.slice(builder.op("Shape", source), 0, 2, _TO_THE_END), axis=0
    )
    ones = builder.op("Expand", builder.floats(1), sizes)
    counted = builder.pad(builder.pad(ones, window.pads, walk.attribute(node, "count_include_pad", 0)), beyond)
    sums, shares = (_trimmed(builder, window, pool(value)) for value in (builder.pad(source, whole), counted))
    return [builder.op("Div", sums, shares)]


def _window(builder: Builder) -> _Window | None:
    node = builder.node
    kernel = list(walk.attribute(node, "kernel_shape"))
    rank = len(kernel)
    strides, dilations = (list(walk.attribute(node, name, [1] * rank)) for name in ("strides", "dilations"))
    pads = explicit_pads(builder, kernel, strides, dilations)
    overhang = [(stride - 1) * walk.attribute(node, "ceil_mode", 0) for stride in strides]
    return None if pads is None else _Window(kernel, strides, dilations, pads, overhang)


def explicit_pads(builder: Builder, kernel: list[int], strides: list[int], dilations: list[int]) -> list[int] | None:
    """None where auto_pad depends on a size that is dynamic."""
    mode = walk.attribute(builder.node, "auto_pad", "NOTSET")
    if not mode.startswith("SAME"):
        return list(walk.attribute(builder.node, "pads", [0] * 2 * len(kernel)))
    totals = []
    for size, length, stride, dilation in zip(
        (builder.shape(builder.input(0)) or [None] * 9)[2:], kernel, strides, dilations, strict=False
    ):
        if size is None and stride > 1:
            return None
        totals.append(max(0, (length - 1) * dilation + 1 - ((size or 1) % stride or stride)))
    smaller, larger = [total // 2 for total in totals], [total - total // 2 for total in totals]
    return smaller + larger if mode == "SAME_UPPER" else larger + smaller


def _pooled(builder: Builder, window: _Window, value: ir.Value) -> ir.Value:
    return builder.op(builder.node.op_type, value, kernel_shape=window.kernel, strides=window.strides)


def _sliced(builder: Builder, window: _Window, value: ir.Value) -> ir.Value:
    axes, steps = builder.ints(range(2, 2 + len(window.kernel))), builder.ints(window.strides)
    parts = []
    for offsets in itertools.product(*map(range, window.kernel)):
        starts = np.multiply(offsets, window.dilations)
        ends = [start + 1 - span or _TO_THE_END for start, span in zip(starts, window.spans, strict=True)]
        parts.append(builder.op("Slice", value, builder.ints(starts), builder.ints(ends), axes, steps))
    return functools.reduce(functools.partial(builder.op, "Max" if builder.node.op_type == "MaxPool" else "Add"), parts)


def _trimmed(builder: Builder, window: _Window, value: ir.Value) -> ir.Value:
    """Drops a last window that starts beyond the input, as ceil_mode must."""
    rank = len(window.kernel)
    for axis, stride in enumerate(window.strides):
        if window.overhang[axis] and window.pads[rank + axis] + stride > window.spans[axis]:
            size = builder.slice(builder.op("Shape", builder.input(0)), 0, axis + 2, axis + 3)
            reach = builder.op("Add", size, builder.ints([window.pads[axis] + stride - 1]))
            count = builder.op("Div", reach, builder.ints([stride]))
            value = builder.op("Slice", value, builder.ints([0]), count, builder.ints([axis + 2]))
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
