"""Shares a machine's GPUs out among the cases that run on it."""

from __future__ import annotations

import os
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager

from trtlab.targets.tensorrt.agent import describe_gpu

_MOST_BY_DEFAULT = 4


def gpu_count() -> int:
    """How many GPUs this process may use."""
    return int(describe_gpu().get("GPU count", 0))


def lanes(parallel: int | None, count: int) -> list[str | None]:
    """For each case that may run at a time, its GPU of `count`; None where there is no choice to make."""
    if count < 2:
        return [None] * (parallel or min(_MOST_BY_DEFAULT, max(1, (os.cpu_count() or 2) // 2)))
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    gpus = visible.split(",")[:count] if visible else [str(index) for index in range(count)]
    return [gpus[index % len(gpus)] for index in range(parallel or len(gpus))]


@contextmanager
def free_gpu(count: int) -> Iterator[str | None]:
    """On a Dask worker: waits for one of its host's `count` GPUs that no other job of the cluster holds."""
    from distributed import Lock

    if count < 2:
        yield None
        return
    locks = {gpu: Lock(f"trtlab-{socket.gethostname()}-{gpu}") for gpu in lanes(None, count)}
    while (gpu := next((gpu for gpu, lock in locks.items() if lock.acquire(timeout=0.1)), None)) is None:
        time.sleep(1)
    try:
        yield gpu
    finally:
        locks[gpu].release()
