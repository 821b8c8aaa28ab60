"""Runs functions on other threads. NumPy, ONNX Runtime and the pipes to TensorRT all let go of the interpreter."""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

S = TypeVar("S")
T = TypeVar("T")
CORES = os.cpu_count() or 1


def in_background(function: Callable[[], T]) -> Future[T]:
    """On a daemon thread, unlike an executor's, so that an answer nobody needs does not hold up the exit."""
    future: Future[T] = Future()

    def work() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return future


@contextmanager
def beside(function: Callable[[], object]) -> Iterator[None]:
    """Does work ahead while the block waits for something else. Its errors are left for whoever needs that work."""
    pool = ThreadPoolExecutor(1)
    try:
        done = pool.submit(function)
        yield
        done.exception()
    finally:
        pool.shutdown(wait=False)


def side_by_side(function: Callable[[S], T], items: Iterable[S], width: int) -> Iterator[T]:
    """Like `map`, with up to `width` calls under way or waiting to be taken."""
    if width <= 1:
        yield from map(function, items)
        return
    started: deque[Future[T]] = deque()
    pool = ThreadPoolExecutor(width)
    try:
        for item in items:
            started.append(pool.submit(function, item))
            if len(started) == width:
                yield started.popleft().result()
        while started:
            yield started.popleft().result()
    finally:
        pool.shutdown(wait=False)  # an interrupt need not wait for them
