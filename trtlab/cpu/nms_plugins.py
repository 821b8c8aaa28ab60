"""Computes EfficientNMS_TRT, BatchedNMS_TRT and BatchedNMSDynamic_TRT in NumPy, as the plugins' CUDA kernels do."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx_ir as ir

from trtlab.base.detections import area, corners_of
from trtlab.base.tensors import cast
from trtlab.errors import InputError
from trtlab.graph import nms_plugins
from trtlab.graph.nms_plugins import is_on, number

# EfficientNMS looks at no more of an image's best scores. Its source says 5000, and 2000 on Jetson TX1 and TX2.
_EFFICIENT_CANDIDATES = 5000


@dataclass(frozen=True)
class Rules:
    """How a plugin node chooses its detections."""

    score_threshold: float
    iou_threshold: float
    # How many detections an image has room for.
    places: int
    background: int
    # How many of the best scores take part: of the image in EfficientNMS, and of each class in BatchedNMS.
    most_candidates: int
    is_efficient: bool
    class_agnostic: bool
    # In pixels, BatchedNMS adds 1 to the sides of each box and, with Caffe's semantics, of each intersection.
    box_margin: float
    intersection_margin: float

    @classmethod
    def of(cls, node: ir.Node) -> Rules:
        """Returns the rules that the node's attributes set. Raises InputError if it lacks one that has no default."""
        try:
            return cls._efficient(node) if node.op_type == nms_plugins.EFFICIENT else cls._batched(node)
        except KeyError as missing:
            raise InputError(
                f"{node.op_type} node {node.name} lacks the attribute {missing}, which the plugin needs. "
                "Add it where the node is made."
            ) from None

    @classmethod
    def _efficient(cls, node: ir.Node) -> Rules:
        return cls(
            score_threshold=number(node, "score_threshold"),
            iou_threshold=number(node, "iou_threshold"),
            places=int(number(node, "max_output_boxes")),
            background=int(number(node, "background_class", -1)),
            most_candidates=_EFFICIENT_CANDIDATES,
            is_efficient=True,
            class_agnostic=is_on(node, "class_agnostic"),
            box_margin=0.0,
            intersection_margin=0.0,
        )

    @classmethod
    def _batched(cls, node: ir.Node) -> Rules:
        in_pixels = not is_on(node, "isNormalized")
        return cls(
            score_threshold=number(node, "scoreThreshold"),
            iou_threshold=number(node, "iouThreshold"),
            places=int(number(node, "keepTopK")),
            background=int(number(node, "backgroundLabelId", -1)),
            most_candidates=int(number(node, "topK")),
            is_efficient=False,
            class_agnostic=False,
            box_margin=float(in_pixels),
            intersection_margin=float(in_pixels and is_on(node, "caffeSemantics")),
        )

    def passes(self, scores: np.ndarray) -> np.ndarray:
        """Returns which scores, with classes along the last axis, are high enough and not the background's."""
        threshold = np.float32(self.score_threshold)
        high = scores >= threshold if self.is_efficient else scores > threshold
        return high & (np.arange(scores.shape[-1]) != self.background)

    def overlaps(
        self, first: np.ndarray, second: np.ndarray, first_play: Any = 0.0, second_play: Any = 0.0
    ) -> np.ndarray:
        """Returns the plugin's intersection over union of boxes that broadcast against each other.

        Each edge of a box may move by its play, given for the two axes. Positive play gives the most overlap that
        is possible then, and negative play the least.
        """
        first_low, first_high = _edges(first)
        second_low, second_high = _edges(second)
        low = np.maximum(first_low - first_play, second_low - second_play)
        high = np.minimum(first_high + first_play, second_high + second_play)
        # The plugin takes boxes that do not meet to share a box of no size, and gives that its margin too.
        meet = np.all(high >= low, -1, keepdims=True)
        shared = area(np.zeros(2, np.float32), np.where(meet, high - low, 0) + self.intersection_margin)
        first_area = area(first_low + first_play, first_high - first_play + self.box_margin)
        second_area = area(second_low + second_play, second_high - second_play + self.box_margin)
        union = np.maximum(first_area + second_area - shared, shared)
        return np.divide(shared, union, out=np.zeros_like(shared), where=union > 0)

    def suppresses(self, overlaps: np.ndarray) -> np.ndarray:
        """Returns where boxes overlap so much that the one with the lower score is dropped."""
        threshold = np.float32(self.iou_threshold)
        return overlaps >= threshold if self.is_efficient else overlaps > threshold

    def groups(self, picks: np.ndarray, classes: int) -> np.ndarray:
        """Returns a number for each pick, which is equal for those that count together towards `most_candidates`."""
        return np.zeros_like(picks) if self.is_efficient else picks % classes

    def compete(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Returns where boxes of these classes can suppress each other."""
        return (first == second) | self.class_agnostic


def compute(node: ir.Node, arguments: list[Any]) -> list[np.ndarray]:
    """Returns the plugin's counts, boxes, scores and classes for its operands."""
    return results_for(node, arguments, select(node, arguments))


def decoded(node: ir.Node, arguments: list[Any]) -> tuple[np.ndarray, np.ndarray]:
    """Returns the corners and the scores that compete, by image, box and class.

    Where the classes share their boxes, that axis of the corners has the length 1.
    """
    boxes, scores, *anchors = arguments
    scores = scores.reshape(scores.shape[:3])
    boxes = boxes.reshape(*scores.shape[:2], -1, 4)
    if is_on(node, "score_activation"):
        scores = 1 / (1 + np.exp(-scores))
    is_centred = is_on(node, "box_coding")
    if anchors and anchors[0] is not None:
        boxes = _from_anchors(boxes, anchors[0][:, :, None], is_centred)
    return corners_of(boxes) if is_centred else boxes, scores


def boxes_of(corners: np.ndarray, picks: np.ndarray, classes: int) -> np.ndarray:
    """Returns the corners of one image's picks. A pick is a position among that image's flattened scores."""
    return corners[picks // classes, picks % classes % corners.shape[1]]


def _shown(node: ir.Node, corners: np.ndarray) -> np.ndarray:
    """Returns the corners as the plugin writes them. BatchedNMS clips them even if they are in pixels."""
    return np.clip(corners, 0, 1) if is_on(node, "clipBoxes") else corners


def select(node: ir.Node, arguments: list[Any], iou_factor: float = 1.0) -> list[np.ndarray]:
    """Returns the picks that the plugin keeps for each image, the best first. `iou_factor` moves its threshold."""
    rules = Rules.of(node)
    rules = replace(rules, iou_threshold=rules.iou_threshold * iou_factor)
    corners, scores = decoded(node, arguments)
    return [kept_picks(rules, *image) for image in zip(corners, scores, strict=True)]


def results_for(node: ir.Node, arguments: list[Any], picks: list[np.ndarray]) -> list[np.ndarray]:
    """Returns the plugin's counts, boxes, scores and classes if it keeps these picks for each image."""
    return written(node, *decoded(node, arguments), picks)


def written(node: ir.Node, corners: np.ndarray, scores: np.ndarray, picks: list[np.ndarray]) -> list[np.ndarray]:
    """Returns the same as `results_for`, from operands that are `decoded` already."""
    rules = Rules.of(node)
    images, _, classes = scores.shape
    counts = np.array([len(kept) for kept in picks], np.int32)
    kept_boxes = np.zeros((images, rules.places, 4), np.float32)
    kept_scores = np.zeros((images, rules.places), np.float32)
    kept_classes = np.full((images, rules.places), _padding_class(node))
    for image, kept in enumerate(picks):
        kept_boxes[image, : len(kept)] = _shown(node, boxes_of(corners[image], kept, classes))
        kept_scores[image, : len(kept)] = scores[image].reshape(-1)[kept]
        kept_classes[image, : len(kept)] = kept % classes
    if node.op_type != nms_plugins.BATCHED:
        counts = counts[:, None]
    results = [counts, kept_boxes, kept_scores, kept_classes]
    # TensorRT converts a network's output to the type that the graph declares for it.
    return [_as_declared(result, value) for result, value in zip(results, node.outputs, strict=False)]


def _padding_class(node: ir.Node) -> np.generic:
    """Returns the class that the plugin writes in unused places, whose boxes and scores are zero."""
    return np.int32(0) if node.op_type == nms_plugins.EFFICIENT else np.float32(-1)


def kept_picks(rules: Rules, corners: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Returns the picks that these rules keep of one image's `decoded` corners and scores, the best first."""
    classes = scores.shape[1]
    waiting = np.flatnonzero(rules.passes(scores))
    waiting = waiting[np.argsort(-scores.reshape(-1)[waiting], kind="stable")]
    waiting = waiting[_ranks(rules.groups(waiting, classes)) < rules.most_candidates]
    kept: list[int] = []
    while waiting.size and len(kept) < rules.places:
        best = waiting[0]
        waiting = waiting[1:]
        kept.append(best)
        rivals = np.flatnonzero(rules.compete(waiting % classes, best % classes))
        overlaps = rules.overlaps(boxes_of(corners, best, classes), boxes_of(corners, waiting[rivals], classes))
        waiting = np.delete(waiting, rivals[rules.suppresses(overlaps)])
    return np.array(kept, np.int64)


def _ranks(groups: np.ndarray) -> np.ndarray:
    """Returns, for each item, how many of its own group come before it."""
    order = np.argsort(groups, kind="stable")
    ranks = np.empty(len(groups), np.int64)
    ranks[order] = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
    return ranks


def _from_anchors(offsets: np.ndarray, anchors: np.ndarray, is_centred: bool) -> np.ndarray:
    if not is_centred:
        return np.concatenate(_edges(offsets), -1) + np.concatenate(_edges(anchors), -1)
    centres = offsets[..., :2] * anchors[..., 2:] + anchors[..., :2]
    sizes = np.exp(offsets[..., 2:]) * anchors[..., 2:]
    return np.concatenate([centres, sizes], -1)


def _edges(corners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the lower and the upper edges of boxes that are given by any two opposite corners."""
    return np.minimum(corners[..., :2], corners[..., 2:]), np.maximum(corners[..., :2], corners[..., 2:])


def _as_declared(result: np.ndarray, value: ir.Value) -> np.ndarray:
    if value.dtype is None:
        return result
    return cast(result, np.float32 if value.dtype.is_floating_point() else value.dtype.numpy())
