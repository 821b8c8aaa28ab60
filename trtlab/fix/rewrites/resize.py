"""Resize as weighted gathers, axis by axis, with weights read off the reference's own Resize."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from trtlab.cpu.kernels import Kernel
from trtlab.fix.rewrites.parts import combined
from trtlab.fix.rewrites.rewrite import node_rewrite
from trtlab.graph import walk
from trtlab.graph.edit import NodeEdit

_MOST_TAPS = 32


def by_gathers(edit: NodeEdit) -> list[ir.Value] | None:
    """Replaces a Resize of fixed sizes by weighted Gathers along each axis."""
    node = edit.node
    result = edit.input(0)
    before = edit.shape(result)
    after = edit.shape(node.outputs[0])
    if walk.attribute(node, "coordinate_transformation_mode") == "tf_crop_and_resize" or before is None:
        return None
    axes = [axis % len(before) for axis in walk.attribute(node, "axes", range(len(before)))]
    factors, sizes = (walk.constant(walk.operand(node, position)) for position in (2, 3))
    scales = dict(zip(axes, factors, strict=True)) if factors is not None and factors.size else {}
    lengths = dict(zip(axes, sizes, strict=True)) if sizes is not None else dict(enumerate(after or ()))
    for axis in axes:
        size = before[axis]
        length = lengths.get(axis)
        stays = scales[axis] == 1 if scales else (size is not None and size == length)
        if stays:
            continue
        if size is None or not (scales or length):
            return None
        matrix = _weights(edit, size, scales.get(axis), length)
        if np.count_nonzero(matrix, axis=1).max() > _MOST_TAPS:
            return None
        result = _multiplied(edit, result, matrix, axis, len(before))
    return [result]


def _multiplied(edit: NodeEdit, value: ir.Value, matrix: np.ndarray, axis: int, rank: int) -> ir.Value:
    """Applies a sparse matrix along `axis`: one Gather for the first entry of every row, one for the second, etc."""
    taps = np.count_nonzero(matrix, axis=1).max()
    parts = []
    for index in np.argsort(matrix == 0, axis=1, kind="stable")[:, :taps].T:
        part = edit.op("Gather", value, edit.ints(index), axis=axis)
        weights = matrix[np.arange(len(matrix)), index].reshape(-1, *[1] * (rank - axis - 1))
        parts.append(part if np.all(weights == 1) else edit.op("Mul", part, edit.floats(weights)))
    return combined(edit, "Add", parts)


def _weights(edit: NodeEdit, size: int, scale: float | None, length: int | None) -> np.ndarray:
    """Returns how much of each source position goes into each result, which is the Resize of an identity matrix."""
    attributes = {n: a for n, a in edit.node.attributes.items() if n not in ("axes", "keep_aspect_ratio_policy")}
    empty = np.empty(0, np.float32) if edit.opset < 13 else None
    amount = [np.array([scale, 1], np.float32)] if scale else [empty, np.array([length, size], np.int64)]
    arguments = [np.eye(size, dtype=np.float32), empty, *amount]
    inputs = [None if value is None else ir.val(f"operand{position}") for position, value in enumerate(arguments)]
    probe = ir.node("Resize", inputs, attributes, outputs=[ir.val("weights")])
    return Kernel(probe, {"": edit.opset})(arguments)[0]


REWRITES = [node_rewrite("Compute {op} with Gather and fixed weights.", by_gathers, ("Resize",))]
