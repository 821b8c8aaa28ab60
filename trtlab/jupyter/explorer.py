"""The explorer: widgets that redraw from a result's stored tensors, and never run a model."""

from __future__ import annotations

import functools
import itertools
import math
from os import PathLike
from typing import Any

import ipywidgets as widgets
import numpy as np

from trtlab.errors import InputError
from trtlab.jupyter.layer_stepper import PANEL_WIDTH, LayerStepper
from trtlab.jupyter.panels import Choices, Painter
from trtlab.report import sections, strips
from trtlab.report.html import section
from trtlab.report.view import BoxView, MaskView, OutputView, PictureView, view_of, views_of
from trtlab.result import Result
from trtlab.storage import store

_PROBED_CLASSES, _PANELS, _MOST_ZOOM = 8, 5, 32
# Classes are offered where a box of theirs scores this much.
_FAINT = 0.05
# Stands for every class. A list whose value is None shows as blank.
_ALL = -1


def explore(result: Result | str | PathLike[str]) -> Explorer:
    """Returns widgets for looking through a result, or through the one that a folder holds."""
    return Explorer(result if isinstance(result, Result) else store.load(result))


class Explorer(widgets.VBox):
    """Two backends side by side, with where they differ."""

    def __init__(self, result: Result) -> None:
        views = views_of(result)
        if not views:
            raise InputError(f"This result has no outputs to explore. {result.summary}")
        self._result, self._is_adjusting = result, False
        self._view = functools.lru_cache(maxsize=8)(functools.partial(view_of, result))
        self._painter = Painter()
        stored = sorted(sample for sample, backend in result.tensors if backend == "reference")
        self.sample = widgets.Dropdown(
            description="Sample",
            options=[(result.samples[index], index) for index in stored],
            value=self._opening_sample(stored, views[0].output),
        )
        self.output = widgets.Dropdown(description="Output", options=[(view.title, view.output) for view in views])
        self.left, self.right = widgets.Dropdown(description="Left"), widgets.Dropdown(description="Right")
        self.label = widgets.Dropdown(description="Class")
        self.plane = widgets.IntSlider(description="Slice")
        # Always a probability, also for logits.
        self.threshold = widgets.FloatSlider(description="Threshold", max=1, step=0.01)
        self.opacity = widgets.FloatSlider(description="Opacity", value=0.55, max=1, step=0.05)
        self.zoom = widgets.IntSlider(description="Zoom", min=1, max=_MOST_ZOOM)
        self.wipe = widgets.FloatSlider(description="Wipe", value=0.5, max=1, step=0.01)
        self.row, self.column = (
            widgets.IntSlider(description=f"Probe {axis}", style={"description_width": "initial"})
            for axis in ("row", "column")
        )
        self.panels = [widgets.Image(format="png").add_class("trtlab-panel") for _ in range(_PANELS)]
        self._captions, self.probe, self.boxes = [widgets.HTML() for _ in self.panels], widgets.HTML(), widgets.HTML()
        self._frames = [
            widgets.VBox(pair, layout={"margin": "0 8px 8px 0", "align_items": "flex-start"})
            for pair in zip(self.panels, self._captions, strict=True)
        ]
        self.layers = LayerStepper(result)
        tuning = [self.left, self.right, self.label, self.plane, self.threshold, self.opacity]
        looking = [self.zoom, self.wipe, self.row, self.column]
        rows = [[self.sample, self.output, *tuning], self._frames, looking]
        super().__init__([*map(_wrapped, rows), self.boxes, self.probe, self.layers])
        self._choose()
        for control in (self.sample, self.output):
            control.observe(self._choose, "value")
        for control in [*tuning, *looking]:
            control.observe(self.redraw, "value")

    @property
    def view(self) -> OutputView:
        """The chosen output of the chosen sample."""
        return self._view(self.sample.value, self.output.value)

    def redraw(self, change: Any = None) -> None:
        """Draws the panels again from the controls' present values."""
        if self._is_adjusting:
            return
        view, chosen = self.view, self._choices()
        if isinstance(view, BoxView):
            found = strips.boxes(view, chosen.plane, list(chosen.sides), True, chosen.threshold, chosen.only)
            self.boxes.value, self.probe.value, shown = section("boxes", shown=found).html, "", []
        else:
            self.boxes.value, self.probe.value, shown = "", self._probed(), self._painter.panels(view, chosen)
        for index, frame in enumerate(self._frames):
            frame.layout.display = None if index < len(shown) else "none"
        for widget, caption, panel in zip(self.panels, self._captions, shown, strict=False):
            legend = section("legend", caption=panel.caption, heat=panel.ticks, key=panel.key, width=PANEL_WIDTH)
            widget.value, caption.value = panel.png, legend.html

    def _repr_mimebundle_(self, **options: Any) -> dict[str, Any]:
        """Adds the page's own pictures, for wherever there is no kernel."""
        return {
            **super()._repr_mimebundle_(**options),
            "text/plain": "trtlab explorer",
            "text/html": sections.overlay(self._result)._repr_html_(),
        }

    def _choices(self) -> Choices:
        return Choices(
            sides=(self.left.value, self.right.value),
            plane=self.plane.value,
            only=None if self.label.value == _ALL else self.label.value,
            threshold=self.threshold.value if self.threshold.value != self._usual_threshold else None,
            opacity=self.opacity.value,
            zoom=self.zoom.value,
            wipe=self.wipe.value,
            probe=(self.row.value, self.column.value),
        )

    def _opening_sample(self, stored: list[int], output: str) -> int:
        """Returns the sample that the verdict rests on or, if nothing changes in it, the one where most does."""

        def changes(sample: int) -> int:
            view = self._view(sample, output)
            wrong, right = (self._result.tensors[sample, backend] for backend in (view.wrong, view.right))
            return view.task.changes(wrong, right)["changed"]

        focus = self._result.focus
        return focus if changes(focus) else max([focus, *stored], key=changes)

    def _choose(self, change: Any = None) -> None:
        """Fits the controls to another sample or output. Another sample keeps the class and the threshold."""
        view, self._is_adjusting = self.view, True
        for control, default in ((self.left, view.right), (self.right, view.wrong)):
            _offer(control, [(view.label(backend), backend) for backend in view.backends], default)
        _offer(self.label, [("all", _ALL), *((view.class_name(label), label) for label in self._classes())], _ALL)
        if change is None or change["owner"] is self.output:
            self.label.index = 0
            lowest, self._usual_threshold = self._thresholds(view)
            _place(self.threshold, lowest, 1, self._usual_threshold)
        _place(self.plane, 0, view.plane_count - 1, view.worst_planes(view.suspect)[0])
        if not isinstance(view, BoxView):
            self._look_at_the_worst(view)
        self._hide_unused_controls(view)
        self.layers.show_for(self.sample.value)
        self._is_adjusting = False
        self.redraw()

    def _thresholds(self, view: OutputView) -> tuple[float, float]:
        """Returns the threshold below which nothing changes, and the one that the verdict used, as probabilities."""
        if isinstance(view, BoxView):
            views = [self._view(sample, view.output) for _, sample in self.sample.options]
            scores = [
                float(score)
                for other in views
                if isinstance(other, BoxView)
                for place in itertools.product(other.backends, range(other.plane_count))
                for score in other.boxes(*place, 0).scores
            ]
            lowest = math.floor(100 * min([1, *scores])) / 100 if scores else 0.0
            if view.is_processed and "threshold" not in self._result.case:
                return lowest, lowest
            return min(lowest, view.task.threshold), view.task.threshold
        if not isinstance(view, MaskView):
            return 0.0, 0.0
        if view.task.channels == 1:
            return 0.0, view.task.probability
        # The best class always has at least an even share. Of two classes, the object's is cut directly.
        even = math.floor(100 / view.task.channels) / 100
        return 0.0 if view.task.channels == 2 else even, max(view.task.probability, even)

    def _look_at_the_worst(self, view: OutputView) -> None:
        ratio = view.ratio(view.wrong, view.right).reshape(-1, *view.size)[self.plane.value]
        self.zoom.value = 1
        if isinstance(view, PictureView) and (regions := view.regions(self.plane.value, 1)):
            region, changed = regions[0], view.changed(view.wrong, self.plane.value, view.right)
            self.zoom.value = min(view.size[0] // region.height, view.size[1] // region.width)
            inside = np.s_[region.top : region.top + region.height, region.left : region.left + region.width]
            whole, ratio = ratio, np.full(view.size, -1.0)
            ratio[inside] = np.where(changed[inside], whole[inside], -1)
        worst = np.unravel_index(ratio.argmax(), view.size)
        for slider, size, index in zip((self.row, self.column), view.size, worst, strict=True):
            _place(slider, 0, size - 1, int(index))

    def _hide_unused_controls(self, view: OutputView) -> None:
        is_mask, is_boxes = isinstance(view, MaskView), isinstance(view, BoxView)
        useful = {
            self.label: is_mask or is_boxes,
            self.opacity: is_mask,
            self.plane: view.plane_count > 1,
            self.threshold: is_boxes or (isinstance(view, MaskView) and not view.task.holds_labels),
            self.zoom: isinstance(view, PictureView),
            self.wipe: isinstance(view, PictureView),
            self.row: not is_boxes,
            self.column: not is_boxes,
        }
        for control, applies in useful.items():
            control.layout.display = None if applies else "none"

    def _classes(self) -> list[int]:
        """Returns all classes that the model has or, where its outputs do not tell, those that occur."""
        view = self.view
        if isinstance(view, BoxView):
            planes = itertools.product(view.backends, range(view.plane_count))
            found = {int(label) for place in planes for label in view.boxes(*place, _FAINT).labels}
            return sorted(found | ({self.label.value} - {None, _ALL}))
        return list(range(view.task.classes or int(view.expected.max()) + 1)) if isinstance(view, MaskView) else []

    def _probed(self) -> str:
        view, place = self.view, (self.plane.value, self.row.value, self.column.value)
        values = {backend: view.values_at(backend, *place).astype(np.float64) for backend in view.arrays}
        best = np.sort(np.argsort(-values[view.right])[:_PROBED_CLASSES])
        columns = list(map(view.class_name, best)) if len(best) > 1 else ["value"]
        rows = {view.label(backend): row[best].tolist() for backend, row in values.items()}
        return section("probe", title=f"At row {place[1]}, column {place[2]}", columns=columns, rows=rows).html


def _offer(control: widgets.Dropdown, options: list[tuple[str, Any]], default: Any) -> None:
    """Keeps the choice if it is still on offer. A browser forgets it when it is sent options, even the same ones."""
    values = [value for _, value in options]
    chosen = control.value if control.value in values else default
    if list(control.options) != options:
        control.options = options
    control.index = values.index(chosen)
    control.send_state("index")


def _place(slider: widgets.IntSlider | widgets.FloatSlider, low: float, high: float, value: float) -> None:
    """Sets the range and the value in one message, lest the browser answer the new range with a value of its own."""
    with slider.hold_sync():
        slider.min, slider.max, slider.value = low, high, value


def _wrapped(children: list[widgets.Widget]) -> widgets.Box:
    return widgets.Box(children, layout={"flex_flow": "row wrap", "align_items": "flex-start"})
