"""The model under investigation: its ONNX graph, and what that graph was made from."""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

import onnx_ir as ir

from trtlab.base.numerics import ON_CPU, Numerics
from trtlab.base.tensors import Spec, Tensors, cast
from trtlab.cpu.interpreter import Interpreter
from trtlab.errors import InputError
from trtlab.formats.onnx_model import read_model
from trtlab.graph import quantizers, walk
from trtlab.graph.nms_plugins import needs_plugin
from trtlab.graph.prepare import prepare
from trtlab.graph.retype import precision_of, retype
from trtlab.numerics.conversion import is_quantized
from trtlab.numerics.quantize import qdq
from trtlab.result import ModelSummary, Note

if TYPE_CHECKING:
    from trtlab.export.exporter import Exported
    from trtlab.export.torch_model import TorchModel


@dataclass
class TorchOrigin:
    """The PyTorch module behind a graph, and its export."""

    as_given: TorchModel
    # What is exported and compared: the module as given, unless that is still in train mode.
    model: TorchModel
    exported: Exported


@dataclass
class Source:
    """The model that a deployed graph was made from, under that graph's names."""

    # The types of the source's inputs, in its order.
    dtypes: Mapping[str, str]
    # The narrowest format that it computes in.
    format: str
    is_quantized: bool = False
    # None for a PyTorch source, which is the model's `torch` and is exported only to find a fault.
    interpreter: Interpreter | None = None
    notes: list[Note] = field(default_factory=list)

    def typed(self, feeds: Tensors) -> Tensors:
        """Returns the deployed graph's inputs in the types that the source takes."""
        return {name: cast(feeds[name], dtype) for name, dtype in self.dtypes.items()}


class Model:
    """An ONNX graph, with its PyTorch module if it has one, and its source if it is a deployed graph."""

    def __init__(self, graph: ir.Model, torch: TorchOrigin | None = None, source: Source | None = None) -> None:
        self.graph = graph
        self.torch = torch
        self.source = source
        self.inputs: list[Spec] = walk.input_specs(graph)
        # How the CPU runs the graph.
        self.native = replace(ON_CPU, format=precision_of(graph))
        self._converted: dict[Numerics, ir.Model] = {}

    @property
    def is_dynamic(self) -> bool:
        """Whether an input has an open size."""
        return any(spec.is_dynamic for spec in self.inputs)

    @functools.cached_property
    def adds_quantizer(self) -> bool:
        """Whether the deployed graph is quantised and its source is not."""
        return self.source is not None and not self.source.is_quantized and is_quantized(self.graph)

    @property
    def quantized_as(self) -> str:
        """The name of the coarsest format of the graph's Q/DQ nodes. Other quantised operators are INT8."""
        formats = quantizers.formats_in(self.graph)
        return formats[-1].name if formats else "int8"

    @property
    def adds_halves(self) -> bool:
        """Whether the deployed graph is in half precision and its source is not."""
        return self.source is not None and self.native.format not in ("fp32", self.source.format)

    def with_float_source(self) -> Model:
        """Returns the model with the same graph, less its Q/DQ pairs, as its source."""
        plain = qdq.without_pairs(self.graph, qdq.pairs_in(self.graph))
        dtypes = {spec.name: str(spec.dtype) for spec in self.inputs}
        return Model(self.graph, source=Source(dtypes, self.native.format, interpreter=Interpreter(plain)))

    def graph_for(self, numerics: Numerics) -> ir.Model:
        """Returns the graph in the float format of `numerics`, as a builder has to get it."""
        key = numerics.without_tf32().without_int8()
        if key not in self._converted:
            self._converted[key] = converted(self.graph, numerics)
        return self._converted[key]

    def graph_feeds(self, feeds: Tensors) -> Tensors:
        """Returns a sample without the inputs that the exporter found unused."""
        return {spec.name: feeds[spec.name] for spec in self.inputs}

    @property
    def parameters(self) -> int:
        """How many weights the graph has."""
        weights = (value.const_value for value in self.graph.graph.initializers.values())
        return sum(math.prod(weight.shape.numpy()) for weight in weights if weight is not None)

    def summary(self, precision: str) -> ModelSummary:
        """Returns the graph's make-up for the page, with the `precision` that its engine has."""
        graph = self.graph.graph
        origin = "given as ONNX"
        if self.source:
            origin = "given as the deployed graph"
        elif self.torch:
            origin = f"exported by PyTorch's {self.torch.exported.exporter} exporter"
        return ModelSummary(
            origin=origin,
            opset=walk.opset(self.graph),
            precision=precision,
            inputs=self.inputs,
            outputs=walk.output_specs(self.graph),
            operators=dict(Counter(node.op_type for node in graph).most_common()),
            parameters=self.parameters,
            custom_operators=sorted({node.op_type for node in graph.all_nodes() if needs_plugin(node)}),
        )


def converted(graph: ir.Model, numerics: Numerics) -> ir.Model:
    """Returns `graph` in the format of `numerics`, or as it is if a builder flag sets the format."""
    if numerics.narrows_by_flag or numerics.format == precision_of(graph):
        return graph
    return retype(graph, numerics.format)


def read_graph(path: Path) -> ir.Model:
    """Reads an ONNX file. Raises InputError if no engine can be made from it."""
    graph = prepare(read_model(path))
    for value in [*graph.graph.inputs, *graph.graph.outputs]:
        if not isinstance(value.type, ir.TensorType | None) or value.dtype == ir.DataType.STRING:
            raise InputError(
                f"{value.name} is a sequence, an optional or text, and an engine takes and gives only tensors of "
                "numbers. Export the model with tensors as its inputs and outputs."
            )
    return graph
