"""Convolutions without built-in padding, without stride, or without a third dimension."""

from __future__ import annotations

import functools

import numpy as np
import onnx_ir as ir

from trtlab.fix.recipe import node_recipe
from trtlab.fix.rewrites.pooling import explicit_pads
from trtlab.graph import walk
from trtlab.graph.edit import Builder

ORDER = 130
_TO_THE_END = 2**31 - 1


def padded_first(builder: Builder) -> list[ir.Value] | None:
    if (geometry := _geometry(builder)) is None or not any(geometry[3]):
        return None
    return builder.again(
        [builder.pad(builder.input(0), geometry[3]), *builder.node.inputs[1:]], pads=None, auto_pad=None
    )


def unstrided(builder: Builder) -> list[ir.Value] | None:
    if (geometry := _geometry(builder)) is None or set(geometry[1]) == {1}:
        return None
    result = builder.again(strides=None, pads=geometry[3], auto_pad=None)[0]
    for axis, stride in enumerate(geometry[1], 2):
        result = builder.slice(result, axis, 0, _TO_THE_END, stride) if stride > 1 else result
    return [result]


def by_planes(builder: Builder) -> list[ir.Value] | None:
    """A 2D convolution for each depth of the kernel, with the volume's depth folded into the batch."""
    weights = walk.constant(builder.input(1))
    if (geometry := _geometry(builder)) is None or weights is None or weights.ndim != 5:
        return None
    kernel, strides, dilations, pads = geometry
    volume = builder.op("Transpose", builder.pad(builder.input(0), pads), perm=[0, 2, 1, 3, 4])
    sizes = builder.op("Shape", volume)
    folded = builder.op("Concat", builder.ints([-1]), builder.slice(sizes, 0, 2, 5), axis=0)
    planar = {"strides": strides[1:], "dilations": dilations[1:], "group": walk.attribute(builder.node, "group", 1)}
    parts = []
    for depth in range(kernel[0]):
        end = (depth + 1 - kernel[0]) * dilations[0] or _TO_THE_END
        planes = builder.op("Reshape", builder.slice(volume, 1, depth * dilations[0], end, strides[0]), folded)
        bias = builder.node.inputs[2:] if depth == 0 else ()
        parts.append(
            builder.op("Conv", planes, builder.weight(np.ascontiguousarray(weights[:, :, depth])), *bias, **planar)
        )
    total = functools.reduce(functools.partial(builder.op, "Add"), parts)
    plane = builder.slice(builder.op("Shape", total), 0, 1, 4)
    unfolded = builder.op("Concat", builder.slice(sizes, 0, 0, 1), builder.ints([-1]), plane, axis=0)
    return [builder.op("Transpose", builder.op("Reshape", total, unfolded), perm=[0, 2, 1, 3, 4])]


def _geometry(builder: Builder) -> tuple[list[int], list[int], list[int], list[int]] | None:
    """Kernel, strides, dilations and pads."""
    sizes = walk.attribute(builder.node, "kernel_shape") or (builder.shape(builder.input(1)) or [])[2:]
    kernel = [size for size in sizes if size is not None]
    strides, dilations = (
        list(walk.attribute(builder.node, name, [1] * len(kernel))) for name in ("strides", "dilations")
    )
    pads = explicit_pads(builder, kernel, strides, dilations) if kernel and len(kernel) == len(sizes) else None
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
