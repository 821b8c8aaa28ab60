"""Patterns that a TensorRT release was seen to get wrong. `docs/known-faults.md` gives the evidence."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from trtlab.graph import walk
from trtlab.result import Hazard


@dataclass(frozen=True)
class KnownFault:
    """Operators, the condition under which they go wrong, and what happens."""

    ops: tuple[str, ...]
    applies: Callable[[ir.Node], object]
    words: str
    seen_in: str = "TensorRT-RTX 1.6.1"


def _overhangs(node: ir.Node) -> bool:
    """Returns whether a ceil_mode window can reach past the padded input."""
    if not walk.attribute(node, "ceil_mode"):
        return False
    kernel = walk.attribute(node, "kernel_shape")
    source = node.inputs[0]
    rank = len(kernel)
    pads = walk.attribute(node, "pads", [0] * 2 * rank)
    strides = walk.attribute(node, "strides", [1] * rank)
    sizes = list(source.shape)[2:] if source is not None and source.shape is not None else [None] * rank
    return any(
        stride > 1 and (not isinstance(size, int) or (size + pads[axis] + pads[rank + axis] - kernel[axis]) % stride)
        for axis, (size, stride) in enumerate(zip(sizes, strides, strict=False))
    )


def _window_starts_in_padding(node: ir.Node) -> bool:
    kernel = walk.attribute(node, "kernel_shape")
    ends = walk.attribute(node, "pads", [0] * 2 * len(kernel))[len(kernel) :]
    strides = walk.attribute(node, "strides", ())
    return _overhangs(node) and any(
        end + stride > size for end, stride, size in zip(ends, strides, kernel, strict=False)
    )


def _crops_and_wraps(node: ir.Node) -> bool:
    pads = walk.constant(walk.operand(node, 1))
    return walk.attribute(node, "mode") == "wrap" and pads is not None and bool(np.any(pads < 0))


def _has_opset_20_mode(node: ir.Node) -> bool:
    """Returns whether a GridSample's mode is one that earlier opsets call bilinear or bicubic."""
    return walk.attribute(node, "mode") in ("linear", "cubic")


def _reduced_axes(node: ir.Node) -> set[int] | None:
    """Returns the axes that a node reduces, counted from the end, or None if there are none or they are unknown."""
    source = walk.operand(node, 0)
    if source is None or source.shape is None or not (node.op_type == "Softmax" or node.op_type.startswith("Reduce")):
        return None
    given = [walk.attribute(node, "axis", -1)] if node.op_type == "Softmax" else walk.attribute(node, "axes")
    given = walk.constant(walk.operand(node, 1)) if given is None else given
    return None if given is None else {int(axis) % len(source.shape) - len(source.shape) for axis in given}


def _meets_another_axis(node: ir.Node) -> bool:
    """Returns whether a Softmax is read by a reduction, or by another Softmax, along another axis than its own."""
    own = _reduced_axes(node)
    return own is not None and any(_reduced_axes(reader) not in (None, own) for reader in node.successors())


_TENSORRT_8 = "TensorRT 8.6.0"
KNOWN_FAULTS = (
    KnownFault(
        ("AveragePool",),
        lambda node: _overhangs(node) and walk.attribute(node, "count_include_pad"),
        "with ceil_mode and count_include_pad divides the last window by the whole kernel",
    ),
    KnownFault(
        ("AveragePool", "MaxPool"),
        _window_starts_in_padding,
        "with ceil_mode keeps a last window that starts in the padding",
    ),
    KnownFault(
        ("GroupNormalization",),
        lambda node: walk.attribute(node, "num_groups") == 1,
        "with one group normalises each channel alone",
    ),
    KnownFault(("Trilu",), lambda node: "upper" not in node.attributes, "without `upper` gives the lower triangle"),
    KnownFault(("LogSoftmax",), lambda node: True, "gives -inf where a score is 100 below the best, or 17 in FP16"),
    KnownFault(("LSTM", "RNN"), lambda node: walk.attribute(node, "layout"), "ignores layout=1"),
    KnownFault(("GlobalLpPool",), lambda node: walk.attribute(node, "p") not in (None, 2), "is wrong unless p is 2"),
    KnownFault(("SpaceToDepth",), lambda node: walk.attribute(node, "mode") == "CRD", "ignores mode=CRD"),
    KnownFault(("MeanVarianceNormalization",), lambda node: "epsilon" in node.attributes, "ignores epsilon"),
    KnownFault(("Pad",), _crops_and_wraps, "in wrap mode with negative pads wraps the wrong values"),
    KnownFault(
        ("Attention",),
        lambda node: walk.operand(node, 6) is not None and walk.attribute(node, "is_causal"),
        "with is_causal and nonpad_kv_seqlen masks the wrong keys",
    ),
    KnownFault(("RoiAlign",), lambda node: True, "aborts the process"),
    KnownFault(
        ("GridSample",),
        _has_opset_20_mode,
        "at opset 20 takes the nearest pixel whatever its mode",
        "TensorRT-RTX 1.4.0 (but not 1.6.1)",
    ),
    KnownFault(
        ("Softmax",),
        _meets_another_axis,
        "is often fused wrongly with a reduction or a second Softmax that reads it along another axis",
    ),
    KnownFault(
        ("ScatterND", "ScatterElements"),
        lambda node: walk.attribute(node, "reduction", "none") != "none",
        "ignores its reduction, and overwrites",
        _TENSORRT_8,
    ),
    KnownFault(
        ("Loop",),
        lambda node: walk.operand(node, 1) is not None and walk.constant(walk.operand(node, 1)) is None,
        "with a computed condition may run once too often",
        _TENSORRT_8,
    ),
)


def hazards_in(model: ir.Model) -> list[Hazard]:
    """Returns a hazard for each known fault whose pattern the model has, naming the first such node."""
    found = []
    for fault in KNOWN_FAULTS:
        nodes = [node for node in model.graph.all_nodes() if node.op_type in fault.ops and fault.applies(node)]
        if nodes:
            count = f" The graph has {len(nodes)} such nodes." if len(nodes) > 1 else ""
            summary = f"In {fault.seen_in}, {nodes[0].op_type} {fault.words}.{count}"
            found.append(Hazard(walk.name_of(nodes[0]), nodes[0].op_type, summary))
    return found
