"""A digest of a model, without the copies that serialising it whole would make."""

from __future__ import annotations

import hashlib

import onnx_ir as ir


def model_digest(model: ir.Model) -> str:
    """Returns a digest of the graph's operators, their wiring and its weights.

    Kits store it, so what it gives for a model must never change.
    """
    digest = hashlib.sha256()
    for node in model.graph.all_nodes():
        wiring = [value and value.name for value in [*node.inputs, *node.outputs]]
        attributes = node.attributes.values()
        plain = [(item.name, item.value) for item in attributes if isinstance(item.value, int | float | str | tuple)]
        digest.update(repr([node.op_type, wiring, sorted(plain)]).encode())
        for item in attributes:
            if item.type == ir.AttributeType.TENSOR:  # a Constant's weights
                digest.update(item.value.tobytes())
    for _, value in sorted(model.graph.initializers.items()):
        if value.const_value is not None:
            digest.update(value.const_value.tobytes())
    return digest.hexdigest()


def cache_key_parts(model: ir.Model) -> list[object]:
    """Returns the digest with all that it leaves out: opsets, names, types, shapes and the weights inside bodies."""
    parts: list[object] = [model_digest(model), model.ir_version, model.opset_imports]
    for graph in model.graphs():
        computed = [value for node in graph for value in node.outputs]
        for values in (graph.inputs, graph.outputs, graph.initializers.values(), computed):
            parts.append([(value.name, str(value.type), str(value.shape)) for value in values])
        parts.append([(node.name, node.domain) for node in graph])
        if graph is not model.graph:
            parts += [
                value.const_value.tobytes() for value in graph.initializers.values() if value.const_value is not None
            ]
    return parts
