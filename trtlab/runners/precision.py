"""Holds some of a narrow engine's nodes to FP32, by the means that its builder respects."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

import onnx_ir as ir

from trtlab.graph import walk
from trtlab.graph.retype import retype
from trtlab.runners.contract import BuildOptions


def keeping_in_fp32(model: ir.Model, options: BuildOptions, names: Collection[str]) -> tuple[ir.Model, BuildOptions]:
    """With Casts under strong typing. Under weak typing the graph stays, and the options gain constraints."""
    if options.numerics.typing == "strong":
        return retype(model, "fp32", names), options
    layers = [walk.name_of(node) for node in model.graph if node.name in names]
    return model, replace(options, flags=options.flags.keeping_in_fp32(layers))
