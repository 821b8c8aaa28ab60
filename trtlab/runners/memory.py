"""Device memory, a stream and a timer, from pycuda or from PyTorch."""

from __future__ import annotations

import importlib.util
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np


class Memory(Protocol):
    name: str
    stream: int

    def allocate(self, size: int, fill: int) -> Any: ...

    def upload(self, data: np.ndarray) -> Any: ...

    def download(self, buffer: Any, size: int) -> np.ndarray: ...

    def address(self, buffer: Any) -> int: ...

    def synchronize(self) -> None: ...

    def time_ms(self, work: Callable[[], None]) -> float: ...


class PycudaMemory:
    name = "pycuda"

    def __init__(self) -> None:
        import pycuda.driver as cuda

        cuda.init()
        # TensorRT uses the primary context; pycuda.autoinit would make a second one.
        self._context = cuda.Device(0).retain_primary_context()
        self._context.push()
        self._cuda, self._stream = cuda, cuda.Stream()
        self.stream = self._stream.handle

    def allocate(self, size: int, fill: int) -> Any:
        buffer = self._cuda.mem_alloc(max(size, 1))
        self._cuda.memset_d8(buffer, fill, max(size, 1))
        self.synchronize()
        return buffer

    def upload(self, data: np.ndarray) -> Any:
        buffer = self._cuda.mem_alloc(max(data.size, 1))
        if data.size:
            self._cuda.memcpy_htod(buffer, data)
        return buffer

    def download(self, buffer: Any, size: int) -> np.ndarray:
        data = np.empty(size, np.uint8)
        if size:
            self._cuda.memcpy_dtoh(data, buffer)
        return data

    def address(self, buffer: Any) -> int:
        return int(buffer)

    def synchronize(self) -> None:
        self._context.synchronize()

    def time_ms(self, work: Callable[[], None]) -> float:
        start, end = self._cuda.Event(), self._cuda.Event()
        start.record(self._stream)
        work()
        end.record(self._stream)
        end.synchronize()
        return float(end.time_since(start))


class TorchMemory:
    name = "torch"

    def __init__(self) -> None:
        import torch

        if not torch.cuda.is_available():
            raise ImportError("pycuda is missing and this PyTorch has no CUDA")
        self._torch, self._stream = torch, torch.cuda.Stream()
        self.stream = self._stream.cuda_stream

    def allocate(self, size: int, fill: int) -> Any:
        buffer = self._torch.full((max(size, 1),), fill, dtype=self._torch.uint8, device="cuda")
        self.synchronize()
        return buffer

    def upload(self, data: np.ndarray) -> Any:
        return self._torch.tensor(data, device="cuda") if data.size else self.allocate(1, 0)

    def download(self, buffer: Any, size: int) -> np.ndarray:
        return buffer[:size].cpu().numpy()

    def address(self, buffer: Any) -> int:
        return int(buffer.data_ptr())

    def synchronize(self) -> None:
        self._torch.cuda.synchronize()

    def time_ms(self, work: Callable[[], None]) -> float:
        start, end = (self._torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record(self._stream)
        work()
        end.record(self._stream)
        end.synchronize()
        return float(start.elapsed_time(end))


def open_memory(name: str | None) -> Memory:
    use_pycuda = name == "pycuda" or (name is None and importlib.util.find_spec("pycuda") is not None)
    return PycudaMemory() if use_pycuda else TorchMemory()
