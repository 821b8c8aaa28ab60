"""An engine's layers. Only a loaded engine lists them, so without a GPU they come from the builder's log."""

from __future__ import annotations

import re
from contextlib import closing
from dataclasses import replace

from trtlab.base.number_formats import from_inspector
from trtlab.result import Layer
from trtlab.targets.build import Build

_LINE = re.compile(r"(?m)^Name: (.*?), LayerType: (\w+), .*?Outputs: \[(.*)TacticName: ([^,]*),.*?Metadata: ?(.*)$")
_NODE = re.compile(r"\[ONNX Layer: (.*?)\](?=[\x1e\x1f]|\[ONNX|\s*$)")


def layers_of(build: Build) -> list[Layer]:
    """Returns the layers of that build's engine. Raises EngineFailure if it cannot be built."""
    if build.runner.can_run:
        return build.engine.summary.layers
    with closing(build.runner.build(build.graph, replace(build.options, verbose=True))) as engine:
        return [_layer(*found) for found in _LINE.findall(engine.log)]


def _layer(name: str, kind: str, outputs: str, kernel: str, metadata: str) -> Layer:
    written = next((row.label for row in map(from_inspector, re.findall(r"Datatype: (\w+)", outputs)) if row), None)
    return Layer(name, kind, list(dict.fromkeys(_NODE.findall(metadata))), kernel or None, written)
