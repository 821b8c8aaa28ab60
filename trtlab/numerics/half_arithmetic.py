"""Runs a graph as an engine computes its half-precision nodes, with their real range and their real rounding.

The band's draws vary the rounding and ignore the range. This is the one run that an engine is most likely to give.
"""

from __future__ import annotations

from typing import Any

import onnx_ir as ir

from trtlab.base.number_formats import TF32
from trtlab.base.tensors import Tensors, cast, is_float
from trtlab.cpu.interpreter import Compute, Interpreter
from trtlab.graph import walk
from trtlab.graph.retype import is_half
from trtlab.numerics.noise import EXACT, PRODUCTS
from trtlab.numerics.number_range import as_stored, narrowed
from trtlab.numerics.rounding import round_mantissa


class HalfArithmetic:
    """Each node works in FP32 inside, but for `inner_overflow`, and its result takes its own type.

    TensorRT-RTX does the same within a fused kernel: a square that overflows there is lost, as it is here.

    Args:
        model: A graph whose types say which nodes are in half precision.
        tf32: Whether the products that stay in FP32 truncate their operands to TF32.
    """

    def __init__(self, model: ir.Model, tf32: bool = False) -> None:
        self._interpreter = Interpreter(model)
        self._outputs = walk.output_specs(model)
        self._tf32 = tf32

    def run(self, feeds: Tensors) -> Tensors:
        """Returns the outputs in their own types. Raises InputError if a node fails, as on an index past the end."""
        outputs = self._interpreter.run(feeds, hook=self._step)
        return {spec.name: cast(outputs[spec.name], spec.dtype) for spec in self._outputs}

    def _step(self, node: ir.Node, arguments: list[Any], compute: Compute) -> list[Any]:
        if not is_half(node):
            count = PRODUCTS.get(node.op_type, 0) if self._tf32 else 0
            return compute([*map(_in_tf32, arguments[:count]), *arguments[count:]])
        results = compute(arguments)
        if node.op_type in EXACT:
            return results
        first = as_stored(node, arguments, results[0]) if is_float(results[0]) else results[0]
        others = zip(results[1:], node.outputs[1:], strict=False)
        return [first, *(narrowed(result, value) if is_float(result) else result for result, value in others)]


def _in_tf32(operand: Any) -> Any:
    return round_mantissa(operand, TF32.bits, truncate=True) if is_float(operand) else operand
