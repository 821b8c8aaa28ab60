"""The part of the explorer that steps through the graph, and shows where each node's result is wrong."""

from __future__ import annotations

from typing import Any

import ipywidgets as widgets
import numpy as np

from trtlab.base.tensors import finite
from trtlab.report import pictures
from trtlab.report.html import number, section
from trtlab.result import Result

PANEL_WIDTH = 300


class LayerStepper(widgets.VBox):
    """A slider over the nodes, with a map of each one's error. The diagnosis measures those on one sample only."""

    def __init__(self, result: Result) -> None:
        self._result, self._maps = result, result.tensors.get((result.focus, "layer-error"), {})
        self._nodes = [item for item in result.node_errors if item.node in self._maps]
        first_wrong = next((index for index, item in enumerate(self._nodes) if item.local > 1), 0)
        self.layer = widgets.IntSlider(description="Layer", max=max(len(self._nodes) - 1, 0), value=first_wrong)
        self.picture = widgets.Image(format="png", width=PANEL_WIDTH).add_class("trtlab-layer")
        self._caption = widgets.HTML()
        super().__init__()
        self.layer.observe(self._redraw, "value")
        self.show_for(result.focus)

    def show_for(self, sample: int) -> None:
        """Shows the maps of that sample, or says why it has none."""
        if self._nodes and sample == self._result.focus:
            self.children = [self.layer, self.picture, self._caption]
            self._redraw()
            return
        reason = "There are no layers to step through. They are measured for a fault on a GPU, or in a kit."
        if self._nodes:
            reason = f"The layers were measured on {self._result.samples[self._result.focus]}. Choose it to see them."
        self.children, self._caption.value = [self._caption], section("note", text=reason).html

    def _redraw(self, change: Any = None) -> None:
        item = self._nodes[self.layer.value]
        ratio = finite(self._maps[item.node].astype(np.float32))
        # After a fault everything is beyond the usual scale, so the scale follows the map.
        top = max(float(ratio.max()), 1.0)
        heat = pictures.share_map(ratio, top)
        self.picture.value = pictures.png(pictures.blend(heat, heat, 1, PANEL_WIDTH), 1)
        words = (
            f"{item.op} {item.node}: its own error is {number(item.local)} times the band of this node alone. "
            f"The map adds what it inherits, and reaches {number(item.total)} times the band of the graph so far."
        )
        ticks = ("0", "error ÷ band", f"{top:,.0f}")
        self._caption.value = section("legend", caption=words, heat=ticks, key=None, width=PANEL_WIDTH).html
