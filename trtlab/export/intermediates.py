"""PyTorch's intermediate tensors, under the names of their counterparts in the exported graph."""

from __future__ import annotations

import functools
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir
import torch

from trtlab.base import limits
from trtlab.base.tensors import Tensors, to_numpy
from trtlab.errors import InputError
from trtlab.export.torch_model import TorchModel, to_torch
from trtlab.graph import provenance, walk


@dataclass(frozen=True)
class Call:
    """One PyTorch operator with its arguments, in which each tensor is an Operand."""

    operator: str
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]
    # The ONNX tensor that holds its result.
    result: str


@dataclass(frozen=True)
class Operand:
    """A tensor without its values."""

    shape: tuple[int, ...]
    dtype: str


def intermediates(model: TorchModel, program: Any, graph: ir.Model, feeds: Tensors) -> tuple[Tensors, dict[str, Call]]:
    """Returns PyTorch's tensors in the order they are computed, as memory allows, and the call behind each."""
    kept = _Keeper(graph)
    if program is not None:
        _by_operator(program, graph, feeds, kept)
    elif not model.is_script:
        _by_module(model, graph, feeds, kept)
    return kept.tensors, kept.calls


class _Keeper:
    """Collects the tensors that have a counterpart in the graph."""

    def __init__(self, graph: ir.Model) -> None:
        self.tensors: Tensors = {}
        self.calls: dict[str, Call] = {}
        self._known = walk.data_dependent(graph.graph) - {value.name for value in graph.graph.inputs}
        self._room = limits.KEPT_ACTIVATION_BYTES // 4

    def keep(self, name: str, value: Any) -> bool:
        """Stores the value under that name, and returns whether it did."""
        if not isinstance(value, torch.Tensor) or name not in self._known or value.is_complex():
            return False
        self._room -= value.nbytes
        if self._room > 0:
            self.tensors[name] = to_numpy(value).copy()
        return self._room > 0


def _by_operator(program: Any, graph: ir.Model, feeds: Tensors, kept: _Keeper) -> None:
    """Keeps each operator's result. The dynamo exporter names an ONNX tensor after the node that computes it."""
    results = dict(zip(program.graph_signature.user_outputs, map(walk.name_of, graph.graph.outputs), strict=False))

    def describe(value: Any) -> Any:
        return Operand(tuple(value.shape), str(value.dtype)) if isinstance(value, torch.Tensor) else value

    class Recorder(torch.fx.Interpreter):
        def run_node(self, node: Any) -> Any:
            value = super().run_node(node)
            name = results.get(node.name, node.name)
            if node.op == "call_function" and kept.keep(name, value) and str(node.target).startswith("aten."):
                arguments, keywords = torch.fx.node.map_aggregate(self.fetch_args_kwargs_from_env(node), describe)
                kept.calls[name] = Call(str(node.target), tuple(arguments), dict(keywords), name)
            return value

    given = iter(map(to_torch, feeds.values()))
    stored = {**program.state_dict, **program.constants}
    arguments = [
        next(given) if item.target is None else stored[item.target] for item in program.graph_signature.input_specs
    ]
    with torch.no_grad(), suppress(RuntimeError):
        Recorder(program.graph_module).run(*arguments)


def _has_folded_weights(node: ir.Node) -> bool:
    return any(walk.name_of(value).startswith("onnx::Conv") for value in walk.reads(node))


def _by_module(model: TorchModel, graph: ir.Model, feeds: Tensors, kept: _Keeper) -> None:
    """Keeps each module's result, under its last node's output. The legacy exporter names nodes after modules."""
    last: dict[str, str] = {}
    for node in graph.graph:
        parts = (provenance.module_of(node) or "").split(".")
        last |= {".".join(parts[: end + 1]): walk.name_of(node.outputs[0]) for end in range(len(parts))}
    # A convolution that absorbed its batch normalisation no longer gives the module's own result.
    folded = {node.outputs[0].name for node in graph.graph if _has_folded_weights(node)}

    def record(name: str, module: Any, arguments: Any, value: Any) -> None:
        kept.keep(name, value)

    hooks = [
        module.register_forward_hook(functools.partial(record, last[path]))
        for path, module in model.module.named_modules()
        if path in last and last[path] not in folded
    ]
    try:
        with suppress(InputError):
            kept.tensors |= model.run(feeds)
    finally:
        for hook in hooks:
            hook.remove()
