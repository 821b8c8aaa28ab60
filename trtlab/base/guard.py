"""Runs code so that an exit or a hang in it becomes an error."""

from __future__ import annotations

import ctypes
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from trtlab.base.watch import watched
from trtlab.errors import CodeStopped, TimeUp

# Code that catches the interruption and goes on gets another.
_AGAIN_SECONDS = 2.0


class _Overdue(BaseException):
    """Interrupts late code. It is no Exception, so that it passes that code's handlers."""


@contextmanager
def guarded(what: str, seconds: float) -> Iterator[None]:
    """Raises CodeStopped, which names the block as `what`, if it exits or takes longer than `seconds`."""
    late = f"{what} did not finish within {seconds:g} s. Find where it waits, or raise --timeout."
    advice = "Remove the exit, or put it under `if __name__ == '__main__':`."
    expired = threading.Event()
    try:
        with ExitStack() as stack:
            if _is_main_thread():
                stack.enter_context(
                    watched(f"{what} ended the Python process, or crashed it. Mend that.", late, seconds)
                )
                stack.enter_context(_without_hard_exit())
            stack.enter_context(_deadline(seconds, expired))
            yield
    except SystemExit as leaving:
        if not expired.is_set():
            raise CodeStopped(f"{what} exits the program, with {leaving.code!r}. {advice}") from None
    except (_Overdue, Exception):
        if not expired.is_set():
            raise
    # Also where the code caught the interruption: what it then made is not what it usually makes.
    if expired.is_set():
        raise CodeStopped(late)


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """Interrupts the block with TimeUp if it takes longer than `seconds`."""
    expired = threading.Event()
    try:
        with _deadline(seconds, expired):
            yield
    except _Overdue:
        if expired.is_set():
            raise TimeUp from None
        raise


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


@contextmanager
def _without_hard_exit() -> Iterator[None]:
    """Makes `os._exit` raise SystemExit during the block, on this thread."""
    real = os._exit
    caller = os.getpid(), threading.get_ident()
    inside = True

    def leave(status: int) -> Any:
        # A forked child, such as a data loader's, has to end.
        if inside and caller == (os.getpid(), threading.get_ident()):
            raise SystemExit(status)
        real(status)

    os._exit = leave
    try:
        yield
    finally:
        os._exit = real
        inside = False


@contextmanager
def _deadline(seconds: float, expired: threading.Event) -> Iterator[None]:
    """Sets `expired` and interrupts the block once `seconds` have passed."""
    finished = threading.Event()

    def count_down(interrupt: Callable[[], object]) -> None:
        delay = seconds
        while not finished.wait(delay):
            expired.set()
            interrupt()
            delay = _AGAIN_SECONDS

    with _interrupter(finished) as interrupt:
        clock = threading.Thread(target=count_down, args=(interrupt,), daemon=True)
        clock.start()
        try:
            yield
        finally:
            finished.set()
            clock.join()


@contextmanager
def _interrupter(finished: threading.Event) -> Iterator[Callable[[], object]]:
    """Yields a function with which another thread raises _Overdue in this one. Only a signal also ends a wait."""
    thread = threading.get_ident()
    if sys.platform == "win32" or not _is_main_thread():
        yield lambda: ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), ctypes.py_object(_Overdue))
        return

    def on_signal(number: int, frame: object) -> None:
        if not finished.is_set():
            raise _Overdue

    # Not SIGALRM, which the user's own timers may need.
    before = signal.signal(signal.SIGVTALRM, on_signal)
    try:
        yield lambda: signal.pthread_kill(thread, signal.SIGVTALRM)
    finally:
        signal.signal(signal.SIGVTALRM, before or signal.SIG_DFL)
