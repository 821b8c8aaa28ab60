"""Runs a loaded engine: tensors bound by name, and every return value checked. Runs only inside the worker."""

from __future__ import annotations

import json
import math
import re
import statistics
from typing import Any

import numpy as np

from trtlab.base.tensors import Spec, Tensors, cast, dtype_named, is_float, shape_text
from trtlab.result import EngineSummary, Layer
from trtlab.runners.contract import EngineFailure
from trtlab.runners.memory import Memory

_DTYPES = {"FLOAT": "float32", "HALF": "float16", "BF16": "bfloat16", "FP8": "float8_e4m3fn", "BOOL": "bool"}
_DTYPES |= {name: name.lower() for name in ("INT8", "UINT8", "INT32", "INT64")}
# Outputs start as NaN, or as an unlikely integer, so that what the engine leaves unwritten shows.
_FLOAT_FILL, _INTEGER_FILL = 0xFF, 0xA5
_WARM_UP_RUNS, _TIMED_RUNS = 10, 50


class Execution:
    def __init__(self, trt: Any, engine: Any, memory: Memory) -> None:
        self._trt, self._engine, self._memory = trt, engine, memory
        names = [engine.get_tensor_name(index) for index in range(engine.num_io_tensors)]
        self._inputs = [name for name in names if engine.get_tensor_mode(name) == trt.TensorIOMode.INPUT]
        self._outputs = [name for name in names if name not in self._inputs]
        for name in names:
            if engine.get_tensor_format(name) != trt.TensorFormat.LINEAR:
                raise EngineFailure("unavailable", "The engine has non-linear I/O. Pass its outputs as --observed.")
        self._context = engine.create_execution_context()
        if self._context is None:
            raise EngineFailure("run", "The engine gave no execution context.")
        self._allocator = output_allocator(trt, memory)
        self._buffers: dict[str, Any] = {}

    def summary(self) -> EngineSummary:
        inputs = [self._spec(name) for name in self._inputs]
        profile = {
            spec.name: [list(shape) for shape in self._engine.get_tensor_profile_shape(spec.name, 0)]
            for spec in inputs
            if spec.is_dynamic
        }
        return EngineSummary(
            inputs,
            [self._spec(name) for name in self._outputs],
            self._layers(),
            profile=profile,
            shape_inputs=[name for name in self._inputs if self._engine.is_shape_inference_io(name)],
        )

    def run(self, feeds: Tensors) -> Tensors:
        shapes = self._bind(feeds)
        self._enqueue()
        self._wait()
        return {name: self._collect(name, shape) for name, shape in shapes.items()}

    def latency_ms(self, feeds: Tensors) -> float:
        self.run(feeds)
        times = [self._memory.time_ms(self._enqueue) for _ in range(_WARM_UP_RUNS + _TIMED_RUNS)]
        return statistics.median(times[_WARM_UP_RUNS:])

    def _bind(self, feeds: Tensors) -> dict[str, tuple[int, ...]]:
        """Returns each output's shape, with -1 where it depends on the data."""
        self._buffers.clear()
        for name in self._inputs:
            array = np.array(cast(feeds[name], self._dtype(name)), order="C")
            if not self._context.set_input_shape(name, array.shape):
                raise EngineFailure("run", f"The engine refused an input of shape {shape_text(array.shape)}.")
            data = array.reshape(-1).view(np.uint8)
            self._attach(name, data if self._on_host(name) else self._memory.upload(data))
        try:
            missing = self._context.infer_shapes()
        except RuntimeError:  # how it reports shapes that do not fit together
            missing = True
        if missing:
            raise EngineFailure("run", "The engine could not work out its shapes from these inputs.")
        shapes = {name: self._output_shape(name) for name in self._outputs}
        for name, shape in shapes.items():
            fill = _FLOAT_FILL if is_float(np.empty(0, self._dtype(name))) else _INTEGER_FILL
            size = math.prod(shape) * self._dtype(name).itemsize
            if -1 in shape:
                self._allocator.fills[name] = fill
                if not self._context.set_output_allocator(name, self._allocator):
                    raise EngineFailure("run", "The engine refused an output allocator.")
            elif self._on_host(name):
                self._attach(name, np.full(max(size, 1), fill, np.uint8))
            else:
                self._attach(name, self._memory.allocate(size, fill))
        self._wait()
        return shapes

    def _output_shape(self, name: str) -> tuple[int, ...]:
        return tuple(self._context.get_tensor_shape(name))

    def _attach(self, name: str, buffer: Any) -> None:
        self._buffers[name] = buffer
        address = buffer.ctypes.data if isinstance(buffer, np.ndarray) else self._memory.address(buffer)
        if not self._context.set_tensor_address(name, address):
            raise EngineFailure("run", "The engine refused a tensor's address.")

    def _enqueue(self) -> None:
        if not self._context.execute_async_v3(self._memory.stream):
            raise EngineFailure("run", "execute_async_v3 returned False.")

    def _wait(self) -> None:
        try:
            self._memory.synchronize()
        except Exception as error:  # a CUDA error spoils the context for good, so it counts as a crash
            raise EngineFailure("crash", f"CUDA reported an error: {str(error).splitlines()[0]}") from None

    def _collect(self, name: str, shape: tuple[int, ...]) -> np.ndarray:
        buffer = self._buffers.get(name)
        if -1 in shape:
            if name not in self._allocator.shapes:
                raise EngineFailure("run", "The engine never reported the shape of a data-dependent output.")
            shape, buffer = self._allocator.shapes.pop(name), self._allocator.buffers.get(name)
        size = math.prod(shape) * self._dtype(name).itemsize
        if not size:
            return np.empty(shape, self._dtype(name))
        data = buffer[:size].copy() if isinstance(buffer, np.ndarray) else self._memory.download(buffer, size)
        return data.view(self._dtype(name)).reshape(shape)

    def _on_host(self, name: str) -> bool:
        return bool(self._engine.get_tensor_location(name) == self._trt.TensorLocation.HOST)

    def _dtype(self, name: str) -> np.dtype:
        kind = self._engine.get_tensor_dtype(name).name
        if kind not in _DTYPES:
            raise EngineFailure("unavailable", f"trtlab cannot bind {kind} tensors. Cast them in the model.")
        return dtype_named(_DTYPES[kind])

    def _spec(self, name: str) -> Spec:
        shape = [size if size >= 0 else "?" for size in self._engine.get_tensor_shape(name)]
        return Spec(name, self._dtype(name).name, shape)

    def _layers(self) -> list[Layer]:
        text = self._engine.create_engine_inspector().get_engine_information(self._trt.LayerInformationFormat.JSON)
        try:
            entries = json.loads(text, strict=False)["Layers"]
        except (ValueError, KeyError, TypeError):
            return []
        described = [entry if isinstance(entry, dict) else {"Name": entry} for entry in entries]
        return [
            Layer(
                entry.get("Name", ""),
                entry.get("LayerType", ""),
                re.findall(r"\[ONNX Layer: (.*?)\](?=[\x1e\x1f]|\[ONNX|$)", entry.get("Metadata", "")),
            )
            for entry in described
        ]


def output_allocator(trt: Any, memory: Memory) -> Any:
    """Memory for outputs whose size is known only once the engine has run."""

    class Allocator(trt.IOutputAllocator):
        def __init__(self) -> None:
            trt.IOutputAllocator.__init__(self)
            self.fills: dict[str, int] = {}
            self.buffers: dict[str, Any] = {}
            self.shapes: dict[str, tuple[int, ...]] = {}

        def reallocate_output(self, name: str, current: int, size: int, alignment: int) -> int:
            self.buffers[name] = memory.allocate(size, self.fills[name])
            return memory.address(self.buffers[name])

        def reallocate_output_async(self, name: str, current: int, size: int, alignment: int, stream: int) -> int:
            return self.reallocate_output(name, current, size, alignment)

        def notify_shape(self, name: str, shape: Any) -> None:
            self.shapes[name] = tuple(shape)

    return Allocator()
