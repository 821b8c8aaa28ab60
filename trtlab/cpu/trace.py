"""One run of the reference, remembered so that any inner tensor is quick to get."""

from __future__ import annotations

import functools
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import onnx_ir as ir

from trtlab.base import limits
from trtlab.base.tensors import Shapes, Tensors, widen
from trtlab.cpu.interpreter import Compute, Hook, Interpreter
from trtlab.graph import walk


class _Record(NamedTuple):
    """The tensors that fitted the memory budget, and the shapes and bytes of all."""

    kept: Tensors
    shapes: Shapes
    sizes: dict[str, int]


class Trace:
    """A model's run on one input, which is made when it is first needed."""

    def __init__(self, model: ir.Model, feeds: Tensors) -> None:
        self.model = model
        self.feeds = feeds
        self.interpreter = Interpreter(model)
        self._following = functools.lru_cache(8)(lambda nodes: walk.downstream(model.graph, nodes.__contains__))

    @property
    def shapes(self) -> Shapes:
        """The shapes of the inputs, and of every tensor that is computed."""
        return self._recorded.shapes

    def bytes_of(self, node: ir.Node) -> int:
        """Returns the size of the node's results."""
        return sum(self._recorded.sizes.get(walk.name_of(value), 0) for value in node.outputs)

    def values(self, names: Sequence[str]) -> Tensors:
        """Returns the named tensors. Those that did not fit the memory budget are computed again."""
        kept = self._recorded.kept
        if all(name in kept for name in names):
            return {name: widen(kept[name]) for name in names}
        return self.interpreter.run(kept, names)

    def resumed(self, nodes: Collection[ir.Node], names: Sequence[str], hook: Hook) -> Tensors:
        """Returns the named tensors after running `nodes`, and all that follows them, again under `hook`."""
        stale = self._following(frozenset(nodes))
        fresh = {name: array for name, array in self._recorded.kept.items() if name not in stale}
        return self.interpreter.run(fresh, names, hook)

    @functools.cached_property
    def _recorded(self) -> _Record:
        kept = dict(self.feeds)
        shapes = {name: array.shape for name, array in self.feeds.items()}
        sizes = {}
        room = limits.KEPT_ACTIVATION_BYTES // 2

        def record(node: ir.Node, arguments: list[Any], compute: Compute) -> list[Any]:
            nonlocal room
            results = compute(arguments)
            for value, array in zip(node.outputs, results, strict=False):
                if node.graph is self.model.graph and value.name and hasattr(array, "shape"):
                    shapes[value.name] = array.shape
                    sizes[value.name] = array.nbytes
                    if array.nbytes <= room:
                        kept[value.name] = array
                        room -= array.nbytes
            return results

        self.interpreter.run(self.feeds, hook=record)
        return _Record(kept, shapes, sizes)
