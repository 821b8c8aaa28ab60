"""Recurrent layers with time as their first axis, the layout that every runtime has."""

import onnx_ir as ir

from trtlab.fix.rewrites.rewrite import node_rewrite
from trtlab.graph import walk
from trtlab.graph.edit import NodeEdit

# The sequence and the two initial states.
_BATCH_FIRST_OPERANDS = (0, 5, 6)


def time_first(edit: NodeEdit) -> list[ir.Value] | None:
    """Replaces a layer with layout=1 by one with layout=0, between Transposes of its sequence and states."""
    if not walk.attribute(edit.node, "layout"):
        return None
    operands = list(edit.node.inputs)
    for position in _BATCH_FIRST_OPERANDS:
        if (value := walk.operand(edit.node, position)) is not None:
            operands[position] = edit.op("Transpose", value, perm=[1, 0, 2])
    sequence, *states = edit.again(operands, layout=None)
    return [
        edit.op("Transpose", sequence, perm=[2, 0, 1, 3]),
        *(edit.op("Transpose", state, perm=[1, 0, 2]) for state in states),
    ]


REWRITES = [node_rewrite("Transpose around {op} in place of layout=1.", time_first, ("LSTM", "GRU", "RNN"))]
