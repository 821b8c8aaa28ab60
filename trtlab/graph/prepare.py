"""Brings a graph into the form that the rest of trtlab relies on, without changing what it computes."""

from __future__ import annotations

import logging

import onnx_ir as ir
from onnx_ir.passes import common as passes

from trtlab.errors import InputError, first_line
from trtlab.graph import walk

# Its warnings are about inference that failed, which `infer_types` allows for.
logging.getLogger("onnx_ir").setLevel(logging.ERROR)


def prepare(model: ir.Model) -> ir.Model:
    """In place: functions inlined, nodes in order and named, weights not listed as inputs, types known."""
    if "ai.onnx" in model.opset_imports:
        model.opset_imports[""] = model.opset_imports.pop("ai.onnx")
    try:
        if model.functions:
            passes.InlinePass()(model)
        passes.RemoveInitializersFromInputsPass()(model)
        model.graph.sort()
    except (ValueError, ir.passes.PassError, ir.passes.InvariantError) as error:
        raise InputError(f"The graph is not valid ONNX ({first_line(error)}). Check it with onnx.checker.") from None
    model.ir_version = max(model.ir_version, 4)  # earlier versions need weights to be inputs
    _check_connected(model.graph)
    name_nodes(model)
    return infer_types(model)


def name_nodes(model: ir.Model) -> None:
    taken: set[str] = set()
    for index, node in enumerate(model.graph.all_nodes()):
        name = node.name or f"{node.op_type}_{index}"
        while name in taken:
            name += f"_{index}"
        node.name = name
        taken.add(name)


def infer_types(model: ir.Model) -> ir.Model:
    passes.ShapeInferencePass(check_type=False, strict_mode=False, data_prop=False)(model)
    return model


def _check_connected(graph: ir.Graph) -> None:
    known = walk.values_by_name(graph)
    for value in [*(value for node in graph for value in walk.reads(node)), *graph.outputs]:
        if value.name not in known:
            raise InputError(f"The graph uses {value.name}, which nothing computes. Export the model again.")
