"""Values that FP16 or BF16 cannot hold: too large, too small, or whole numbers that lose their last digits."""

from __future__ import annotations

import functools
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import onnx_ir as ir

from trtlab import thresholds
from trtlab.base.number_formats import FP16, FP32, NumberFormat, from_onnx
from trtlab.base.numerics import Numerics
from trtlab.base.tensors import Tensors, cast, finite, is_float
from trtlab.cpu.interpreter import Compute
from trtlab.errors import InputError
from trtlab.graph import walk
from trtlab.graph.retype import is_half
from trtlab.numerics.band import Band
from trtlab.numerics.emulation import GraphEmulation, GraphFacts
from trtlab.numerics.inner_overflow import inner_overflow
from trtlab.numerics.noise import is_whole
from trtlab.numerics.rounding import round_to_fp16

# They square or sum their operand inside, where no tensor shows the overflow.
_SQUARING = {"ReduceL2", "LpNormalization", "MeanVarianceNormalization", "RMSNormalization", "LayerNormalization"}
_SQUARING |= {"InstanceNormalization", "GroupNormalization", "LpPool", "GlobalLpPool", "LRN"}
_SUMMING = {"ReduceMean", "GlobalAveragePool", "AveragePool", "Mean"}
_EXPONENTIATING = {"ReduceLogSumExp", "LogSoftmax", "Softplus", "Mish"}
# Each holds a copy of the outputs.
_KEPT_BANDS = 6

Loss = Literal["overflow", "whole numbers", "underflow"]


@dataclass(frozen=True)
class Excursion:
    """A node whose result its format cannot hold."""

    node: ir.Node
    loss: Loss
    words: str
    # The largest magnitude in its result.
    peak: float
    # The earlier nodes at which the values that it reads left the range. A node with none is an origin.
    origins: frozenset[ir.Node] = frozenset()
    # Whether all that overflows is about the same negative number, as in a mask.
    is_fill: bool = False

    @property
    def grave(self) -> bool:
        """Overflow and lost whole numbers are rare and suspicious. Underflow is everywhere, and mostly harmless."""
        return self.loss != "underflow"


def excursions(facts: GraphFacts, feeds: Tensors, headroom: float = 1.0) -> list[Excursion]:
    """Returns the nodes whose right results do not fit their format, in the order of the graph.

    With `headroom`, a result overflows if it would at so many times its size.
    """
    found: dict[ir.Node, Excursion] = {}
    # For each tensor that is too large, the nodes at which that began. It passes through nodes in FP32 too.
    began: dict[ir.Value, frozenset[ir.Node]] = {}

    def watch(node: ir.Node, arguments: list[Any], compute: Compute) -> list[Any]:
        results = compute(arguments)
        if not is_float(results[0]) or not results[0].size:
            return results
        origins = frozenset(origin for value in walk.reads(node) for origin in began.get(value, ()))
        item = _excursion(node, arguments, results[0], origins, headroom) if is_half(node) else None
        if item:
            found.setdefault(node, item)
        if item and item.grave:
            began[node.outputs[0]] = origins or frozenset([node])
        elif origins and not is_half(node):
            began[node.outputs[0]] = origins
        return results

    facts.engine.run(feeds, hook=watch)
    return list(found.values())


def narrowed(array: np.ndarray, value: ir.Value, headroom: float = 1.0) -> np.ndarray:
    """Returns an FP32 array as the type of `value` holds it: rounded, and infinite where it is too large."""
    number = format_of(value)
    if number is FP16:
        held = round_to_fp16(cast(array, np.float32))
    else:
        held = cast(cast(array, (value.dtype or ir.DataType.FLOAT).numpy()), np.float32)
    if headroom == 1:
        return held
    return np.where(np.abs(held) > number.largest / headroom, np.copysign(np.float32(np.inf), held), held)


def as_stored(node: ir.Node, arguments: list[Any], result: np.ndarray, headroom: float = 1.0) -> np.ndarray:
    """Returns a half-precision node's first result as its kernel stores it, from the right one."""
    inner = inner_overflow(node, arguments, result, headroom)
    return narrowed(inner.result if inner else result, node.outputs[0], headroom)


class Losses:
    """Emulates, on one input, engines in which some nodes really lose what their format cannot hold.

    With `headroom`, a result is lost if it would be at so many times its size.
    """

    def __init__(self, facts: GraphFacts, feeds: Tensors, headroom: float = 1.0) -> None:
        self._facts = facts
        self._feeds = feeds
        self._headroom = headroom
        self._bands = functools.lru_cache(_KEPT_BANDS)(self._new_band)

    def band(self, nodes: Collection[ir.Node]) -> Band:
        """Returns the band of the engine with the loss at `nodes`."""
        return self._bands(frozenset(nodes))

    def matter(self, nodes: Collection[ir.Node], band: Band) -> bool:
        """Returns whether the loss at `nodes` takes the outputs out of `band`."""
        try:
            return not band.judge(self.band(nodes).expected).inside
        except InputError:  # an index went past the end
            return True

    def _new_band(self, losing: frozenset[ir.Node]) -> Band:
        def clip(node: ir.Node, arguments: list[Any], compute: Compute) -> list[Any]:
            results = compute(arguments)
            if node in losing:
                results = [as_stored(node, arguments, results[0], self._headroom), *results[1:]]
            return results

        return Band(GraphEmulation(self._facts, self._feeds, clip), Numerics(self._facts.precision))


def region(facts: GraphFacts, sources: Collection[ir.Node], found: list[Excursion]) -> list[str]:
    """Returns the nodes to compute in FP32 so that nothing from `sources` is narrowed before it is back in range."""
    outside = {item.node for item in found if item.grave or item.node in sources}
    members = set(sources)
    # The members whose results are still out of range.
    carriers = members & outside
    for node in facts.engine.model.graph:
        if any(value.producer() in carriers for value in walk.reads(node)) and node.op_type not in ("Shape", "Size"):
            members.add(node)
            if node in outside or node.op_type == "Cast":
                carriers.add(node)
    return [walk.name_of(node) for node in facts.engine.model.graph if node in members]


def peaks(facts: GraphFacts, feeds: Tensors) -> dict[ir.Node, float]:
    """Returns the largest finite magnitude in the right result of each node that gives half precision."""
    found: dict[ir.Node, float] = {}

    def watch(node: ir.Node, arguments: list[Any], compute: Compute) -> list[Any]:
        results = compute(arguments)
        if is_half(node) and is_float(results[0]):
            found[node] = max(found.get(node, 0.0), float(finite(np.abs(results[0])).max(initial=0)))
        return results

    facts.engine.run(feeds, hook=watch)
    return found


def format_of(value: ir.Value) -> NumberFormat:
    """Returns the format of a float tensor."""
    return from_onnx(value.dtype.name if value.dtype else None) or FP32


def hidden_overflow(node: ir.Node, operand: np.ndarray, result_size: int) -> str | None:
    """Returns why a node that is wrong in FP16 may have left the range inside, although its result fits."""
    if not any(value.dtype == ir.DataType.FLOAT16 for value in node.outputs) or not is_float(operand):
        return None
    size = np.abs(cast(operand, np.float64))
    terms = max(1, size.size // max(1, result_size))
    inner = 0.0
    if node.op_type in _SQUARING:
        inner = max(size.max() ** 2, float(np.mean(size**2)) * max(terms, size.shape[-1]))
    elif node.op_type in _SUMMING:
        inner = 2 * float(size.mean()) * terms
    elif node.op_type in _EXPONENTIATING:
        inner = float(np.exp(min(700.0, max(size.max(), np.ptp(cast(operand, np.float64))))))
    return (
        f"Operands of up to {size.max():.3g} take it beyond FP16's range on the way." if inner > FP16.largest else None
    )


def _excursion(
    node: ir.Node, arguments: list[Any], result: np.ndarray, origins: frozenset[ir.Node], headroom: float
) -> Excursion | None:
    number = format_of(node.outputs[0])
    name = number.label
    size = finite(np.abs(result))
    peak = float(size.max())
    if peak > number.largest / headroom:
        beyond = result[size > number.largest / headroom]
        words = f"Its result reaches {peak:.3g}, and {name} ends at {number.largest:.5g}."
        return Excursion(node, "overflow", words, peak, origins, is_fill=bool(beyond.max() < -0.99 * peak))
    if inner := inner_overflow(node, arguments, result, headroom):
        words = f"Its sums reach {inner.peak:.3g} on the way, and {name} ends at {number.largest:.5g}."
        return Excursion(node, "overflow", words, inner.peak, origins)
    exact = 2 ** (number.bits + 1)
    if peak > exact and is_whole(result) and not np.array_equal(narrowed(result, node.outputs[0]), result):
        words = f"It holds whole numbers up to {peak:.0f}, and {name} is exact only to {exact}."
        return Excursion(node, "whole numbers", words, peak, origins)
    least = size.min(where=size > 0, initial=np.inf)
    if least < number.smallest_normal / thresholds.UNDERFLOW_FACTOR:
        words = f"Its result falls to {least:.3g}, and {name} loses digits below {number.smallest_normal:.3g}."
        return Excursion(node, "underflow", words, peak)
    return None
