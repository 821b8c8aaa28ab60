"""Turns the agent's plain replies into trtlab's own types."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from typing import Any

from trtlab.base.tensors import Spec
from trtlab.result import EngineSummary, Layer
from trtlab.targets.runner import EngineFailure, Traits
from trtlab.targets.tensorrt import agent, builder_log

_MACHINE_LACKS = re.compile(r"(?i)compute capability|unsupported SM|driver version is insufficient|no CUDA-capable")
_FORMATS = {"FP32": "FP32", "FLOAT": "FP32", "FP16": "FP16", "HALF": "FP16", "BF16": "BF16", "BFLOAT16": "BF16"}


def traits_in(hello: agent.Message) -> Traits:
    """What the release can do."""
    classic, release = hello["library"] == "tensorrt", agent.release_numbers(hello["version"])
    highest = None if not classic or release >= (10,) else 17 if release >= (8, 4) else 13
    # Opset 17 brings LayerNormalization, which the parser has only from 8.6.
    for_export = 16 if highest == 17 and release < (8, 6) else highest
    on_windows = hello["environment"]["OS"].startswith("Windows")
    return Traits(hello["library"], release, tuple(hello["typings"]), highest, for_export, classic, on_windows)


def summary_in(built: agent.Message, log: str, nodes: Sequence[str] = ()) -> EngineSummary:
    """`nodes` are the names of the graph's nodes, for releases whose layers do not list theirs."""
    tensors, profiles = built.get("tensors", {}), built.get("profiles", [])
    specs = {
        name: Spec(name, item["dtype"], [size if size >= 0 else "?" for size in item["shape"]])
        for name, item in tensors.items()
    }
    return EngineSummary(
        inputs=[specs[name] for name, item in tensors.items() if item["is_input"]],
        outputs=[specs[name] for name, item in tensors.items() if not item["is_input"]],
        layers=_layers(built.get("layers", ""), set(nodes)),
        messages=builder_log.messages(log),
        plan_bytes=built["plan_bytes"],
        seconds=built.get("seconds", 0.0),
        profile=profiles[0] if profiles else {},
        shape_inputs=[name for name, item in tensors.items() if item["is_input"] and item["is_shape"]],
        profiles=profiles,
        formats={name: item["format"] for name, item in tensors.items() if item["format"] != "LINEAR"},
        ignored=list(dict.fromkeys(built.get("ignored", []))),
    )


def failure_in(failure: agent.Failure, has_gpu: bool, nodes: Sequence[str] = ()) -> EngineFailure:
    """Adds the library's own words, and keeps the machine's lacks from being blamed on the model."""
    kind: Any = failure.kind
    said = "" if kind == "unsupported" else builder_log.last_words(failure.log)
    message = f"{failure.message} {said}".strip()
    if _MACHINE_LACKS.search(message) or "Inconsistent setting of NVIDIA_TF32_OVERRIDE" in failure.log:
        kind = "unavailable"
    elif not has_gpu and kind != "unavailable" and (kind != "unsupported" or "lugin" in message):
        kind = "unavailable"
        message = f"Without a GPU the build stopped, as it does for operators that plugins implement. {message}"
    by_place = dict(enumerate(nodes))
    refused = [by_place.get(node) if isinstance(node, int) else node for node in failure.nodes]
    return EngineFailure(kind, message, tuple(filter(None, refused)), failure.log)


def _layers(text: str, nodes: set[str]) -> list[Layer]:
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
    written = " ".join(str(item.get("Format/Datatype", "")) for item in entry.get("Outputs", [])).upper()
    precision = "INT8" if "INT8" in written else next((_FORMATS[w] for w in written.split() if w in _FORMATS), None)
    kernel = entry.get("TacticName") or entry.get("TacticValue")
    return Layer(name, entry.get("LayerType", ""), list(dict.fromkeys(listed or named)), kernel, precision)
