"""ONNX Runtime on a whole model, as users run it."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

import onnx_ir as ir

from trtlab.base.tensors import Tensors
from trtlab.cpu.kernels import import_onnxruntime
from trtlab.errors import first_line
from trtlab.feed.observed import Recorded
from trtlab.numerics.band import Band
from trtlab.subject.model import Model
from trtlab.targets.model_file import on_disk
from trtlab.targets.runner import BuildOptions, EngineFailure
from trtlab.targets.target import Capability, Target

_CUDA, _CPU = "CUDAExecutionProvider", "CPUExecutionProvider"


class Session:
    """An inference session. `level` is an ORT_* optimisation level; `disabled` names optimiser passes to leave out."""

    def __init__(self, model: ir.Model, level: str = "ORT_ENABLE_ALL", disabled: Collection[str] = ()) -> None:
        ort = import_onnxruntime()
        options = ort.SessionOptions()
        options.graph_optimization_level = getattr(ort.GraphOptimizationLevel, level)
        options.log_severity_level = 4
        options.enable_cpu_mem_arena = False
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        wants_cuda = _CUDA in ort.get_available_providers()
        if wants_cuda and hasattr(ort, "preload_dlls"):
            ort.preload_dlls()
        with on_disk(model) as path:
            try:
                self._session = ort.InferenceSession(
                    str(path),
                    options,
                    providers=[_CUDA, _CPU] if wants_cuda else [_CPU],
                    disabled_optimizers=set(disabled),
                )
            except Exception as error:
                raise EngineFailure("unavailable", first_line(error).replace(str(path), "the model")) from None
        self.on_cuda = _CUDA in self._session.get_providers()
        self.fell_back = wants_cuda and not self.on_cuda

    def run(self, feeds: Tensors) -> Tensors:
        """Returns the outputs. Raises EngineFailure."""
        try:
            names = [output.name for output in self._session.get_outputs()]
            taken = {item.name: feeds[item.name] for item in self._session.get_inputs()}
            return dict(zip(names, self._session.run(names, taken), strict=True))
        except Exception as error:
            raise EngineFailure("run", first_line(error)) from None

    def close(self) -> None:
        """Frees the session."""
        del self._session


class OrtBuilder:
    """Stands where a builder does, so that the search can narrow down a fault of the optimiser."""

    def build(self, model: ir.Model, options: BuildOptions) -> Session:
        """Returns a session with all optimisations on."""
        return Session(model)


class OnnxRuntime(Target):
    """ONNX Runtime with its optimiser on. What it cannot run is skipped, since that is no fault of the model."""

    def __init__(self, model: Model) -> None:
        super().__init__("ort", "onnxruntime", "ONNX Runtime, optimised", model.native)
        self._session: Session | EngineFailure
        try:
            self._session = Session(model.graph)
        except EngineFailure as failure:
            self._session = failure
            return
        self.label += " (CUDA)" if self._session.on_cuda else " (CPU)"
        self.numerics = replace(model.native, tf32=self._session.on_cuda)

    @property
    def capabilities(self) -> Capability:
        """It runs any input, and `OrtBuilder` runs any piece."""
        return Capability.RUN_AGAIN | Capability.RUN_CUT_GRAPH

    def run(self, feeds: Tensors) -> Tensors:
        """Returns the session's outputs. Raises EngineFailure."""
        if isinstance(self._session, EngineFailure):
            raise self._session
        try:
            return self._session.run(feeds)
        except EngineFailure as failure:
            raise EngineFailure("unavailable", failure.message) from None

    def read(self, sample: int, feeds: Tensors, band: Band) -> Recorded:
        """Returns the outputs, with a remark if they come from the CPU although CUDA was asked for."""
        recorded = Recorded(self.run(feeds))
        if isinstance(self._session, Session) and self._session.fell_back:
            advice = "Check its CUDA and cuDNN."
            recorded.notes.append(f"ONNX Runtime lists its CUDA provider but silently ran on the CPU. {advice}")
        return recorded
