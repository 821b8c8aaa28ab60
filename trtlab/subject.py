"""The model under investigation, in every form that the chain runs it."""

from __future__ import annotations

import functools
import math
from collections import Counter
from dataclasses import dataclass
from typing import TYPE_CHECKING

import onnx_ir as ir

from trtlab.case import Case
from trtlab.compare.band import Band, Tolerance
from trtlab.compare.emulation import GraphEmulation, GraphFacts
from trtlab.errors import InputError
from trtlab.feed.inputs import Samples
from trtlab.formats.onnx_model import read_model
from trtlab.graph import walk
from trtlab.graph.prepare import prepare
from trtlab.graph.retype import precision_of, retype
from trtlab.result import ModelSummary
from trtlab.runners.contract import BuildOptions
from trtlab.runners.profile import options_for
from trtlab.tensors import Spec, Tensors

if TYPE_CHECKING:
    from trtlab.export.exporter import Exported
    from trtlab.runners.pytorch import TorchModel


@dataclass
class TorchSide:
    as_given: TorchModel
    # What is exported and compared: the model as given, unless that is still in training.
    model: TorchModel
    exported: Exported


class Subject:
    def __init__(self, case: Case, graph: ir.Model, samples: Samples, torch: TorchSide | None = None) -> None:
        self.case, self.graph, self.samples, self.torch = case, graph, samples, torch
        # The graph that TensorRT is given.
        self.engine_graph = self.in_precision(graph)
        self.native_facts = GraphFacts(graph)
        self.facts = self.native_facts if self.engine_graph is graph else GraphFacts(self.engine_graph, graph)
        stated = case.atol is not None or case.rtol is not None
        self.tolerance = Tolerance(case.atol or 0.0, case.rtol or 0.0) if stated else None
        # Set when the graph has an operator that only PyTorch can compute.
        self.torch_is_reference = False

    @classmethod
    def of(cls, case: Case) -> Subject:
        """Loads or exports the model. May raise ExportError."""
        if case.is_onnx:
            assert case.model_file is not None
            graph = prepare(read_model(case.model_file))
            _check_tensor_io(graph)
            return cls(case, graph, Samples(case, walk.input_specs(graph)))
        from trtlab.export.exporter import export
        from trtlab.export.load import load_module
        from trtlab.runners.pytorch import TorchModel

        as_given = TorchModel(load_module(case))
        samples = Samples(case, as_given.inputs, as_given.optional, as_given.float_type(), loose_names=True)
        model = as_given.settled(samples.first)
        exported = export(model, samples.first, case)
        return cls(case, exported.model, samples, TorchSide(as_given, model, exported))

    def in_precision(self, graph: ir.Model) -> ir.Model:
        wanted = self.case.precision
        return graph if wanted in (None, precision_of(graph)) else retype(graph, str(wanted))

    @functools.cached_property
    def wide_graph(self) -> ir.Model:
        """The model computing in FP32 throughout."""
        return self.graph if self.native_facts.precision == "fp32" else retype(self.graph, "fp32")

    @functools.cached_property
    def inputs(self) -> list[Spec]:
        return walk.input_specs(self.graph)

    @property
    def is_dynamic(self) -> bool:
        return any(spec.is_dynamic for spec in self.inputs)

    @functools.cached_property
    def options(self) -> BuildOptions:
        samples = map(self.graph_feeds, self.samples)
        # Shapes and shape tensors are all that a profile needs; without them, one sample says it all.
        varies = self.is_dynamic or any(array.dtype.kind == "i" for array in self.samples.first.values())
        return options_for(self.case, self.inputs, samples if varies else [next(samples)])

    def graph_feeds(self, feeds: Tensors) -> Tensors:
        """Without the inputs that the exporter found unused."""
        return {spec.name: feeds[spec.name] for spec in self.inputs}

    def band(self, feeds: Tensors, facts: GraphFacts | None = None) -> Band:
        """The engine graph's band, unless other `facts` are given."""
        facts = facts or self.facts
        if self.torch_is_reference and self.torch:
            from trtlab.compare.torch_emulation import TorchEmulation

            return Band(TorchEmulation(self.torch.model, feeds, facts.precision), self.tolerance)
        return Band(GraphEmulation(facts, feeds), self.tolerance)

    def summary(self) -> ModelSummary:
        weights = [
            value.const_value for value in self.graph.graph.initializers.values() if value.const_value is not None
        ]
        return ModelSummary(
            origin=f"exported by PyTorch's {self.torch.exported.exporter} exporter" if self.torch else "given as ONNX",
            opset=walk.opset(self.graph),
            precision=self.facts.precision,
            inputs=self.inputs,
            outputs=walk.output_specs(self.graph),
            operators=dict(Counter(node.op_type for node in self.graph.graph).most_common()),
            parameters=sum(math.prod(weight.shape.numpy()) for weight in weights),
        )


def _check_tensor_io(graph: ir.Model) -> None:
    for value in [*graph.graph.inputs, *graph.graph.outputs]:
        if not isinstance(value.type, ir.TensorType | None) or value.dtype == ir.DataType.STRING:
            raise InputError(
                f"{value.name} is a sequence, an optional or text, and an engine takes and gives only tensors of "
                "numbers. Export the model with tensors as its inputs and outputs."
            )
