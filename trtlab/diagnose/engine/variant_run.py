"""Runs a graph with a variant in the place of some nodes, recomputing only what follows them."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import onnx_ir as ir

from trtlab.base.tensors import Tensors
from trtlab.cpu.interpreter import Compute, Interpreter
from trtlab.cpu.trace import Trace
from trtlab.errors import InputError, NoReference
from trtlab.graph import cut, walk
from trtlab.graph.edit import Rule, replace_in_place


class VariantRun:
    """A run with `nodes` replaced by `rule`. Two runs have the same `effect` if they give the same results."""

    def __init__(self, trace: Trace, nodes: Sequence[ir.Node], rule: Rule) -> None:
        self._trace = trace
        self._replaced: dict[ir.Node, Interpreter] = {}
        changed: Tensors = {}
        with suppress(InputError, NoReference):
            changed = {name: array for node in nodes for name, array in self._changed(node, rule).items()}
        # Empty where the rule does not apply, changes nothing, or gives nodes that cannot run.
        self.effect = tuple((name, hash(array.tobytes())) for name, array in changed.items())

    def outputs(self, names: Sequence[str]) -> Tensors | None:
        """Returns the named outputs, or None if the changed graph cannot run."""
        try:
            return self._trace.resumed(self._replaced, names, self._compute)
        except (InputError, NoReference):
            return None

    def _changed(self, node: ir.Node, rule: Rule) -> Tensors:
        """Returns those of the node's results that the rule changes."""
        known = self._trace.values([walk.name_of(value) for value in [*cut.boundary([node]), *walk.writes(node)]])
        alone, feeds = cut.cut(self._trace.model, [node], walk.writes(node), known)
        if not replace_in_place(alone, [walk.name_of(node)], rule):
            return {}
        self._replaced[node] = Interpreter(alone)
        results = self._replaced[node].run(feeds)
        return {name: np.asarray(array) for name, array in results.items() if not np.array_equal(array, known[name])}

    def _compute(self, node: ir.Node, arguments: list[Any], compute: Compute) -> list[Any]:
        if node not in self._replaced:
            return compute(arguments)
        operands = zip([*node.inputs, *walk.captured(node)], arguments, strict=True)
        given = {walk.name_of(value): array for value, array in operands if value is not None}
        results = self._replaced[node].run(given)
        return [results.get(walk.name_of(value)) for value in node.outputs]
