"""What quantisation itself costs a Q/DQ model, apart from anything that TensorRT does."""

from __future__ import annotations

from collections.abc import Collection

import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from trtlab.base.tensors import Tensors
from trtlab.compare.measure import deviation, relative_norm
from trtlab.graph import walk
from trtlab.graph.edit import NodeEdit, rewrite
from trtlab.result import QuantizationLoss
from trtlab.runners.cpu.reference import Interpreter

_LISTED = 10


def pairs_in(model: ir.Model) -> list[str]:
    """By DequantizeLinear node. Weights that are stored quantised have no float self to go back to."""
    return [walk.name_of(node) for node in model.graph if node.op_type == "DequantizeLinear" and _quantizer(node)]


def without_pairs(model: ir.Model, names: Collection[str]) -> ir.Model:
    """The model with the named pairs bypassed."""

    def bypass(edit: NodeEdit) -> list[ir.Value] | None:
        quantizer = _quantizer(edit.node)
        return [edit.op("Identity", quantizer.inputs[0])] if quantizer else None

    changed = rewrite(model, names, bypass, infer=False)
    return model if changed is None else RemoveUnusedNodesPass()(changed).model


def pair_costs(model: ir.Model, feeds: Tensors) -> dict[str, float]:
    """The output's error with each pair alone left in, the costliest first."""
    pairs = pairs_in(model)
    plain = Interpreter(without_pairs(model, pairs)).run(feeds)
    costs = {name: _error(Interpreter(without_pairs(model, set(pairs) - {name})).run(feeds), plain) for name in pairs}
    return dict(sorted(costs.items(), key=lambda item: -item[1]))


def loss_of(model: ir.Model, feeds: Tensors, engine_outputs: Tensors) -> QuantizationLoss:
    """Quantisation's own cost, the engine's on top of it, and the costliest pairs."""
    quantized = Interpreter(model).run(feeds)
    plain = Interpreter(without_pairs(model, pairs_in(model))).run(feeds)
    engine = _error(engine_outputs, quantized) if engine_outputs else None
    return QuantizationLoss(_error(quantized, plain), engine, dict(list(pair_costs(model, feeds).items())[:_LISTED]))


def _quantizer(node: ir.Node) -> ir.Node | None:
    producer = node.inputs[0].producer() if node.inputs[0] is not None else None
    return producer if producer is not None and producer.op_type == "QuantizeLinear" else None


def _error(outputs: Tensors, expected: Tensors) -> float:
    alike = [name for name, array in expected.items() if name in outputs and outputs[name].shape == array.shape]
    return max((relative_norm(deviation(outputs[name], expected[name]), expected[name]) for name in alike), default=0.0)
