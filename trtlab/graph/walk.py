"""Questions about a graph's structure."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from typing import Any

import onnx
import onnx_ir as ir

from trtlab.base.tensors import Spec

RANDOM_OPS = {"RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Bernoulli", "Multinomial"}
_WITH_BODIES = {"If", "Loop", "Scan", "SequenceMap"}


def name_of(item: ir.Value | ir.Node) -> str:
    """Returns the name of a tensor or a node, or an empty text if it has none."""
    return item.name or ""


def subgraphs(node: ir.Node) -> Iterator[ir.Graph]:
    """Yields the bodies of an If, Loop or Scan."""
    if not _may_have_bodies(node):
        return
    for attribute in node.attributes.values():
        if attribute.type == ir.AttributeType.GRAPH:
            yield attribute.as_graph()
        elif attribute.type == ir.AttributeType.GRAPHS:
            yield from attribute.as_graphs()


def _may_have_bodies(node: ir.Node) -> bool:
    return node.op_type in _WITH_BODIES or bool(node.domain)


def captured(node: ir.Node) -> list[ir.Value]:
    """Returns what the bodies of an If, Loop or Scan read from the graph around them."""
    found: dict[ir.Value, None] = {}
    for graph in subgraphs(node):
        own = {*graph.inputs, *graph.initializers.values(), *(value for inner in graph for value in inner.outputs)}
        used = [value for inner in graph for value in reads(inner)] + list(graph.outputs)
        found.update(dict.fromkeys(value for value in used if value not in own))
    return list(found)


def reads(node: ir.Node) -> list[ir.Value]:
    """Returns a node's operands, and what its bodies capture."""
    operands = [value for value in node.inputs if value is not None]
    return operands + captured(node) if _may_have_bodies(node) else operands


def writes(node: ir.Node) -> list[ir.Value]:
    """Returns a node's results, less the optional ones that it leaves out."""
    return [value for value in node.outputs if value.name]


def attribute(node: ir.Node, name: str, default: Any = None) -> Any:
    """Returns the value of a node's attribute, or `default` if the node does not state it."""
    return node.attributes[name].value if name in node.attributes else default


def operand(node: ir.Node, position: int) -> ir.Value | None:
    """Returns a node's operand, or None if it is left out."""
    return node.inputs[position] if position < len(node.inputs) else None


def constant(value: ir.Value | None) -> Any:
    """Returns the array behind an initializer or a Constant node, or None for any other tensor."""
    tensor = None if value is None else ir.convenience.get_const_tensor(value)
    return None if tensor is None else tensor.numpy()


def node_named(model: ir.Model, name: str) -> ir.Node:
    """Returns the node of that name, which must be in the main graph."""
    return next(node for node in model.graph if node.name == name)


def values_by_name(graph: ir.Graph) -> dict[str, ir.Value]:
    """Returns the graph's own tensors, without those inside the bodies of its nodes."""
    values = ir.convenience.create_value_mapping(graph, include_subgraphs=False)
    return {name: value for name, value in values.items() if value.graph is graph}


def ancestors(graph: ir.Graph, wanted: Iterable[str], known: Container[str] = ()) -> list[ir.Node]:
    """Returns the nodes that compute the tensors `wanted` from those that are `known`, in order."""
    needed = {name for name in wanted if name not in known}
    nodes = []
    for node in reversed(graph):
        if not needed:
            break
        if any(value.name in needed for value in node.outputs):
            nodes.append(node)
            needed.update(name_of(value) for value in reads(node) if value.name not in known)
    return nodes[::-1]


def downstream(graph: ir.Graph, is_start: Callable[[ir.Node], bool]) -> set[str]:
    """Returns the names of the tensors that a starting node writes, or that depend on those."""
    reached: set[str] = set()
    for node in graph:
        if is_start(node) or any(value.name in reached for value in reads(node)):
            reached.update(map(name_of, writes(node)))
    return reached


def data_dependent(graph: ir.Graph, through_shapes: bool = False) -> set[str]:
    """Returns the names of the tensors that change with the inputs' values or, `through_shapes`, their shapes."""
    reached = {name_of(value) for value in graph.inputs}
    for node in graph:
        passes = through_shapes or node.op_type not in ("Shape", "Size")
        if passes and any(value.name in reached for value in reads(node)):
            reached.update(map(name_of, writes(node)))
    return reached


def is_random(node: ir.Node) -> bool:
    """Returns whether the node, or one in its bodies, draws random numbers."""
    if node.op_type == "Dropout" and (training := operand(node, 2)) is not None:
        flag = constant(training)
        ratio = constant(operand(node, 1))
        return (flag is None or bool(flag)) and (ratio is None or bool(ratio))
    return node.op_type in RANDOM_OPS or any(is_random(inner) for graph in subgraphs(node) for inner in graph)


def spec(value: ir.Value) -> Spec:
    """Returns a tensor's name, type and shape as plain data."""
    dtype = None if value.dtype is None else value.dtype.numpy().name
    shape = None if value.shape is None else list(map(_plain_size, value.shape))
    return Spec(name_of(value), dtype, shape)


def _plain_size(size: int | ir.SymbolicDim) -> int | str:
    """Returns a fixed size, the name of a dynamic one, or ? for one without a name."""
    if isinstance(size, int) and size >= 0:
        return size
    return "?" if str(size) in ("None", "-1") else str(size)


def input_specs(model: ir.Model) -> list[Spec]:
    """Returns the specs of the model's inputs, in its order."""
    return [spec(value) for value in model.graph.inputs]


def output_specs(model: ir.Model) -> list[Spec]:
    """Returns the specs of the model's outputs, in its order."""
    return [spec(value) for value in model.graph.outputs]


def schema(node: ir.Node, version: int) -> onnx.defs.OpSchema | None:
    """Returns the schema of a node's operator at an opset, or None for a custom operator."""
    try:
        return onnx.defs.get_schema(node.op_type, version, node.domain)
    except onnx.defs.SchemaError:
        return None


def formal(parameters: Sequence[Any], position: int) -> Any:
    """Returns a schema's input or output at `position`. Its last one may stand for any number."""
    return parameters[min(position, len(parameters) - 1)]


def signature(node: ir.Node) -> tuple[str, str]:
    """Returns a key that is equal for nodes that do the same thing to their operands."""
    return node.op_type, repr(sorted((name, repr(item.value)) for name, item in node.attributes.items()))


def opset(model: ir.Model) -> int:
    """Returns the model's opset of the standard operators."""
    return model.opset_imports.get("", 0)
