"""Plots. Each function returns a Plot, and leaves pyplot's global state alone."""

from __future__ import annotations

import io
import itertools
import textwrap
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import wraps
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogFormatter, LogFormatterMathtext, MaxNLocator

from trtlab.base.tensors import cast, finite
from trtlab.report import pictures
from trtlab.report.view import OutputView
from trtlab.result import NodeError
from trtlab.tasks.keypoints import Keypoints, position_columns
from trtlab.tasks.scores import Scores

_STYLE = {
    "text.parse_math": False,  # names from a model may hold dollar signs
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "figure.facecolor": "white",
}
INK = ("#000000", "#D55E00", "#0072B2", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
_MARKERS, _HATCHES = "ox+s^vD", ("", "//", "..")
_MOST_POINTS, _TOP_CLASSES = 4000, 6
_LOWEST, _HIGHEST = 1e-3, 1e6
_CHARACTERS_PER_INCH = 14
NARROW_WIDTH = 3.7


@dataclass(frozen=True)
class Plot:
    """A plot that is drawn when it is needed, at the width of a page or of a phone. Sizes are in inches."""

    draw: Callable[[Figure], None]
    size: tuple[float, float]
    narrow_height: float
    # A dark page inverts a plot's colours, which a photograph would not survive.
    has_photo: bool = False

    @property
    def wide(self) -> bytes:
        """The plot as a PNG file."""
        return self._png(self.size, 110)

    @property
    def narrow(self) -> bytes:
        """The plot laid out again for a narrow screen, with letters of the same size."""
        return self._png((NARROW_WIDTH, self.narrow_height), 160)

    def _png(self, size: tuple[float, float], dpi: int) -> bytes:
        buffer = io.BytesIO()
        with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
            warnings.simplefilter("ignore")
            figure = Figure(size, dpi=dpi, layout="constrained")
            self.draw(figure)
            for axes in figure.axes:
                _plain_log_ticks(axes.yaxis)
            figure.savefig(buffer, format="png", metadata={"Software": None})
        return buffer.getvalue()


def _plain_log_ticks(axis: Axis) -> None:
    """matplotlib writes a logarithmic axis's numbers as mathematics, which is turned off here."""
    if isinstance(axis.get_major_formatter(), LogFormatterMathtext):
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        axis.set_minor_formatter(LogFormatter())


def plot(width: float, height: float, has_photo: bool = False) -> Callable[[Callable[..., None]], Callable[..., Plot]]:
    """Turns a function that draws on axes into one that returns a Plot of that size in inches."""

    def decorate(draw: Callable[..., None]) -> Callable[..., Plot]:
        @wraps(draw)
        def prepare(*arguments: Any) -> Plot:
            return Plot(lambda figure: draw(figure.add_subplot(), *arguments), (width, height), 3.4, has_photo)

        return prepare

    return decorate


@plot(8.4, 2.9)
def error_along_graph(axes: Any, errors: Sequence[NodeError], culprits: set[str]) -> None:
    """Plots each node's own and inherited error, and rings the culprits."""
    total, local = (np.clip([getattr(item, side) for item in errors], _LOWEST, _HIGHEST) for side in ("total", "local"))
    axes.plot(total, color=INK[2], linewidth=1.2, label="with what it inherits")
    axes.plot(local, "o", color=INK[1], markersize=3, label="the node's own")
    for index in [index for index, item in enumerate(errors) if item.node in culprits][:4]:
        axes.plot(index, local[index], "o", color="black", markersize=10, fillstyle="none")
        side = "right" if index > len(errors) / 2 else "left"
        offset = (-9 if side == "right" else 9, 5)
        axes.annotate(
            errors[index].op, (index, local[index]), offset, textcoords="offset points", ha=side, weight="bold"
        )
    _band_axis(axes)
    axes.xaxis.get_major_locator().set_params(integer=True)
    axes.set_xlabel("node, in the order of the graph")
    legend(axes)


@plot(8.4, 2.9)
def over_samples(axes: Any, series: Mapping[str, Sequence[float]], scores: bool = False) -> None:
    """Plots a curve for each backend: its error over the band or, with `scores`, its top score."""
    for (label, values), (colour, marker) in zip(series.items(), _pens(), strict=False):
        shown = values if scores else np.clip(values, _LOWEST, _HIGHEST)
        axes.plot(
            shown, marker=marker if len(values) <= 40 else "", color=colour, linewidth=1, fillstyle="none", label=label
        )
    if scores:
        axes.set_ylabel("the reference's\ntop score")
    else:
        _band_axis(axes)
    axes.set_xlabel("sample")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    legend(axes)


@plot(6.4, 4.2, has_photo=True)
def keypoints(axes: Any, view: OutputView, backends: Sequence[str]) -> None:
    """Plots the points over the input, with a line from each to where it moved."""
    rows = {
        key: cast(view.arrays[key], np.float64).reshape(-1, view.expected.shape[-1])[:_MOST_POINTS] for key in backends
    }
    right, *others = rows.values()
    columns = position_columns(right)
    feeds = view.result.tensors.get((view.sample, "input"), {})
    if (image := pictures.image_in(feeds)) is not None:
        source = next(array for array in feeds.values() if array.ndim in (4, 5))
        height, width = source.shape[-3:-1] if source.shape[-1] <= 4 else source.shape[-2:]
        normalised = np.nanmax(np.abs(right[:, columns])) <= 1.5
        axes.imshow(
            np.asarray(image),
            extent=(0, 1, 1, 0) if normalised else (-0.5, width - 0.5, height - 0.5, -0.5),
            alpha=0.45,
        )
    for (key, points), (colour, marker) in zip(rows.items(), _pens(), strict=False):
        axes.plot(*points[:, columns].T, marker, color=colour, fillstyle="none", markersize=6, label=view.label(key))
    moved = others[0] if others else right
    for start, end in zip(right[:, columns], moved[:, columns], strict=False):
        if not np.allclose(start, end, rtol=1e-2):
            axes.plot(*zip(start, end, strict=True), color=INK[1], linewidth=0.6)
    for label, point in enumerate(right[: len(view.class_names), columns]):
        axes.annotate(view.class_name(label), point, (4, 4), textcoords="offset points", fontsize=7)
    axes.set(xlabel=f"column {columns[0]}, taken as x", ylabel=f"column {columns[1]}, taken as y")
    legend(axes)


@plot(8.4, 2.9)
def class_scores(axes: Any, view: OutputView, backends: Sequence[str]) -> None:
    """Plots the best classes of the row with the largest error."""
    width = view.task.width if isinstance(view.task, Scores) else view.expected.shape[-1]
    row = int(view.ratio(view.suspect).reshape(-1, width).max(1).argmax())
    scores = {key: finite(cast(view.arrays[key], np.float32).reshape(-1, width)[row]) for key in backends}
    best = [*np.argsort(-next(iter(scores.values())))[:_TOP_CLASSES], *(values.argmax() for values in scores.values())]
    classes, step = list(dict.fromkeys(map(int, best))), 0.8 / len(scores)
    for index, (key, values) in enumerate(scores.items()):
        hatch = _HATCHES[index % len(_HATCHES)]
        places = np.arange(len(classes)) + (index + 0.5) * step - 0.4
        axes.bar(places, values[classes], step, color=pictures.colour_of(index + 1), hatch=hatch, label=view.label(key))
    axes.set_xticks(range(len(classes)), [view.class_name(item)[:24] for item in classes])
    if axes.figure.get_figwidth() == NARROW_WIDTH:
        axes.tick_params("x", labelrotation=90)
    axes.set_ylabel(f"score in row {row}")
    legend(axes)


@plot(8.4, 2.9)
def error_by_value(axes: Any, view: OutputView, backends: Sequence[str]) -> None:
    """Plots each element's error against its right value."""
    for key, (colour, marker) in zip(backends[1:], itertools.islice(_pens(), 1, None), strict=False):
        ratio = view.ratio(key, backends[0]).reshape(-1)
        shown = np.append(np.arange(0, ratio.size, ratio.size // _MOST_POINTS + 1), ratio.argmax())
        values = cast(view.arrays[backends[0]].reshape(-1)[shown], np.float64)
        errors = np.clip(ratio[shown], _LOWEST, _HIGHEST)
        axes.plot(values, errors, marker, color=colour, markersize=3, alpha=0.6, label=view.label(key))
    _band_axis(axes)
    axes.set_xlabel("the right value")
    legend(axes)


def of_output(view: OutputView, backends: Sequence[str]) -> Plot:
    """Returns the plot that suits the output's task. The other backends are compared with the first."""
    drawings: dict[type, Callable[..., Plot]] = {Keypoints: keypoints, Scores: class_scores}
    return drawings.get(type(view.task), error_by_value)(view, backends)


def _pens() -> Iterator[tuple[str, str]]:
    return itertools.cycle(zip(INK, _MARKERS, strict=True))


def _band_axis(axes: Any) -> None:
    axes.set_yscale("log")
    axes.set_ylim(_LOWEST / 2, max(5, axes.get_ylim()[1] * 3))
    axes.axhspan(_LOWEST / 2, 1, color="#e8eef2", zorder=0, label="inside the band")
    axes.minorticks_off()  # drawing them takes longer than all the rest
    axes.set_ylabel("error ÷ band")


def legend(axes: Any) -> None:
    """Puts the legend above the plot, in as many columns as fit."""
    handles, labels = axes.get_legend_handles_labels()
    room, marker = int(axes.figure.get_figwidth() * _CHARACTERS_PER_INCH), 7
    columns = room // (max(map(len, labels), default=0) + marker)
    wrapped = [textwrap.fill(label, room - marker) for label in labels]
    axes.figure.legend(handles, wrapped, loc="outside upper left", ncols=int(np.clip(columns, 1, 3)))
