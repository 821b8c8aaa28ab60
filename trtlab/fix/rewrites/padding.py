"""Pad with negative amounts as a Slice and a Pad that only adds."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from trtlab.fix.recipe import node_recipe
from trtlab.graph import walk
from trtlab.graph.edit import Builder

ORDER = 170
_TO_THE_END = np.iinfo(np.int32).max


def cropped_first(builder: Builder) -> list[ir.Value] | None:
    node = builder.node
    pads, named = walk.constant(walk.operand(node, 1)), walk.operand(node, 3)
    if pads is None or not np.any(pads < 0):
        return None
    if (axes := range(len(pads) // 2) if named is None else walk.constant(named)) is None:
        return None
    value = builder.input(0)
    for axis, begin, end in zip(axes, *np.split(pads, 2), strict=True):
        if min(begin, end) < 0:
            value = builder.slice(value, axis, max(0, -begin), end if end < 0 else _TO_THE_END)
    return builder.again([value, builder.ints(np.maximum(pads, 0)), *node.inputs[2:]])


RECIPES = [node_recipe("Crop with Slice before {op}, in place of negative pads.", cropped_first, ("Pad",))]
