"""Convolutions without built-in padding, without stride, or without a third dimension."""

from __future__ import annotations

import functools

import numpy as np
import onnx_ir as ir

from trtlab.fix.recipe import node_recipe
from trtlab.fix.rewrites.pooling import explicit_pads
from trtlab.graph import walk
from trtlab.graph.edit import NodeEdit

_TO_THE_END = 2**31 - 1


def padded_first(edit: NodeEdit) -> list[ir.Value] | None:
    """A Pad, and the convolution without padding."""
    if (geometry := _geometry(edit)) is None or not any(geometry[3]):
        return None
    return edit.again([edit.pad(edit.input(0), geometry[3]), *edit.node.inputs[1:]], pads=None, auto_pad=None)


def unstrided(edit: NodeEdit) -> list[ir.Value] | None:
    """The convolution at every position, and a Slice that takes the wanted ones."""
    if (geometry := _geometry(edit)) is None or set(geometry[1]) == {1}:
        return None
    result = edit.again(strides=None, pads=geometry[3], auto_pad=None)[0]
    for axis, stride in enumerate(geometry[1], 2):
        result = edit.slice(result, axis, 0, _TO_THE_END, stride) if stride > 1 else result
    return [result]


def by_planes(edit: NodeEdit) -> list[ir.Value] | None:
    """A 2D convolution for each depth of the kernel, with the volume's depth folded into the batch."""
    weights = walk.constant(edit.input(1))
    if (geometry := _geometry(edit)) is None or weights is None or weights.ndim != 5:
        return None
    kernel, strides, dilations, pads = geometry
    volume = edit.op("Transpose", edit.pad(edit.input(0), pads), perm=[0, 2, 1, 3, 4])
    sizes = edit.op("Shape", volume)
    folded = edit.op("Concat", edit.ints([-1]), edit.slice(sizes, 0, 2, 5), axis=0)
    planar = {"strides": strides[1:], "dilations": dilations[1:], "group": walk.attribute(edit.node, "group", 1)}
    parts = []
    for depth in range(kernel[0]):
        end = (depth + 1 - kernel[0]) * dilations[0] or _TO_THE_END
        planes = edit.op("Reshape", edit.slice(volume, 1, depth * dilations[0], end, strides[0]), folded)
        bias = edit.node.inputs[2:] if depth == 0 else ()
        parts.append(edit.op("Conv", planes, edit.weight(np.ascontiguousarray(weights[:, :, depth])), *bias, **planar))
    total = functools.reduce(functools.partial(edit.op, "Add"), parts)
    plane = edit.slice(edit.op("Shape", total), 0, 1, 4)
    unfolded = edit.op("Concat", edit.slice(sizes, 0, 0, 1), edit.ints([-1]), plane, axis=0)
    return [edit.op("Transpose", edit.op("Reshape", total, unfolded), perm=[0, 2, 1, 3, 4])]


def _geometry(edit: NodeEdit) -> tuple[list[int], list[int], list[int], list[int]] | None:
    """Kernel, strides, dilations and pads."""
    sizes = walk.attribute(edit.node, "kernel_shape") or (edit.shape(edit.input(1)) or [])[2:]
    kernel = [size for size in sizes if size is not None]
    strides, dilations = (list(walk.attribute(edit.node, name, [1] * len(kernel))) for name in ("strides", "dilations"))
    pads = explicit_pads(edit, kernel, strides, dilations) if kernel and len(kernel) == len(sizes) else None
    return None if pads is None else (kernel, strides, dilations, pads)


RECIPES = [
    node_recipe("Pad explicitly before {op}.", padded_first, ("Conv",), "y = conv(F.pad(x, pads))  # with padding=0"),
    node_recipe(
        "Run {op} with stride 1 and slice its result.",
        unstrided,
        ("Conv",),
        "y = conv(x)[..., ::2, ::2]  # with stride=1",
    ),
    node_recipe("Compute the 3D {op} as a sum of 2D ones.", by_planes, ("Conv",)),
]
