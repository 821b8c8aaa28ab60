"""Chooses the part of the graph around the culprits, which graph.html draws."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import asdict
from typing import Any

from trtlab.report.layout import Box, Layout, lay_out
from trtlab.result import GraphNode, Layer, Result

_CULPRITS, _STEPS, _MOST_NODES = 4, 2, 18
# In pixels.
_WIDTH, _LINE, _PADDING, _LAYER_MARGIN = 184, 15, 10, 8
_CHARACTERS = 25


def neighbourhood(result: Result) -> dict[str, Any] | None:
    """Returns the boxes, arrows and layer outlines around the culprits, or None if the graph holds none of them."""
    graph = result.graph
    positions = {(node.name, node.op): index for index, node in enumerate(graph)}
    keys = [(culprit.node, culprit.op) for culprit in result.culprits]
    culprits = [positions[key] for key in keys if key in positions]
    if not culprits:
        return None
    layers = _layers_of_culprits(result)
    shown = _nearest(graph, culprits[:_CULPRITS], {name for layer in layers for name in layer.nodes})
    errors = {item.node: item for item in result.node_errors}
    nodes = {}
    sizes = {}
    for index in shown:
        node = graph[index]
        error = None if node.is_terminal else errors.get(node.name)
        lines = 1 if node.is_terminal else 2 + (error is not None)
        words = f"{node.op}: {node.name}" if node.is_terminal else node.module or node.name
        nodes[index] = {"node": node, "words": _shortened(words), "error": error, "is_culprit": index in culprits}
        sizes[index] = (_WIDTH, lines * _LINE + _PADDING)
    layout = lay_out(sizes, [(source, index) for index in shown for source in graph[index].reads if source in sizes])
    return {
        "width": layout.width,
        "height": layout.height,
        "boxes": [nodes[index] | asdict(layout.boxes[index]) for index in shown],
        "arrows": list(layout.arrows.values()),
        "layers": [_outline(layer, members, layout) for layer, members in _members(graph, shown, layers)],
    }


def _layers_of_culprits(result: Result) -> list[Layer]:
    fused = {culprit.node for culprit in result.culprits[:_CULPRITS] if culprit.layer}
    return [layer for layer in result.engine.layers if fused.intersection(layer.nodes)] if result.engine else []


def _nearest(graph: list[GraphNode], culprits: list[int], fused: set[str]) -> list[int]:
    """Returns the culprits and the nodes a few steps up and down from them. A step within a `fused` layer is free."""
    readers = defaultdict(list)
    for index, node in enumerate(graph):
        for source in node.reads:
            readers[source].append(index)
    found = dict.fromkeys(culprits)
    # Each entry is a node, whether the walk goes downstream, and the steps that are left.
    queue = [(index, is_down, _STEPS) for index in culprits for is_down in (False, True)]
    for index, is_down, steps in queue:
        for other in readers[index] if is_down else graph[index].reads:
            if other in found or not steps or len(found) == _MOST_NODES:
                continue
            found[other] = None
            queue.append((other, is_down, steps if graph[other].name in fused else steps - 1))
    return sorted(found)


def _members(graph: list[GraphNode], shown: list[int], layers: list[Layer]) -> list[tuple[Layer, list[int]]]:
    """Returns the shown nodes of each layer. A node that several layers share is drawn in the first."""
    free = [index for index in shown if not graph[index].is_terminal]
    members = []
    for layer in layers:
        if own := [index for index in free if graph[index].name in layer.nodes]:
            members.append((layer, own))
            free = [index for index in free if index not in own]
    return members


def _outline(layer: Layer, members: list[int], layout: Layout) -> dict[str, Any]:
    """Returns the shapes that a layer covers: a margin around each of its nodes, and the arrows between them."""
    boxes: list[Box] = []
    for index in members:
        box = layout.boxes[index]
        above = _LAYER_MARGIN if boxes else _LAYER_MARGIN + _LINE  # the first holds the caption
        width = box.width + 2 * _LAYER_MARGIN
        boxes.append(Box(box.left - _LAYER_MARGIN, box.top - above, width, above + box.height + _LAYER_MARGIN))
    arrows = [path for ends, path in layout.arrows.items() if set(ends) <= set(members)]
    return {"layer": layer, "left_out": len(layer.nodes) - len(members), "boxes": boxes, "arrows": arrows}


def _shortened(name: str) -> str:
    """The end of a name tells most."""
    return name if len(name) <= _CHARACTERS else f"…{name[1 - _CHARACTERS :]}"
