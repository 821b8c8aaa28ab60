"""The targets that come before the graph: the PyTorch module, and the ONNX source of a deployed graph."""

from __future__ import annotations

from typing import TYPE_CHECKING

from trtlab.base.tensors import Tensors
from trtlab.errors import InputError, NoReference
from trtlab.numerics.band import Band
from trtlab.numerics.conversion import Quantizing
from trtlab.result import Stage
from trtlab.subject.model import Model
from trtlab.subject.reference import Reference
from trtlab.targets.runner import EngineFailure
from trtlab.targets.target import Target

if TYPE_CHECKING:
    from trtlab.export.torch_model import TorchModel

# The ids of the PyTorch module: as exported, as given if that is in train mode, in FP64, and on a made-up input.
TORCH, TORCH_TRAIN, TORCH_FP64, TORCH_OTHER_INPUT = "torch", "torch-train", "torch64", "torch-other"


class _Source(Target):
    def band(self, reference: Reference, feeds: Tensors) -> Band:
        """Returns the band that allows for what a converter may have rounded."""
        return reference.source_band(feeds)


class PyTorch(_Source):
    """A PyTorch module, run on the CPU."""

    def __init__(self, id: str, stage: Stage, label: str, model: Model, module: TorchModel) -> None:
        super().__init__(id, stage, label, model.native)
        self._module = module

    def run(self, feeds: Tensors) -> Tensors:
        """Returns the module's outputs. Raises InputError for an input that it does not take."""
        return self._module.run(feeds)


class PyTorchInFp64(PyTorch):
    """The module in double precision, which tells PyTorch's own rounding from a fault of the export."""

    advisory = True

    def run(self, feeds: Tensors) -> Tensors:
        """Returns the module's outputs. Raises EngineFailure, since not every model runs in FP64."""
        import torch

        try:
            return self._module.run(feeds, torch.float64)
        except InputError:
            raise EngineFailure("unavailable", "The model does not run this way.") from None


class SourceGraph(_Source):
    """The ONNX graph that the deployed graph was made from."""

    def __init__(self, model: Model) -> None:
        super().__init__("source", "conversion", "the source graph", model.native)
        self._source = model.source

    def run(self, feeds: Tensors) -> Tensors:
        """Returns the source's outputs. Raises EngineFailure if the CPU lacks one of its operators."""
        assert self._source and self._source.interpreter
        try:
            return self._source.interpreter.run(self._source.typed(feeds))
        except NoReference as lack:
            raise EngineFailure("unavailable", str(lack)) from None


class WithoutPairs(SourceGraph):
    """A Q/DQ graph less its pairs. An engine can be faithful to a graph that quantising has ruined."""

    counts_only_harm = True

    def __init__(self, model: Model) -> None:
        super().__init__(model.with_float_source())
        self.id = "float"
        self.label = "the graph without its Q/DQ pairs"

    def band(self, reference: Reference, feeds: Tensors) -> Band:
        """Returns the band of well-fitted scales."""
        return Band(Quantizing(reference.facts(self.numerics), feeds), self.numerics)


def sources_of(model: Model) -> list[Target]:
    """Returns the targets that the model's graph was made from, in the order of the chain."""
    side = model.torch
    if side is None:
        return [SourceGraph(model)] if model.source else []
    # A deployed graph is held against PyTorch itself, with no export of trtlab's own between them.
    stage: Stage = "conversion" if model.source else "export"
    in_fp64 = PyTorchInFp64(TORCH_FP64, "pytorch", "PyTorch, FP64", model, side.model)
    if side.model is side.as_given:
        return [in_fp64, PyTorch(TORCH, stage, "PyTorch", model, side.model)]
    return [
        in_fp64,
        PyTorch(TORCH_TRAIN, "pytorch", "PyTorch, as given", model, side.as_given),
        PyTorch(TORCH, stage, "PyTorch, eval mode", model, side.model),
    ]
