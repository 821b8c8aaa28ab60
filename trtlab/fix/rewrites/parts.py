"""What several rewrites are built from."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from dataclasses import dataclass

import onnx_ir as ir

from trtlab.graph import walk
from trtlab.graph.edit import NodeEdit

# As the end of a Slice. It has to fit in the 32 bits that TensorRT 8 narrows it to.
TO_THE_END = 2**31 - 1


def combined(edit: NodeEdit, op_type: str, values: Iterable[ir.Value]) -> ir.Value:
    """Returns the values joined by a chain of two-operand nodes, such as a sum of many by Add."""
    return functools.reduce(functools.partial(edit.op, op_type), values)


@dataclass(frozen=True)
class Window:
    """How a convolution or a pooling moves over its input, with every default spelled out."""

    kernel: list[int]
    strides: list[int]
    dilations: list[int]
    # All the beginnings, and then all the ends.
    pads: list[int]
    # What ceil_mode adds after the padding: with stride - 1 more, rounding down gives the size of rounding up.
    overhang: list[int]

    @property
    def spans(self) -> list[int]:
        """How far the window reaches along each axis."""
        return [(size - 1) * dilation + 1 for size, dilation in zip(self.kernel, self.dilations, strict=True)]


def window_of(edit: NodeEdit) -> Window | None:
    """Returns the window of a convolution or a pooling, or None if it depends on a size that is dynamic."""
    node = edit.node
    sizes = walk.attribute(node, "kernel_shape") or (edit.shape(edit.input(1)) or [])[2:]
    kernel = [size for size in sizes if size is not None]
    if not kernel or len(kernel) < len(sizes):
        return None
    strides, dilations = (list(walk.attribute(node, name, [1] * len(kernel))) for name in ("strides", "dilations"))
    pads = _pads(edit, kernel, strides, dilations)
    overhang = [(stride - 1) * walk.attribute(node, "ceil_mode", 0) for stride in strides]
    return None if pads is None else Window(kernel, strides, dilations, pads, overhang)


def _pads(edit: NodeEdit, kernel: list[int], strides: list[int], dilations: list[int]) -> list[int] | None:
    mode = walk.attribute(edit.node, "auto_pad", "NOTSET")
    if not mode.startswith("SAME"):
        return list(walk.attribute(edit.node, "pads", [0] * 2 * len(kernel)))
    shape = edit.shape(edit.input(0))
    totals = []
    for axis, (length, stride, dilation) in enumerate(zip(kernel, strides, dilations, strict=True), 2):
        size = shape[axis] if shape else None
        if size is None and stride > 1:
            return None
        in_last_window = (size or 1) % stride or stride
        totals.append(max(0, (length - 1) * dilation + 1 - in_last_window))
    smaller = [total // 2 for total in totals]
    larger = [total - total // 2 for total in totals]
    return smaller + larger if mode == "SAME_UPPER" else larger + smaller
