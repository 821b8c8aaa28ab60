"""Calls a function in a child process, so that an exit, a crash or a hang in it cannot take this one along."""

from __future__ import annotations

import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable
from concurrent import futures
from contextlib import suppress
from typing import TypeVar

from trtlab.base.background import in_background
from trtlab.base.files import search_path
from trtlab.base.watch import watching
from trtlab.errors import Killed

T = TypeVar("T")


def call_in_worker(function: Callable[[], T], environment: dict[str, str], quiet: bool = False) -> T:
    """Calls a picklable `function` in a child process, and returns its value or raises its InputError.

    Raises CodeStopped if the user's code ended the process, and Killed if anything else did. Unless the worker is
    `quiet`, what it prints goes to standard error.
    """
    with watching() as watch:
        worker = subprocess.Popen(
            [sys.executable, "-P", "-m", "trtlab.batch.serve"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL if quiet else None,
            env={**os.environ, "PYTHONPATH": search_path(), **environment, **watch.environment},
        )
        try:
            value, error = _ask(worker, function)
        except (EOFError, OSError, pickle.UnpicklingError):
            _close(worker)
            watch.check()
            raise Killed(_why_it_died(worker.returncode)) from None
        finally:
            worker.kill()
            _close(worker)
    if error:
        raise error
    return value


def _ask(worker: subprocess.Popen[bytes], function: Callable[[], T]) -> tuple[T, BaseException | None]:
    assert worker.stdin and worker.stdout
    # The pipe stays open. The worker ends when it closes, as it does if this process is killed.
    pickle.dump(function, worker.stdin)
    worker.stdin.flush()
    # The thread reads its own copy of the pipe, or an interrupted caller could not close it meanwhile.
    replies = os.fdopen(os.dup(worker.stdout.fileno()), "rb")
    reply = in_background(lambda: pickle.load(replies))
    reply.add_done_callback(lambda _: replies.close())
    while not reply.done():
        futures.wait([reply], timeout=0.2)  # Windows cannot interrupt a long wait
    return reply.result()


def _close(worker: subprocess.Popen[bytes]) -> None:
    with suppress(OSError), worker:  # which closes its pipes, and waits for it
        pass


def _why_it_died(status: int) -> str:
    name = signal.Signals(-status).name if -status in list(signal.Signals) else f"exit status {status}"
    if name in ("SIGKILL", "SIGTERM"):
        return f"The worker was ended from outside ({name}), perhaps for lack of memory."
    return f"The process died with {name}."
