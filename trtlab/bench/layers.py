"""An engine's layers. Only a loaded engine lists them, so without a GPU they come from the builder's log."""

from __future__ import annotations

import re
from contextlib import closing
from dataclasses import replace

from trtlab.result import Layer
from trtlab.targets.build import Build

_LINE = re.compile(r"(?m)^Name: (.*?), LayerType: (\w+), .*?Outputs: \[(.*)TacticName: ([^,]*),.*?Metadata: ?(.*)$")
_NODE = re.compile(r"\[ONNX Layer: (.*?)\](?=[\x1e\x1f]|\[ONNX|\s*$)")
_FORMATS = {"Float": "FP32", "Half": "FP16", "BFloat16": "BF16", "Int8": "INT8"}


def layers_of(build: Build) -> list[Layer]:
    """The layers of that build's engine. Raises EngineFailure if it cannot be built."""
    if build.runner.can_run:
        return build.engine.summary.layers
    with closing(build.runner.build(build.graph, replace(build.options, verbose=True))) as engine:
        return [_layer(*found) for found in _LINE.findall(engine.log)]


def _layer(name: str, kind: str, outputs: str, kernel: str, metadata: str) -> Layer:
    written = next((_FORMATS[word] for word in re.findall(r"Datatype: (\w+)", outputs) if word in _FORMATS), None)
    return Layer(name, kind, list(dict.fromkeys(_NODE.findall(metadata))), kernel or None, written)
