"""Places the boxes of a small graph in rows, from top to bottom, and routes the arrows between them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from grandalf.graphs import Edge, Graph, Vertex
from grandalf.layouts import SugiyamaLayout, VertexViewer

# In pixels.
_COLUMN_GAP, _ROW_GAP, _MARGIN = 28, 36, 24
Point = tuple[float, float]


@dataclass(frozen=True)
class Box:
    """A rectangle, in pixels from the drawing's top left corner."""

    left: float
    top: float
    width: float
    height: float


@dataclass(frozen=True)
class Layout:
    """The drawing's size, each node's box, and an SVG path for each edge."""

    width: float
    height: float
    boxes: dict[int, Box]
    arrows: dict[tuple[int, int], str]


def lay_out(sizes: Mapping[int, Point], edges: Iterable[tuple[int, int]]) -> Layout:
    """Returns the layout of nodes with those widths and heights. Parts that no edge joins stand side by side."""
    vertices = {node: Vertex(node) for node in sizes}
    for node, vertex in vertices.items():
        vertex.view = VertexViewer(*sizes[node])
    links = [Edge(vertices[source], vertices[reader]) for source, reader in dict.fromkeys(edges)]
    boxes: dict[int, Box] = {}
    arrows = {}
    right = 0.0
    bottom = 0.0
    for part in Graph(list(vertices.values()), links).C:
        rows = SugiyamaLayout(part)
        rows.xspace = _COLUMN_GAP
        rows.yspace = _ROW_GAP
        rows.dw = 0  # the width that an arrow takes in a row that it passes
        rows.init_all(optimize=True)
        rows.draw()
        placed = _boxes(rows, right + _MARGIN)
        right = max(box.left + box.width for box in placed.values())
        bottom = max(bottom, *(box.top + box.height for box in placed.values()))
        boxes |= {vertex.data: placed[vertex] for vertex in part.V()}
        for link in part.E():
            source, reader = link.v
            passed = [dummy for _, dummy in sorted(rows.ctrls.get(link, {}).items()) if dummy not in link.v]
            arrows[source.data, reader.data] = _path([placed[vertex] for vertex in [source, *passed, reader]])
    return Layout(right + _MARGIN, bottom + _MARGIN, boxes, arrows)


def _boxes(rows: Any, left: float) -> dict[Any, Box]:
    """Returns the boxes of the nodes, and of the places where arrows pass a row, moved to begin at `left`."""
    views = {vertex: vertex.view for row in rows.layers for vertex in row}
    shift = left - min(view.xy[0] - view.w / 2 for view in views.values())
    return {
        vertex: Box(shift + view.xy[0] - view.w / 2, _MARGIN + view.xy[1] - view.h / 2, view.w, view.h)
        for vertex, view in views.items()
    }


def _path(boxes: list[Box]) -> str:
    """Returns an SVG path from the first box to the last, which runs straight down through those between."""
    steps = []
    for upper, lower in pairwise(boxes):
        start = upper.left + upper.width / 2
        end = lower.left + lower.width / 2
        leaving = upper.top + upper.height
        middle = (leaving + lower.top) / 2
        steps.append(f"{start:g},{leaving:g} C{start:g},{middle:g} {end:g},{middle:g} {end:g},{lower.top:g}")
    return f"M{' L'.join(steps)}"
