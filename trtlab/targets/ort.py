"""ONNX Runtime on a whole model, as users run it."""

from __future__ import annotations

from collections.abc import Collection

import onnx_ir as ir

from trtlab.base.tensors import Tensors
from trtlab.cpu.kernels import import_onnxruntime
from trtlab.errors import first_line
from trtlab.targets.model_file import on_disk
from trtlab.targets.runner import BuildOptions, EngineFailure

_CUDA, _CPU = "CUDAExecutionProvider", "CPUExecutionProvider"


class Session:
    """`level` is an ORT_* optimisation level; `disabled` names optimiser passes to leave out."""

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
        """Raises EngineFailure."""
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
        """A session with all optimisations on."""
        return Session(model)
