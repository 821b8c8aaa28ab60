"""The repeated blocks of a model, such as a transformer's layers, as its modules' paths show them."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable

import onnx_ir as ir

from trtlab.graph import provenance

# The 3 of layers.3 and of encoder_layer_3, but not the 2 of fc2.
_INDEX = re.compile(r"(?<![^._])\d+(?![^.])")


def counterparts(graph: ir.Graph) -> dict[ir.Node, list[ir.Node]]:
    """Returns for each node those that have its place in every block, itself among them."""
    seen: Counter[tuple[str, str]] = Counter()
    by_place: dict[tuple[str, str, int], list[ir.Node]] = defaultdict(list)
    for node in graph:
        module = provenance.module_of(node) or ""
        seen[module, node.op_type] += 1
        by_place[_INDEX.sub("*", module), node.op_type, seen[module, node.op_type]].append(node)
    return {node: nodes for nodes in by_place.values() for node in nodes}


def modules_of(nodes: Iterable[ir.Node]) -> list[str]:
    """Returns the nodes' modules. Those of several blocks are named once, with a star, as in layers.*.fc2."""
    by_pattern: dict[str, list[str]] = defaultdict(list)
    for module in dict.fromkeys(filter(None, map(provenance.module_of, nodes))):
        by_pattern[_INDEX.sub("*", module)].append(module)
    return [pattern if len(modules) > 1 else modules[0] for pattern, modules in by_pattern.items()]
