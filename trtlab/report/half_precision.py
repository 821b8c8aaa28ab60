"""Draws what half precision does: each tensor's range along the graph, and each engine's error against its latency."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from trtlab.base.number_formats import FORMATS
from trtlab.report.figures import INK, legend, plot
from trtlab.result import Culprit, Peaks, Timing

# Limits that lie this many times beyond all values are left out, or the values would be a flat line.
_FAR = 1e6
_LEAST_ERROR = 1e-7
# Where an engine with no finite error is drawn.
_RUINED = 10.0
_PENS = {"fix": (INK[3], "o"), "before": (INK[1], "X"), "fp32": (INK[0], "s"), "slower": (INK[2], "^")}


@plot(8.4, 3.1)
def peaks_along_graph(axes: Any, peaks: Peaks, culprits: Sequence[Culprit]) -> None:
    """Plots each tensor's largest magnitude against the format's limits, and rings the culprits."""
    number = FORMATS[peaks.format]
    values = np.array(peaks.values)
    places = np.arange(len(values))
    fits = (values > 0) & (values <= number.largest)
    beyond = values > number.largest
    axes.plot(places[fits], values[fits], "o", color=INK[2], markersize=2.5, label=f"fits {number.label}")
    if beyond.any():
        axes.plot(places[beyond], values[beyond], "^", color=INK[1], markersize=4, label="too large")
    if number.largest < _FAR * values.max():
        axes.axhline(number.largest, color=INK[1], linewidth=1, label=f"largest value, {number.largest:.5g}")
    if number.smallest_normal * _FAR > values[values > 0].min(initial=np.inf):
        label = f"smallest with all digits, {number.smallest_normal:.2g}"
        axes.axhline(number.smallest_normal, color=INK[0], linewidth=1, linestyle=":", label=label)
    for culprit in [culprit for culprit in culprits if culprit.node in peaks.nodes]:
        place = peaks.nodes.index(culprit.node)
        point = (place, values[place])
        axes.plot(*point, "o", color="black", markersize=10, fillstyle="none")
        axes.annotate(culprit.op, point, (-7, 7), textcoords="offset points", ha="right", weight="bold")
    axes.set_xlabel("node, in the order of the graph")
    axes.xaxis.get_major_locator().set_params(integer=True)
    _log_axis(axes, "largest magnitude")
    legend(axes)


@plot(6.4, 3.1)
def error_against_latency(axes: Any, timings: Sequence[Timing]) -> None:
    """Plots a point for each engine that was timed. The best lies at the lower left."""
    for item in timings:
        colour, marker = _PENS[item.role]
        is_ruined = not item.error < _RUINED
        error = _RUINED if is_ruined else max(item.error, _LEAST_ERROR)
        label = f"the fix ({item.label})" if item.role == "fix" else item.label
        label += ": NaN or far off" if is_ruined else ""
        axes.plot(item.latency_ms, error, marker, color=colour, markersize=8, label=label)
    axes.set(xlabel="latency in ms", xlim=(0, 1.1 * max(item.latency_ms for item in timings)))
    _log_axis(axes, "relative error")
    axes.margins(y=0.15)
    legend(axes)


def _log_axis(axes: Any, label: str) -> None:
    axes.set(yscale="log", ylabel=label)
    axes.yaxis.set_major_formatter("{x:g}")
    axes.minorticks_off()
