"""Runs functions on other threads. NumPy, ONNX Runtime and the pipes to TensorRT all release the GIL."""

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
    """Starts `function` and returns its future.

    The thread is a daemon, so an answer that nobody needs does not hold up the exit.
    """
    future: Future[T] = Future()

    def work() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return future


def ahead(function: Callable[[], T]) -> Future[T]:
    """Starts `function` and returns its future. The exit waits for it, since native code must not be cut off."""
    pool = ThreadPoolExecutor(1)
    future = pool.submit(function)
    pool.shutdown(wait=False)
    return future


@contextmanager
def beside(function: Callable[[], object]) -> Iterator[None]:
    """Runs `function` on another thread during the block, and waits for it at the end.

    Its errors are dropped: whoever needs that work meets them again.
    """
    done = ahead(function)
    yield
    done.exception()


def side_by_side(function: Callable[[S], T], items: Iterable[S], width: int) -> Iterator[T]:
    """Yields `function` of each item in order, with up to `width` calls under way or waiting to be taken."""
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
