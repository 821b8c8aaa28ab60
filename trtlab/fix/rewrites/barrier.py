"""Keeps TensorRT from fusing a node with what follows it."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np
import onnx_ir as ir

from trtlab.base.tensors import Shapes
from trtlab.fix.recipe import Recipe, node_recipe
from trtlab.graph import walk
from trtlab.graph.cut import with_outputs
from trtlab.graph.edit import NodeEdit


def opaque(edit: NodeEdit) -> list[ir.Value] | None:
    """Max(x, -inf) is x, but no pattern of a fusion holds it."""
    dtype = edit.node.outputs[0].dtype
    if dtype is None or not dtype.is_floating_point() or not edit.node.successors() or any(walk.subgraphs(edit.node)):
        return None
    first, *others = edit.again()
    return [edit.op("Max", first, edit.weight(np.asarray(-np.inf).astype(dtype.numpy()))), *others]


def exposed(model: ir.Model, names: Collection[str], shapes: Shapes) -> ir.Model | None:
    """An output has to be written to memory, so no fusion reaches across it."""
    inner = [walk.name_of(n.outputs[0]) for n in model.graph if n.name in names and not n.outputs[0].is_graph_output()]
    return with_outputs(model, inner) if inner else None


RECIPES = [
    node_recipe("Put a barrier after {op}, so that it is not fused.", opaque),
    Recipe("Make the result of {op} a further output, so that it is not fused; bind a buffer for it.", exposed),
]
