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
    """Returns how many GPUs this process may use."""
    return int(describe_gpu().get("GPU count", 0))


def lanes(parallel: int | None, count: int) -> list[str | None]:
    """Returns one entry for each case that may run at a time: its GPU, or None if there is no choice.

    Args:
        parallel: How many cases run at a time. By default it follows from the GPUs or the cores.
        count: How many GPUs there are.
    """
    if count < 2:
        half_the_cores = max(1, (os.cpu_count() or 2) // 2)
        return [None] * (parallel or min(_MOST_BY_DEFAULT, half_the_cores))
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    gpus = visible.split(",")[:count] if visible else [str(index) for index in range(count)]
    return [gpus[index % len(gpus)] for index in range(parallel or len(gpus))]


@contextmanager
def free_gpu(count: int) -> Iterator[str | None]:
    """Waits on a Dask worker until one of its host's `count` GPUs is free, and holds it for the block."""
    from distributed import Lock

    if count < 2:
        yield None
        return
    locks = {gpu: Lock(f"trtlab-{socket.gethostname()}-{gpu}") for gpu in lanes(None, count)}
    while True:
        for gpu, lock in locks.items():
            if lock.acquire(timeout=0.1):
                try:
                    yield gpu
                finally:
                    lock.release()
                return
        time.sleep(1)
