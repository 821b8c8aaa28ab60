"""Pad with negative amounts as a Slice and a Pad that only adds."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from trtlab.fix.rewrites.parts import TO_THE_END
from trtlab.fix.rewrites.rewrite import node_rewrite
from trtlab.graph import walk
from trtlab.graph.edit import NodeEdit


def cropped_first(edit: NodeEdit) -> list[ir.Value] | None:
    """Replaces a Pad whose constant amounts include a negative one by Slices and a Pad that only adds."""
    node = edit.node
    pads = walk.constant(walk.operand(node, 1))
    named = walk.operand(node, 3)
    if pads is None or not np.any(pads < 0):
        return None
    if (axes := range(len(pads) // 2) if named is None else walk.constant(named)) is None:
        return None
    value = edit.input(0)
    for axis, begin, end in zip(axes, *np.split(pads, 2), strict=True):
        if min(begin, end) < 0:
            value = edit.slice(value, axis, max(0, -begin), end if end < 0 else TO_THE_END)
    return edit.again([value, edit.ints(np.maximum(pads, 0)), *node.inputs[2:]])


REWRITES = [node_rewrite("Crop with Slice before {op}, in place of negative pads.", cropped_first, ("Pad",))]
