"""The part of the graph around the culprits, laid out by Graphviz for graph.html.

Graphviz gets only numbered boxes. The template draws them, so that names stay text and the colours follow the theme.
"""

from __future__ import annotations

import json
from collections import defaultdict
from typing import Any

from trtlab.result import GraphNode, Layer, Result

_CULPRITS, _STEPS, _MOST_NODES = 4, 2, 18
# In pixels, which Graphviz takes for points.
_WIDTH, _LINE, _PADDING, _LAYER_MARGIN = 184, 15, 10, 20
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
    boxes = {}
    for index in shown:
        node = graph[index]
        error = None if node.is_terminal else errors.get(node.name)
        lines = 1 if node.is_terminal else 2 + (error is not None)
        words = f"{node.op}: {node.name}" if node.is_terminal else node.module or node.name
        box = {"node": node, "words": _shortened(words), "error": error, "is_culprit": index in culprits}
        boxes[index] = box | {"width": _WIDTH, "height": lines * _LINE + _PADDING}
    return _laid_out(graph, boxes, _members(graph, shown, layers))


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


def _laid_out(
    graph: list[GraphNode], boxes: dict[int, dict[str, Any]], members: list[tuple[Layer, list[int]]]
) -> dict[str, Any]:
    import pygraphviz

    dot = pygraphviz.AGraph(directed=True, ranksep=0.3, nodesep=0.2)
    dot.node_attr.update(shape="box", fixedsize=True, label="")
    for index, box in boxes.items():
        dot.add_node(index, width=box["width"] / 72, height=box["height"] / 72)
    dot.add_edges_from((source, index) for index in boxes for source in graph[index].reads if source in boxes)
    for number, (_, own) in enumerate(members):
        dot.add_subgraph(own, name=f"cluster{number}", margin=_LAYER_MARGIN)
    layout = json.loads(dot.draw(format="json0", prog="dot"))
    placed = {item["name"]: item for item in layout["objects"]}
    *_, width, height = _numbers(layout["bb"])

    # Graphviz counts upward from the bottom.
    for index, box in boxes.items():
        x, y = _numbers(placed[str(index)]["pos"])
        box |= {"left": x - box["width"] / 2, "top": height - y - box["height"] / 2}
    outlines = []
    for number, (layer, own) in enumerate(members):
        left, bottom, right, top = _numbers(placed[f"cluster{number}"]["bb"])
        place = {"left": left, "top": height - top, "width": right - left, "height": top - bottom}
        outlines.append(place | {"layer": layer, "left_out": len(layer.nodes) - len(own)})
    arrows = [_path(edge["pos"], height) for edge in layout.get("edges", [])]
    return {"width": width, "height": height, "boxes": list(boxes.values()), "layers": outlines, "arrows": arrows}


def _path(spline: str, height: float) -> str:
    """Returns an SVG path for Graphviz's `e,TIP START CONTROL CONTROL END ...`."""
    points = (_numbers(point) for point in spline.removeprefix("e,").split())
    tip, start, *curve = (f"{x:g},{height - y:.1f}" for x, y in points)
    return f"M{start} C{' '.join(curve)} L{tip}"


def _numbers(text: str) -> list[float]:
    return [float(part) for part in text.split(",")]


def _shortened(name: str) -> str:
    """The end of a name tells most."""
    return name if len(name) <= _CHARACTERS else f"…{name[1 - _CHARACTERS :]}"
