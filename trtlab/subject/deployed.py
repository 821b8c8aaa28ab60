"""Loads a case with `deployed`: that graph is the one to examine, and the model is its source."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import onnx_ir as ir

from trtlab.base.tensors import Spec, Tensors, cast, shape_text
from trtlab.case import Case
from trtlab.cpu.interpreter import Interpreter
from trtlab.errors import InputError, NoReference
from trtlab.feed.deployment import Deployment, type_name
from trtlab.feed.inputs import Samples
from trtlab.feed.watched.calls import Interface
from trtlab.feed.watched.samples import samples_of
from trtlab.graph import interface, walk
from trtlab.graph.retype import precision_of
from trtlab.numerics import conversion, replay
from trtlab.result import Note
from trtlab.subject.model import Model, Source, TorchOrigin, read_graph

_OWN_SOURCE = "If it does more or less, such as preprocessing, give it as the model, without --deployed."


def load_deployed(deployment: Deployment) -> tuple[Model, Samples]:
    """Returns the deployed graph with its source, and the samples under that graph's names.

    Raises InputError if the two do not take or give the same things.
    """
    case = deployment.case
    graph = read_graph(Path(str(case.deployed)))
    if case.is_onnx:
        return _from_onnx(deployment, graph)
    return _from_torch(deployment, graph)


def _from_onnx(deployment: Deployment, graph: ir.Model) -> tuple[Model, Samples]:
    model = read_graph(Path(deployment.case.model))
    in_source = walk.input_specs(model)
    inputs = _inputs(graph, in_source)
    samples = _samples(deployment, graph, inputs)
    dtypes = {name: str(spec.dtype) for name, spec in inputs.items()}
    source = Source(dtypes, precision_of(model), conversion.is_quantized(model))
    taken = {name: spec.name for name, spec in inputs.items()}
    try:
        outputs = Interpreter(model).run({taken[name]: array for name, array in source.typed(samples.first).items()})
    except NoReference:
        outputs = {}
    given = _outputs(graph, _specs_of(outputs) or walk.output_specs(model), samples.first, outputs)
    source.notes += _notes(graph, taken, given)
    interface.rename(model, {old: new for new, old in taken.items()} | given)
    source.interpreter = Interpreter(model)
    return Model(graph, source=source), samples


def _from_torch(deployment: Deployment, graph: ir.Model) -> tuple[Model, Samples]:
    from trtlab.export.exporter import Exported
    from trtlab.export.load import load_module
    from trtlab.export.renamed import Renamed
    from trtlab.export.torch_model import TorchModel
    from trtlab.export.user_code import UserCode

    case = deployment.case
    code = UserCode.of(case)
    as_given = TorchModel(load_module(case, code), code=code)
    inputs = _inputs(graph, as_given.inputs, as_given.optional)
    for spec in walk.input_specs(graph):
        if not inputs[spec.name].dtype:
            dtype = _type_in_torch(spec.dtype, as_given.float_type())
            inputs[spec.name] = replace(inputs[spec.name], dtype=dtype)
    samples = _samples(deployment, graph, inputs, loose_names=True)
    dtypes = {name: spec.dtype or samples.first[name].dtype.name for name, spec in inputs.items()}
    source = Source(dtypes, type_name(Spec("", as_given.float_type())))
    taken = {name: spec.name for name, spec in inputs.items()}
    feeds = {taken[name]: array for name, array in source.typed(samples.first).items()}
    model = as_given.settled(feeds)
    outputs = model.run(feeds)
    given = _outputs(graph, _specs_of(outputs), samples.first, outputs)
    source.notes += _notes(graph, taken, given)
    settled = Renamed(model, taken, given, source.typed)
    training = settled if model is as_given else Renamed(as_given, taken, given, source.typed)
    # For all that is known, the deployed graph is a trace.
    return Model(graph, TorchOrigin(training, settled, Exported(graph, "legacy")), source), samples


def _type_in_torch(deployed: str | None, float_type: str) -> str:
    """Returns the type that a module takes for an input of the `deployed` type, which a converter may have narrowed."""
    if not deployed or "float" in deployed:
        return float_type
    return "int64" if deployed == "int32" else deployed


def _inputs(graph: ir.Model, in_source: Sequence[Spec], optional: Collection[str] = ()) -> dict[str, Spec]:
    """Returns the source's inputs in its order, by their names in `graph`. That may lack an unused one."""
    in_graph = walk.input_specs(graph)
    names = interface.paired(in_source, in_graph, lambda a, b: 0 if interface.are_alike(a, b) else None)
    inputs = {
        names.get(spec.name, spec.name): spec for spec in in_source if spec.name in names or spec.name not in optional
    }
    if not all(spec.name in inputs and interface.are_alike(spec, inputs[spec.name]) for spec in in_graph):
        raise InputError(
            f"The deployed graph takes {_listed(in_graph)}, and its source {_listed(in_source)}. {_OWN_SOURCE}"
        )
    return inputs


def _outputs(graph: ir.Model, in_source: Sequence[Spec], feeds: Tensors, values: Tensors) -> dict[str, str]:
    """Returns the name in `graph` of each of the source's outputs. Among several new names, the values decide."""
    in_graph = walk.output_specs(graph)
    deployed = {}
    if values and max(len(in_source), len(in_graph)) > 1 and {spec.name for spec in in_graph} - values.keys():
        with suppress(InputError, NoReference):
            deployed = Interpreter(graph).run(feeds)

    def cost(a: Spec, b: Spec) -> float | None:
        if interface.are_alike(a, b):
            return replay.distance({"": values[a.name]}, {"": deployed[b.name]}) if deployed else 0
        # Other sizes of the same rank are a fault to report, and no other kind of output.
        open_sizes = replace(a, shape=a.shape and ["?"] * len(a.shape))
        return 2 if len(in_source) == len(in_graph) and interface.are_alike(open_sizes, b) else None

    names = interface.paired(in_source, in_graph, cost)
    specs = {spec.name: spec for spec in in_graph}
    # A step that was added at the end, such as ArgMax, often keeps the output's name.
    kinds = [interface.are_alike(Spec("", s.dtype), specs[names[s.name]]) for s in in_source if s.name in names]
    if not kinds or not all(kinds):
        raise InputError(
            f"The deployed graph gives {_listed(in_graph)}, and its source {_listed(in_source)}. {_OWN_SOURCE}"
        )
    return names


def _samples(deployment: Deployment, graph: ir.Model, inputs: Mapping[str, Spec], loose_names: bool = False) -> Samples:
    """Reads the samples, whose files may have the names and the types of either graph."""
    in_graph = {spec.name: spec for spec in walk.input_specs(graph)}
    specs = [in_graph.get(name, spec) for name, spec in inputs.items()]
    case = deployment.case
    if deployment.capture:
        outputs = [spec.name for spec in walk.output_specs(graph)]
        return samples_of(deployment, Interface(specs, outputs, file=Path(str(case.deployed))))
    try:
        return Samples(case, specs, loose_names=loose_names)
    except InputError:
        pairs = list(zip(specs, inputs.values(), strict=True))
        for renamed, retyped in ((True, True), (True, False), (False, True)):
            saved = [Spec((b if renamed else a).name, (b if retyped else a).dtype, a.shape) for a, b in pairs]
            with suppress(InputError):
                return _Converted(case, saved, loose_names, _converter(saved, specs))
        raise


class _Converted(Samples):
    """Samples that are read under the source's names or types, and converted to the deployed graph's."""

    def __init__(self, case: Case, specs: list[Spec], loose_names: bool, convert: Callable[[Tensors], Tensors]) -> None:
        if not case.inputs:
            raise InputError("Random inputs need no converting.")
        self._convert = convert
        super().__init__(case, specs, loose_names=loose_names)

    def _read(self, index: int) -> Tensors:
        return self._convert(super()._read(index))


def _converter(saved: Sequence[Spec], wanted: Sequence[Spec]) -> Callable[[Tensors], Tensors]:
    pairs = list(zip(saved, wanted, strict=True))
    return lambda feeds: {new.name: cast(feeds[old.name], new.dtype or feeds[old.name].dtype) for old, new in pairs}


def _notes(graph: ir.Model, taken: Mapping[str, str], given: Mapping[str, str]) -> list[Note]:
    notes = []
    pairs = [f"{new} for {old}" for new, old in taken.items() if new != old]
    if len(pairs) > 1:
        text = "The deployed graph's inputs have other names than its source's, and were paired by shape and order."
        notes.append(Note(text, f"It has {', '.join(pairs)}."))
    extra = [spec.name for spec in walk.output_specs(graph) if spec.name not in given.values()]
    if extra:
        text = "Outputs of the deployed graph that its source lacks were not held against the source."
        notes.append(Note(text, f"They are {', '.join(extra)}."))
    return notes


def _specs_of(tensors: Tensors) -> list[Spec]:
    return [Spec(name, array.dtype.name, list(array.shape)) for name, array in tensors.items()]


def _listed(specs: Sequence[Spec]) -> str:
    return ", ".join(f"{s.name} ({shape_text(s.shape)}, {s.dtype})" if s.dtype else s.name for s in specs[:8])
