"""A part of a shape, cut from the whole shape."""

from __future__ import annotations

import onnx_ir as ir

from trtlab.fix.rewrites.rewrite import node_rewrite
from trtlab.graph import walk
from trtlab.graph.edit import NodeEdit

_PAST_ANY_RANK = 64


def sliced(edit: NodeEdit) -> list[ir.Value] | None:
    """Replaces a Shape with `start` or `end`, which older parsers ignore, by a whole Shape and a Slice."""
    if not {"start", "end"} & edit.node.attributes.keys():
        return None
    start = walk.attribute(edit.node, "start", 0)
    end = walk.attribute(edit.node, "end", _PAST_ANY_RANK)
    return [edit.slice(edit.op("Shape", edit.input(0)), 0, start, end)]


REWRITES = [node_rewrite("Take the whole result of {op}, and cut it with Slice.", sliced, ("Shape",))]
