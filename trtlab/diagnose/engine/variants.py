"""Other things that a runtime might compute in a node's place."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from trtlab.base.number_formats import FP16
from trtlab.graph import nms_plugins, quantizers, walk
from trtlab.graph.edit import NodeEdit, Rule

_COORDINATES = ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric", "half_pixel_symmetric")
_WORDS: dict[str, Sequence[str]] = {
    "Resize.mode": ("nearest", "linear", "cubic"),
    "Resize.coordinate_transformation_mode": _COORDINATES,
    "Resize.nearest_mode": ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"),
    "GridSample.mode": ("nearest", "linear", "bilinear", "cubic", "bicubic"),
    "GridSample.padding_mode": ("zeros", "border", "reflection"),
    "Pad.mode": ("constant", "reflect", "edge", "wrap"),
    "DepthToSpace.mode": ("DCR", "CRD"),
    "SpaceToDepth.mode": ("DCR", "CRD"),
    "RoiAlign.mode": ("avg", "max"),
    "RoiAlign.coordinate_transformation_mode": ("half_pixel", "output_half_pixel"),
    "Gelu.approximate": ("none", "tanh"),
    "ScatterND.reduction": ("none", "add", "mul", "max", "min"),
    "ScatterElements.reduction": ("none", "add", "mul", "max", "min"),
}
_SWITCHES = {"ceil_mode", "count_include_pad", "align_corners", "antialias", "exclude_outside", "upper", "largest"}
_SWITCHES |= {"select_last_index", "exclusive", "reverse", "fmod", "transA", "transB", "is_causal", "interleaved"}
_SWITCHES |= {"noop_with_empty_axes", "layout", "linear_before_reset", "input_forget", "periodic", "storage_order"}
_NUMBERS: dict[str, Sequence[float]] = {
    "epsilon": (0.0, 1e-12, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2),
    "cubic_coeff_a": (-0.5, -0.75),
    "p": (1, 2),
    "alpha": (0.0,),
}
_BOX_CODINGS = ("corners", "centre and size")
_FP16_ROOT = FP16.largest**0.5
_LAST_OPERANDS = dict.fromkeys(("Conv", "ConvTranspose", "Gemm", "LayerNormalization"), "bias")
_LAST_OPERANDS |= {"Clip": "upper bound", "Pad": "fill value"}


@dataclass(frozen=True)
class Variant:
    """What a runtime might compute in a node's place: words for it, the rule that builds it, and its cause."""

    words: str
    rule: Rule
    cause: str = "operator"


def variants_of(node: ir.Node, opset: int, shape: Sequence[int] | None) -> Iterator[Variant]:
    """Yields the variants of a node. `shape` is that of its first operand, if known."""
    if nms_plugins.is_nms_plugin(node):
        yield from _plugin_switches(node)
    if node.op_type == "Constant" or (schema := walk.schema(node, opset)) is None:
        return
    yield from _structural(node, shape)
    for name, declared in schema.attributes.items():
        default = _default_of(declared)
        own = walk.attribute(node, name, default)
        shown = f"{own:.6g}" if isinstance(own, float) else own
        for other in _others(node, name, own, len(shape or ())):
            is_same = np.isclose(other, own, rtol=1e-6, atol=0) if isinstance(own, float) else other == own
            if not is_same:
                yield _changed(f"{name}={other} in place of {shown}", name, other)
        if name in node.attributes and not declared.required and own != default and not _is_neutral(name, own):
            yield _changed(f"{name} ignored", name, None)
    if node.op_type == "Resize":
        yield from _resizings(node)
    yield from _overflows(node, shape)


def _default_of(declared: onnx.defs.OpSchema.Attribute) -> Any:
    if not declared.default_value.type:
        return None
    default = onnx.helper.get_attribute_value(declared.default_value)
    return default.decode() if isinstance(default, bytes) else default


def _plugin_switches(node: ir.Node) -> Iterator[Variant]:
    """Yields the NMS plugin with each of its switches the other way."""
    for name in nms_plugins.SWITCHES[node.op_type]:
        own = int(nms_plugins.is_on(node, name))
        meaning = f" ({_BOX_CODINGS[1 - own]}, not {_BOX_CODINGS[own]})" if name == "box_coding" else ""
        yield _changed(f"{name}={1 - own} in place of {own}{meaning}", name, 1 - own)


def _others(node: ir.Node, name: str, own: Any, rank: int) -> Sequence[Any]:
    """Returns the other values that an attribute might be taken to have."""
    if name in _SWITCHES:
        return (0, 1)
    if name == "axis" and node.op_type in ("Softmax", "LogSoftmax", "Hardmax", "LpNormalization", "LayerNormalization"):
        return [axis for axis in range(rank) if own is None or axis != own % rank]
    if name == "auto_pad" and str(own).startswith("SAME"):
        return ("SAME_UPPER", "SAME_LOWER")
    if name == "pads" and own:
        begins = tuple(own[: len(own) // 2])
        ends = tuple(own[len(own) // 2 :])
        both = tuple(np.add(begins, ends).tolist())
        none = (0,) * len(ends)
        return [pads for pads in dict.fromkeys([ends + begins, none + both, both + none]) if pads != tuple(own)]
    return _WORDS.get(f"{node.op_type}.{name}") or _NUMBERS.get(name, ())


def _is_neutral(name: str, value: Any) -> bool:
    """Returns whether leaving an attribute out changes nothing, or only the output's shape."""
    if name == "dilations":
        return set(value) == {1}
    return name in ("kernel_shape", "pads", "strides", "group", "output_padding", "keepdims", "perm", "stash_type")


def _changed(words: str, name: str, value: Any) -> Variant:
    return Variant(words, lambda edit: edit.again(**{name: value}))


def _structural(node: ir.Node, shape: Sequence[int] | None) -> Iterator[Variant]:
    """Yields the variants that take more than another value of an attribute."""
    if node.op_type == "AveragePool" and walk.attribute(node, "ceil_mode"):
        yield Variant("the overhang of the last window counted as zeros", _overhang_counted)
    if node.op_type == "GroupNormalization" and shape:
        channels = shape[1]
        for groups in sorted({1, channels} - {walk.attribute(node, "num_groups")}):
            alias = ", as InstanceNormalization" if groups == channels else ""
            yield _changed(f"num_groups={groups}{alias}", "num_groups", groups)
    if node.op_type == "MaxPool" and any(pads := walk.attribute(node, "pads", ())):
        yield Variant("zeros for its padding", lambda edit: edit.again([edit.pad(edit.input(0), pads)], pads=None))
    if node.op_type in _LAST_OPERANDS and walk.operand(node, 2) is not None:
        words = f"its {_LAST_OPERANDS[node.op_type]} left out"
        yield Variant(words, lambda edit: edit.again(edit.node.inputs[:2]))
    if node.op_type == "QuantizeLinear" and _is_unsigned_by_default(node):
        yield Variant("INT8 in place of ONNX's default of UINT8", _signed)
    if node.op_type == "LogSoftmax":
        yield Variant(
            "Log of Softmax, which underflows",
            lambda edit: [edit.op("Log", edit.op("Softmax", edit.input(0), axis=walk.attribute(edit.node, "axis")))],
        )


def _is_unsigned_by_default(quantizer: ir.Node) -> bool:
    """Returns whether ONNX makes it UINT8 for want of a zero point. TensorRT's parser makes it INT8 then."""
    is_unstated = walk.operand(quantizer, 2) is None and not walk.attribute(quantizer, "output_dtype")
    return is_unstated and not quantizers.is_nvidias(quantizer)


def _signed(edit: NodeEdit) -> list[ir.Value] | None:
    scale = walk.constant(edit.input(1))
    if scale is None:
        return None
    return edit.again([edit.input(0), edit.input(1), edit.weight(np.zeros(scale.shape, np.int8))])


def _resizings(node: ir.Node) -> Iterator[Variant]:
    """Yields frameworks' ways of resizing, which differ from each other in several attributes at once."""
    ways: list[tuple[str, str, str | None]] = [
        ("linear", rule, None) for rule in ("half_pixel", "align_corners", "asymmetric")
    ]
    ways += [("nearest", "asymmetric", "floor"), ("nearest", "half_pixel", "round_prefer_ceil")]
    for way in ways:
        changes: dict[str, Any] = dict(
            zip(("mode", "coordinate_transformation_mode", "nearest_mode"), way, strict=True)
        )
        words = ", ".join(f"{name}={value}" for name, value in changes.items() if value)
        yield Variant(words, functools.partial(NodeEdit.again, **changes))


def _overflows(node: ir.Node, shape: Sequence[int] | None) -> Iterator[Variant]:
    """Yields variants whose squares pass FP16's range inside the operator, where no tensor shows it."""
    words = "its squares overflowing FP16"
    rank = len(shape or ())

    def is_beyond(edit: NodeEdit, value: ir.Value) -> ir.Value:
        return edit.op("Greater", edit.op("Abs", value), edit.floats(_FP16_ROOT))

    def infinite_norm(edit: NodeEdit) -> list[ir.Value]:
        norm = edit.again()[0]
        return [edit.op("Where", is_beyond(edit, norm), edit.floats(np.inf), norm)]

    def infinite_variance(edit: NodeEdit) -> list[ir.Value]:
        first = 2 if node.op_type == "InstanceNormalization" else walk.attribute(node, "axis", -1) % rank
        axes = range(first, rank)
        source = edit.input(0)
        centred = source if "RMS" in node.op_type else edit.op("Sub", source, edit.reduce("ReduceMean", source, axes))
        beyond = is_beyond(edit, edit.reduce("ReduceMax", edit.op("Abs", centred), axes))
        return edit.again([edit.op("Where", beyond, edit.floats(0), source), *edit.node.inputs[1:]])

    if node.op_type == "ReduceL2":
        yield Variant(words, infinite_norm, "range")
    elif node.op_type in ("LayerNormalization", "InstanceNormalization", "RMSNormalization") and rank:
        yield Variant(words, infinite_variance, "range")


def _overhang_counted(edit: NodeEdit) -> list[ir.Value]:
    rank = len(walk.attribute(edit.node, "kernel_shape"))
    pads = list(walk.attribute(edit.node, "pads", [0] * 2 * rank))
    strides = walk.attribute(edit.node, "strides", [1] * rank)
    ends = [end + stride - 1 for end, stride in zip(pads[rank:], strides, strict=True)]
    return edit.again([edit.pad(edit.input(0), pads[:rank] + ends)], ceil_mode=0, pads=None)
