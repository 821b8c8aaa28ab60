"""Values that FP16 or BF16 cannot hold: too large, too small, or whole numbers that lose their last digits."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from trtlab import thresholds
from trtlab.base.number_formats import FP16, FP32, from_numpy
from trtlab.base.numerics import Numerics
from trtlab.base.tensors import Tensors, cast, is_float
from trtlab.cpu.interpreter import Compute
from trtlab.errors import InputError
from trtlab.graph import walk
from trtlab.graph.retype import is_half
from trtlab.numerics.band import Band
from trtlab.numerics.emulation import GraphEmulation, GraphFacts
from trtlab.numerics.noise import is_whole

# They square or sum their operand inside, where no tensor shows the overflow.
_SQUARING = {"ReduceL2", "LpNormalization", "MeanVarianceNormalization", "RMSNormalization", "LayerNormalization"}
_SQUARING |= {"InstanceNormalization", "GroupNormalization", "LpPool", "GlobalLpPool", "LRN"}
_SUMMING = {"ReduceMean", "GlobalAveragePool", "AveragePool", "Mean"}
_EXPONENTIATING = {"ReduceLogSumExp", "LogSoftmax", "Softplus", "Mish"}


@dataclass(frozen=True)
class Excursion:
    """A node whose result its format cannot hold."""

    node: ir.Node
    words: str
    # Overflow and lost whole numbers are rare and suspicious; underflow is everywhere and mostly harmless.
    grave: bool


def excursions(facts: GraphFacts, feeds: Tensors) -> list[Excursion]:
    """In the order of the graph."""
    found: dict[ir.Node, Excursion] = {}

    def watch(node: ir.Node, arguments: list[Any], compute: Compute) -> list[Any]:
        results = compute(arguments)
        if is_half(node) and is_float(results[0]) and results[0].size and (item := _excursion(node, results[0])):
            found.setdefault(node, item)
        return results

    facts.engine.run(feeds, hook=watch)
    return list(found.values())


def band_with(facts: GraphFacts, feeds: Tensors, nodes: Collection[ir.Node]) -> Band:
    """The band of an engine in which `nodes` really lose what their format cannot hold."""

    def clip(node: ir.Node, arguments: list[Any], compute: Compute) -> list[Any]:
        results = compute(arguments)
        if node in nodes:
            results = [cast(cast(results[0], _dtype(node)), np.float32), *results[1:]]
        return results

    return Band(GraphEmulation(facts, feeds, clip), Numerics(facts.precision))


def matters(facts: GraphFacts, band: Band, feeds: Tensors, nodes: Collection[ir.Node]) -> bool:
    """Whether the loss at `nodes` takes the outputs out of the band."""
    try:
        return not band.judge(band_with(facts, feeds, nodes).expected).inside
    except InputError:  # an index went past the end
        return True


def region(facts: GraphFacts, sources: Collection[ir.Node], found: list[Excursion]) -> list[str]:
    """The nodes to compute in FP32 so that nothing from `sources` is narrowed before it is back in range."""
    outside = {item.node for item in found}
    members = set(sources)
    for node in facts.engine.model.graph:
        if any(value.producer() in members and value.producer() in outside for value in walk.reads(node)):
            members.add(node)
    return [walk.name_of(node) for node in facts.engine.model.graph if node in members]


def hidden_overflow(node: ir.Node, operand: np.ndarray, result_size: int) -> str | None:
    """Why a node that is wrong in FP16 may have left the range inside, although its result fits."""
    if not any(value.dtype == ir.DataType.FLOAT16 for value in node.outputs) or not is_float(operand):
        return None
    size = np.abs(cast(operand, np.float64))
    terms, inner = max(1, size.size // max(1, result_size)), 0.0
    if node.op_type in _SQUARING:
        inner = max(size.max() ** 2, float(np.mean(size**2)) * max(terms, size.shape[-1]))
    elif node.op_type in _SUMMING:
        inner = 2 * float(size.mean()) * terms
    elif node.op_type in _EXPONENTIATING:
        inner = float(np.exp(min(700.0, max(size.max(), np.ptp(cast(operand, np.float64))))))
    return (
        f"Operands of up to {size.max():.3g} take it beyond FP16's range on the way." if inner > FP16.largest else None
    )


def _dtype(node: ir.Node) -> np.dtype:
    return (node.outputs[0].dtype or ir.DataType.FLOAT).numpy()


def _excursion(node: ir.Node, result: np.ndarray) -> Excursion | None:
    dtype = _dtype(node)
    number = from_numpy(dtype.name) or FP32
    name = number.label
    size = np.abs(result[np.isfinite(result)])
    if not size.size:
        return None
    if size.max() > number.largest:
        return Excursion(node, f"Its result reaches {size.max():.3g}, and {name} ends at {number.largest:.5g}.", True)
    if is_whole(result) and not np.array_equal(cast(cast(result, dtype), np.float32), result):
        limit = 2 ** (number.bits + 1)
        return Excursion(
            node, f"It holds whole numbers up to {size.max():.0f}, and {name} is exact only to {limit}.", True
        )
    tiny = size[(size > 0) & (size < number.smallest_normal / thresholds.UNDERFLOW_FACTOR)]
    if tiny.size:
        smallest = number.smallest_normal
        return Excursion(
            node, f"Its result falls to {tiny.min():.3g}, and {name} loses digits below {smallest:.3g}.", False
        )
    return None
