"""Changes to a graph that leave its outputs as they are, and bring its values into the range of half precision."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from trtlab import thresholds
from trtlab.base.tensors import cast, is_float
from trtlab.graph import provenance, walk
from trtlab.graph.blocks import Blocks
from trtlab.graph.edit import NodeEdit, replace_nodes

CLAMP_MASKS = f"Clamp the mask's constant to {thresholds.FILL_VALUE:g}."
# The products that can be rescaled, each with the places of its weights and of its bias.
_SCALED_OPERANDS = {"MatMul": (1,), "Gemm": (1, 2), "Conv": (1, 2), "ConvTranspose": (1, 2), "Einsum": (0,)}
# FP16 holds no larger power of two.
_LARGEST_EXPONENT = 15


@dataclass(frozen=True)
class Rescaling:
    """A graph in which some products work at a smaller scale, and a Mul after each restores it."""

    graph: ir.Model
    # By the product's former name: the power of two that it is divided by.
    exponents: dict[str, int]
    # The names of those Muls, which have to be in FP32.
    restoring: list[str]
    # The same change in PyTorch, and the modules with weights that it settles.
    pytorch: str
    layers: set[str]


def with_products_rescaled(model: ir.Model, exponents: Mapping[str, int]) -> Rescaling | None:
    """Divides an operand of each named product by that power of two. Returns None if none of the names is a product."""
    used: dict[str, int] = {}
    restoring: list[str] = []

    def rule(edit: NodeEdit) -> list[ir.Value] | None:
        node = edit.node
        exponent = exponents[walk.name_of(node)]
        if node.op_type not in _SCALED_OPERANDS or not 0 < exponent <= _LARGEST_EXPONENT:
            return None
        operands = list(node.inputs)
        for place in _SCALED_OPERANDS[node.op_type]:
            if (operand := walk.operand(node, place)) is not None:
                operands[place] = _scaled(edit, operand, 2.0**-exponent)
        restored = edit.op("Mul", edit.again(operands)[0], edit.floats(2.0**exponent))
        used[walk.name_of(node)] = exponent
        restoring.append(walk.name_of(edit.nodes[-1]))
        return [restored]

    graph = replace_nodes(model, exponents, rule)
    if graph is None:
        return None
    data = walk.data_dependent(model.graph)
    products = [node for node in model.graph if node.name in used]
    layers = [node for node in products if any(value.name not in data for value in walk.reads(node))]
    modules = set(filter(None, map(provenance.module_of, layers)))
    return Rescaling(graph, used, restoring, _in_pytorch(model, used, layers), modules)


def with_masks_clamped(model: ir.Model) -> ir.Model | None:
    """Returns a copy whose huge negative constants are ones that FP16 holds, or None if there is no such constant."""
    copy = model.clone()
    is_changed = False
    for value in copy.graph.initializers.values():
        if value.const_value is not None and (tensor := _clamped(value.const_value)) is not None:
            value.const_value = tensor
            is_changed = True
    for node in copy.graph:
        has_tensor = node.op_type in ("Constant", "ConstantOfShape") and "value" in node.attributes
        if has_tensor and (tensor := _clamped(node.attributes["value"].as_tensor())) is not None:
            node.attributes["value"] = ir.AttrTensor("value", tensor)
            if node.op_type == "Constant":
                node.outputs[0].const_value = tensor
            is_changed = True
    return copy if is_changed else None


def _in_pytorch(model: ir.Model, exponents: Mapping[str, int], layers: Collection[ir.Node]) -> str:
    """Returns a line for the layers, and one for the products without weights, of each scale."""
    groups: dict[tuple[int, bool], list[ir.Node]] = {}
    for node in model.graph:
        if node.name in exponents:
            groups.setdefault((2 ** exponents[walk.name_of(node)], node in layers), []).append(node)
    blocks = Blocks(model.graph)
    lines = []
    for (factor, is_layer), nodes in groups.items():
        where = ", ".join(blocks.modules_of(nodes)) or "that module"
        if is_layer:
            lines.append(f"y = layer(x).float() * {factor}  # in {where}, with weights and bias divided by {factor}")
        else:
            lines.append(f"y = (a @ (b / {factor})).float() * {factor}  # in {where}")
    return "\n".join(lines)


def _scaled(edit: NodeEdit, value: ir.Value, factor: float) -> ir.Value:
    weights = walk.constant(value)
    if weights is None:
        return edit.op("Mul", value, edit.floats(factor))
    return edit.weight(cast(cast(weights, np.float32) * np.float32(factor), weights.dtype))


def _clamped(tensor: ir.TensorProtocol) -> ir.TensorProtocol | None:
    """Returns None unless the tensor's values below the fill value are all one finite number."""
    array = tensor.numpy()
    if not is_float(array):
        return None
    is_fill = array < thresholds.FILL_VALUE
    fills = np.unique(cast(array[is_fill], np.float32))
    if fills.size != 1 or not np.isfinite(fills[0]):
        return None
    return ir.tensor(cast(np.where(is_fill, thresholds.FILL_VALUE, array), array.dtype), name=tensor.name)
