"""Runs torch.onnx.export, with the dynamo or the legacy exporter."""

from __future__ import annotations

import contextlib
import io
import logging
import re
import tempfile
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import onnx_ir as ir
import torch

from trtlab.base.tensors import Tensors
from trtlab.case import Case
from trtlab.errors import ExportError, InputError, first_line
from trtlab.export.torch_model import TorchModel, to_torch
from trtlab.formats.onnx_model import read_model
from trtlab.graph import provenance, walk
from trtlab.graph.prepare import prepare
from trtlab.result import Note

_DYNAMO_OPSET = 18
# The exporter takes seconds to load, which a short timeout that is meant for an engine does not allow for.
_LEAST_SECONDS = 30.0


class _OpsetMissed(ExportError):
    """The dynamo exporter gave a graph that is not of the opset that was asked for."""


class Stages(NamedTuple):
    """What the dynamo exporter made on its way to the graph."""

    unoptimized: ir.Model | None = None
    program: Any = None


@dataclass(frozen=True)
class Exported:
    """A graph, and how it came about."""

    model: ir.Model
    exporter: str
    # A function, since an export that came from the cache has to be made again for these.
    stages: Callable[[], Stages] = Stages
    note: Note | None = None

    @property
    def unoptimized(self) -> ir.Model | None:
        """The graph before the dynamo exporter's optimiser, if that ran."""
        return self.stages().unoptimized

    @property
    def program(self) -> Any:
        """What the dynamo exporter lowered the graph from."""
        return self.stages().program


def export_for(model: TorchModel, feeds: Tensors, case: Case, opset: int | None) -> tuple[Exported, Case]:
    """Returns the export at the `opset` that a parser needs, unless the case states one, and the case as used."""
    if opset is None or case.opset is not None:
        return export(model, feeds, case), case
    at_opset = replace(case, opset=opset)
    try:
        return export(model, feeds, at_opset), at_opset
    except ExportError as error:
        note = Note(f"The model does not export at opset {opset}, which that TensorRT needs.", f"It said: {error}")
        return replace(export(model, feeds, case), note=note), case


def export(model: TorchModel, feeds: Tensors, case: Case) -> Exported:
    """Returns the model as an ONNX graph, traced on `feeds` with the case's settings.

    Raises ExportError if PyTorch cannot export the model, and InputError for settings that do not fit it.
    """
    for name, axes in case.dynamic_axes.items():
        if name not in feeds or not all(0 <= axis < feeds[name].ndim for axis in axes):
            inputs = ", ".join(f"{key} (axes 0 to {array.ndim - 1})" for key, array in feeds.items())
            raise InputError(f"dynamic_axes names {name}:{axes}, but the inputs are {inputs}. Correct it.")
    only = _only_exporter(model)
    if only and case.exporter not in ("auto", only):
        raise InputError(f"This kind of model needs the {only} exporter. Leave the exporter setting out.")
    names = list(model.run(feeds))
    exporter = only or case.exporter
    if exporter != "auto":
        return _export_with(exporter, model, feeds, names, case)
    try:
        return _export_with("dynamo", model, feeds, names, case)
    except _OpsetMissed:
        note = Note(f"The dynamo exporter cannot write this model at opset {case.opset}, so the legacy one was used.")
        return replace(_export_with("legacy", model, feeds, names, case), note=note)
    except ExportError as error:
        with contextlib.suppress(ExportError):
            note = Note("The dynamo exporter failed, so the legacy exporter was used.", f"It said: {error}")
            return replace(_export_with("legacy", model, feeds, names, case), note=note)
        raise


def _only_exporter(model: TorchModel) -> str | None:
    """Returns the one exporter that takes this kind of model, or None if both do."""
    if model.is_script:
        return "legacy"
    return "dynamo" if model.program is not None else None


def _export_with(exporter: str, model: TorchModel, feeds: Tensors, outputs: list[str], case: Case) -> Exported:
    tensors = tuple(to_torch(array) for array in feeds.values())
    names = {"input_names": list(feeds), "output_names": outputs, "opset_version": case.opset}
    run_exporter = _dynamo if exporter == "dynamo" else _legacy
    try:
        with _quiet(), _for_inference(), model.code.running("The export", at_least=_LEAST_SECONDS):
            return run_exporter(model, tensors, names, case)
    except (InputError, _OpsetMissed):
        raise
    except Exception as error:
        while isinstance(error.__cause__, Exception):
            error = error.__cause__
        raise ExportError(re.sub(r"\x1b\[[0-9;]*m", "", f"{type(error).__name__}: {first_line(error)}")) from None


@contextlib.contextmanager
def _for_inference() -> Iterator[None]:
    """Turns off gradients, and the fused kernel that nn.Transformer would then take, which has no ONNX form."""
    was_enabled = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        with torch.no_grad():
            yield
    finally:
        torch.backends.mha.set_fastpath_enabled(was_enabled)


def _dynamo(model: TorchModel, tensors: tuple[Any, ...], names: dict[str, Any], case: Case) -> Exported:
    subject = model.program or model.flat(names["input_names"])
    dynamic = None
    if case.dynamic_axes and model.program is None:
        axes = [case.dynamic_axes.get(name, ()) for name in names["input_names"]]
        dynamic = (tuple(dict.fromkeys(own, torch.export.Dim.DYNAMIC) for own in axes),)
        tensors = tuple(map(_longer_than_one, tensors, axes))
    program = torch.onnx.export(
        subject, tensors, dynamo=True, optimize=False, dynamic_shapes=dynamic, verbose=False, **names
    )
    _check_opset(program.model, case.opset)
    provenance.restore(program.model, program.exported_program.graph.nodes)
    _separate_returned_inputs(program.model.graph, names["input_names"], names["output_names"])
    plain = _finished(program.model.clone())
    if not case.exporter_optimizer:
        return Exported(plain, "dynamo", lambda: Stages(None, program.exported_program))
    program.optimize()
    return Exported(_finished(program.model), "dynamo", lambda: Stages(plain, program.exported_program))


def _longer_than_one(tensor: torch.Tensor, axes: tuple[int, ...]) -> torch.Tensor:
    """Returns the tensor doubled along those `axes` whose size is 1, which torch.export takes as fixed."""
    times = [2 if axis in axes and size == 1 else 1 for axis, size in enumerate(tensor.shape)]
    return tensor.repeat(times) if times else tensor


def _check_opset(model: ir.Model, wanted: int | None) -> None:
    """Raises _OpsetMissed unless the graph is valid at the wanted opset. The exporter's conversion fails silently."""
    if wanted is None or wanted >= _DYNAMO_OPSET:
        return
    schemas = {node: walk.schema(node, wanted) for node in model.graph.all_nodes() if not node.domain}
    fits = all(schema and node.attributes.keys() <= schema.attributes.keys() for node, schema in schemas.items())
    if walk.opset(model) != wanted or not fits:
        raise _OpsetMissed(f"The dynamo exporter cannot write this model at opset {wanted}. The legacy exporter may.")


def _separate_returned_inputs(graph: ir.Graph, inputs: list[str], outputs: list[str]) -> None:
    """Puts an Identity behind each input that is also returned, since the exporter gives it the output's name."""
    for position, (value, name) in enumerate(zip(list(graph.outputs), outputs, strict=False)):
        if value.is_graph_input():
            value.name = inputs[graph.inputs.index(value)]
            graph.outputs[position] = ir.Value(name=name, type=value.type, shape=value.shape)
            graph.append(ir.node("Identity", [value], outputs=[graph.outputs[position]]))


def _legacy(model: TorchModel, tensors: tuple[Any, ...], names: dict[str, Any], case: Case) -> Exported:
    subject = model.module if model.is_script else model.flat(names["input_names"])
    dynamic = {name: {axis: f"{name}_{axis}" for axis in axes} for name, axes in case.dynamic_axes.items()}
    with tempfile.TemporaryDirectory(prefix="trtlab-", ignore_cleanup_errors=True) as folder:
        path = Path(folder, "model.onnx")
        torch.onnx.export(
            subject, tensors, str(path), dynamo=False, dynamic_axes=dynamic or None,
            do_constant_folding=case.exporter_optimizer, **names,
        )  # fmt: skip
        return Exported(_finished(read_model(path)), "legacy")


def _finished(model: ir.Model) -> ir.Model:
    prepare(model)
    provenance.condense(model, wrapper="model")
    return model


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """Silences the exporters, which print pages of advice with the user's paths in it."""
    before = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with (
            warnings.catch_warnings(),
            contextlib.redirect_stdout(io.StringIO()),
            contextlib.redirect_stderr(io.StringIO()),
        ):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(before)
