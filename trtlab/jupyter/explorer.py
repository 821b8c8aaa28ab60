"""The explorer: widgets that redraw from a result's stored tensors, and never run a model."""

from __future__ import annotations

import functools
import itertools
from os import PathLike
from typing import Any

import ipywidgets as widgets
import numpy as np
from PIL import Image

from trtlab.errors import InputError
from trtlab.jupyter.layer_stepper import PANEL_WIDTH, LayerStepper
from trtlab.report import figures, pictures, sections, strips
from trtlab.report.html import section
from trtlab.report.view import BoxView, MaskView, OutputView, view_of, views_of
from trtlab.result import Result
from trtlab.storage import store

_PROBED_CLASSES = 8
_HEAT = "Error ÷ band"
# Classes are offered where a box of theirs scores this much.
_FAINT = 0.05


def explore(result: Result | str | PathLike[str]) -> Explorer:
    """Widgets for looking through a result, or through the one that a folder holds."""
    return Explorer(result if isinstance(result, Result) else store.load(result))


class Explorer(widgets.VBox):
    """Two backends side by side, with where they differ."""

    def __init__(self, result: Result) -> None:
        views = views_of(result)
        if not views:
            raise InputError(f"This result has no outputs to explore. {result.summary}")
        self._result, self._is_adjusting = result, False
        self._view = functools.lru_cache(maxsize=8)(functools.partial(view_of, result))
        # These are slow to draw, and most controls leave them as they are.
        self._photo, self._heat = (functools.lru_cache(maxsize=8)(draw) for draw in (MaskView.photo, OutputView.heat))
        stored = sorted(sample for sample, backend in result.tensors if backend == "reference")
        self.sample = widgets.Dropdown(
            description="Sample", options=[(result.samples[i], i) for i in stored], value=result.focus
        )
        self.output = widgets.Dropdown(description="Output", options=[(view.title, view.output) for view in views])
        self.left, self.right = widgets.Dropdown(description="Left"), widgets.Dropdown(description="Right")
        self.label = widgets.Dropdown(description="Class")
        self.plane = widgets.IntSlider(description="Slice")
        # Always a probability, also for logits. A browser answers a new range with a value of its own.
        self.threshold = widgets.FloatSlider(description="Threshold", max=1, step=0.01)
        self.opacity = widgets.FloatSlider(description="Opacity", value=0.55, max=1, step=0.05)
        self.row, self.column = (
            widgets.IntSlider(description=f"Probe {axis}", style={"description_width": "initial"})
            for axis in ("row", "column")
        )
        self.panels = [widgets.Image(format="png").add_class("trtlab-panel") for _ in range(4)]
        self._captions, self.probe, self.boxes = [widgets.HTML() for _ in self.panels], widgets.HTML(), widgets.HTML()
        self._frames = [
            widgets.VBox(pair, layout={"margin": "0 8px 8px 0"})
            for pair in zip(self.panels, self._captions, strict=True)
        ]
        self.layers = LayerStepper(result)
        tuning = [self.left, self.right, self.label, self.plane, self.threshold, self.opacity]
        rows = [[self.sample, self.output, *tuning], self._frames, [self.row, self.column]]
        super().__init__([*map(_wrapped, rows), self.boxes, self.probe, self.layers])
        self._choose()
        for control in (self.sample, self.output):
            control.observe(self._choose, "value")
        for control in [*tuning, self.row, self.column]:
            control.observe(self.redraw, "value")

    @property
    def view(self) -> OutputView:
        """The chosen output of the chosen sample."""
        return self._view(self.sample.value, self.output.value)

    def redraw(self, change: Any = None) -> None:
        """Draws the panels again from the controls' present values."""
        if self._is_adjusting:
            return
        view, plane, sides = self.view, self.plane.value, [self.left.value, self.right.value]
        if isinstance(view, BoxView):
            found = strips.boxes(view, plane, sides, True, self.threshold.value, self.label.value)
            self.boxes.value, self.probe.value, shown = section("boxes", shown=found).html, "", []
        else:
            shown = self._masks(view) if isinstance(view, MaskView) else [(figures.of_output(view, sides), "")]
            heat = self._heat(view, sides[1], plane, sides[0], self.label.value)
            shown += [(self._panel(heat, heat, 1), _HEAT)] if min(heat.size) >= 4 and not view.is_processed else []
            self.boxes.value, self.probe.value = "", self._probed()
        for index, frame in enumerate(self._frames):
            frame.layout.display = None if index < len(shown) else "none"
        for panel, caption, (image, words) in zip(self.panels, self._captions, shown, strict=False):
            legend = section("legend", caption=words, heat=words == _HEAT, width=PANEL_WIDTH)
            panel.value, caption.value = image, legend.html

    def _repr_mimebundle_(self, **options: Any) -> dict[str, Any]:
        """With the static pictures, for wherever there is no kernel."""
        return {
            **super()._repr_mimebundle_(**options),
            "text/plain": "trtlab explorer",
            "text/html": sections.overlay(self._result)._repr_html_(),
        }

    def _choose(self, change: Any = None) -> None:
        """Fits the controls to another sample or output. Another sample keeps the class and the threshold."""
        view, self._is_adjusting = self.view, True
        for control, default in ((self.left, "reference"), (self.right, view.suspect)):
            _offer(control, [(view.label(backend), backend) for backend in view.backends], default)
        _offer(self.label, [("all", None), *((view.class_name(label), label) for label in self._classes())], None)
        if change is None or change["owner"] is self.output:
            self.label.index, self.threshold.value = 0, _usual_threshold(view)
        _place(self.plane, view.plane_count, view.worst_planes(self.right.value)[0])
        if not isinstance(view, BoxView):
            self._probe_the_worst(view)
        self._hide_unused_controls(view)
        self.layers.show_for(self.sample.value)
        self._is_adjusting = False
        self.redraw()

    def _probe_the_worst(self, view: OutputView) -> None:
        ratio = view.ratio(self.right.value)
        ratio = ratio.reshape(-1, *ratio.shape[-2:])[self.plane.value]
        worst = np.unravel_index(ratio.argmax(), ratio.shape)
        for slider, size, index in zip((self.row, self.column), ratio.shape, worst, strict=True):
            _place(slider, size, int(index))

    def _hide_unused_controls(self, view: OutputView) -> None:
        is_mask, is_boxes = isinstance(view, MaskView), isinstance(view, BoxView)
        useful = {
            self.label: is_mask or is_boxes,
            self.opacity: is_mask,
            self.plane: view.plane_count > 1,
            self.threshold: is_boxes or (isinstance(view, MaskView) and not view.task.holds_labels),
            self.row: not is_boxes,
            self.column: not is_boxes,
        }
        for control, applies in useful.items():
            control.layout.display = None if applies else "none"

    def _classes(self) -> list[int]:
        """All that the model has or, where its outputs do not tell, those that occur."""
        view = self.view
        if isinstance(view, BoxView):
            planes = itertools.product(view.backends, range(view.plane_count))
            found = {int(label) for place in planes for label in view.boxes(*place, _FAINT).labels}
            return sorted(found | ({self.label.value} - {None}))
        return list(range(view.task.classes or int(view.expected.max()) + 1)) if isinstance(view, MaskView) else []

    def _masks(self, view: MaskView) -> list[tuple[bytes, str]]:
        plane, only, sides = self.plane.value, self.label.value, (self.left.value, self.right.value)
        photo, threshold = self._photo(view, plane), view.task.cut_at(self.threshold.value)
        theirs, ours = (view.labels(backend, plane, threshold) for backend in sides)
        shown = [
            (self._panel(photo, pictures.mask_layer(labels, only), self.opacity.value), view.label(backend))
            for labels, backend in zip((theirs, ours), sides, strict=True)
        ]
        count = np.count_nonzero(ours != theirs if only is None else (ours == only) != (theirs == only))
        which = "" if only is None else f" in {view.class_name(only)}"
        words = f"{count:,} pixels differ{which}: orange is added, blue missing, yellow another class"
        layer = pictures.disagreement_layer(ours, theirs, only)
        return [*shown, (self._panel(photo.point(lambda value: value // 3), layer, 1), words)]

    def _panel(self, under: Image.Image, layer: Image.Image, opacity: float) -> bytes:
        x, y = ((slider.value + 0.5) / (slider.max + 1) for slider in (self.column, self.row))
        return pictures.png(pictures.marked(pictures.blend(under, layer, opacity, PANEL_WIDTH), x, y), 1)

    def _probed(self) -> str:
        view, place = self.view, (self.plane.value, self.row.value, self.column.value)
        values = {backend: view.values_at(backend, *place).astype(np.float64) for backend in view.arrays}
        best = np.sort(np.argsort(-values["reference"])[:_PROBED_CLASSES])
        columns = list(map(view.class_name, best)) if len(best) > 1 else ["value"]
        rows = {view.label(backend): row[best].tolist() for backend, row in values.items()}
        return section("probe", title=f"At row {place[1]}, column {place[2]}", columns=columns, rows=rows).html


def _usual_threshold(view: OutputView) -> float:
    """The threshold that the verdict used, as a probability."""
    if isinstance(view, MaskView):
        return view.task.probability
    return view.task.threshold if isinstance(view, BoxView) else 0.0


def _offer(control: widgets.Dropdown, options: list[tuple[str, Any]], default: Any) -> None:
    """Keeps the choice if it is still on offer. A browser forgets it when it is sent options, even the same ones."""
    values = [value for _, value in options]
    chosen = control.value if control.value in values else default
    if list(control.options) != options:
        control.options = options
    control.index = values.index(chosen)
    control.send_state("index")


def _place(slider: widgets.IntSlider, size: int, value: int) -> None:
    """In one message, lest the browser answer the new range with a value of its own."""
    with slider.hold_sync():
        slider.max, slider.value = size - 1, value


def _wrapped(children: list[widgets.Widget]) -> widgets.Box:
    return widgets.Box(children, layout={"flex_flow": "row wrap", "align_items": "flex-start"})
