"""Converts the model to another opset, whose operators the parser imports with other code."""

from __future__ import annotations

import functools
from collections.abc import Collection

import onnx
import onnx_ir as ir

from trtlab.base import limits
from trtlab.base.tensors import Shapes
from trtlab.fix.rewrites.rewrite import Rewrite
from trtlab.graph import walk
from trtlab.graph.prepare import prepare


def converted(version: int, model: ir.Model, names: Collection[str], shapes: Shapes) -> ir.Model | None:
    """Returns the model at another opset, or None unless some culprit has other attributes or operands there."""
    culprits = [node for node in model.graph if node.name in names]
    pairs = [(walk.schema(node, walk.opset(model)), walk.schema(node, version)) for node in culprits]
    weights = sum(
        value.const_value.nbytes for value in model.graph.initializers.values() if value.const_value is not None
    )
    if weights > limits.GIB or not any(old and new and _spelling(old) != _spelling(new) for old, new in pairs):
        return None
    try:
        proto = onnx.version_converter.convert_version(ir.serde.serialize_model(model), version)
        return prepare(ir.serde.deserialize_model(proto))
    except (RuntimeError, onnx.version_converter.ConvertError, onnx.shape_inference.InferenceError):
        return None


def _spelling(schema: onnx.defs.OpSchema) -> tuple[list[str], int]:
    return sorted(schema.attributes), len(schema.inputs)


REWRITES = [Rewrite(f"Convert the model to opset {n}.", functools.partial(converted, n)) for n in (21, 17, 13)]
