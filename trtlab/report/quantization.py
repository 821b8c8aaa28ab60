"""Draws tensors' magnitudes against the ranges that their INT8 scales allow."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from trtlab.formats.calibration_cache import STEPS
from trtlab.report.figures import _INK, _plot
from trtlab.result import TensorRange

_COLUMNS, _NAME_LENGTH = 3, 34


def ranges(found: Sequence[TensorRange]) -> bytes:
    """A histogram for each."""
    return _plot(8.4, 2.1 * -(-len(found) // _COLUMNS))(_grid)(found)


def _grid(whole: Any, found: Sequence[TensorRange]) -> None:
    figure = whole.figure
    whole.remove()
    for place, item in enumerate(found):
        axes = figure.add_subplot(-(-len(found) // _COLUMNS), _COLUMNS, place + 1)
        _histogram(axes, item)
        axes.set_ylabel("" if place % _COLUMNS else "share of values")


def _histogram(axes: Any, item: TensorRange) -> None:
    edges = np.linspace(0, item.peak, len(item.histogram) + 1)
    colours = [_INK[1] if edge >= item.limit else _INK[2] for edge in (edges[1:] + edges[:-1]) / 2]
    # The edge keeps values visible that fill only a sliver of the range.
    axes.bar(edges[:-1], item.histogram, edges[1], align="edge", color=colours, edgecolor=colours, linewidth=0.5)
    axes.axvline(item.limit, color="black", linestyle="--", linewidth=1)
    axes.set(yscale="log", xlim=(-0.02 * (end := max(item.peak, item.limit)), 1.05 * end), ylim=(1e-5, 1))
    axes.set_yticks([1e-4, 1e-2, 1], ["0.01%", "1%", "100%"])
    axes.minorticks_off()
    name = item.tensor if len(item.tensor) <= _NAME_LENGTH else f"…{item.tensor[1 - _NAME_LENGTH :]}"
    steps = f"uses {item.peak / item.limit * STEPS:.2g} of {STEPS} steps"
    axes.set_title(f"{name}\n{f'{item.clipped:.0%} clipped' if item.clipped else steps}", fontsize=9)
