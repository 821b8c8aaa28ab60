"""Overflow inside a kernel, which no tensor shows. These are the operators in which TensorRT-RTX was seen to have it.

Its ReduceMean, ReduceL2, GlobalAveragePool, LayerNormalization and InstanceNormalization are wide inside.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from trtlab.base.number_formats import FP16
from trtlab.graph import walk

# Tensor cores add this many products at a time. A long sum is looked at in no more than so many places.
_STEP_TERMS = 16
_MOST_STEPS = 16


@dataclass(frozen=True)
class InnerOverflow:
    """The largest magnitude on the way, and the result that the kernel gives because of it."""

    peak: float
    result: np.ndarray


def inner_overflow(
    node: ir.Node, arguments: list[Any], result: np.ndarray, headroom: float = 1.0
) -> InnerOverflow | None:
    """Returns the overflow on the way to an FP16 node's right `result`, or None if it has none."""
    if node.outputs[0].dtype != ir.DataType.FLOAT16 or not result.size:
        return None
    limit = FP16.largest / headroom
    if node.op_type == "MatMul":
        return _in_running_sums(arguments[0], arguments[1], result, limit)
    if node.op_type == "LpNormalization" and walk.attribute(node, "p", 2) == 2:
        squares = np.square(arguments[0]).sum(walk.attribute(node, "axis", -1), keepdims=True)
        if squares.max() > limit:
            return InnerOverflow(float(squares.max()), np.where(squares > limit, np.float32(0), result))
    return None


def _in_running_sums(left: np.ndarray, right: np.ndarray, result: np.ndarray, limit: float) -> InnerOverflow | None:
    """A product's running sum is kept in FP16, so it may overflow before later terms bring it back."""
    if min(left.ndim, right.ndim) < 2:
        return None
    # No part of a sum is larger than its row's length times its column's.
    rows = np.einsum("...k,...k->...", left, left).max(initial=0)
    columns = np.einsum("...kn,...kn->...n", right, right).max(initial=0)
    if not limit**2 < float(rows) * float(columns) < np.inf:
        return None
    terms = left.shape[-1]
    step = max(_STEP_TERMS, terms // _MOST_STEPS)
    total = np.zeros_like(result)
    peaks = np.zeros_like(result)
    for start in range(0, terms - step, step):
        total += left[..., start : start + step] @ right[..., start : start + step, :]
        np.maximum(peaks, np.abs(total), out=peaks)
    if peaks.max() <= limit:
        return None
    return InnerOverflow(float(peaks.max()), np.where(peaks > limit, np.copysign(np.float32(np.inf), result), result))
