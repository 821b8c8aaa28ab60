"""Names the usual ways in which half precision fails, from the node at which that begins."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator

import numpy as np
import onnx_ir as ir

from trtlab import thresholds
from trtlab.base.number_formats import FP16
from trtlab.base.tensors import cast, is_float
from trtlab.graph import walk
from trtlab.numerics.noise import EXACT, PRODUCTS
from trtlab.numerics.number_range import Excursion

MASK = "a mask's constant"
_EPSILON = "an epsilon that becomes zero"
_POSITIONS = "positions or time steps"
_TINY_WEIGHTS = "tiny weights"
_SQUARES = "squares in a norm"
_LOGITS = "attention logits"
_RESIDUAL = "a residual stream that grows"
_LONG_SUM = "a long sum"

_SUMS = {"ReduceSum", "ReduceMean", "ReduceL1", "CumSum", "GlobalAveragePool"}
# A value keeps its meaning through these: they move it, scale it or shift it.
_PASSING = EXACT | {"Cast", "Add", "Sub", "Mul", "Div"}
_STEPS = 4


def kind_of(node: ir.Node, data: Container[str], excursion: Excursion | None = None) -> str | None:
    """Returns the kind of loss that begins at `node`, as a phrase, or None if it is none of the usual ones.

    Args:
        node: A node of the user's graph.
        data: The names of that graph's tensors that depend on its inputs' values.
        excursion: How the node's result, or an operand, leaves the range. None where it only loses digits.
    """
    loss = excursion.loss if excursion else None
    constants = [array for value in walk.reads(node) if is_float(array := walk.constant(value))]
    sizes = [np.abs(cast(array, np.float32)) for array in constants if array.any()]
    is_tiny = loss != "overflow" and any(np.median(size[size > 0]) < FP16.smallest_normal for size in sizes)
    if excursion.is_fill if excursion else any(array.min() < thresholds.FILL_VALUE for array in constants):
        return MASK
    if is_tiny:
        return _EPSILON if node.op_type in ("Add", "Max", "Clip") else _TINY_WEIGHTS
    if loss == "whole numbers" or _leads_to(node, lambda later: later.op_type in ("Sin", "Cos")):
        return _POSITIONS
    if _is_square(node) and (node.op_type == "ReduceSumSquare" or _leads_to(node, lambda n: n.op_type in _SUMS)):
        return _SQUARES
    if node.op_type == "LpNormalization":
        return _SQUARES
    if node.op_type in _SUMS:
        return _SQUARES if any(map(_is_square, node.predecessors())) else _LONG_SUM
    if _leads_to(node, _is_attention):
        return _LOGITS
    is_linear = node.op_type in PRODUCTS or node.op_type in _PASSING
    if loss == "overflow" and is_linear and _leads_to(node, lambda later: _is_skip_connection(later, data)):
        return _RESIDUAL
    return None


def _leads_to(node: ir.Node, is_sought: Callable[[ir.Node], bool]) -> bool:
    return is_sought(node) or any(map(is_sought, _readers(node, _STEPS)))


def _readers(node: ir.Node, steps: int) -> Iterator[ir.Node]:
    for reader in node.successors() if steps else ():
        yield reader
        if reader.op_type in _PASSING:
            yield from _readers(reader, steps - 1)


def _is_square(node: ir.Node) -> bool:
    if node.op_type == "Pow":
        exponent = walk.constant(node.inputs[1])
        return exponent is not None and bool(np.all(exponent == 2))
    return node.op_type == "ReduceSumSquare" or (node.op_type == "Mul" and node.inputs[0] is node.inputs[1])


def _is_attention(node: ir.Node) -> bool:
    return node.op_type == "Softmax" and any(reader.op_type in PRODUCTS for reader in _readers(node, _STEPS))


def _is_skip_connection(node: ir.Node, data: Container[str]) -> bool:
    return node.op_type == "Add" and all(value.name in data for value in walk.reads(node))
