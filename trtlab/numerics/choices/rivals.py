"""Which candidates a ranking, an NMS or a threshold could choose, if each score may lie anywhere in its own band."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from trtlab import thresholds
from trtlab.base.tensors import cast
from trtlab.cpu.interpreter import Compute
from trtlab.graph import walk
from trtlab.numerics import decisions
from trtlab.numerics.choices.nms import NmsBoxes

_COMPARISONS = {"Greater", "GreaterOrEqual", "Less", "LessOrEqual"}
_STEPS = {"Floor", "Ceil", "Round", "Sign", "Cast"}
_MOST_STEPS = 16
_MOST_BOXES = 4000
_FEWEST_PLACES = 3


class Unclear(Exception):
    """The possible choices cannot be listed."""


@dataclass(frozen=True)
class Field:
    """The candidates for a list. Arrays have a row for each lane (one list) and a column for each candidate."""

    # The candidate's number among the scores, and whether that column is in use in that lane.
    index: np.ndarray
    valid: np.ndarray
    # The reference's score, and the least and the most that an engine's may be. The highest comes first in a list.
    score: np.ndarray
    low: np.ndarray
    high: np.ndarray
    # How many candidates one run can show in each lane, and how many there are to choose from.
    places: int
    among: int
    boxes: NmsBoxes | None = None
    # For a ranking, by lane: no candidate below this can be taken.
    cutoff: np.ndarray | None = None
    # The list is cut after `places`, as in `kept[:100]`.
    is_cut: bool = False

    def batches(self) -> list[np.ndarray]:
        """Returns lists of the length `places` that together hold every candidate, in order."""
        count = self.index.shape[1]
        return [self.index[:, np.arange(at, at + self.places) % count] for at in range(0, count, self.places)]


def field_of(
    node: ir.Node, arguments: list[Any], units: list[np.ndarray], compute: Compute, cutoff: np.ndarray | None = None
) -> Field:
    """Returns the candidates of a ranking, an NMS or a NonZero. `units` are the spreads of its scores.

    A ranking also admits all down to `cutoff`, which it reaches if earlier choices leave it fewer scores.
    """
    if node.op_type in decisions.RANKINGS:
        return _ranked(node, arguments, units[0], compute, cutoff)
    if node.op_type == "NonMaxSuppression":
        return _suppressed(node, arguments, units, len(compute(arguments)[0]))[0]
    index = np.flatnonzero(arguments[0])[None]
    order = -index.astype(np.float64)
    return Field(index, index >= 0, order, order, order, max(index.size, _FEWEST_PLACES), arguments[0].size)


def results_of(node: ir.Node, arguments: list[Any], picked: np.ndarray) -> list[Any]:
    """Returns the node's results if it picks these candidates, which are given by lane and place."""
    if node.op_type == "NonMaxSuppression":
        return [np.stack(np.unravel_index(picked[0], arguments[1].shape), 1)]
    if node.op_type == "NonZero":
        return [np.stack(np.unravel_index(picked[0], arguments[0].shape))]
    scores = arguments[0]
    axis = decisions.axis_of(node)
    indices = np.moveaxis(picked.reshape(*np.moveaxis(scores, axis, -1).shape[:-1], -1), -1, axis)
    if node.op_type == "TopK":
        return [np.take_along_axis(scores, indices, axis), indices]
    return [indices if walk.attribute(node, "keepdims", 1) else indices.squeeze(axis)]


def options_of(node: ir.Node, arguments: list[Any], units: list[np.ndarray], compute: Compute) -> list[list[Any]]:
    """Returns results that between them give each element every value that it could have, and each rival a place.

    Where there are two, the first lets the fewest through.
    """
    if node.op_type == "NonMaxSuppression":
        field, sure = _suppressed(node, arguments, units, 0)
        lists = [sure] if sure.size == field.index.size else [sure, field.index]
        return [results_of(node, arguments, picked) for picked in lists]
    if node.op_type == "TopK":
        return _memberships(node, arguments, field_of(node, arguments, units, compute))
    if not any(map(np.any, units)):
        return [compute(arguments)]
    if node.op_type in decisions.RANKINGS:
        field = field_of(node, arguments, units, compute)
        return [results_of(node, arguments, picked) for picked in field.batches()]
    if node.op_type == "Equal":
        return [
            compute(arguments),
            [np.asarray(np.abs(arguments[0] - arguments[1]) <= thresholds.SCORE_PLAY_ALONE * sum(units))],
        ]
    if node.op_type not in _COMPARISONS | _STEPS:
        raise Unclear
    play = thresholds.SCORE_PLAY_ALONE * sum(units)
    ends = [compute([cast(arguments[0] + step, arguments[0].dtype), *arguments[1:]])[0] for step in (-play, play)]
    if ends[0].dtype == bool:
        ends.append(compute(arguments)[0])
        if node.op_type == "Cast":  # true on both sides of zero
            ends.append(ends[-1] & (np.abs(arguments[0]) > play))
        most = np.asarray(np.any(ends, 0))
        least = np.asarray(np.all(ends, 0))
        return [[most]] if np.array_equal(most, least) else [[least], [most]]
    steps = np.max(cast(ends[1], np.float64) - ends[0], initial=0)
    if not steps <= _MOST_STEPS:
        raise Unclear
    return [[cast(np.minimum(ends[0] + step, ends[1]), ends[0].dtype)] for step in range(int(steps) + 1)]


def hides_options(node: ir.Node, arguments: list[Any], units: list[np.ndarray]) -> bool:
    """Returns whether a score that sits on the threshold may leave it although no draw did, as a ReLU's zero may."""
    if node.op_type in decisions.RANKINGS or node.op_type == "NonMaxSuppression" or not any(map(np.any, units)):
        return False
    if node.op_type in ("Equal", "NonZero"):
        return True
    edge = arguments[1] if node.op_type in _COMPARISONS else 0
    return bool(np.any((arguments[0] == edge) & (sum(units) == 0)))


def _ranked(
    node: ir.Node, arguments: list[Any], unit: np.ndarray, compute: Compute, cutoff: np.ndarray | None
) -> Field:
    scores = arguments[0]
    axis = decisions.axis_of(node)
    places = arguments[1].item() if len(arguments) > 1 else walk.attribute(node, "k", 1)
    among = scores.shape[axis]
    if not (places and scores.size) or np.isnan(scores).any():
        raise Unclear
    keys = np.moveaxis(-scores if decisions.is_ascending(node) else scores, axis, -1).reshape(-1, among)
    play = thresholds.SCORE_PLAY_IN_A_PAIR * np.moveaxis(unit, axis, -1).reshape(-1, among)
    low = keys - play
    high = keys + play
    # Earlier choices may be sure of fewer scores than there are places, and then any other could fill one.
    own = np.partition(low, -places, 1)[:, -places, None] if places <= among else np.full((len(low), 1), -np.inf)
    cutoff = np.minimum(own, cutoff) if cutoff is not None and cutoff.shape == own.shape else own
    valid = high >= cutoff
    if node.op_type != "TopK" and not unit.any():  # of exact scores that are equal, ONNX says which is taken
        valid &= np.arange(among) == compute(arguments)[0].reshape(-1, 1)
    index = np.lexsort((-keys, ~valid))[:, : valid.sum(1).max()]
    valid = np.take_along_axis(valid, index, 1)
    index = np.where(valid, index, index[:, :1])
    keys, low, high = (np.take_along_axis(array, index, 1) for array in (keys, low, high))
    return Field(index, valid, keys, low, high, places, among, cutoff=cutoff)


def _memberships(node: ir.Node, arguments: list[Any], field: Field) -> list[list[Any]]:
    """Returns lists that each keep those that must be in it, while the others take turns in the places left."""
    if field.among < field.places:
        raise Unclear
    if field.index.shape[1] == field.places:
        return [results_of(node, arguments, field.index)]
    best_outsider = -np.partition(np.where(field.valid, -field.high, np.inf), field.places, 1)[:, field.places, None]
    sure = field.valid & (field.low > best_outsider)
    doubtful = field.valid & ~sure
    free = field.places - sure.sum(1, keepdims=True)
    count = np.maximum(doubtful.sum(1, keepdims=True), 1)
    turns = int(np.ceil(count / np.maximum(free, 1)).max())
    if turns > decisions.MOST_RIVALS:
        raise Unclear
    chosen = [sure | (doubtful & ((doubtful.cumsum(1) - 1 - turn * free) % count < free)) for turn in range(turns)]
    return [results_of(node, arguments, field.index[mask].reshape(-1, field.places)) for mask in chosen]


def _suppressed(node: ir.Node, arguments: list[Any], units: list[np.ndarray], kept: int) -> tuple[Field, np.ndarray]:
    """Returns the boxes that NMS may keep, and the numbers of those that it must keep."""
    scores = arguments[1].reshape(-1)
    unit = units[1].reshape(-1)
    boxes = NmsBoxes.of(node, arguments, thresholds.BOX_PLAY * units[0], thresholds.SCORE_PLAY_ALONE * units[1])
    low = scores - thresholds.SCORE_PLAY_IN_A_PAIR * unit
    high = scores + thresholds.SCORE_PLAY_IN_A_PAIR * unit
    found: dict[int, bool] = {}
    for group in np.unique(boxes.group(np.flatnonzero(boxes.may_pass))):
        found |= _survivors(boxes, boxes.members(group), low, high, _MOST_BOXES - len(found))
    index = np.array([list(found)], np.int64)
    sure = np.array(list(found.values()), bool)
    places = max(kept, _FEWEST_PLACES)
    return Field(index, index >= 0, scores[index], low[index], high[index], places, scores.size, boxes), index[:, sure]


def _survivors(boxes: NmsBoxes, members: np.ndarray, low: np.ndarray, high: np.ndarray, room: int) -> dict[int, bool]:
    """Returns the boxes of one class that may be kept, each with whether it is sure to be.

    Left out are those that lose to a sure one, or come after the list is full.
    """
    waiting = members[np.argsort(-high[members], kind="stable")]
    found: dict[int, bool] = {}
    kept_scores: list[float] = []
    while waiting.size and sum(score > high[waiting[0]] for score in kept_scores) < boxes.most:
        if len(found) >= room:
            raise Unclear
        box = waiting[:1]
        waiting = waiting[1:]
        threats = np.concatenate([np.array(list(found), np.int64), waiting[high[waiting] >= low[box]]])
        stays = bool(boxes.must_pass[box[0]] and not boxes.clash(box, threats, surely=False).any())
        found[int(box[0])] = stays and len(threats) < boxes.most
        if stays:
            kept_scores.append(float(low[box[0]]))
            waiting = waiting[~boxes.clash(box, waiting, surely=True)[0]]
    return found
