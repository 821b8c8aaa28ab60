"""Keeps TensorRT from fusing a node with what follows it."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np
import onnx_ir as ir

from trtlab.fix.recipe import Recipe, node_recipe
from trtlab.graph import walk
from trtlab.graph.cut import with_outputs
from trtlab.graph.edit import Builder
from trtlab.tensors import Shapes

ORDER = 50


def opaque(builder: Builder) -> list[ir.Value] | None:
    """Max(x, -inf) is x, but no pattern of a fusion holds it."""
    dtype = builder.node.outputs[0].dtype
    if (
        dtype is None
        or not dtype.is_floating_point()
        or not builder.node.successors()
        or any(walk.subgraphs(builder.node))
    ):
        return None
    first, *others = builder.again()
    return [builder.op("Max", first, builder.weight(np.asarray(-np.inf).astype(dtype.numpy()))), *others]


def exposed(model: ir.Model, names: Collection[str], shapes: Shapes) -> ir.Model | None:
    inner = [walk.name_of(n.outputs[0]) for n in model.graph if n.name in names and not n.outputs[0].is_graph_output()]
    return with_outputs(model, inner) if inner else None


RECIPES = [
    node_recipe("Put a barrier after {op}, so that it is not fused.", opaque),
    Recipe("Make the result of {op} a further output, so that it is not fused; bind a buffer for it.", exposed),
]
