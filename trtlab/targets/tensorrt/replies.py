"""Turns the agent's plain replies into trtlab's own types."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from typing import Any

from trtlab.base import number_formats
from trtlab.base.tensors import Spec
from trtlab.result import EngineSummary, Layer
from trtlab.targets.runner import EngineFailure, Traits
from trtlab.targets.tensorrt import agent, builder_log

# What TensorRT says of a GPU or driver that cannot do what is asked, each with the advice for it.
_MACHINE_LACKS = {
    r"requires? hardware with|hardware (?:does not|doesn't) support"
    r"|not supported (?:on|by) (?:this|the current) (?:hardware|GPU|device|platform)"
    r"|(?:requires|only supported on) (?:SM ?\d|Ampere|Ada\b|Hopper|Blackwell)": (
        "This GPU lacks a feature that the engine needs. Reach the GPU that you deploy on with --via or `trtlab kit`."
    ),
    r"Target GPU SM|unsupported SM|compute capabilit|no kernel image is available": (
        "This TensorRT or this engine file is not made for this GPU. Use one that is, or reach another GPU with --via."
    ),
    r"driver version is insufficient|CUDA initialization failure with error:? (?:35|803|804)\b": (
        "This TensorRT needs another NVIDIA driver. Update the driver, or install a TensorRT for an older CUDA."
    ),
    r"no CUDA-capable|CUDA initialization failure": "No GPU can be used here. Check nvidia-smi, or use --via.",
}


def traits_in(hello: agent.Message) -> Traits:
    """Returns what the release can do, from the agent's greeting."""
    is_classic = hello["library"] == "tensorrt"
    release = agent.release_numbers(hello["version"])
    highest = for_export = None
    if is_classic and release < (10,):
        highest = for_export = 17 if release >= (8, 4) else 13
        if (8, 4) <= release < (8, 6):  # opset 17 brings LayerNormalization, which the parser has only from 8.6
            for_export = 16
    on_windows = hello["environment"]["OS"].startswith("Windows")
    return Traits(hello["library"], release, tuple(hello["typings"]), highest, for_export, is_classic, on_windows)


def summary_in(built: agent.Message, log: str, nodes: Sequence[str] = ()) -> EngineSummary:
    """Returns the summary of an engine that the agent built or loaded.

    `nodes` are the names of the graph's nodes, for releases whose layers do not list theirs.
    """
    tensors, profiles = built.get("tensors", {}), built.get("profiles", [])
    inputs = {name: item for name, item in tensors.items() if item["is_input"]}
    return EngineSummary(
        inputs=[_spec(name, item) for name, item in inputs.items()],
        outputs=[_spec(name, item) for name, item in tensors.items() if name not in inputs],
        layers=_layers(built.get("layers", ""), set(nodes)),
        messages=builder_log.messages(log),
        plan_bytes=built["plan_bytes"],
        seconds=built.get("seconds", 0.0),
        profile=profiles[0] if profiles else {},
        shape_inputs=[name for name, item in inputs.items() if item["is_shape"]],
        profiles=profiles,
        formats={name: item["format"] for name, item in tensors.items() if item["format"] != "LINEAR"},
        ignored=list(dict.fromkeys(built.get("ignored", []))),
    )


def failure_in(failure: agent.Failure, has_gpu: bool, nodes: Sequence[str] = ()) -> EngineFailure:
    """Returns the agent's failure with the library's own words. What the machine lacks is `unavailable`."""
    kind: Any = failure.kind
    message = failure.message
    if kind != "unsupported":
        message = f"{message} {builder_log.last_words(failure.log)}".strip()
    lack = _machine_lack(message, failure.log)
    if lack:
        kind, message = "unavailable", lack
    elif "Inconsistent setting of NVIDIA_TF32_OVERRIDE" in failure.log:
        kind = "unavailable"
    elif not has_gpu and kind != "unavailable" and (kind != "unsupported" or "lugin" in message):
        kind = "unavailable"
        message = f"Without a GPU the build stopped, as it does for operators that plugins implement. {message}"
    by_place = dict(enumerate(nodes))
    refused = [by_place.get(node) if isinstance(node, int) else node for node in failure.nodes]
    return EngineFailure(kind, message, tuple(filter(None, refused)), failure.log)


def _machine_lack(message: str, log: str) -> str | None:
    """Returns the message with advice, if it or any error in the log shows a lack of the machine's."""
    for text in [message, *builder_log.errors(log)]:
        for pattern, advice in _MACHINE_LACKS.items():
            if re.search(pattern, text, re.IGNORECASE):
                return f"{message} {advice}" if text in message else f"{message} {text} {advice}"
    return None


def _spec(name: str, tensor: agent.Message) -> Spec:
    return Spec(name, tensor["dtype"], [size if size >= 0 else "?" for size in tensor["shape"]])


def _layers(text: str, nodes: set[str]) -> list[Layer]:
    """Returns the layers in the inspector's JSON. An engine built without detail gives only their names."""
    try:
        entries = json.loads(text, strict=False)["Layers"]
    except (ValueError, KeyError, TypeError):
        return []
    return [_layer(entry if isinstance(entry, dict) else {"Name": entry}, nodes) for entry in entries]


def _layer(entry: dict[str, Any], known: set[str]) -> Layer:
    name = entry.get("Name", "")
    listed = re.findall(r"\[ONNX Layer: (.*?)\](?=[\x1e\x1f]|\[ONNX|$)", entry.get("Metadata", ""))
    # Before 8.6 only the layer's name tells, as in "Conv_0 + PWN(Sigmoid_1, Mul_2)".
    named = [part for part in re.split(r" \+ | \|\| |PWN\(|, |\)", name) if part in known]
    kernel = entry.get("TacticName") or entry.get("TacticValue")
    precision = _precision(entry.get("Outputs", []))
    return Layer(name, entry.get("LayerType", ""), list(dict.fromkeys(listed or named)), kernel, precision)


def _precision(outputs: list[dict[str, Any]]) -> str | None:
    """Returns the number format that a layer writes. TensorRT 11 and TensorRT-RTX give it a key of its own."""
    words = []
    for output in outputs:
        words += str(output.get("Datatype") or output.get("Format/Datatype", "")).split()
    formats = list(filter(None, map(number_formats.from_inspector, words)))
    if number_formats.INT8 in formats:
        return number_formats.INT8.label
    return formats[0].label if formats else None
