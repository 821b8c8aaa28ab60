"""The model under investigation, in every form that the chain runs it."""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import onnx_ir as ir

from trtlab.base.numerics import ON_CPU, Numerics
from trtlab.base.tensors import Spec, Tensors
from trtlab.check.calibration import Calibration
from trtlab.check.dataset import Dataset
from trtlab.check.source import Source
from trtlab.errors import InputError, NoReference
from trtlab.feed.deployment import Deployment
from trtlab.feed.inputs import Samples
from trtlab.formats.onnx_model import read_model
from trtlab.graph import walk
from trtlab.graph.prepare import prepare
from trtlab.graph.retype import precision_of, retype
from trtlab.numerics.band import Band, Tolerance
from trtlab.numerics.emulation import GraphEmulation, GraphFacts
from trtlab.numerics.quantize.emulation import Int8Emulation
from trtlab.numerics.quantize.qdq import has_qdq
from trtlab.result import ModelSummary, Note
from trtlab.targets import ort
from trtlab.targets.profile import profile_for
from trtlab.targets.runner import BuildOptions, Ranges
from trtlab.tasks.reading import keep_chosen

if TYPE_CHECKING:
    from trtlab.export.exporter import Exported
    from trtlab.export.torch_model import TorchModel


@dataclass
class TorchSide:
    """What a model that came from PyTorch has beside its graph."""

    as_given: TorchModel
    # What is exported and compared: the model as given, unless that is still in training.
    model: TorchModel
    exported: Exported


class Subject:
    """The graph and its samples, and from them the band and the builder's options for any numerics."""

    def __init__(
        self,
        deployment: Deployment,
        graph: ir.Model,
        samples: Samples,
        torch: TorchSide | None = None,
        source: Source | None = None,
    ) -> None:
        self.deployment, self.graph, self.samples, self.torch = deployment, graph, samples, torch
        # What `graph` was made from, where it is the case's deployed graph.
        self.source = source
        self.case = case = deployment.case
        self.flags = deployment.flags_for(walk.input_specs(graph), walk.output_specs(graph))
        # How the CPU runs the graph, and how the user's engine does.
        self.native = replace(ON_CPU, format=precision_of(graph))
        self.shipped = _shipped(deployment, graph)
        self.calibration = Calibration(self) if self.shipped.int8 else None
        stated = case.atol is not None or case.rtol is not None
        self.tolerance = Tolerance(case.atol or 0.0, case.rtol or 0.0) if stated else None
        self._graphs: dict[Numerics, ir.Model] = {}
        self._facts: dict[Numerics, GraphFacts] = {}
        self._latest_feeds: Tensors | None = None
        self._latest_bands: dict[GraphFacts, Band] = {}

    @classmethod
    def of(cls, deployment: Deployment, export_opset: Callable[[], int | None]) -> Subject:
        """Loads or exports the model. May raise ExportError.

        `export_opset` gives the opset that the parser needs. It may have to wait for TensorRT, so it is asked last.
        """
        case = deployment.case
        if case.deployed:
            from trtlab.check.deployed import subject_of

            return subject_of(deployment)
        if case.is_onnx:
            assert case.model_file is not None
            graph = read_graph(case.model_file)
            return cls(deployment, graph, Samples(case, walk.input_specs(graph)))
        from trtlab.export.load import load_module
        from trtlab.export.recall import export_or_recall
        from trtlab.export.torch_model import TorchModel
        from trtlab.export.user_code import UserCode

        code = UserCode.of(case)
        as_given = TorchModel(load_module(case, code), code=code)
        samples = Samples(case, as_given.inputs, as_given.optional, as_given.float_type(), loose_names=True)
        model = as_given.settled(samples.first)
        exported, case = export_or_recall(model, samples.first, case, export_opset())
        return cls(replace(deployment, case=case), exported.model, samples, TorchSide(as_given, model, exported))

    def with_graph(self, graph: ir.Model) -> Subject:
        """The same case and samples for another graph, which runs as it stands."""
        case = replace(self.case, precision=None, calibration=None)
        return Subject(Deployment(case), graph, self.samples)

    def graph_for(self, numerics: Numerics) -> ir.Model:
        """The graph that a builder is given."""
        if self.calibration and numerics.int8 and numerics.typing == "strong":
            return self.calibration.as_graph(numerics.format)
        key = numerics.without_tf32().without_int8()
        if key not in self._graphs:
            self._graphs[key] = converted(self.graph, numerics)
        return self._graphs[key]

    def facts(self, numerics: Numerics) -> GraphFacts:
        """Of the graph as such an engine computes it, apart from calibrated INT8."""
        numerics = numerics.without_int8()
        graph = self.graph_for(numerics)
        key = self.native if graph is self.graph and not numerics.narrows_by_flag else numerics.without_tf32()
        if key not in self._facts:
            # A graph that was only widened computes what the reference does.
            self._facts[key] = GraphFacts.of(graph, numerics, None if numerics.format == "fp32" else self.graph)
            keep_chosen(self._facts[key], self.case.outputs)
        return self._facts[key]

    @functools.cached_property
    def lack_of_reference(self) -> str | None:
        """Why the CPU cannot compute the graph. Asking does the first sample's band ahead of its use."""
        try:
            self._graph_band(self.samples.first, self.shipped.without_int8()).prepare()
        except NoReference as lack:
            return str(lack)
        return None

    @functools.cached_property
    def session(self) -> ort.Session:
        """ONNX Runtime as users run it. Raises EngineFailure."""
        return ort.Session(self.graph)

    @property
    def torch_is_reference(self) -> bool:
        """Whether the graph has an operator that only PyTorch can compute."""
        return self.torch is not None and self.lack_of_reference is not None

    @functools.cached_property
    def inputs(self) -> list[Spec]:
        """The graph's."""
        return walk.input_specs(self.graph)

    @functools.cached_property
    def dataset(self) -> Dataset:
        """How the outputs are read and measured. Raises InputError for labels or settings that do not fit."""
        return Dataset(self)

    @property
    def is_all_random(self) -> bool:
        """Whether every output depends on random numbers, so that none can be judged."""
        return not self.facts(self.native).dtypes

    @property
    def is_dynamic(self) -> bool:
        """Whether an input has an open size."""
        return any(spec.is_dynamic for spec in self.inputs)

    def options(self, numerics: Numerics) -> BuildOptions:
        """What a builder is told."""
        case = self.case
        shapes, values = self._profile
        cache = self.calibration.cache.text() if self.calibration and numerics.int8 else ""
        flags = replace(self.flags, calibration=cache)
        return BuildOptions(
            numerics, case.workspace, case.optimization_level, shapes, values, timeout=case.timeout, flags=flags
        )

    @property
    def ignored_flags(self) -> list[str]:
        """The user's trtexec flags that may change the engine, and that no build here carries out."""
        return list(self.deployment.command.ignored)

    def graph_feeds(self, feeds: Tensors) -> Tensors:
        """Without the inputs that the exporter found unused."""
        return {spec.name: feeds[spec.name] for spec in self.inputs}

    def band(self, feeds: Tensors, numerics: Numerics) -> Band:
        """The model's band on one input. Bands of the latest input share their work."""
        if self.torch_is_reference:
            return self.band_of(self.facts(numerics), feeds, numerics)
        return self._graph_band(feeds, numerics)

    def band_of(self, facts: GraphFacts, feeds: Tensors, numerics: Numerics) -> Band:
        """The band of a graph that was made from the model."""
        if self.torch and self.torch_is_reference:
            from trtlab.numerics.torch_emulation import TorchEmulation

            emulation = TorchEmulation(self.torch.model, feeds, facts.precision)
            keep_chosen(emulation.facts, self.case.outputs)
            return Band(emulation, numerics, self.tolerance)
        keep_chosen(facts, self.case.outputs)
        return self._emulated_band(facts, feeds, numerics)

    @property
    def notes(self) -> list[Note]:
        """What the reader should know of how the model and its samples were prepared."""
        found = [*self.deployment.notes, *map(Note, self.samples.notes), *(self.source.notes if self.source else ())]
        if self.case.calibration and not self.calibration:
            found.append(Note("The model has Q/DQ nodes, so TensorRT takes their scales and uses no calibration."))
        is_converted = self.graph_for(self.shipped.without_int8()) is not self.graph
        if is_converted and any(any(walk.subgraphs(node)) for node in self.graph.graph):
            advice = "Export in half precision to test them."
            found.append(Note(f"The bodies of If, Loop and Scan nodes keep their precision. {advice}"))
        if self.torch and self.torch.exported.note:
            found.append(self.torch.exported.note)
        return found

    def summary(self) -> ModelSummary:
        """The graph's make-up, for the page."""
        weights = [
            value.const_value for value in self.graph.graph.initializers.values() if value.const_value is not None
        ]
        origin = f"exported by PyTorch's {self.torch.exported.exporter} exporter" if self.torch else "given as ONNX"
        return ModelSummary(
            origin="given as the deployed graph" if self.source else origin,
            opset=walk.opset(self.graph),
            precision="int8" if self.calibration else self.facts(self.shipped).precision,
            inputs=self.inputs,
            outputs=walk.output_specs(self.graph),
            operators=dict(Counter(node.op_type for node in self.graph.graph).most_common()),
            parameters=sum(math.prod(weight.shape.numpy()) for weight in weights),
            custom_operators=sorted({node.op_type for node in self.graph.graph.all_nodes() if node.domain}),
        )

    @functools.cached_property
    def _profile(self) -> tuple[Ranges, Ranges]:
        samples = map(self.graph_feeds, self.samples)
        # Shapes and shape tensors are all that a profile needs; without them, one sample says it all.
        varies = self.is_dynamic or any(array.dtype.kind == "i" for array in self.samples.first.values())
        return profile_for(self.case, self.inputs, samples if varies else [next(samples)])

    def _graph_band(self, feeds: Tensors, numerics: Numerics) -> Band:
        if feeds is not self._latest_feeds:
            self._latest_feeds, self._latest_bands = feeds, {}
        facts = self.facts(numerics)
        if facts not in self._latest_bands:
            self._latest_bands[facts] = self._emulated_band(facts, feeds, numerics)
        return self._latest_bands[facts].under(numerics)

    def _emulated_band(self, facts: GraphFacts, feeds: Tensors, numerics: Numerics) -> Band:
        emulation = Int8Emulation(facts, feeds, self.calibration) if self.calibration else GraphEmulation(facts, feeds)
        return Band(emulation, numerics, self.tolerance)


def _shipped(deployment: Deployment, graph: ir.Model) -> Numerics:
    """INT8 comes on top of a float format, in which the builder keeps the other layers."""
    case, command = deployment.case, deployment.command
    asks = case.precision == "int8" or bool(case.calibration) or (command.quantizes and case.precision != "fp32")
    calibrates = asks and not has_qdq(graph)
    stated = command.settings.get("precision") if case.precision == "int8" else case.precision
    typing = case.typing or ("weak" if calibrates else "strong")
    return Numerics(stated or precision_of(graph), case.tf32, typing, calibrates)


def converted(graph: ir.Model, numerics: Numerics) -> ir.Model:
    """`graph` as a builder has to get it: in the format of `numerics`, unless a flag sees to that."""
    stays = numerics.narrows_by_flag or numerics.format == precision_of(graph)
    return graph if stays else retype(graph, numerics.format)


def read_graph(path: Path) -> ir.Model:
    """Raises InputError for a file that no engine can be made from."""
    graph = prepare(read_model(path))
    for value in [*graph.graph.inputs, *graph.graph.outputs]:
        if not isinstance(value.type, ir.TensorType | None) or value.dtype == ir.DataType.STRING:
            raise InputError(
                f"{value.name} is a sequence, an optional or text, and an engine takes and gives only tensors of "
                "numbers. Export the model with tensors as its inputs and outputs."
            )
    return graph
