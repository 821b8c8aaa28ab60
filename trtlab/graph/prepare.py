"""Brings a graph into the form that the rest of trtlab relies on, without changing what it computes."""

from __future__ import annotations

import logging

import onnx_ir as ir
from onnx_ir.passes import common as passes

from trtlab.errors import InputError, first_line
from trtlab.graph import nms_plugins, quantizers, walk

# Its warnings are about inference that failed, which `infer_types` allows for.
logging.getLogger("onnx_ir").setLevel(logging.ERROR)


def prepare(model: ir.Model) -> ir.Model:
    """Inlines functions, sorts and names nodes, takes weights off the inputs and infers types, all in place.

    Returns:
        The same model.

    Raises:
        InputError: If the graph is not valid.
    """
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
    _name_nodes(model)
    return infer_types(model)


def _name_nodes(model: ir.Model) -> None:
    """Gives each node a name of its own. onnx-ir's NameFixPass would also name outputs that a node leaves out."""
    taken: set[str] = set()
    for index, node in enumerate(model.graph.all_nodes()):
        name = node.name or f"{node.op_type}_{index}"
        while name in taken:
            name += f"_{index}"
        node.name = name
        taken.add(name)


def infer_types(model: ir.Model) -> ir.Model:
    """Sets the tensors' types and shapes in place, as far as they can be known, and returns the same model."""
    passes.ShapeInferencePass(check_type=False, strict_mode=False, data_prop=False)(model)
    # Inference stops at an operator that has no rule for it, such as GroupNormalization.
    for node in model.graph.all_nodes():
        _type_nvidias_results(node)
        for position, value in enumerate(node.outputs):
            if value.name and value.dtype is None and (dtype := _result_type(node, position, walk.opset(model))):
                value.type = ir.TensorType(dtype)
    return model


def _type_nvidias_results(node: ir.Node) -> None:
    """Sets the result types of one of NVIDIA's operators.

    What exporters declare inside the graph is ignored, as it is by TensorRT: ModelOpt calls FP8 UINT8.
    """
    if nms_plugins.is_nms_plugin(node):
        types = nms_plugins.result_types(node)
    elif quantizers.is_qdq(node) and quantizers.is_nvidias(node):
        types = quantizers.result_types(node)
    else:
        return
    for value, dtype in zip(node.outputs, types, strict=False):
        if dtype is not None and (value.dtype is None or not value.is_graph_output()):
            value.type = ir.TensorType(dtype)


def _result_type(node: ir.Node, position: int, opset: int) -> ir.DataType | None:
    """Returns the type of a node's result by the operator's schema, or None if that does not settle it."""
    if quantizers.is_qdq(node):
        return quantizers.result_types(node)[position]
    if node.op_type == "Cast":
        return ir.DataType(walk.attribute(node, "to"))
    if (schema := walk.schema(node, opset)) is None:
        return None
    variable = walk.formal(schema.outputs, position).type_str
    for index, value in enumerate(node.inputs):
        if (
            value is not None
            and walk.formal(schema.inputs, index).type_str == variable
            and not any(walk.subgraphs(node))
        ):
            return value.dtype
    allowed = next((item.allowed_type_strs for item in schema.type_constraints if item.type_param_str == variable), [])
    fixed = {"tensor(bool)": ir.DataType.BOOL, "tensor(int64)": ir.DataType.INT64}
    return fixed.get(allowed[0] if len(allowed) == 1 else variable)


def _check_connected(graph: ir.Graph) -> None:
    known = walk.values_by_name(graph)
    for value in [*(value for node in graph for value in walk.reads(node)), *graph.outputs]:
        if value.name not in known:
            raise InputError(f"The graph uses {value.name}, which nothing computes. Export the model again.")
