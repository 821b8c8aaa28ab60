"""Nodes that turn scores into a choice, where the least rounding can change the answer by a lot."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx_ir as ir

from trtlab import thresholds
from trtlab.cpu import nms_plugins
from trtlab.cpu.interpreter import Compute
from trtlab.graph import walk
from trtlab.graph.nms_plugins import OPERATORS as NMS_PLUGINS

RANKINGS = {"TopK", "ArgMax", "ArgMin"}
THRESHOLDS = {"Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Equal", "Floor", "Ceil", "Round", "Sign"}
THRESHOLDS |= {"NonZero", "NonMaxSuppression", "Hardmax", *NMS_PLUGINS}
# Their outputs are lists of rows, whose number and order can change.
SELECTIONS = {"NonZero", "NonMaxSuppression", "Compress", "Unique", "TopK", *NMS_PLUGINS}
_RESHAPES = {"Cast", "Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Slice"}
MOST_RIVALS = 48


def is_decision(node: ir.Node) -> bool:
    """Returns whether the node turns floats into a choice."""
    scores = walk.operand(node, 0)
    if scores is None or (scores.dtype is not None and not scores.dtype.is_floating_point()):
        return False
    if node.op_type == "Cast":
        return not ir.DataType(walk.attribute(node, "to")).is_floating_point()
    return node.op_type in RANKINGS | THRESHOLDS or (node.op_type == "MaxPool" and len(walk.writes(node)) > 1)


def score_names(node: ir.Node) -> list[str]:
    """Returns the names of the tensors that the node's choice is made on."""
    count = 1 if node.op_type in RANKINGS else 2
    return [walk.name_of(value) for value in node.inputs[:count] if value is not None]


def choice_of(node: ir.Node, arguments: list[Any], results: list[Any]) -> list[Any]:
    """Returns what the node chose. That is its results, but for an NMS plugin, whose results show no indices."""
    return nms_plugins.select(node, arguments) if node.op_type in NMS_PLUGINS else results


def pinned(node: ir.Node, arguments: list[Any], compute: Compute, choice: list[Any]) -> list[Any]:
    """Returns the node's results if it makes the reference's `choice` on these operands."""
    if node.op_type in NMS_PLUGINS:
        return nms_plugins.results_for(node, arguments, choice)
    if node.op_type == "TopK" and len(choice) > 1 and choice[1] is not None:
        return [np.take_along_axis(arguments[0], choice[1], walk.attribute(node, "axis", -1)), choice[1]]
    if node.op_type == "MaxPool":
        return [compute(arguments)[0], choice[1]]
    return compute(arguments) if node.op_type == "TopK" else choice


def rival_count(node: ir.Node, scores: np.ndarray, play: list[Any], choice: list[Any]) -> int:
    """Returns how many nudged runs it takes to show every choice that scores moved by `play` allow."""
    if node.op_type not in RANKINGS:
        return 4 if node.op_type in ("NonMaxSuppression", *NMS_PLUGINS) else 2
    _, low, high = _rival_ranks(node, scores, play[0], choice)
    return int(min((high - low).max(initial=0) + 1, MOST_RIVALS))


def nudged(node: ir.Node, arguments: list[Any], compute: Compute, play: list[Any], turn: int) -> list[Any]:
    """Returns the node's results under the `turn`-th other choice that scores moved by at most `play` could give."""
    if node.op_type in RANKINGS:
        return _other_ranking(node, arguments[0], play[0], compute(arguments), turn)
    sign = 1 if turn % 2 else -1
    moved = list(arguments)
    if node.op_type == "Equal":
        return [np.asarray(np.abs(arguments[0] - arguments[1]) <= sum(play))] if sign > 0 else compute(arguments)
    if node.op_type in NMS_PLUGINS:
        moved[1] = arguments[1] + sign * play[1]
        if turn > 1:
            moved[1] = _later_first(moved[1].reshape(len(moved[1]), -1)).reshape(moved[1].shape)
        picks = nms_plugins.select(node, moved, 1 + sign * thresholds.IOU_NUDGE)
        return nms_plugins.results_for(node, arguments, picks)
    if node.op_type == "NonMaxSuppression":
        moved[1] = arguments[1] + sign * play[1]
        if turn > 1:  # the later of equal scores goes first
            moved[1] = _later_first(moved[1])
        if len(moved) > 3 and moved[3] is not None:
            moved[3] = np.asarray(np.clip(moved[3] * np.float32(1 + sign * thresholds.IOU_NUDGE), 0, 1))
    elif node.op_type not in ("NonZero", "MaxPool", "Hardmax"):
        moved[0] = np.asarray(arguments[0] + sign * sum(play), arguments[0].dtype)
    return compute(moved)


def axis_of(node: ir.Node) -> int:
    """Returns the axis along which a ranking chooses."""
    return walk.attribute(node, "axis", -1 if node.op_type == "TopK" else 0)


def is_ascending(node: ir.Node) -> bool:
    """Returns whether a ranking takes the lowest scores."""
    return node.op_type == "ArgMin" or not walk.attribute(node, "largest", 1)


def are_probabilities(scores: ir.Value) -> bool:
    """Returns whether scores come straight from a Softmax, whose smallest results keep their relative precision."""
    node = scores.producer()
    while node is not None and node.op_type in _RESHAPES and (source := node.inputs[0]) is not None:
        node = source.producer()
    return node is not None and node.op_type == "Softmax"


def _later_first(scores: np.ndarray) -> np.ndarray:
    """Returns the scores, each raised by a last bit for every equal one before it along the last axis."""
    order = np.argsort(scores, axis=-1, kind="stable")
    ranked = np.take_along_axis(scores, order, -1)
    places = np.arange(scores.shape[-1])
    starts = np.maximum.accumulate(np.where(ranked != np.roll(ranked, 1, -1), places, 0), -1)
    raised = np.empty_like(scores)
    np.put_along_axis(raised, order, ranked + (places - starts) * np.abs(np.spacing(ranked)), -1)
    return raised


def _rival_ranks(node: ir.Node, scores: np.ndarray, play: Any, choice: list[Any]) -> tuple[np.ndarray, ...]:
    """Returns the order along the last axis, and for each chosen place the first and last rank that could take it."""
    keys = np.moveaxis(scores if is_ascending(node) else -scores, axis_of(node), -1)
    order = np.argsort(keys, axis=-1, kind="stable")
    ranked = np.take_along_axis(keys, order, -1)
    slack = np.take_along_axis(np.moveaxis(np.broadcast_to(play, scores.shape), axis_of(node), -1), order, -1)
    places = choice[0].shape[axis_of(node)] if node.op_type == "TopK" else 1
    low, high = (np.empty((*keys.shape[:-1], places), np.int64) for _ in range(2))
    for place in range(places):
        close = np.abs(ranked - ranked[..., place, None]) <= slack + slack[..., place, None]
        close[..., place] = True
        low[..., place] = close.argmax(-1)
        high[..., place] = close.shape[-1] - 1 - close[..., ::-1].argmax(-1)
    if not walk.attribute(node, "sorted", 1):
        low[:] = 0
        high[:] = high[..., -1:]
    return order, low, high


def _other_ranking(node: ir.Node, scores: np.ndarray, play: Any, choice: list[Any], turn: int) -> list[Any]:
    """Returns a ranking's results with each place given to its `turn`-th rival."""
    order, low, high = _rival_ranks(node, scores, play, choice)
    step = np.maximum(1, (high - low) / (MOST_RIVALS - 1))
    ranks = np.minimum(low + np.rint(turn * step).astype(np.int64), high)
    indices = np.moveaxis(np.take_along_axis(order, ranks, -1), -1, axis_of(node))
    if node.op_type == "TopK":
        return [np.take_along_axis(scores, indices, axis_of(node)), indices]
    return [indices.reshape(choice[0].shape)]
