"""The repeated blocks of a model, such as a transformer's layers, as its modules' paths show them."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import onnx_ir as ir

from trtlab.graph import provenance

# A number that ends a module's name, as in layers.3, encoder_layer_3 and block3.
_NUMBER = re.compile(r"\d+(?=\.|$)")
# A numbered module with no more nodes than this, such as fc2, is a single layer and no block.
_LAYER_NODES = 3


@dataclass(frozen=True)
class Place:
    """A module's path, split at a number."""

    stack: str
    number: int
    rest: str

    @property
    def block(self) -> tuple[str, int]:
        """What the modules of one block share."""
        return self.stack, self.number

    @property
    def pattern(self) -> str:
        """The path with a star for the number, as in layers.*.fc2."""
        return f"{self.stack}*{self.rest}"


class Blocks:
    """Tells which block each of a graph's nodes is in. Of nested blocks, the outer one counts."""

    def __init__(self, nodes: Iterable[ir.Node]) -> None:
        self._modules = {node: provenance.module_of(node) or "" for node in nodes}
        splits = {module: _splits(module) for module in self._modules.values()}
        sizes = Counter(place.block for module in self._modules.values() for place in splits[module])
        repeats = Counter(place.pattern for places in splits.values() for place in places)

        def is_of_block(place: Place) -> bool:
            return sizes[place.block] > _LAYER_NODES and repeats[place.pattern] > 1

        self._places = {module: next(filter(is_of_block, places), None) for module, places in splits.items()}

    def place_of(self, node: ir.Node) -> Place | None:
        """Returns the node's module as a part of a block, or None if it is in none."""
        return self._places.get(self._modules.get(node, ""))

    def counterparts(self) -> dict[ir.Node, list[ir.Node]]:
        """Returns for each node those that do its step in every block of its stack, itself among them."""
        seen: Counter[tuple[str, str]] = Counter()
        by_step: dict[tuple[str, str, int], list[ir.Node]] = defaultdict(list)
        for node, module in self._modules.items():
            seen[module, node.op_type] += 1
            by_step[self._pattern(module), node.op_type, seen[module, node.op_type]].append(node)
        return {node: nodes for nodes in by_step.values() for node in nodes}

    def modules_of(self, nodes: Iterable[ir.Node]) -> list[str]:
        """Returns the nodes' modules. One that they have in several blocks is named once, with a star."""
        by_pattern: dict[str, list[str]] = defaultdict(list)
        for module in dict.fromkeys(filter(None, map(self._modules.get, nodes))):
            by_pattern[self._pattern(module)].append(module)
        return [pattern if len(modules) > 1 else modules[0] for pattern, modules in by_pattern.items()]

    def _pattern(self, module: str) -> str:
        place = self._places[module]
        return place.pattern if place else module


def _splits(module: str) -> list[Place]:
    return [Place(module[: at.start()], int(at[0]), module[at.end() :]) for at in _NUMBER.finditer(module)]
