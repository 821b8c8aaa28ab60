"""Recognises TensorRT's NMS plugins, which an ONNX graph holds as nodes in any domain."""

from __future__ import annotations

import onnx_ir as ir

from trtlab.graph.quantizers import is_qdq

EFFICIENT = "EfficientNMS_TRT"
BATCHED = "BatchedNMS_TRT"
BATCHED_DYNAMIC = "BatchedNMSDynamic_TRT"
OPERATORS = (EFFICIENT, BATCHED, BATCHED_DYNAMIC)

# The attributes that are either on or off, with the value that each has where it is left out.
SWITCHES = {
    EFFICIENT: {"box_coding": 0, "score_activation": 0, "class_agnostic": 0},
    BATCHED: {"isNormalized": 1, "clipBoxes": 1, "caffeSemantics": 1},
    BATCHED_DYNAMIC: {"isNormalized": 1, "clipBoxes": 1, "caffeSemantics": 1},
}


def is_nms_plugin(node: ir.Node) -> bool:
    """Returns whether the node is EfficientNMS or BatchedNMS."""
    return node.op_type in OPERATORS


def needs_plugin(node: ir.Node) -> bool:
    """Returns whether TensorRT computes the node with a plugin. Its parser knows ModelOpt's quantisers itself."""
    return is_nms_plugin(node) or (bool(node.domain) and not is_qdq(node))


def is_on(node: ir.Node, switch: str) -> bool:
    """Returns whether one of the plugin's `SWITCHES` is on. A switch that this plugin lacks is off."""
    if switch not in SWITCHES[node.op_type]:
        return False
    if switch not in node.attributes:
        return bool(SWITCHES[node.op_type][switch])
    return bool(number(node, switch))


def number(node: ir.Node, name: str, default: float | None = None) -> float:
    """Returns an attribute's number. Exporters write it alone, or as a list or a tensor of one.

    Raises:
        KeyError: If the node lacks the attribute and there is no default.
    """
    if name not in node.attributes and default is not None:
        return default
    value = node.attributes[name].value
    if hasattr(value, "numpy"):
        return value.numpy().item()
    return value[0] if isinstance(value, tuple | list) else value


def result_types(node: ir.Node) -> list[ir.DataType | None]:
    """Returns the types of the plugin's counts, boxes, scores and classes, with None for one that is not known."""
    boxes = node.inputs[0]
    floats = None if boxes is None else boxes.dtype
    classes = ir.DataType.INT32 if node.op_type == EFFICIENT else floats
    return [ir.DataType.INT32, floats, floats, classes]
