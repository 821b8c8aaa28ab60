"""What a graph gives with a variant in the place of some nodes, at the price of running only what follows them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from trtlab.base.tensors import Tensors
from trtlab.errors import InputError, NoReference
from trtlab.graph import cut, walk
from trtlab.graph.edit import Rewrite, rewrite
from trtlab.runners.cpu.reference import Compute, Interpreter
from trtlab.runners.cpu.trace import Trace


def outputs_with(trace: Trace, nodes: Sequence[ir.Node], rule: Rewrite, names: Sequence[str]) -> Tensors | None:
    """None where the rule does not apply, changes nothing on this input, or gives a graph that cannot run."""
    stand_ins: dict[ir.Node, Interpreter] = {}

    def hook(node: ir.Node, arguments: list[Any], compute: Compute) -> list[Any]:
        if node not in stand_ins:
            return compute(arguments)
        operands = zip([*node.inputs, *walk.captured(node)], arguments, strict=True)
        results = stand_ins[node].run({walk.name_of(value): array for value, array in operands if value is not None})
        return [results.get(walk.name_of(value)) for value in node.outputs]

    try:
        differs = False
        for node in nodes:
            known = trace.values([walk.name_of(value) for value in [*cut.boundary([node]), *walk.writes(node)]])
            alone, feeds = cut.cut(trace.model, [node], walk.writes(node), known)
            if changed := rewrite(alone, [walk.name_of(node)], rule, infer=False):
                stand_ins[node] = Interpreter(changed)
                differs = differs or not all(np.array_equal(a, known[n]) for n, a in stand_ins[node].run(feeds).items())
        return trace.resumed(stand_ins, names, hook) if differs else None
    except (InputError, NoReference):
        return None
