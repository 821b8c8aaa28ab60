"""Finds an EfficientNMS node whose `box_coding` does not fit the boxes that the model gives it.

An engine follows such a node faithfully, so no comparison shows that its detections are wrong.
"""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from trtlab import thresholds
from trtlab.base.tensors import Tensors
from trtlab.graph import nms_plugins, walk
from trtlab.subject.reference import Reference


def wrong_box_codings(graph: ir.Model, reference: Reference, feeds: Tensors) -> list[str]:
    """Returns a sentence for each node whose boxes, for that input, look coded the other way."""
    sentences = []
    for node in graph.graph:
        if node.op_type == nms_plugins.EFFICIENT:
            name = walk.name_of(walk.reads(node)[0])
            sentences.append(_complaint(node, reference.interpreter.run(feeds, [name])[name]))
    return [sentence for sentence in sentences if sentence]


def _complaint(node: ir.Node, boxes: np.ndarray) -> str | None:
    if len(walk.reads(node)) > 2:  # offsets from anchors look alike in both codings
        return None
    boxes = boxes.reshape(-1, 4)
    boxes = boxes[boxes.any(1)]
    if len(boxes) < thresholds.CODING_BOXES:
        return None
    in_order = float(np.mean(np.all(boxes[:, 2:] >= boxes[:, :2], 1)))
    is_centred = nms_plugins.is_on(node, "box_coding")
    if is_centred and in_order == 1:
        return (
            "EfficientNMS_TRT has box_coding=1, for centre and size, but every box that it is given has its last "
            "two numbers above its first two, as corners do. If they are corners, set box_coding=0."
        )
    if not is_centred and 1 - in_order > thresholds.INSIDE_OUT_SHARE and np.all(boxes[:, 2:] >= 0):
        return (
            f"EfficientNMS_TRT has box_coding=0, for corners, but read so {1 - in_order:.0%} of the boxes that it "
            "is given are inside out. If they are centre and size, set box_coding=1."
        )
    return None
