"""Draws tensors' magnitudes against the ranges that their INT8 scales allow."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from trtlab.base.number_formats import INT8
from trtlab.report.figures import INK, NARROW_WIDTH, Plot
from trtlab.result import TensorRange

_COLUMNS, _NAME_LENGTH = 3, 34


def ranges(found: Sequence[TensorRange]) -> Plot:
    """Plots a histogram for each tensor."""

    def draw(figure: Figure) -> None:
        columns = 1 if figure.get_figwidth() == NARROW_WIDTH else _COLUMNS
        for place, item in enumerate(found):
            axes = figure.add_subplot(math.ceil(len(found) / columns), columns, place + 1)
            _histogram(axes, item)
            axes.set_ylabel("" if place % columns else "share of values")

    return Plot(draw, (8.4, 2.1 * math.ceil(len(found) / _COLUMNS)), 1.7 * len(found))


def _histogram(axes: Any, item: TensorRange) -> None:
    edges = np.linspace(0, item.peak, len(item.histogram) + 1)
    colours = [INK[1] if edge >= item.limit else INK[2] for edge in (edges[1:] + edges[:-1]) / 2]
    # The edge keeps values visible that fill only a sliver of the range.
    axes.bar(edges[:-1], item.histogram, edges[1], align="edge", color=colours, edgecolor=colours, linewidth=0.5)
    axes.axvline(item.limit, color="black", linestyle="--", linewidth=1)
    end = max(item.peak, item.limit)
    axes.set(yscale="log", xlim=(-0.02 * end, 1.05 * end), ylim=(1e-5, 1))
    axes.set_yticks([1e-4, 1e-2, 1], ["0.01%", "1%", "100%"])
    axes.minorticks_off()
    name = item.tensor if len(item.tensor) <= _NAME_LENGTH else f"…{item.tensor[1 - _NAME_LENGTH :]}"
    steps = f"uses {item.peak / item.limit * INT8.largest:.2g} of {INT8.largest} steps"
    remark = f"{item.clipped:.0%} clipped" if item.clipped else steps
    axes.set_title(f"{name}\n{remark}", fontsize=9)
