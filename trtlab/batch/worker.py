"""A child process that runs a case, so that an exit, a crash or a hang in it costs no other."""

from __future__ import annotations

import contextlib
import os
import pickle
import queue
import signal
import subprocess
import sys
import tempfile
import threading
import time
import weakref
from pathlib import Path
from typing import IO, Any

from trtlab.base.watch import watching
from trtlab.runners.contract import EngineFailure

_GONE = object()


class Worker:
    """Serves `target`, a `module:Class` built with `arguments`. A dead process is replaced on the next call.

    Unless it is `logged`, what it prints goes to this process's standard error.
    """

    def __init__(
        self, target: str, arguments: tuple[Any, ...], environment: dict[str, str] | None = None, logged: bool = True
    ) -> None:
        self._logged = logged
        self._greeting, self._environment = (target, arguments), environment or {}
        self._process: subprocess.Popen[bytes] | None = None
        self.log = ""
        self._turn = threading.Lock()

    def start(self) -> None:
        """Returns at once, while the process imports its libraries."""
        if self._process is not None:
            return
        descriptor, name = tempfile.mkstemp(prefix="trtlab-", suffix=".log")
        search_path = os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "trtlab.batch.serve"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=descriptor if self._logged else None,
            env={**os.environ, "PYTHONPATH": search_path, "OPENBLAS_NUM_THREADS": "1", **self._environment},
        )
        os.close(descriptor)
        self._log_file = Path(name).open("rb")  # noqa: SIM115 - lives as long as the process
        self._end = weakref.finalize(self, _end, self._process, self._log_file)
        self._replies: queue.SimpleQueue[Any] = queue.SimpleQueue()
        threading.Thread(target=_listen, args=(self._process.stdout, self._replies), daemon=True).start()
        self._send(self._greeting)

    def call(self, method: str, *arguments: Any, timeout: float) -> Any:
        """Afterwards `log` holds what the process printed meanwhile."""
        with self._turn:
            self.start()
            process = self._process
            assert process is not None
            try:
                self._send((method, arguments))
                reply = self._await(process, timeout)
            except BaseException:  # after an interrupt, the next reply would answer the wrong call
                self.stop()
                raise
            if process is not self._process:
                raise EngineFailure("unavailable", "The worker was stopped.")
            self.log = self._log_file.read().decode(errors="replace")
            if isinstance(reply, EngineFailure):
                reply.log = self.log
                if reply.kind in ("crash", "hang") or process.returncode is not None:
                    self.stop()
                raise reply
            return reply

    def stop(self) -> None:
        """May come from another thread than the one that waits for an answer."""
        if self._process is not None:
            self._process = None
            self._end()

    def _send(self, message: Any) -> None:
        assert self._process is not None and self._process.stdin is not None
        with contextlib.suppress(OSError):  # a dead process is noticed by the listener
            pickle.dump(message, self._process.stdin, pickle.HIGHEST_PROTOCOL)
            self._process.stdin.flush()

    def _await(self, process: subprocess.Popen[bytes], timeout: float) -> Any:
        deadline = time.monotonic() + timeout
        while time.monotonic() < deadline:
            with contextlib.suppress(queue.Empty):  # short waits, since Windows cannot interrupt a long one
                reply = self._replies.get(timeout=0.2)
                return _death(process.wait()) if reply is _GONE else reply
        return EngineFailure("hang", f"No answer came within {timeout:g} s.")


def run_watched(target: str, arguments: tuple[Any, ...], environment: dict[str, str], logged: bool = True) -> Any:
    """Calls `run` of `target` in a process of its own. Raises CodeStopped if the user's code ended that process."""
    with watching() as watch:
        # The process ends when this one does, and takes its kernel and its TensorRT workers with it.
        worker = Worker(target, (), environment | watch.environment, logged)
        try:
            return worker.call("run", *arguments, timeout=float("inf"))
        except EngineFailure:
            watch.check()
            raise
        finally:
            worker.stop()


def _death(status: int) -> EngineFailure:
    name = signal.Signals(-status).name if -status in list(signal.Signals) else f"exit status {status}"
    if name in ("SIGKILL", "SIGTERM"):
        return EngineFailure("unavailable", f"The worker was ended from outside ({name}), perhaps for lack of memory.")
    return EngineFailure("crash", f"The process died with {name}.")


def _listen(pipe: IO[bytes], replies: queue.SimpleQueue[Any]) -> None:
    with pipe, contextlib.suppress(EOFError, OSError, ValueError, pickle.UnpicklingError):
        while True:
            replies.put(pickle.load(pipe))
    replies.put(_GONE)


def _end(process: subprocess.Popen[bytes], log_file: IO[bytes]) -> None:
    process.kill()
    process.wait()
    with contextlib.suppress(OSError):
        assert process.stdin is not None
        process.stdin.close()
    log_file.close()
    Path(log_file.name).unlink(missing_ok=True)
