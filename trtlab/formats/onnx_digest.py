"""A digest of all that a model holds, without the copies that serialising it whole would make."""

from __future__ import annotations

import hashlib

import numpy as np
import onnx_ir as ir


def content_digest(model: ir.Model) -> str:
    """A key for the cache, which changes with any node, name, type, shape or weight."""
    graph = model.graph
    values = [*graph.inputs, *graph.outputs, *(value for node in graph for value in node.outputs)]
    described = [model.ir_version, model.opset_imports, len(graph.inputs), len(graph.outputs)]
    digest = hashlib.sha256(repr([*described, *((value.name, value.type, value.shape) for value in values)]).encode())
    for node in graph:
        digest.update(ir.serde.serialize_node(node).SerializeToString())
    for name, value in graph.initializers.items():
        assert value.const_value is not None
        digest.update(repr((name, value.const_value.dtype, value.const_value.shape)).encode())
        digest.update(np.ascontiguousarray(value.const_value.numpy()).reshape(-1).view(np.uint8).data)
    return digest.hexdigest()
