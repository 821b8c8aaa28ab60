"""Parses, builds and loads with `tensorrt` 10 or 11 or `tensorrt_rtx`. Runs only inside the worker."""

from __future__ import annotations

import ctypes
import importlib
import importlib.util
import itertools
import time
from typing import Any

from trtlab.base.tensors import Tensors
from trtlab.errors import first_line
from trtlab.result import EngineSummary
from trtlab.runners.contract import BuildOptions, EngineFailure
from trtlab.runners.execution import Execution
from trtlab.runners.gpu import describe_gpu
from trtlab.runners.memory import Memory, open_memory

PRODUCTS = {"tensorrt": "TensorRT", "tensorrt_rtx": "TensorRT-RTX"}


class Adapter:
    """Its public methods are the worker's commands."""

    def __init__(self, library: str | None, memory: str | None, plugins: tuple[str, ...], host_code: bool) -> None:
        self._library = library or next((name for name in PRODUCTS if importlib.util.find_spec(name)), None)
        self._trt = _import(self._library)
        # One logger for the life of the process: TensorRT keeps a pointer to the first it is given.
        self._logger = self._trt.Logger(self._trt.Logger.WARNING)
        self._gpu = describe_gpu()
        self._memory: Memory | None = None
        self._lack = "There is no NVIDIA GPU or driver on this machine."
        if self._gpu:
            try:
                self._memory = open_memory(memory)
            except Exception as error:
                self._lack = f"GPU memory cannot be reached ({first_line(error)}). Install pycuda or a CUDA PyTorch."
            self._trt.init_libnvinfer_plugins(self._logger, "")
        for path in plugins:
            self._load_plugin(path)
        self._host_code = host_code
        self._builder: Any = None
        self._runtime: Any = None
        self._plans: dict[int, Any] = {}
        self._executions: dict[int, Execution] = {}
        self._handles = itertools.count()

    def hello(self) -> tuple[dict[str, str], str | None]:
        """The environment, and why engines cannot run here if they cannot."""
        found = {"product": PRODUCTS[str(self._library)], "version": self._trt.__version__, **self._gpu}
        return ({**found, "GPU memory": self._memory.name}, None) if self._memory else (found, self._lack)

    def build(self, path: str, options: BuildOptions) -> tuple[int, EngineSummary]:
        trt, started = self._trt, time.perf_counter()
        self._logger.min_severity = trt.Logger.VERBOSE if options.verbose else trt.Logger.WARNING
        try:
            self._builder = self._builder or trt.Builder(self._logger)
        except (TypeError, RuntimeError):
            raise EngineFailure("unavailable", "The builder could not start on this machine.") from None
        strong = getattr(trt.NetworkDefinitionCreationFlag, "STRONGLY_TYPED", None)
        network = self._builder.create_network(0 if strong is None else 1 << int(strong))
        parser = trt.OnnxParser(network, self._logger)
        if not parser.parse_from_file(path):
            errors = [parser.get_error(index) for index in range(parser.num_errors)]
            message = "; ".join(dict.fromkeys(map(_refusal, errors[:3]))) or "The parser refused the model."
            raise EngineFailure("unsupported", message, tuple(e.node_name() for e in errors if e.node_name()))
        plan = self._builder.build_serialized_network(network, self._config(network, options))
        if plan is None:
            raise EngineFailure("build", "The builder returned no engine.")
        seconds = time.perf_counter() - started
        handle, summary = self.load(plan) if self._memory else (self._keep(plan), EngineSummary())
        summary.seconds, summary.plan_bytes = seconds, plan.nbytes
        return handle, summary

    def load(self, plan: Any) -> tuple[int, EngineSummary]:
        if not self._memory:
            raise EngineFailure("unavailable", self._lack)
        self._runtime = self._runtime or self._trt.Runtime(self._logger)
        self._runtime.engine_host_code_allowed = self._host_code
        engine = self._runtime.deserialize_cuda_engine(plan)
        if engine is None:
            raise EngineFailure("unavailable", "The runtime refused to load the engine.")
        execution = Execution(self._trt, engine, self._memory)
        handle = self._keep(plan)
        self._executions[handle] = execution
        return handle, execution.summary()

    def run(self, handle: int, feeds: Tensors) -> Tensors:
        return self._execution(handle).run(feeds)

    def latency_ms(self, handle: int, feeds: Tensors) -> float:
        return self._execution(handle).latency_ms(feeds)

    def plan(self, handle: int) -> bytes:
        return bytes(self._plans[handle])

    def release(self, handle: int) -> None:
        self._executions.pop(handle, None)
        self._plans.pop(handle, None)

    def _keep(self, plan: Any) -> int:
        handle = next(self._handles)
        self._plans[handle] = plan
        return handle

    def _execution(self, handle: int) -> Execution:
        if not self._memory:
            raise EngineFailure("unavailable", self._lack)
        self._logger.min_severity = self._trt.Logger.WARNING
        return self._executions[handle]

    def _config(self, network: Any, options: BuildOptions) -> Any:
        trt, config = self._trt, self._builder.create_builder_config()
        config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED
        if not options.tf32 and hasattr(trt.BuilderFlag, "TF32"):
            config.clear_flag(trt.BuilderFlag.TF32)
        if options.workspace is not None:
            config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, options.workspace << 20)
        if options.optimization_level is not None:
            config.builder_optimization_level = options.optimization_level
        profile, needed = self._builder.create_optimization_profile(), False
        for tensor in map(network.get_input, range(network.num_inputs)):
            try:
                if tensor.is_shape_tensor and tensor.name in options.values:
                    profile.set_shape_input(tensor.name, *options.values[tensor.name])
                    needed = True
                if -1 in tuple(tensor.shape):
                    profile.set_shape(tensor.name, *options.shapes[tensor.name])
                    needed = True
            except (RuntimeError, TypeError):  # up to 10.10, a shape input's values have to fit in 32 bits
                raise EngineFailure(
                    "unavailable", "The builder refused an input's range of shapes. Check the min, opt and max shapes."
                ) from None
        if needed and config.add_optimization_profile(profile) < 0:
            raise EngineFailure("build", "The builder refused the shape profile.")
        return config

    def _load_plugin(self, path: str) -> None:
        registry = self._trt.get_plugin_registry()
        known = len(registry.all_creators)
        try:
            # Older plugins register themselves when loaded; newer ones wait for the registry to ask.
            library = ctypes.CDLL(path, mode=ctypes.RTLD_GLOBAL)
        except OSError as error:
            raise EngineFailure("unavailable", f"A plugin library does not load: {first_line(error)}") from None
        asks = hasattr(library, "getCreators") or hasattr(library, "getPluginCreators")
        if asks and len(registry.all_creators) == known and not registry.load_library(path):
            raise EngineFailure("unavailable", "The plugin registry refused a plugin library.")


def _refusal(error: Any) -> str:
    reason = error.desc() if error.desc() != "false" else "no reason given"
    return f"The parser refused {error.node_operator() or 'the model'}: {reason}"


def _import(library: str | None) -> Any:
    if library is None:
        raise EngineFailure("unavailable", "TensorRT is not installed. Run `pip install tensorrt`, or tensorrt-rtx.")
    try:
        trt = importlib.import_module(library)
    except (ImportError, OSError) as error:
        raise EngineFailure("unavailable", f"{library} does not import: {first_line(error)}") from None
    if library == "tensorrt" and int(trt.__version__.split(".")[0]) < 10:
        raise EngineFailure(
            "unavailable", f"TensorRT {trt.__version__} is older than 10. Save its outputs and pass them as --observed."
        )
    return trt
