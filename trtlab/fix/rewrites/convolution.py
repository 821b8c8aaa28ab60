"""Convolutions without built-in padding, without stride, or without a third dimension."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from trtlab.fix.rewrites.parts import TO_THE_END, combined, window_of
from trtlab.fix.rewrites.rewrite import node_rewrite
from trtlab.graph import walk
from trtlab.graph.edit import NodeEdit


def padded_first(edit: NodeEdit) -> list[ir.Value] | None:
    """Replaces a padded convolution by a Pad and a convolution without padding."""
    if (window := window_of(edit)) is None or not any(window.pads):
        return None
    return edit.again([edit.pad(edit.input(0), window.pads), *edit.node.inputs[1:]], pads=None, auto_pad=None)


def unstrided(edit: NodeEdit) -> list[ir.Value] | None:
    """Replaces a strided convolution by one at every position, and Slices that take the wanted positions."""
    if (window := window_of(edit)) is None or set(window.strides) == {1}:
        return None
    result = edit.again(strides=None, pads=window.pads, auto_pad=None)[0]
    for axis, stride in enumerate(window.strides, 2):
        result = edit.slice(result, axis, 0, TO_THE_END, stride) if stride > 1 else result
    return [result]


def by_planes(edit: NodeEdit) -> list[ir.Value] | None:
    """Replaces a 3D convolution by a 2D one for each depth of the kernel, with the depth folded into the batch."""
    weights = walk.constant(edit.input(1))
    if (window := window_of(edit)) is None or weights is None or weights.ndim != 5:
        return None
    kernel = window.kernel
    strides = window.strides
    dilations = window.dilations
    volume = edit.op("Transpose", edit.pad(edit.input(0), window.pads), perm=[0, 2, 1, 3, 4])
    sizes = edit.op("Shape", volume)
    folded = edit.op("Concat", edit.ints([-1]), edit.slice(sizes, 0, 2, 5), axis=0)
    planar = {"strides": strides[1:], "dilations": dilations[1:], "group": walk.attribute(edit.node, "group", 1)}
    parts = []
    for depth in range(kernel[0]):
        end = (depth + 1 - kernel[0]) * dilations[0] or TO_THE_END
        planes = edit.op("Reshape", edit.slice(volume, 1, depth * dilations[0], end, strides[0]), folded)
        bias = edit.node.inputs[2:] if depth == 0 else ()
        parts.append(edit.op("Conv", planes, edit.weight(np.ascontiguousarray(weights[:, :, depth])), *bias, **planar))
    total = combined(edit, "Add", parts)
    plane = edit.slice(edit.op("Shape", total), 0, 1, 4)
    unfolded = edit.op("Concat", edit.slice(sizes, 0, 0, 1), edit.ints([-1]), plane, axis=0)
    return [edit.op("Transpose", edit.op("Reshape", total, unfolded), perm=[0, 2, 1, 3, 4])]


REWRITES = [
    node_rewrite("Pad explicitly before {op}.", padded_first, ("Conv",), "y = conv(F.pad(x, pads))  # with padding=0"),
    node_rewrite(
        "Run {op} with stride 1 and slice its result.",
        unstrided,
        ("Conv",),
        "y = conv(x)[..., ::stride, ::stride]  # where conv has stride=1",
    ),
    node_rewrite("Compute the 3D {op} as a sum of 2D ones.", by_planes, ("Conv",)),
]
