"""A graph's nodes and edges as plain data, so that a result can be drawn without its model."""

from __future__ import annotations

import onnx_ir as ir

from trtlab.graph import provenance, walk
from trtlab.result import GraphNode


def outline(model: ir.Model) -> list[GraphNode]:
    """Returns the graph's inputs, its nodes in order, and its outputs. Weights and Constant nodes are left out."""
    nodes = [GraphNode(walk.name_of(value), "input") for value in model.graph.inputs if not value.is_initializer()]
    writers = {node.name: index for index, node in enumerate(nodes)}

    def positions(values: list[ir.Value]) -> list[int]:
        return sorted({writers[value.name] for value in values if value.name in writers})

    for node in model.graph:
        if node.op_type == "Constant":
            continue
        reads = positions(walk.reads(node))
        writers.update({walk.name_of(value): len(nodes) for value in walk.writes(node)})
        nodes.append(GraphNode(walk.name_of(node), node.op_type, provenance.module_of(node), reads))
    return nodes + [GraphNode(walk.name_of(value), "output", None, positions([value])) for value in model.graph.outputs]
