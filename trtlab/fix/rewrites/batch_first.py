"""Recurrent layers with time as their first axis, the layout that every runtime has."""

import onnx_ir as ir

from trtlab.fix.recipe import node_recipe
from trtlab.graph import walk
from trtlab.graph.edit import Builder

ORDER = 160
# The sequence and the two initial states.
_BATCH_FIRST_OPERANDS = (0, 5, 6)


def time_first(builder: Builder) -> list[ir.Value] | None:
    if not walk.attribute(builder.node, "layout"):
        return None
    operands = [
        builder.op("Transpose", value, perm=[1, 0, 2])
        if value is not None and position in _BATCH_FIRST_OPERANDS
        else value
        for position, value in enumerate(builder.node.inputs)
    ]
    results = builder.again(operands, layout=None)
    return [
        builder.op("Transpose", value, perm=[1, 0, 2] if position else [2, 0, 1, 3])
        for position, value in enumerate(results)
    ]


RECIPES = [node_recipe("Transpose around {op} in place of layout=1.", time_first, ("LSTM", "GRU", "RNN"))]
