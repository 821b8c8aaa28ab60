"""Replaces a node by other nodes."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from trtlab.graph import walk
from trtlab.graph.prepare import infer_types


class NodeEdit:
    """Collects the nodes that will stand in for `node`. `shapes` are those of tensors that are known to be fixed."""

    def __init__(self, model: ir.Model, node: ir.Node, shapes: dict[str, tuple[int, ...]] | None = None) -> None:
        self.node = node
        self.opset = walk.opset(model)
        self.nodes: list[ir.Node] = []
        self._graph = model.graph
        self._shapes = shapes or {}
        taken = {*walk.values_by_name(model.graph), *map(walk.name_of, model.graph)}
        self._names = (name for count in itertools.count() if (name := f"{node.name}_fix{count}") not in taken)

    @property
    def dtype(self) -> ir.DataType:
        """The type of the node's first operand."""
        return self.input(0).dtype or ir.DataType.FLOAT

    def input(self, position: int) -> ir.Value:
        """Returns an operand that the node is known to have."""
        value = self.node.inputs[position]
        assert value is not None
        return value

    def shape(self, value: ir.Value) -> list[int | None] | None:
        """Returns a tensor's sizes, with None for dynamic ones, or None if even its rank is unknown."""
        if value.name in self._shapes:
            return list(self._shapes[walk.name_of(value)])
        return None if value.shape is None else [size if isinstance(size, int) else None for size in value.shape]

    def fresh_name(self) -> str:
        """Returns a name that no node or tensor has."""
        return next(self._names)

    def weight(self, array: np.ndarray) -> ir.Value:
        """Adds the array as an initializer, and returns that."""
        name = self.fresh_name()
        tensor = ir.tensor(array, name=name)
        value = ir.val(name, tensor.dtype, array.shape, const_value=tensor)
        self._graph.register_initializer(value)
        return value

    def floats(self, values: Any) -> ir.Value:
        """Returns a new constant of the first operand's type."""
        return self.weight(np.asarray(values).astype(self.dtype.numpy()))

    def ints(self, values: Any) -> ir.Value:
        """Returns a new INT64 constant."""
        return self.weight(np.asarray(values, np.int64))

    def op(self, op_type: str, *inputs: ir.Value | None, **attributes: Any) -> ir.Value:
        """Adds a node with one result, and returns that."""
        return self.multi(op_type, inputs, attributes, 1)[0]

    def multi(
        self, op_type: str, inputs: Sequence[ir.Value | None], attributes: dict[str, Any], count: int, domain: str = ""
    ) -> list[ir.Value]:
        """Adds a node with `count` results, and returns them. Attributes that are None are left out."""
        outputs = [ir.val(self.fresh_name()) for _ in range(count)]
        given = {name: value for name, value in attributes.items() if value is not None}
        node = ir.node(op_type, inputs, given, outputs=outputs, name=outputs[0].name, domain=domain)
        node.metadata_props.update(self.node.metadata_props)
        self.nodes.append(node)
        return outputs

    def again(self, inputs: Sequence[ir.Value | None] | None = None, **changes: Any) -> list[ir.Value]:
        """Adds the node itself with other operands or attributes, and returns its results.

        An attribute that is set to None is left out.
        """
        operands = self.node.inputs if inputs is None else inputs
        attributes = {**self.node.attributes, **changes}
        return self.multi(self.node.op_type, operands, attributes, len(self.node.outputs), self.node.domain)

    def reduce(self, op_type: str, value: ir.Value, axes: Sequence[int], keepdims: int = 1) -> ir.Value:
        """Adds a reduction with its axes where this opset wants them, and returns its result."""
        if self.opset >= (13 if op_type == "ReduceSum" else 18):
            return self.op(op_type, value, self.ints(axes), keepdims=keepdims)
        return self.op(op_type, value, axes=list(axes), keepdims=keepdims)

    def slice(self, value: ir.Value, axis: int, start: int, end: int, step: int = 1) -> ir.Value:
        """Adds a Slice along one axis, and returns its result."""
        return self.op("Slice", value, *(self.ints([part]) for part in (start, end, axis, step)))

    def pad(self, value: ir.Value, pads: Sequence[int], fill: float = 0.0) -> ir.Value:
        """Returns the value with its spatial axes padded. `pads` is all the beginnings and then all the ends."""
        half = len(pads) // 2
        everywhere = [0, 0, *pads[:half], 0, 0, *pads[half:]]
        return self.op("Pad", value, self.ints(everywhere), self.floats(fill)) if any(pads) else value


# Returns the values that replace the node's outputs, or None where it does not apply.
Rule = Callable[[NodeEdit], Sequence[ir.Value] | None]


def replace_nodes(
    model: ir.Model,
    names: Collection[str],
    rule: Rule,
    shapes: dict[str, tuple[int, ...]] | None = None,
    infer: bool = True,
) -> ir.Model | None:
    """Returns a copy of the model with `rule` applied to the named nodes, or None if it applies to none.

    Args:
        model: The model, which stays as it is.
        names: The nodes to replace.
        rule: Makes what stands in for one node.
        shapes: The shapes of tensors that are known to be fixed.
        infer: Whether to infer the types of the new tensors.
    """
    copy = model.clone()
    if not replace_in_place(copy, names, rule, shapes):
        return None
    return infer_types(copy) if infer else copy


def replace_in_place(
    model: ir.Model, names: Collection[str], rule: Rule, shapes: dict[str, tuple[int, ...]] | None = None
) -> bool:
    """Applies `rule` to the model's named nodes, and returns whether it applied to any."""
    changed = False
    for node in [node for node in model.graph if node.name in names]:
        edit = NodeEdit(model, node, shapes)
        if (results := rule(edit)) is None:
            continue
        # A result that is an existing tensor, or stands twice, cannot take over the old name.
        results = [
            value if value.producer() in edit.nodes and results.count(value) == 1 else edit.op("Identity", value)
            for value in results
        ]
        old = [value for value in node.outputs[: len(results)] if value.name]
        new = [result for result, value in zip(results, node.outputs, strict=False) if value.name]
        ir.convenience.replace_nodes_and_values(model.graph, node, [node], edit.nodes, old, new)
        changed = True
    drop_unused_weights(model)
    return changed


def drop_unused_weights(model: ir.Model) -> None:
    """Removes, in place, the initializers that nothing reads.

    Unlike onnx-ir's pass it leaves every node and its outputs, since edits find nodes by name.
    """
    for name, value in list(model.graph.initializers.items()):
        if not value.uses() and not value.is_graph_output():
            del model.graph.initializers[name]
