"""Finds nodes and tensors by what the user calls them: an ONNX name, a PyTorch module or an operator."""

from __future__ import annotations

import difflib
from collections.abc import Sequence

import onnx_ir as ir

from trtlab.errors import InputError
from trtlab.graph import provenance, walk


def nodes_named(model: ir.Model, names: Sequence[str]) -> list[ir.Node]:
    """Returns the nodes that any of the names stands for, in the graph's order."""
    chosen = {node for name in names for node in _nodes(model, name)}
    return [node for node in model.graph if node in chosen]


def nodes_between(model: ir.Model, first: str, last: str) -> list[ir.Node]:
    """Returns the nodes that `first` and `last` stand for, and those on any path between them."""
    start = _nodes(model, first)
    end = _nodes(model, last)
    fed = walk.downstream(model.graph, set(start).__contains__)
    needed = walk.ancestors(model.graph, [walk.name_of(value) for node in end for value in walk.writes(node)])
    nodes = [node for node in needed if any(value.name in fed for value in node.outputs)]
    if not nodes:
        raise InputError(f"Nothing that {first} computes reaches {last}. Name the earlier of them first.")
    return nodes


def tensor_named(model: ir.Model, name: str) -> str:
    """Returns the ONNX name of that tensor, or of the result of that node or module."""
    if name in walk.values_by_name(model.graph):
        return name
    nodes = _nodes(model, name)
    data = walk.data_dependent(model.graph)
    inside = set(nodes)
    written = [value for node in nodes for value in walk.writes(node)]
    leaving = [value for value in written if value.is_graph_output() or not inside.issuperset(value.consumers())]
    computed = [value for value in leaving if value.name in data]
    results = [walk.name_of(value) for value in computed or leaving or written]
    if len(results) > 1:
        raise InputError(f"{name} gives {len(results)} tensors. Name one of them: {', '.join(results[:12])}.")
    return results[0]


def _nodes(model: ir.Model, name: str) -> list[ir.Node]:
    """Returns the nodes that a name stands for, read as a tensor, a node, a module or an operator, in that order."""
    modules = {node: provenance.module_of(node) or "" for node in model.graph}
    tests = (
        lambda node: any(value.name == name for value in walk.writes(node)),
        lambda node: node.name == name,
        lambda node: f"{modules[node]}.".startswith(f"{name}."),
        lambda node: node.op_type == name,
    )
    for test in tests:
        nodes = list(filter(test, model.graph))
        if name and nodes:
            return nodes
    known = [word for node in model.graph for word in (modules[node], walk.name_of(node), node.op_type)]
    close = difflib.get_close_matches(str(name), [*known, *walk.values_by_name(model.graph)], 1)
    advice = f"Did you mean {close[0]}?" if close and close[0] != name else "graph() lists the nodes."
    raise InputError(f"No node of the graph is named {name}, writes it or comes from such a module. {advice}")
