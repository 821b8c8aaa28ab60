"""Peaks of a heat map, found as `heat == max_pool(heat)`. Both sides err together, so this is no plain threshold."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx_ir as ir

from trtlab import thresholds
from trtlab.cpu.interpreter import Compute

# For each comparison, where the pooled operand has to stand.
_POOLED_SIDES = {"Equal": (0, 1), "GreaterOrEqual": (1,), "LessOrEqual": (0,)}


def pool_of(node: ir.Node) -> tuple[ir.Node, int] | None:
    """Returns the MaxPool of a node that looks for peaks, and which of its operands the heat map is, or else None."""
    for side in _POOLED_SIDES.get(node.op_type, ()):
        pooled = node.inputs[side]
        pool = pooled.producer() if pooled is not None else None
        if pool is not None and pool.op_type == "MaxPool" and pool.inputs[0] is node.inputs[1 - side]:
            return pool, 1 - side
    return None


def options_of(heat: np.ndarray, unit: np.ndarray, pool: Compute) -> list[list[Any]]:
    """Returns the node's results with only the places that have to be peaks, and with all that could be."""
    play = np.float32(thresholds.SCORE_PLAY_IN_A_PAIR) * unit
    exact = heat == pool([heat])[0]
    most = heat + play >= pool([heat - play])[0]
    least = exact & (heat - play >= pool([np.where(exact, np.float32(-np.inf), heat + play)])[0])
    return [[least]] if np.array_equal(least, most) else [[least], [most]]
