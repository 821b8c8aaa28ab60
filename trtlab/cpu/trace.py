"""One run of the reference, remembered so that any inner tensor is quick to get."""

from __future__ import annotations

import functools
from collections.abc import Collection, Sequence
from typing import Any

import onnx_ir as ir

from trtlab.base import limits
from trtlab.base.tensors import Shapes, Tensors
from trtlab.cpu.interpreter import Compute, Hook, Interpreter
from trtlab.graph import walk


class Trace:
    """The run is made when it is first needed."""

    def __init__(self, model: ir.Model, feeds: Tensors) -> None:
        self.model, self.feeds, self.interpreter = model, feeds, Interpreter(model)
        self._following = functools.lru_cache(8)(lambda nodes: walk.downstream(model.graph, nodes.__contains__))

    @property
    def shapes(self) -> Shapes:
        """Of every tensor that is computed, and of the inputs."""
        return self._recorded[1]

    def bytes_of(self, node: ir.Node) -> int:
        """The size of the node's results."""
        return sum(self._recorded[2].get(walk.name_of(value), 0) for value in node.outputs)

    def values(self, names: Sequence[str]) -> Tensors:
        """Those that did not fit the memory budget are computed again."""
        return self.interpreter.run(self._recorded[0], names)

    def resumed(self, nodes: Collection[ir.Node], names: Sequence[str], hook: Hook) -> Tensors:
        """Runs `nodes` and all that follows them again, under `hook`."""
        stale = self._following(frozenset(nodes))
        return self.interpreter.run({n: array for n, array in self._recorded[0].items() if n not in stale}, names, hook)

    @functools.cached_property
    def _recorded(self) -> tuple[Tensors, Shapes, dict[str, int]]:
        kept, shapes, sizes = dict(self.feeds), {name: array.shape for name, array in self.feeds.items()}, {}
        room = limits.KEPT_ACTIVATION_BYTES // 2

        def record(node: ir.Node, arguments: list[Any], compute: Compute) -> list[Any]:
            nonlocal room
            results = compute(arguments)
            for value, array in zip(node.outputs, results, strict=False):
                if node.graph is self.model.graph and value.name and hasattr(array, "shape"):
                    shapes[value.name], sizes[value.name] = array.shape, array.nbytes
                    if array.nbytes <= room:
                        kept[value.name], room = array, room - array.nbytes
            return results

        self.interpreter.run(self.feeds, hook=record)
        return kept, shapes, sizes
