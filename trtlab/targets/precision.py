"""Holds some of a narrow engine's nodes to a wider format, by the means that its builder respects."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

import onnx_ir as ir

from trtlab.graph import walk
from trtlab.graph.retype import retype
from trtlab.targets.runner import BuildOptions


def keeping_in_fp32(model: ir.Model, options: BuildOptions, names: Collection[str]) -> tuple[ir.Model, BuildOptions]:
    """Returns the graph and the options that keep the named nodes in FP32.

    Under strong typing the graph gains Casts. Under weak typing the options gain precision constraints.
    """
    if options.numerics.typing == "strong":
        return retype(model, "fp32", names), options
    wide = {node for node in model.graph if node.name in names}
    # A Cast is a layer like any other there, and the builder may narrow what it reads.
    wide.update(reader for node in list(wide) for reader in node.successors() if _is_cast_to_fp32(reader))
    layers = [walk.name_of(node) for node in model.graph if node in wide]
    return model, replace(options, flags=options.flags.keeping_in_fp32(layers))


def keeping_out_of_int8(model: ir.Model, options: BuildOptions, names: Collection[str]) -> BuildOptions:
    """Returns options that keep a calibrated engine's named layers, and their operands, in its float format."""
    nodes = [node for node in model.graph if node.name in names]
    data = walk.data_dependent(model.graph)
    before = [value.producer() for node in nodes for value in walk.reads(node) if value.name in data]
    precisions = {walk.name_of(node): options.numerics.format for node in nodes}
    types = {walk.name_of(node): options.numerics.format for node in [*filter(None, before), *nodes]}
    flags = options.flags
    flags = replace(
        flags,
        precision_constraints=flags.precision_constraints or "obey",  # the user's own may be more than it can obey
        layer_precisions=flags.layer_precisions | precisions,
        layer_output_types=flags.layer_output_types | types,
    )
    return replace(options, flags=flags)


def _is_cast_to_fp32(node: ir.Node) -> bool:
    return node.op_type == "Cast" and node.outputs[0].dtype == ir.DataType.FLOAT
