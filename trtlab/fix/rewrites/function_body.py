"""Replaces a node by the simpler operators that ONNX defines it with."""

from __future__ import annotations

import onnx
import onnx_ir as ir

from trtlab.fix.rewrites.rewrite import node_rewrite
from trtlab.graph import walk
from trtlab.graph.edit import NodeEdit


def inlined(edit: NodeEdit) -> list[ir.Value] | None:
    """Replaces a node by the nodes of its operator's definition, unless that has control flow or does not exist."""
    node = edit.node
    schema = walk.schema(edit.node, edit.opset)
    if schema is None or (body := _body(edit, schema)) is None:
        return None
    function = ir.serde.deserialize_function(body)
    if any(any(walk.subgraphs(inner)) for inner in function):
        return None
    defaults = {
        n: ir.serde.deserialize_attribute(a.default_value) for n, a in schema.attributes.items() if a.default_value.type
    }
    given = {**defaults, **node.attributes}
    values: dict[ir.Value | None, ir.Value | None] = dict(zip(function.inputs, node.inputs, strict=False))
    for inner in function:
        attributes = {}
        for name, item in inner.attributes.items():
            source = given.get(item.ref_attr_name or "") if item.is_ref() else item
            if source is not None:
                attributes[name] = ir.Attr(name, source.type, source.value)
        results = edit.multi(
            inner.op_type, [values.get(value) for value in inner.inputs], attributes, len(inner.outputs)
        )
        values.update(zip(inner.outputs, results, strict=True))
    outputs = [values.get(value) for value in function.outputs[: len(node.outputs)]]
    return None if None in outputs else [value for value in outputs if value is not None]


def _body(edit: NodeEdit, schema: onnx.defs.OpSchema) -> onnx.FunctionProto | None:
    """Returns the newest definition of the node's operator that the model's opset allows, or None."""
    fixed = [v for v in schema.function_opset_versions if v <= edit.opset]  # type: ignore[attr-defined]
    typed = [v for v in schema.context_dependent_function_opset_versions if v <= edit.opset]  # type: ignore[attr-defined]
    if fixed:
        data = schema.get_function_with_opset_version(max(fixed))  # type: ignore[attr-defined]
    elif typed:
        types = [_type(edit, value).SerializeToString() for value in edit.node.inputs]
        node = ir.serde.serialize_node(edit.node).SerializeToString()
        data = schema.get_context_dependent_function_with_opset_version(max(typed), node, types)  # type: ignore[attr-defined]
    else:
        return None
    body = onnx.FunctionProto.FromString(data)
    written = {name for inner in body.node for name in inner.output}
    body.output[:] = [name for name in body.output if name in written]
    return body if body.node else None


def _type(edit: NodeEdit, value: ir.Value | None) -> onnx.TypeProto:
    if value is None or value.dtype is None:
        return onnx.TypeProto()
    return onnx.helper.make_tensor_type_proto(value.dtype, edit.shape(value))


REWRITES = [node_rewrite("Replace {op} by its ONNX function body.", inlined)]
