"""A case once it is loaded. The workflow holds it, and hands each function the parts that it uses."""

from __future__ import annotations

import functools
from dataclasses import replace

import onnx_ir as ir

from trtlab.base.numerics import Numerics
from trtlab.feed.deployment import Deployment
from trtlab.feed.inputs import Samples
from trtlab.numerics.quantize.qdq import has_qdq
from trtlab.result import Note
from trtlab.subject.calibration import Calibration
from trtlab.subject.dataset import Dataset
from trtlab.subject.model import Model
from trtlab.subject.reference import Reference


class Subject:
    """A model and its samples, with the reference, the metric and the INT8 calibration that follow from them."""

    def __init__(self, deployment: Deployment, model: Model, samples: Samples) -> None:
        self.deployment = deployment
        self.case = deployment.case
        self.model = model
        self.samples = samples
        self.reference = Reference(model, samples.first, _shipped(deployment, model), self.case)
        self.calibration: Calibration | None = None
        if self.reference.shipped.int8:
            self.calibration = Calibration(deployment, model, samples, self.reference, lambda: self.dataset)
            self.reference.scheme = self.calibration

    @functools.cached_property
    def dataset(self) -> Dataset:
        """How the outputs are read and measured. Raises InputError for labels or settings that do not fit."""
        return Dataset(self.case, self.samples, self.reference, self.model.is_dynamic)

    @property
    def notes(self) -> list[Note]:
        """What the reader should know of how the model and its samples were prepared."""
        model = self.model
        notes = [*self.deployment.notes, *map(Note, self.samples.notes)]
        if model.source:
            notes += model.source.notes
        if self.case.calibration and not self.calibration:
            notes.append(Note("The model has Q/DQ nodes, so TensorRT takes their scales and uses no calibration."))
        if model.torch and model.torch.exported.note:
            notes.append(model.torch.exported.note)
        return notes

    def with_graph(self, graph: ir.Model) -> Subject:
        """Returns the same case and samples for another graph, which runs as it stands."""
        case = replace(self.case, precision=None, calibration=None)
        return Subject(Deployment(case), Model(graph), self.samples)


def _shipped(deployment: Deployment, model: Model) -> Numerics:
    """Returns the numerics of the user's engine. INT8 comes on top of a float format for the other layers."""
    case = deployment.case
    command = deployment.command
    wants_int8 = case.precision == "int8" or bool(case.calibration) or (command.quantizes and case.precision != "fp32")
    calibrates = wants_int8 and not has_qdq(model.graph)
    stated = command.settings.get("precision") if case.precision in ("int8", "fp8") else case.precision
    typing = case.typing or ("weak" if calibrates else "strong")
    return Numerics(stated or model.native.format, case.tf32, typing, calibrates)
