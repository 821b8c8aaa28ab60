"""Says what was changed at the place where a deployed graph diverges from its source."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnx_ir as ir

from trtlab import thresholds
from trtlab.base import number_formats
from trtlab.base.number_formats import BF16, FP16, HALVES
from trtlab.base.tensors import cast, finite, is_float
from trtlab.cpu.quantizers import scales_as_floats
from trtlab.diagnose.graph.divergence import Divergence
from trtlab.diagnose.graph.matching import GraphRun
from trtlab.graph import quantizers, walk
from trtlab.graph.retype import PRECISIONS
from trtlab.numerics import conversion
from trtlab.numerics.measure import deviation, relative_norm

_HALVES = [PRECISIONS[row.name] for row in HALVES]
# A constant of no more values than this is a setting, such as an epsilon or a list of pads, and is shown.
_SHOWN_VALUES = 8
_LISTED_OPS = 6
# Converters clamp values above this, to 10,000 or to 65,504.
_FP16_HUGE = 9000
_FIND = "Find the step that sets it, or build from the source."


@dataclass(frozen=True)
class Change:
    """What differs between the two graphs.

    `words` name operators and never a tensor. `nodes` are the deployed graph's, and `lost` the source's.
    """

    cause: str
    words: str
    advice: str
    nodes: list[ir.Node]
    lost: list[ir.Node] = field(default_factory=list)
    # Nothing took the place of what was lost, and `nodes` only stand next to it.
    is_dropped: bool = False
    # The place is known, but nothing there shows what was changed.
    is_guess: bool = False


class _Precision(NamedTuple):
    """The error that a constant may have from the way it is stored."""

    relative: float
    absolute: float
    # Of a quantised constant: which of its values lie at an end of the format's range.
    saturated: np.ndarray | None = None


@dataclass(frozen=True)
class _Step:
    """A node with its attributes, also those left to their default, and its constant operands by position."""

    node: ir.Node
    attributes: dict[str, Any]
    constants: dict[int, np.ndarray]
    precision: dict[int, _Precision]


def change_at(divergence: Divergence, source: GraphRun, deployed: GraphRun, private: bool = False) -> Change:
    """Describes the change at `divergence`, from the nodes there that only one graph has. `private` hides constants."""
    lost = _steps(source, divergence.source)
    deployed_steps = _steps(deployed, divergence.deployed)
    added = []
    coarse = []
    for step in deployed_steps:
        same = next((own for own in lost if _are_same(own, step)), None)
        if same is None:
            added.append(step)
            continue
        lost = [own for own in lost if own is not same]
        if _is_coarse(same, step):
            coarse.append(step.node)
    old = [step.node for step in lost]
    new = [step.node for step in added]

    one_for_one = [node.op_type for node in old] == [node.op_type for node in new]
    if lost and one_for_one:
        return _altered(lost[0], added[0], private)
    if conversion.is_quantized(deployed.model) and not conversion.is_quantized(source.model):
        change = _by_quantizer(divergence, deployed, coarse, is_alone=not added)
        if change:
            return change
    kept = {node.op_type for node in divergence.deployed}
    gone = [node for node in old if node.op_type in {"If", "Loop"} - kept]
    if gone:
        words = f"The source's {_ops(gone)} is gone: the deployed graph always takes the way that one input took."
        return Change("graph-rewrite", words, "Convert again without fixing the input's shape or values.", new, gone)
    around = [step.node for step in deployed_steps] or divergence.deployed[-1:]
    return _rewritten(old, new, around)


def _rewritten(old: list[ir.Node], new: list[ir.Node], around: list[ir.Node]) -> Change:
    """Describes `new` nodes in place of the source's `old` ones. If a list is empty, `around` says where."""
    advice = "Convert again without that rewrite, or build from the source."
    if old and new:
        words = f"A simplifier or an edit replaced the source's {_ops(old)} by {_ops(new)}, which gives other values."
    elif old:
        words = f"A simplifier or an edit dropped the source's {_ops(old)}, next to {_ops(around) or 'the input'}."
    elif new:
        words = f"The deployed graph has a further {_ops(new)}, which its source lacks."
    else:
        words = f"Both graphs have the same {_ops(around)} there, but the deployed one is wired to other operands."
    return Change("graph-rewrite", words, advice, new or around[:1], old, is_dropped=not new)


def _altered(own: _Step, other: _Step, private: bool) -> Change:
    """Describes an operator that both graphs have, with other constants or attributes."""
    op = other.node.op_type
    nodes = [other.node]
    unequal = _unequal(own, other)
    if unequal and _is_clipped(own, other, unequal[0]):
        what = f"{op}'s {_operand_name(other.node, unequal[0])}"
        loss = _loss(other.constants[unequal[0]], own.constants[unequal[0]])
        words = f"A quantiser changed the graph, and its scale is too small: {what} is clipped, an error of {loss:.0%}."
        return Change("calibration", words, "Quantise again, with scales that are taken from these weights.", nodes)
    if unequal:
        words, advice = _other_constant(own, other, unequal[0], private)
        return Change("graph-rewrite", words, advice, nodes)
    old = own.attributes
    new = other.attributes
    names = [name for name in old | new if old.get(name) != new.get(name)]
    if names:
        now = ", ".join(f"{name}={new.get(name, 'none')}" for name in names)
        then = ", ".join(f"{name}={old.get(name, 'none')}" for name in names)
        return Change("graph-rewrite", f"{op} has {now} in the deployed graph, and {then} in its source.", _FIND, nodes)
    unpaired = sorted(own.constants.keys() ^ other.constants.keys())
    if unpaired:
        graph = "the source" if unpaired[0] in own.constants else "the deployed graph"
        what = _operand_name(other.node, unpaired[0]).replace("constant", "operand")
        return Change("graph-rewrite", f"{op} has a constant {what} only in {graph}.", _FIND, nodes)
    return _rewritten([own.node], nodes, nodes)


def _is_clipped(own: _Step, other: _Step, position: int) -> bool:
    """Returns whether a quantised constant differs from the source's only where its range cuts larger values off."""
    before = own.constants[position]
    after = other.constants[position]
    precision = other.precision[position]
    if precision.saturated is None or not before.shape == after.shape == precision.saturated.shape:
        return False
    differs = deviation(after, before) > _allowed(before, precision)
    is_cut = precision.saturated & (np.abs(after) < np.abs(before)) & (after * before >= 0)
    return bool(np.all(is_cut[differs]))


def _other_constant(own: _Step, other: _Step, position: int, private: bool) -> tuple[str, str]:
    """Returns a sentence on how the constant at `position` differs, and the advice for that."""
    op = other.node.op_type
    before = own.constants[position]
    after = other.constants[position]
    stored = other.node.inputs[position]
    what = f"{op}'s {_operand_name(other.node, position)}"
    if before.shape == after.shape and stored is not None and _was_narrowed(stored):
        off = deviation(after, before) > _allowed(before, other.precision[position])
        old = np.abs(before[off])
        new = np.abs(after[off])
        # A converter changes only values at the ends of FP16's range, and leaves them at the same end.
        if np.all((np.maximum(old, new) < FP16.smallest_normal) | (np.minimum(old, new) > _FP16_HUGE)):
            worst = np.argmax(np.abs(np.log(old + 1e-45)))
            words = f"An FP16 converter turned {before[off][worst]:.3g} in {what} into {after[off][worst]:.3g}."
            if private:
                words = f"An FP16 converter changed values of {what} that FP16 cannot hold."
            return words, f"Keep that {op} in FP32, by the converter's block list."
    if max(before.size, after.size) <= _SHOWN_VALUES and not (private or _has_weights(own.node)):
        return f"{what} is {_text(after)} in the deployed graph, and {_text(before)} in its source.", _FIND
    if _is_rescaled(before, after):
        words = f"Each channel of {what} is scaled, as if another epsilon or variance was folded into it."
        return words, "Convert again from the present model, without folding."
    how = f"off by {_loss(after, before):.2g} of its size" if before.shape == after.shape else "of another shape"
    words = f"The deployed graph has other weights than its source: {what} is {how}."
    return words, "If it is from another checkpoint, convert the present one."


def _by_quantizer(divergence: Divergence, deployed: GraphRun, coarse: list[ir.Node], is_alone: bool) -> Change | None:
    """Blames the Q/DQ pair that loses most of its tensor, or else the quantiser as such. None if neither fits.

    `coarse` are the nodes whose weights have too few levels. `is_alone` says that no other node is new.
    """
    worst = max(_losses(divergence, deployed), key=lambda loss: loss.share, default=None)
    nodes = [node for node in divergence.deployed if not _is_quantizer(node)]
    if worst and (worst.share > thresholds.SOUND_QUANTIZER_LOSS or (is_alone and not nodes)):
        node, loss, how = worst
        words = f"A quantiser changed the graph, and its scales do not fit this input: {how}, an error of {loss:.0%}."
        return Change("calibration", words, "Calibrate on samples that are prepared as the real ones are.", [node])
    if not is_alone:
        return None
    if coarse:
        words = f"A quantiser changed the graph, and left some channels of {_ops(coarse)}'s weights too few levels."
        return Change("quantization", words, "Quantise them for each channel, or leave that node in float.", coarse)
    nodes = nodes or divergence.deployed
    words = f"The graphs diverge at {_ops(nodes)}, by a quantiser's work or by a small change that its noise hides."
    return Change("quantization", words, "Check the graph before quantising.", nodes, is_guess=True)


def _is_coarse(own: _Step, other: _Step) -> bool:
    """Returns whether quantising spoilt a channel of a weight, as one scale for very different channels does."""
    for position, before in own.constants.items():
        if before.ndim < 2:
            continue
        after = other.constants[position].reshape(before.shape)
        if own.node.op_type == "MatMul":
            before = before.T
            after = after.T
        if any(_loss(new, old) > thresholds.COARSE_CHANNEL_LOSS for old, new in zip(before, after, strict=True)):
            return True
    return False


class _Loss(NamedTuple):
    """The share of a tensor that one Q/DQ pair loses, and in words how."""

    quantizer: ir.Node
    share: float
    how: str


def _losses(divergence: Divergence, deployed: GraphRun) -> Iterator[_Loss]:
    """Yields what each Q/DQ pair at the divergence loses."""
    for node in divergence.deployed:
        quantizer = node.inputs[0].producer() if quantizers.is_dequantize(node) and node.inputs[0] else None
        if quantizer is None or not quantizers.is_quantize(quantizer) or quantizer.inputs[0] is None:
            continue
        names = [walk.name_of(value) for value in (quantizer.inputs[0], node.outputs[0])]
        given, kept = deployed.values(names).values()
        given = conversion.activated(quantizer, given)
        reach = np.abs(finite(given)).max(initial=0)
        used = np.unique(kept).size
        producer = quantizer.inputs[0].producer()
        where = producer.op_type if producer else "the input"
        if reach > 1.5 * np.abs(kept).max(initial=0) and used > 2:
            how = f"the values of {where} reach {reach:.3g} and are clipped at {np.abs(kept).max():.3g}"
        else:
            how = f"the values of {where} fall on only {used} levels"
        yield _Loss(quantizer, _loss(kept, given), how)


def _steps(run: GraphRun, nodes: list[ir.Node]) -> list[_Step]:
    """Returns the nodes that do work, each with its attributes and constants in a form that no opset changes."""
    steps = []
    for node in filter(_does_work, nodes):
        fixed = {p: value for p, value in enumerate(node.inputs) if value is not None and value.name not in run.data}
        values = run.values([walk.name_of(value) for value in fixed.values()])
        constants = {position: values[walk.name_of(value)] for position, value in fixed.items()}
        precision = {position: _precision(value, run) for position, value in fixed.items()}
        # Later opsets take these as operands, and earlier ones as attributes.
        attributes = _attributes(node, walk.opset(run.model))
        for position in list(constants):
            name = _operand_name(node, position)
            if name in ("axes", "split"):
                attributes[name] = _text(constants.pop(position))
        constants = {position: array for position, array in constants.items() if array.size}
        steps.append(_Step(node, attributes, constants, precision))
    return steps


def _does_work(node: ir.Node) -> bool:
    """Returns False for a node that only passes its values on, or changes their number format."""
    if node.op_type == "Cast":
        types = {node.outputs[0].dtype, getattr(node.inputs[0], "dtype", None)}
        return not types <= set(PRECISIONS.values())
    return node.op_type != "Identity" and not _is_quantizer(node)


def _is_quantizer(node: ir.Node) -> bool:
    return quantizers.is_qdq(node) or node.op_type == "DynamicQuantizeLinear"


def _attributes(node: ir.Node, opset: int) -> dict[str, Any]:
    """Returns a node's attributes as text by name, with their defaults, less those that its shapes imply."""
    # The two graphs may be of different opsets, and a later one has more attributes.
    schemas = filter(None, (walk.schema(node, version) for version in (onnx.defs.onnx_opset_version(), opset)))
    defaults = [item.default_value for schema in schemas for item in schema.attributes.values()]
    stated = [ir.serde.serialize_attribute(item) for item in node.attributes.values()]
    found = {}
    for item in [*defaults, *stated]:
        if item.type in (item.INT, item.INTS, item.FLOAT, item.FLOATS, item.STRING):
            value = onnx.helper.get_attribute_value(item)
            found[item.name] = value.decode() if isinstance(value, bytes) else _text(np.asarray(value))
    # These have no default in a schema, since it depends on the rank.
    plain = {"pads": "0", "output_padding": "0", "strides": "1", "dilations": "1"}
    implied = {name for name, value in found.items() if set(value.strip("[]").split(", ")) == {plain.get(name)}}
    implied |= {"kernel_shape"} if "Conv" in node.op_type else set()
    return {name: value for name, value in found.items() if name not in implied}


def _precision(value: ir.Value, run: GraphRun) -> _Precision:
    """Returns the error that a constant may have from the way it is stored."""
    producer = value.producer()
    if producer is not None and quantizers.is_dequantize(producer) and len(walk.reads(producer)) > 1:
        return _quantized_precision(producer, run)
    if value.dtype == ir.DataType.BFLOAT16:
        return _Precision(BF16.epsilon, 0.0)
    return _Precision(FP16.epsilon if _was_narrowed(value) else 1e-6, 0.0)


def _quantized_precision(dequantizer: ir.Node, run: GraphRun) -> _Precision:
    """Returns the precision of a dequantised constant. Integers have equal steps, and FP8's grow with the value."""
    stored, scale = (value for value in dequantizer.inputs[:2] if value is not None)
    values = run.values([walk.name_of(stored), walk.name_of(scale)])
    levels = cast(values[walk.name_of(stored)], np.float32)
    step = float(np.max(scales_as_floats(values[walk.name_of(scale)])))
    row = number_formats.from_onnx(stored.dtype.name if stored.dtype else None)
    if row and row.mantissa_bits is not None:
        return _Precision(row.epsilon, step * row.smallest_normal, np.abs(levels) >= row.largest)
    lowest, highest = conversion.levels_of(stored)
    # A symmetric quantiser leaves the lowest level unused.
    return _Precision(0.0, step, (levels <= lowest + 1) | (levels >= highest))


def _was_narrowed(value: ir.Value) -> bool:
    producer = value.producer()
    stored = producer.inputs[0] if producer is not None and producer.op_type == "Cast" else None
    return value.dtype in _HALVES or (stored is not None and stored.dtype in _HALVES)


def _allowed(before: np.ndarray, precision: _Precision) -> np.ndarray:
    """Returns how far each value may move. Tiny weights beside large ones are lost in any half-precision copy."""
    size = finite(np.abs(cast(before, np.float32)))
    return precision.relative * np.maximum(size, np.median(size) if size.size else 0) + precision.absolute


def _unequal(own: _Step, other: _Step) -> list[int]:
    """Returns the positions at which both have a constant, and those differ by more than storing them explains."""

    def differs(before: np.ndarray, after: np.ndarray, precision: _Precision) -> bool:
        if before.size != after.size:
            return True
        error = deviation(after.reshape(before.shape), before)
        return bool(np.any(error > (_allowed(before, precision) if is_float(before) else 0)))

    both = sorted(own.constants.keys() & other.constants.keys())
    return [p for p in both if differs(own.constants[p], other.constants[p], other.precision[p])]


def _are_same(own: _Step, other: _Step) -> bool:
    if (own.node.op_type, own.attributes) != (other.node.op_type, other.attributes):
        return False
    return own.constants.keys() == other.constants.keys() and not _unequal(own, other)


def _is_rescaled(before: np.ndarray, after: np.ndarray) -> bool:
    """Returns whether one factor for each output channel explains most of the difference."""
    if before.shape != after.shape or before.ndim < 3 or before[0].size < 2:
        return False
    old, new = (array.reshape(len(array), -1) for array in (before, after))
    factors = (old * new).sum(1, keepdims=True) / np.maximum((old * old).sum(1, keepdims=True), 1e-30)
    return _loss(old * factors, new) < 0.1 * _loss(old, new)


def _has_weights(node: ir.Node) -> bool:
    return node.op_type in ("Conv", "ConvTranspose", "Gemm", "MatMul") or "Normalization" in node.op_type


def _operand_name(node: ir.Node, position: int) -> str:
    schema = walk.schema(node, onnx.defs.onnx_opset_version())
    name = walk.formal(schema.inputs, position).name if schema else ""
    if _has_weights(node):
        return {1: "weight", 2: "bias"}.get(position, name or "weight")
    return name if len(name) > 2 and not name.startswith("data") else "constant"


def _loss(values: np.ndarray, expected: np.ndarray) -> float:
    return relative_norm(deviation(values, expected), expected)


def _text(array: np.ndarray) -> str:
    parts = [f"{value:.6g}" if is_float(array) else str(value) for value in array.reshape(-1).tolist()]
    return parts[0] if array.ndim == 0 else f"[{', '.join(parts)}]"


def _ops(nodes: list[ir.Node]) -> str:
    """Returns the nodes' operators as a phrase, such as "Conv, Add and Relu"."""
    names = list(dict.fromkeys(node.op_type for node in nodes))
    names = names if len(names) <= _LISTED_OPS else [*names[:_LISTED_OPS], "more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))
