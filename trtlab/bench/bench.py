"""The bench's public interface, which `docs/bench.md` describes."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from trtlab.base.files import check_exists
from trtlab.base.tensors import Tensors, to_numpy
from trtlab.bench import names, trying
from trtlab.bench.layers import layers_of
from trtlab.bench.loaded_case import LoadedCase
from trtlab.bench.results import Attempt, Listing, Node, Outputs, Reading, Tensor
from trtlab.case import Case
from trtlab.errors import InputError, NoReference
from trtlab.graph import provenance, walk
from trtlab.graph.prepare import prepare
from trtlab.numerics.band import Judgement
from trtlab.result import Layer
from trtlab.subject.model import read_graph
from trtlab.targets.installations import builds_for
from trtlab.targets.runner import EngineFailure
from trtlab.targets.sources import TORCH
from trtlab.targets.target import Capability, Target
from trtlab.targets.tensorrt.idle import Idle
from trtlab.workflow.investigation import Investigation

Graph = onnx.ModelProto | ir.Model | str | PathLike[str]
_REFERENCE = "reference"
_EXPOSED = "This tensor was made an output of a new engine. That can undo a fusion, and a fault with it."


class Bench:
    """Experiments on an investigation's model. They change neither its result nor this bench.

    Wherever a method takes `inputs`, that is a sample's number, or your own input as a case takes it.
    By default it is the first sample.
    """

    def __init__(self, lab: Investigation | LoadedCase) -> None:
        self._loaded = lab if isinstance(lab, LoadedCase) else LoadedCase(lab.case, lab.steps.subject, lab.steps.builds)

    @classmethod
    def of(cls, model: Any, inputs: Any = None, **settings: Any) -> Bench:
        """Returns a bench for a model, without an investigation of your own. The arguments are `investigate`'s."""
        return cls(Investigation(Case.of({"model": model, "inputs": inputs, **settings})))

    @property
    def backends(self) -> list[str]:
        """The backends that give outputs here, from the reference to what you ship."""
        return [_REFERENCE, *(key for key, target in self._loaded.targets.items() if _gives_outputs(target))]

    @property
    def live(self) -> str:
        """The backend that is nearest to a deployment and can run any input: `tensorrt`, or without a GPU `ort`."""
        return next((key for key in ("tensorrt", "ort") if key in self.backends), _REFERENCE)

    def inputs(self, sample: int = 0) -> Tensors:
        """Returns a copy of a sample's arrays, as the model gets them."""
        return {name: np.array(array) for name, array in self._loaded.feeds(sample)[1].items()}

    def run(self, inputs: Any = None, on: str | None = None) -> Outputs:
        """Returns the model's outputs. By default `on` is the last of `backends` that has an answer for the input."""
        sample, feeds = self._loaded.feeds(inputs)
        return Outputs(self._read(self._loaded, on or self._last_to_answer(sample), sample, feeds))

    def tensor(self, name: str, on: str = _REFERENCE, inputs: Any = None) -> Tensor:
        """Returns any tensor, by its ONNX name or by the node or PyTorch module whose result it is."""
        subject = self._loaded.subject
        sample, feeds = self._loaded.feeds(inputs)
        name = names.tensor_named(subject.model.graph, name)
        target = None if on == _REFERENCE else self._target(on)
        if name in {spec.name for spec in walk.output_specs(subject.model.graph)}:
            return Tensor.of(self._read(self._loaded, on, sample, feeds, only=name))
        loaded = self._loaded.exposing(name)
        if on == TORCH:
            return Tensor.of(_judged(loaded, self._target(on).label, {name: self._in_torch(name, feeds)}, feeds))
        if target and not target.can(Capability.RUN_CUT_GRAPH):
            raise InputError(f"Only the model's outputs can be had from {on}. For {name}, choose another backend.")
        build = loaded.targets[on].build if target else None
        reading = self._read(loaded, on, sample, feeds, name, _EXPOSED if build else "")
        if build:
            build.engine.close()
        return Tensor.of(reading)

    def judge(self, values: Any, name: str | None = None, inputs: Any = None) -> Outputs:
        """Holds your array against the band of the tensor `name`, or your dict against those that it names.

        A model's only output needs no name.
        """
        graph = self._loaded.subject.model.graph
        _, feeds = self._loaded.feeds(inputs)
        outputs = [spec.name for spec in walk.output_specs(graph)]
        if not isinstance(values, Mapping):
            if name is None and len(outputs) > 1:
                raise InputError(f"The model has several outputs. Give the name of yours: {', '.join(outputs)}.")
            values = {name or outputs[0]: values}
        arrays = {names.tensor_named(graph, key): _array(value) for key, value in values.items()}
        if not arrays:
            raise InputError("There is nothing to judge. Give an array, or a dict of them by name.")
        loaded = self._loaded.exposing(*arrays) if arrays.keys() - set(outputs) else self._loaded
        slack = values.slack if isinstance(values, Outputs) else None
        return Outputs(_judged(loaded, "your array", arrays, feeds, slack))

    def graph(self, *only: str) -> Listing[Node]:
        """Returns the graph's nodes, or `only` those of some modules, operators or names."""
        subject = self._loaded.subject
        nodes = names.nodes_named(subject.model.graph, only) if only else subject.model.graph.graph
        return Listing("bench_graph", map(_node, nodes), subject.case.private)

    def layers(self, on: str = "tensorrt") -> Listing[Layer]:
        """Returns the engine's layers, each with the nodes that were fused into it. TensorRT-RTX needs no GPU."""
        subject = self._loaded.subject
        target = self._target(on)
        build = target.build
        if target.stage != "tensorrt" or build is None:
            raise InputError(f"{on} is no engine that is built here. Choose tensorrt.")
        if isinstance(build.runner, Idle):
            (build,) = builds_for(subject, [build.runner.local])
        layers = []
        failure = None
        try:
            layers = layers_of(build)
        except EngineFailure as error:
            failure = error.message
        about = {"label": build.label, "failure": failure, "guessed": not build.runner.can_run}
        return Listing("bench_layers", layers, subject.case.private, **about)

    def onnx(self) -> onnx.ModelProto:
        """Returns a copy of the graph, to edit or to save."""
        return ir.to_proto(self._loaded.subject.model.graph)

    def piece(self, *nodes: str, to: str | None = None, inputs: Any = None) -> Bench:
        """Returns a bench of some nodes, or of all from one `to` another. They are fed the reference's own tensors."""
        graph = self._loaded.subject.model.graph
        if not nodes or (to and len(nodes) > 1):
            raise InputError('Name the nodes, as in piece("a", "b"), or their ends, as in piece("a", to="z").')
        chosen = names.nodes_between(graph, nodes[0], to) if to else names.nodes_named(graph, nodes)
        with _needing_reference():
            return Bench(self._loaded.piece(chosen, self._loaded.feeds(inputs)[1]))

    def rebuild(self, **settings: Any) -> Bench:
        """Returns a bench of the same case with some settings changed, as in `rebuild(precision="fp16")`."""
        return Bench(self._loaded.with_settings(settings))

    def edited(self, graph: Graph) -> Bench:
        """Returns a bench of the same case on your graph, which is then the reference too."""
        return Bench(self._loaded.with_graph(_prepared(graph)))

    def try_cure(self, graph: Graph) -> Attempt:
        """Checks your graph as trtlab checks its own fixes, and returns the checks that it passed and failed."""
        with _needing_reference():
            return trying.try_fix(self._loaded, self.edited(graph)._loaded)

    def __repr__(self) -> str:
        return f"<trtlab bench: {len(self._loaded.subject.model.graph.graph)} nodes, on {', '.join(self.backends)}>"

    def _last_to_answer(self, sample: int | None) -> str:
        """Returns the user's own engine or outputs if they answer for that sample, and otherwise `live`."""
        for key in reversed(self.backends[1:]):
            target = self._loaded.targets[key]
            has_answer = sample is not None or target.can(Capability.RUN_AGAIN)
            if has_answer and target.stage in ("engine-file", "caller"):
                return key
        return self.live

    def _target(self, on: str) -> Target:
        if on not in self._loaded.targets:
            raise InputError(f"There is no backend named {on}. Choose from {', '.join(self.backends)}.")
        return self._loaded.targets[on]

    def _read(
        self, loaded: LoadedCase, on: str, sample: int | None, feeds: Tensors, only: str | None = None, remark: str = ""
    ) -> Reading:
        """Runs the backend `on`, and returns its judged outputs, or `only` one of them."""
        with _needing_reference():
            if on == _REFERENCE:
                expected = loaded.subject.reference.expected(feeds)
                return _judged(loaded, "the reference", {only: expected[only]} if only else expected, feeds)
            label = self._target(on).label
            trial = loaded.trial(loaded.targets[on], sample, feeds)
        comparisons = [item for item in trial.judgement.comparisons if only in (None, item.output)]
        if not comparisons:
            raise InputError(f"{only} is not among the outputs of {on}. Choose another backend.")
        values = {item.output: trial.outputs[item.output] for item in comparisons}
        return Reading(
            label, values, feeds, trial.band, Judgement(comparisons), loaded.subject.case, remark, trial.slack
        )

    def _in_torch(self, name: str, feeds: Tensors) -> np.ndarray:
        from trtlab.export.intermediates import intermediates

        model = self._loaded.subject.model
        assert model.torch is not None
        found: Tensors = {}
        # A deployed graph's names say nothing about PyTorch's tensors.
        if not model.source:
            found, _ = intermediates(model.torch.model, model.torch.exported.program, model.graph, feeds)
        if name not in found:
            raise InputError(f"PyTorch kept no tensor that is known to be {name}. Choose one before or after it.")
        return found[name]


def _gives_outputs(target: Target) -> bool:
    return target.build is None or target.can(Capability.RUN_AGAIN)


def _judged(loaded: LoadedCase, label: str, values: Tensors, feeds: Tensors, slack: Tensors | None = None) -> Reading:
    """Returns the values, judged against the band of the engine that the user ships."""
    with _needing_reference():
        band = loaded.subject.reference.band(feeds, loaded.subject.reference.shipped)
        return Reading(label, values, feeds, band, band.judge(values, slack), loaded.subject.case)


@contextmanager
def _needing_reference() -> Iterator[None]:
    try:
        yield
    except NoReference as lack:
        raise InputError(f"The CPU cannot compute the right answer for that. {lack}") from None


def _array(value: Any) -> np.ndarray:
    try:
        array = np.array(to_numpy(value))
    except (TypeError, ValueError):
        array = np.array(None)
    if array.dtype.kind in "OSU":
        raise InputError(f"A {type(value).__name__} cannot be judged. Give an array or a tensor of numbers.")
    return array


def _node(node: ir.Node) -> Node:
    inputs = [walk.name_of(value) for value in walk.reads(node)]
    outputs = [walk.name_of(value) for value in walk.writes(node)]
    module = provenance.module_of(node)
    source = provenance.source_of(node)
    return Node(walk.name_of(node), node.op_type, module, inputs, outputs, provenance.attributes_of(node), source)


def _prepared(graph: Graph) -> ir.Model:
    if isinstance(graph, str | PathLike):
        check_exists(Path(graph))
        return read_graph(Path(graph))
    if not isinstance(graph, onnx.ModelProto | ir.Model):
        raise InputError(f"A {type(graph).__name__} is no graph. Give an onnx.ModelProto, or an .onnx file.")
    # Copied, since the user may go on editing theirs.
    return prepare(graph.clone() if isinstance(graph, ir.Model) else ir.from_proto(copy.deepcopy(graph)))
