"""Which of a float graph's nodes an INT8 builder may quantise, and a hook that does so on the CPU."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx_ir as ir

from trtlab import thresholds
from trtlab.base.number_formats import INT8
from trtlab.base.tensors import is_float
from trtlab.cpu.interpreter import Compute
from trtlab.graph import walk

Scales = Mapping[str, float]

PRODUCTS = {"Conv", "ConvTranspose", "Gemm", "MatMul"}
# These are fused into the layer before them, so the tensor between the two is never stored.
_FUSED = {"Relu", "Clip", "BatchNormalization", "Identity"}
# These pass on the integers that they read, or blends of them, and may forget that the scale changes.
MOVING = {"Resize", "Upsample", "MaxPool", "AveragePool", "GlobalAveragePool", "Concat", "Split", "Slice", "Pad"}
# Between convolutions, these and the moving ones stay in INT8 to spare a conversion.
_POINTWISE = {"Add", "Sub", "Mul", "LeakyRelu", "PRelu", "Sigmoid", "Tanh", "HardSigmoid", "HardSwish"}


@dataclass(frozen=True)
class Layer:
    """A node that may run in INT8. It names the tensors that it would quantise, by their positions."""

    op: str
    reads: dict[int, str]
    writes: dict[int, str]
    # The axis of its weights that has a scale for each index; None if it has no weights.
    channel_axis: int | None = None
    # The layer that it is fused into, and runs as.
    host: str | None = None


def layers_of(model: ir.Model) -> dict[str, Layer]:
    """Returns the nodes that may run in INT8, by name and in order: products, and what stays in INT8 after them."""
    data = walk.data_dependent(model.graph)
    in_int8: set[str] = set()
    layers = {}
    for node in model.graph:
        operands = {walk.name_of(value) for value in walk.reads(node)}
        is_product = node.op_type in PRODUCTS and not operands.isdisjoint(data)
        follows_product = node.op_type in _FUSED | MOVING | _POINTWISE and not operands.isdisjoint(in_int8)
        if is_product or follows_product:
            layers[walk.name_of(node)] = _layer(node, data)
            if node.op_type != "MatMul":  # what follows it in a transformer stays in float
                in_int8.update(map(walk.name_of, node.outputs))
    return layers


def tensors_of(layers: Mapping[str, Layer]) -> list[str]:
    """Returns the names of all tensors that the layers would quantise."""
    return list(dict.fromkeys(n for layer in layers.values() for n in [*layer.reads.values(), *layer.writes.values()]))


def preferred_in_int8(layers: Mapping[str, Layer]) -> list[str]:
    """Returns the names of the layers that a builder is asked to run in INT8. The others follow their neighbours."""
    return [name for name, layer in layers.items() if layer.op in PRODUCTS | MOVING and layer.op != "Concat"]


def _layer(node: ir.Node, data: set[str]) -> Layer:
    def stored(values: Sequence[ir.Value | None]) -> dict[int, str]:
        given = {place: value for place, value in enumerate(values) if value is not None}
        return {place: walk.name_of(value) for place, value in given.items() if _is_stored(value, data)}

    writes = {} if node.op_type == "MatMul" else stored(node.outputs)
    if node.op_type in _FUSED:
        return Layer(node.op_type, {}, writes, host=_host(node))
    reads = stored(node.inputs)
    has_weights = node.op_type in PRODUCTS and 1 not in reads
    return Layer(node.op_type, reads, writes, _axis(node) if has_weights else None)


def _is_stored(value: ir.Value, data: set[str]) -> bool:
    """Returns whether an engine writes the tensor to memory, as floats that depend on the inputs."""
    is_fused = value.producer() is not None and all(node.op_type in _FUSED for node in value.consumers())
    is_float_data = value.name in data and (value.dtype is None or value.dtype.is_floating_point())
    return is_float_data and (value.is_graph_output() or not is_fused)


def _host(node: ir.Node) -> str:
    """Returns the name of the node that a node is fused into, or its own."""
    before = node.predecessors()
    return _host(before[0]) if node.op_type in _FUSED and before else walk.name_of(node)


def _axis(node: ir.Node) -> int:
    """Returns the axis of a product's weights that runs over its output channels."""
    if node.op_type == "Gemm":
        return 0 if walk.attribute(node, "transB") else 1
    return {"Conv": 0, "ConvTranspose": 1, "MatMul": -1}[node.op_type]


@dataclass
class Quantizer:
    """A hook under which `layers` run in INT8. One that lacks a scale for what it reads stays in float.

    With a `seed` the grids shift, which gives other errors of the same size.
    """

    layers: Mapping[str, Layer]
    scales: Scales
    seed: int | None = None

    def __post_init__(self) -> None:
        self._random = np.random.default_rng(self.seed)
        self._shifts = dict[str, float]()

    def without(self, names: Collection[str]) -> Quantizer:
        """Returns the same hook with the named layers in float, and the tensors that they read too."""
        wide = {tensor for name in names for tensor in self.layers[name].reads.values()}
        kept = {name: layer for name, layer in self.layers.items() if name not in names and layer.host not in names}
        return Quantizer(kept, self.scales, self.seed).writing_floats(wide)

    def writing_floats(self, tensors: Collection[str]) -> Quantizer:
        """Returns the same hook, but for the named tensors, which their layers write as floats."""
        layers = {}
        for name, layer in self.layers.items():
            writes = {place: tensor for place, tensor in layer.writes.items() if tensor not in tensors}
            layers[name] = replace(layer, writes=writes)
        return Quantizer(layers, self.scales, self.seed)

    def __call__(self, node: ir.Node, arguments: list[Any], compute: Compute) -> list[Any]:
        """Returns the node's results, with its operands and results quantised."""
        layer = self.layers.get(walk.name_of(node))
        if layer is None or not all(tensor in self.scales for tensor in layer.reads.values()):
            return compute(arguments)
        arguments = [self._tensor(array, layer.reads.get(place)) for place, array in enumerate(arguments)]
        if layer.channel_axis is not None and is_float(arguments[1]):
            scales = weight_scales(arguments[1], layer.channel_axis)
            arguments[1] = quantized(arguments[1], scales, self._shift(f"weights of {node.name}"))
        results = compute(arguments)
        return [self._tensor(array, layer.writes.get(p)) for p, array in enumerate(results)]

    def _tensor(self, array: Any, name: str | None) -> Any:
        if name is None or name not in self.scales or not is_float(array):
            return array
        return quantized(array, np.float32(self.scales[name]), self._shift(name))

    def _shift(self, name: str) -> float:
        if self.seed is not None and name not in self._shifts:
            self._shifts[name] = self._random.uniform(*thresholds.INT8_GRID_STRETCH)
        return self._shifts.get(name, 1.0)


def quantized(array: np.ndarray, scale: Any, shift: float = 1.0) -> np.ndarray:
    """Returns the values that INT8 keeps of `array`. `shift` stretches the steps and leaves the range."""
    step = scale * np.float32(shift)
    values = np.divide(array, step, out=np.empty(array.shape, array.dtype))
    np.rint(values, out=values)
    np.clip(values, INT8.lowest / shift, INT8.largest / shift, out=values)
    values *= step
    return values


def weight_scales(weights: np.ndarray, axis: int) -> np.ndarray:
    """Returns a scale for each output channel of the weights, in a shape that broadcasts."""
    others = tuple(other for other in range(weights.ndim) if other != axis % weights.ndim)
    peaks = np.abs(weights).max(others, keepdims=True, initial=0).astype(np.float32)
    return np.where(peaks > 0, peaks / INT8.largest, np.float32(1))
