"""Sets the precision of nodes with Casts, which is the only way under strong typing."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np
import onnx_ir as ir

from trtlab import thresholds
from trtlab.base.number_formats import FLOATS, FP16, FP32, HALVES
from trtlab.base.tensors import cast
from trtlab.graph import nms_plugins, walk
from trtlab.graph.edit import drop_unused_weights

PRECISIONS = {row.name: ir.DataType[row.onnx] for row in FLOATS}
_FLOATS = set(PRECISIONS.values())
_HALVES = {PRECISIONS[row.name] for row in HALVES}
# Their output type is set by an attribute, a body or a quantisation scale, and not by an operand.
_KEPT = {"Constant", "ConstantOfShape", "Cast", "CastLike", "Shape", "Size", "EyeLike", "Range", "If", "Loop", "Scan"}
_KEPT |= {"QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear", *walk.RANDOM_OPS}


def precision_of(model: ir.Model) -> str:
    """Returns the name of the narrowest floating-point format that the graph holds a tensor in."""
    types = {value.dtype for node in model.graph.all_nodes() for value in [*node.outputs, *walk.reads(node)]}
    return next((row.name for row in reversed(HALVES) if PRECISIONS[row.name] in types), FP32.name)


def is_half(node: ir.Node) -> bool:
    """Returns whether the node gives FP16 or BF16."""
    return any(value.dtype in _HALVES for value in node.outputs)


def retype(model: ir.Model, precision: str, only: Collection[str] | None = None) -> ir.Model:
    """Returns a copy whose nodes, or `only` those, compute in `precision`. Inputs and outputs keep their types.

    The bodies of an If, Loop or Scan follow their node.
    """
    copy = model.clone()
    taken = {*ir.convenience.create_value_mapping(copy.graph), *map(walk.name_of, copy.graph.all_nodes())}
    _Retyper(copy.graph, PRECISIONS[precision], walk.opset(copy), taken).run(only)
    drop_unused_weights(copy)
    return copy


class _Retyper:
    """Retypes one graph or body. `taken` holds the names that are in use anywhere in the model."""

    def __init__(self, graph: ir.Graph, target: ir.DataType, opset: int, taken: set[str]) -> None:
        self.graph = graph
        self.target = target
        self.opset = opset
        self.taken = taken
        values = [*graph.outputs, *(value for node in graph for value in [*walk.reads(node), *node.outputs])]
        self.declared = {value: value.dtype for value in values}
        self.conversions: dict[tuple[ir.Value, ir.DataType], ir.Value] = {}

    def run(self, only: Collection[str] | None) -> None:
        for node in list(self.graph):
            chosen = only is None or node.name in only
            self.visit(node, chosen)
            for body in walk.subgraphs(node) if chosen else ():
                _Retyper(body, self.target, self.opset, self.taken).run(None)
        self.restore_outputs()

    def visit(self, node: ir.Node, chosen: bool) -> None:
        inputs, outputs = self._flexible(node) if chosen else ((), ())
        # Narrowing a widened value again for these would only lose it.
        takes_any_type = self.target == ir.DataType.FLOAT and node.op_type in ("Cast", "Shape", "Size")
        for position, value in enumerate(() if takes_any_type else node.inputs):
            if value is not None and (was := self.declared[value]) in _FLOATS and was is not None:
                node.replace_input_with(position, self._as(value, self.target if position in inputs else was, node))
        inner = {user for body in walk.subgraphs(node) for user in body.all_nodes()}
        for value in walk.captured(node):
            if (was := self.declared[value]) is not None and was != value.dtype:
                restored = self._as(value, was, node)
                for user, position in list(value.uses()):
                    if user in inner:
                        user.replace_input_with(position, restored)
        if chosen and node.op_type == "Cast" and self.target == ir.DataType.FLOAT and is_half(node):
            node.attributes["to"] = ir.AttrInt64("to", self.target)
            outputs = (0,)
        for position in outputs:
            node.outputs[position].type = ir.TensorType(self.target)

    def restore_outputs(self) -> None:
        for position, value in enumerate(list(self.graph.outputs)):
            if (was := self.declared[value]) is not None and was != value.dtype:
                name = value.name
                value.name = self._fresh(f"{name}_{self.target.name.lower()}")
                restored = ir.val(name, was, value.shape)
                self.graph.append(ir.node("Cast", [value], {"to": was}, outputs=[restored], name=self._fresh("Cast")))
                self.graph.outputs[position] = restored

    def _flexible(self, node: ir.Node) -> tuple[Collection[int], Collection[int]]:
        """Returns the positions of the float operands and results whose type the operator leaves open."""
        if nms_plugins.is_nms_plugin(node) and self.target.name in (FP32.onnx, FP16.onnx):
            results = [p for p, value in enumerate(node.outputs) if self.declared.get(value) in _FLOATS]
            return range(len(node.inputs)), results
        if node.op_type in _KEPT or node.domain or "Sequence" in node.op_type or "Optional" in node.op_type:
            return (), ()
        if (schema := walk.schema(node, self.opset)) is None:
            return (), ()
        # TensorRT takes BF16 wherever it takes FP16, also at opsets whose schemas predate BF16.
        free = {item.type_param_str for item in schema.type_constraints if "tensor(float16)" in item.allowed_type_strs}
        floats = [p for p, value in enumerate(node.inputs) if value is not None and self.declared[value] in _FLOATS]
        operands = [p for p in floats if walk.formal(schema.inputs, p).type_str in free]
        chosen = {walk.formal(schema.inputs, p).type_str for p in operands}
        results = [p for p in range(len(node.outputs)) if walk.formal(schema.outputs, p).type_str in chosen]
        return operands, results

    def _as(self, value: ir.Value, dtype: ir.DataType, before: ir.Node) -> ir.Value:
        """Returns the value in another type: as a converted weight, or through a Cast before the node."""
        if value.dtype == dtype:
            return value
        if (value, dtype) not in self.conversions:
            converted = ir.val(self._fresh(f"{value.name}_{dtype.name.lower()}"), dtype, value.shape)
            if (weights := _converted_weights(value, dtype)) is not None:
                converted.const_value = ir.tensor(weights, name=converted.name)
                self.graph.register_initializer(converted)
            else:
                self.graph.insert_before(
                    before, ir.node("Cast", [value], {"to": dtype}, outputs=[converted], name=converted.name)
                )
            self.conversions[value, dtype] = converted
        return self.conversions[value, dtype]

    def _fresh(self, name: str) -> str:
        while name in self.taken:
            name += "_"
        self.taken.add(name)
        return name


def _converted_weights(value: ir.Value, dtype: ir.DataType) -> np.ndarray | None:
    """Returns a constant in another type, or None if the value is no constant or does not fit.

    Behind a Cast, such a loss is found as a range fault.
    """
    if (weights := walk.constant(value)) is None:
        return None
    weights = cast(weights, np.float32)
    largest = float(dtype.max)
    size = np.abs(weights)
    if size.size and size.max() > largest:
        if np.any((size > largest) & (size < thresholds.MASK_SENTINEL)):
            return None
        weights = np.where(np.isfinite(weights), np.clip(weights, -largest, largest), weights)
    converted = cast(weights, dtype.numpy())
    return None if weights.any() and not converted.any() else converted
