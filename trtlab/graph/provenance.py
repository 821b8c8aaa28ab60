"""Where in the user's PyTorch code an ONNX node came from."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable
from pathlib import PureWindowsPath
from typing import Any

import onnx_ir as ir

_FRAME = re.compile(r'File "([^"]+)", line (\d+), in \S+\n(?!\s*File )\s*(.*)')
_NOT_THE_USERS = re.compile(r"[\\/](torch|trtlab[\\/]export)[\\/]")
_MODULE = "trtlab.module"
_SOURCE = "trtlab.source"


def module_of(node: ir.Node) -> str | None:
    """Returns the path of the PyTorch module that a node came from, as `get_submodule` takes it, or None."""
    if _MODULE in node.metadata_props:
        return node.metadata_props[_MODULE] or None
    if scopes := node.metadata_props.get("pkg.torch.onnx.name_scopes"):
        try:
            return str(ast.literal_eval(scopes)[-2]) or None
        except (ValueError, SyntaxError, IndexError, TypeError, KeyError):
            return None
    # The legacy exporter names a node /encoder/layers.0/layers.0.1/Conv, repeating a container's name.
    name = node.name or ""
    parts = name.split("/")[1:-1] if name.startswith("/") else []
    kept = [part for part, after in zip(parts, [*parts[1:], ""], strict=False) if not after.startswith(f"{part}.")]
    return ".".join(kept) or None


def source_of(node: ir.Node) -> str | None:
    """Returns the innermost line outside PyTorch that made a node, or None.

    It has the file's name alone, since its folders would show the user's home.
    """
    if _SOURCE in node.metadata_props:
        return node.metadata_props[_SOURCE] or None
    frames = _FRAME.findall(node.metadata_props.get("pkg.torch.onnx.stack_trace", ""))
    own = [frame for frame in frames if not _NOT_THE_USERS.search(frame[0])]
    if not own:
        return None
    path, line, code = own[-1]
    return f"{PureWindowsPath(path).name}:{line}: {code.strip()}"


def restore(model: ir.Model, calls: Iterable[Any]) -> None:
    """Restores the nodes' modules and stack traces in place, from the exported program's `calls`.

    Some onnx releases drop them when they lower the opset.
    """
    named = {f"node_{call.name}": call for call in calls}
    for node in model.graph:
        if not node.metadata_props and (call := named.get(node.name or "")):
            paths = [path for path, _ in call.meta.get("nn_module_stack", {}).values()]
            node.metadata_props["pkg.torch.onnx.name_scopes"] = repr([*paths, call.name])
            node.metadata_props["pkg.torch.onnx.stack_trace"] = call.meta.get("stack_trace") or ""


def condense(model: ir.Model, wrapper: str) -> None:
    """Keeps of each node's metadata only its module, less the name of the `wrapper`, and its source line."""
    for node in model.graph.all_nodes():
        path = (module_of(node) or "").split(".")
        kept = {_MODULE: ".".join(path[path[0] == wrapper :]), _SOURCE: source_of(node) or ""}
        node.metadata_props.clear()
        node.metadata_props.update(kept)
    model.graph.metadata_props.clear()


def attributes_of(node: ir.Node) -> dict[str, str]:
    """Returns a node's attributes as short texts, for the page."""
    shown = {}
    for name, item in node.attributes.items():
        if item.type in (ir.AttributeType.GRAPH, ir.AttributeType.TENSOR, ir.AttributeType.GRAPHS):
            shown[name] = f"({item.type.name.lower()})"
        elif isinstance(item.value, float):
            shown[name] = f"{item.value:.6g}"
        else:
            shown[name] = str(list(item.value) if isinstance(item.value, tuple) else item.value)[:120]
    return shown
