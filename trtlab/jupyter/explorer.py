"""The explorer: widgets that redraw from a result's stored tensors, and never run a model."""

from __future__ import annotations

import functools
from os import PathLike
from typing import Any

import ipywidgets as widgets
import numpy as np
from PIL import Image

from trtlab.base.tensors import finite
from trtlab.errors import InputError
from trtlab.report import figures, pictures, sections
from trtlab.report.html import section
from trtlab.report.view import MaskView, OutputView, view_of, views_of
from trtlab.result import Result
from trtlab.storage import store

_PANEL_WIDTH, _PROBED_CLASSES = 256, 8


def explore(result: Result | str | PathLike[str]) -> Explorer:
    """Takes a result, or the folder that holds one."""
    return Explorer(result if isinstance(result, Result) else store.load(result))


class Explorer(widgets.VBox):
    """Two backends side by side, with where they differ."""

    def __init__(self, result: Result) -> None:
        views = views_of(result)
        if not views:
            raise InputError(f"This result has no outputs to explore. {result.summary}")
        self._result, self._quiet = result, False
        self._view = functools.lru_cache(maxsize=8)(functools.partial(view_of, result))
        stored = sorted(sample for sample, backend in result.tensors if backend == "reference")
        self.sample = widgets.Dropdown(
            description="Sample", options=[(result.samples[i], i) for i in stored], value=result.focus
        )
        self.output = widgets.Dropdown(description="Output", options=[view.output for view in views])
        self.left, self.right = widgets.Dropdown(description="Left"), widgets.Dropdown(description="Right")
        self.label = widgets.Dropdown(description="Class")
        self.plane = widgets.IntSlider(description="Slice")
        self.threshold = widgets.FloatSlider(description="Threshold", step=0.01)
        self.opacity = widgets.FloatSlider(description="Opacity", value=0.55, max=1, step=0.05)
        self.row, self.column = (
            widgets.IntSlider(description="Probe row"),
            widgets.IntSlider(description="Probe column", style={"description_width": "initial"}),
        )
        self.panels = [widgets.Image(format="png").add_class("trtlab-panel") for _ in range(4)]
        self._captions, self.probe = [widgets.HTML() for _ in self.panels], widgets.HTML()
        self._frames = [
            widgets.VBox(pair, layout={"margin": "0 8px 8px 0"})
            for pair in zip(self.panels, self._captions, strict=True)
        ]
        controls = [
            self.sample,
            self.output,
            self.left,
            self.right,
            self.label,
            self.plane,
            self.threshold,
            self.opacity,
        ]
        super().__init__(
            [
                _wrapped(controls),
                _wrapped(self._frames),
                _wrapped([self.row, self.column]),
                self.probe,
                LayerStepper(result),
            ]
        )
        self._choose()
        for control in (self.sample, self.output):
            control.observe(self._choose, "value")
        for control in [*controls[2:], self.row, self.column]:
            control.observe(self.redraw, "value")

    @property
    def view(self) -> OutputView:
        """Of the chosen sample and output."""
        return self._view(self.sample.value, self.output.value)

    def redraw(self, change: Any = None) -> None:
        """For the controls as they now stand."""
        if self._quiet:
            return
        view, plane, left, right, only = (
            self.view,
            self.plane.value,
            self.left.value,
            self.right.value,
            self.label.value,
        )
        heat = view.heat(right, plane, left, only)
        shown: list[tuple[bytes, str, bool]] = []
        if isinstance(view, MaskView):
            photo, (theirs, ours) = (
                view.photo(plane),
                (view.labels(key, plane, self.threshold.value) for key in (left, right)),
            )
            for labels, backend in ((theirs, left), (ours, right)):
                shown.append(
                    (
                        self._panel(photo, pictures.mask_layer(labels, only), self.opacity.value),
                        view.label(backend),
                        False,
                    )
                )
            differing = (
                f"{np.count_nonzero(ours != theirs):,} pixels differ: orange "
                "is added, blue missing, yellow another class"
            )
            shown.append(
                (
                    self._panel(photo.point(lambda v: v // 3), pictures.disagreement_layer(ours, theirs, only), 1),
                    differing,
                    False,
                )
            )
        else:
            shown.append((figures.of_output(view, [left, right]), "", False))
        if min(heat.size) >= 4:
            shown.append((self._panel(heat, heat, 1), "Error ÷ band", True))
        for index, frame in enumerate(self._frames):
            frame.layout.display = None if index < len(shown) else "none"
        for panel, caption, (image, words, is_heat) in zip(self.panels, self._captions, shown, strict=False):
            panel.value, caption.value = image, section("legend", caption=words, heat=is_heat, width=_PANEL_WIDTH).html
        self._probe()

    def _repr_mimebundle_(self, **options: Any) -> dict[str, Any]:
        """With the static pictures, for wherever there is no kernel."""
        return {
            **super()._repr_mimebundle_(**options),
            "text/plain": "trtlab explorer",
            "text/html": sections.overlay(self._result).html,
        }

    def _choose(self, change: Any = None) -> None:
        """Fits the controls to another sample or output."""
        view, self._quiet = self.view, True
        mask = view.task if isinstance(view, MaskView) else None
        for control, default in ((self.left, "reference"), (self.right, view.suspect)):
            chosen = control.value if control.value in view.arrays else default
            control.options = [(view.label(backend), backend) for backend in view.arrays]
            control.value = chosen
        channels = mask.planes(view.expected).shape[1] if mask else 0
        holds_labels, threshold = (mask.holds_labels, mask.threshold) if mask else (False, 0.0)
        classes = int(view.expected.max()) + 1 if holds_labels else max(channels, 2)
        self.label.options = [("all", None), *((str(label), label) for label in range(classes))]
        self.label.index = 0
        self.plane.max = view.plane_count - 1
        self.plane.value = view.worst_planes(self.right.value)[0]
        reach = float(finite(np.abs(view.expected.astype(np.float32))).max())
        self.threshold.min, self.threshold.max = (0, 1) if threshold else (-reach, reach)
        self.threshold.value = threshold
        ratio = view.ratio(self.right.value)
        ratio = ratio.reshape(-1, *ratio.shape[-2:])[self.plane.value]
        self.row.max, self.column.max = (size - 1 for size in ratio.shape)
        self.row.value, self.column.value = map(int, np.unravel_index(ratio.argmax(), ratio.shape))
        useful = {self.label: bool(mask), self.opacity: bool(mask), self.plane: view.plane_count > 1}
        for control, applies in {**useful, self.threshold: channels == 1 and not holds_labels}.items():
            control.layout.display = None if applies else "none"
        self._quiet = False
        self.redraw()

    def _panel(self, under: Image.Image, layer: Image.Image, opacity: float) -> bytes:
        image = pictures.blend(under, layer, opacity, _PANEL_WIDTH)
        return pictures.png(
            pictures.marked(
                image, (self.column.value + 0.5) / (self.column.max + 1), (self.row.value + 0.5) / (self.row.max + 1)
            ),
            1,
        )

    def _probe(self) -> None:
        view, place = self.view, (self.plane.value, self.row.value, self.column.value)
        values = {backend: view.values_at(backend, *place).astype(np.float64) for backend in view.arrays}
        best = np.sort(np.argsort(-values["reference"])[:_PROBED_CLASSES])
        columns = [f"class {label}" for label in best] if len(best) > 1 else ["value"]
        rows = {view.label(backend): row[best].tolist() for backend, row in values.items()}
        self.probe.value = section(
            "probe", title=f"At row {place[1]}, column {place[2]}", columns=columns, rows=rows
        ).html


class LayerStepper(widgets.VBox):
    """Each node's error map against its band, where a diagnosis has measured them."""

    def __init__(self, result: Result) -> None:
        self._maps = result.tensors.get((result.focus, "layer-error"), {})
        self._nodes = [item for item in result.node_errors if item.node in self._maps]
        if not self._nodes:
            super().__init__(
                [
                    widgets.Label(
                        "There are no layers to step through: they are measured only where a live engine is wrong."
                    )
                ]
            )
            return
        first_wrong = next((index for index, item in enumerate(self._nodes) if item.local > 1), 0)
        self.layer = widgets.IntSlider(description="Layer", max=len(self._nodes) - 1, value=first_wrong)
        self.picture, self._caption = widgets.Image(format="png", width=_PANEL_WIDTH), widgets.HTML()
        super().__init__([self.layer, self.picture, self._caption])
        self.layer.observe(self._redraw, "value")
        self._redraw()

    def _redraw(self, change: Any = None) -> None:
        item = self._nodes[self.layer.value]
        heat = pictures.heat_map(self._maps[item.node])
        self.picture.value = pictures.png(pictures.blend(heat, heat, 1, _PANEL_WIDTH), 1)
        words = (
            f"{item.op} {item.node}: its own error is {item.local:.3g} times "
            f"the band, and {item.total:.3g} with what it inherits."
        )
        self._caption.value = section("legend", caption=words, heat=True, width=_PANEL_WIDTH).html


def _wrapped(children: list[widgets.Widget]) -> widgets.Box:
    return widgets.Box(children, layout={"flex_flow": "row wrap", "align_items": "flex-start"})
