"""Computes a half-precision node in FP32."""

from collections.abc import Collection

import onnx_ir as ir

from trtlab.base.tensors import Shapes
from trtlab.fix.rewrites.rewrite import Rewrite
from trtlab.graph.retype import is_half, retype


def widened(model: ir.Model, names: Collection[str], shapes: Shapes) -> ir.Model | None:
    """Returns the model with the named nodes in FP32 between Casts, or None if none of them is in half precision."""
    return retype(model, "fp32", names) if any(node.name in names and is_half(node) for node in model.graph) else None


REWRITES = [Rewrite("Compute {op} in FP32.", widened, pytorch="y = layer(x.float()).to(x.dtype)")]
