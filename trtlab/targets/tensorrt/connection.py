"""Starts the agent through any command that ends in a Python, and exchanges messages with it over its pipes."""

from __future__ import annotations

import contextlib
import io
import itertools
import subprocess
import threading
import time
import weakref
from collections import deque
from collections.abc import Mapping, Sequence
from concurrent import futures
from pathlib import Path
from typing import IO, Any

import psutil

from trtlab.errors import first_line
from trtlab.targets.tensorrt import agent

SOURCE = Path(agent.__file__).read_bytes()
# The agent sends a heartbeat every few seconds, however busy TensorRT is.
SILENT_SECONDS = 60.0
_CLOSING_SECONDS = 5.0
_READY, _REFUSED = "trtlab agent: ready", "trtlab agent: refused: "
# Typed at the prompt of `python -i`, since no argument is quoted alike for ssh, docker and a plain program.
# Python 2 can parse it too, and so gets to say that it is too old.
_BOOTSTRAP = f"""
import os, sys
try:
    if sys.version_info < (3, 6):
        raise SystemExit("It is Python %d.%d, and 3.6 or later is needed." % sys.version_info[:2])
    if os.isatty(0):
        raise SystemExit("It runs in a terminal, which spoils binary data. Leave out -t.")
    sys.path[:] = filter(None, sys.path)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        import numpy
    except ImportError as error:
        raise SystemExit("NumPy does not import there (%s). Install it beside TensorRT." % " ".join(str(error).split()))
    os.write(1, b"\\n{_READY}\\n")
    source, scope = sys.stdin.buffer.read({len(SOURCE)}), {{"__name__": "trtlab_agent"}}
    exec(compile(source, "agent.py", "exec"), scope)
    scope["serve"](source)
except BaseException as error:
    os.write(1, ("\\n{_REFUSED}%s\\n" % error).encode())
finally:
    os._exit(0)
"""


class Lost(Exception):
    """The agent cannot be reached. That never says anything about TensorRT or the model."""


class Connection:
    """A running agent, whose process starts at once.

    Calls may come from several threads. Once one raises Lost, all do.
    """

    def __init__(self, command: Sequence[str], environment: Mapping[str, str] | None = None) -> None:
        self.lost: str | None = None
        self._ids = itertools.count()
        self._writing = threading.Lock()
        self._waiting: dict[int, futures.Future[agent.Message]] = {}
        self._ready = threading.Event()
        # What the command printed that is no message: a banner, a prompt, an error.
        self._chatter: deque[str] = deque(maxlen=4)
        pipe = subprocess.PIPE
        try:
            self._process = subprocess.Popen([*command, "-i"], stdin=pipe, stdout=pipe, stderr=pipe, env=environment)
        except OSError as error:
            self.lost = f"It could not be started ({error.strerror}). Give a Python, or a command that ends in one."
            self._end: Any = lambda: None
            return
        assert self._process.stdin and self._process.stdout and self._process.stderr
        self._end = weakref.finalize(self, _end, self._process)
        self._requests = self._process.stdin
        self._incoming = _Watched(self._process.stdout)
        self._errors = threading.Thread(target=self._read_errors, args=(self._process.stderr,), daemon=True)
        self._errors.start()
        threading.Thread(target=self._converse, daemon=True).start()

    def call(self, method: str, **arguments: Any) -> Any:
        """Calls a method of the agent's supervisor, and returns its value. Raises agent.Failure or Lost."""
        number = next(self._ids)
        reply = futures.Future[agent.Message]()
        self._waiting[number] = reply
        # On a dead line a write blocks, and this thread has to go on listening for the heartbeat.
        request = {"id": number, "method": method, "arguments": arguments}
        threading.Thread(target=self._send, args=(request,), daemon=True).start()
        try:
            while not reply.done():
                self._check_alive()
                futures.wait([reply], timeout=0.1)  # short waits, since Windows cannot interrupt a long one
        finally:
            del self._waiting[number]
        if "failure" in reply.result():
            raise agent.Failure(**reply.result()["failure"])
        return reply.result()["value"]

    def close(self) -> None:
        """Asks the agent to end its workers and remove its files."""
        self._lose("The connection was closed.")

    def _check_alive(self) -> None:
        if self.lost:
            raise Lost(self.lost)
        silence = time.monotonic() - self._incoming.heard
        if self._ready.is_set() and silence > SILENT_SECONDS:
            self._lose(f"The connection was lost: nothing came for {SILENT_SECONDS:g} s.")
        elif silence > agent.START_SECONDS:
            self._lose(f"No Python answered within {agent.START_SECONDS} s.{self._said()} Does it wait for a login?")

    def _send(self, request: agent.Message) -> None:
        while not self.lost and not self._ready.wait(0.1):
            pass
        with self._writing, contextlib.suppress(OSError, ValueError):  # a dead process is noticed by the reader
            if not self.lost:
                agent.send(self._requests, request)

    def _converse(self) -> None:
        """Starts the agent, and hands each reply to the call that waits for it, until the pipe closes."""
        with io.BufferedReader(self._incoming, 2**16) as pipe:
            try:
                self._shake_hands(pipe)
                while True:
                    message = agent.receive(pipe)
                    reply = self._waiting.get(message.get("id", -1))
                    if reply:
                        reply.set_result(message)
            except Lost as refusal:
                self._lose(str(refusal))
            except (EOFError, OSError):
                self._lose(self._why_it_ended())
            except (ValueError, TypeError, AttributeError):
                self._lose(
                    "Something else printed into the connection. Silence what the login starts in the background."
                )

    def _shake_hands(self, pipe: IO[bytes]) -> None:
        """Sends the agent's source to the Python at the other end, and waits for its first heartbeat."""
        self._requests.write(f"exec({_BOOTSTRAP!r})\n".encode())
        self._requests.flush()
        for raw in pipe:
            line = raw.decode(errors="replace").strip()
            if line.startswith(_REFUSED):
                raise Lost(first_line(line.removeprefix(_REFUSED)))
            if line == _READY:
                break
            self._hear(line)
        else:
            raise EOFError
        self._requests.write(SOURCE)
        self._requests.flush()
        if agent.receive(pipe).get("protocol") != agent.PROTOCOL:
            raise Lost("The agent speaks another version of the protocol.")
        self._chatter.clear()
        self._ready.set()

    def _why_it_ended(self) -> str:
        self._errors.join(1)
        if self._ready.is_set():
            return f"The connection was lost.{self._said()}"
        return (
            f"It ended before a Python answered.{self._said()} "
            "The command has to end in a Python and pass its input on, as `docker exec -i box python3` does."
        )

    def _read_errors(self, pipe: IO[bytes]) -> None:
        with pipe:
            for raw in pipe:
                self._hear(raw.decode(errors="replace"))

    def _hear(self, line: str) -> None:
        line = line.strip().removeprefix(">>>").strip()
        if line and not line.startswith('Type "help"') and "trtlab agent" not in line:
            self._chatter.append(line[:200])

    def _said(self) -> str:
        """Returns a sentence with the command's last stray lines, or "" if there were none."""
        return f" It said: “{' / '.join(self._chatter)}”." if self._chatter else ""

    def _lose(self, why: str) -> None:
        self.lost = self.lost or why
        self._end()


class _Watched(io.RawIOBase):
    """A pipe that remembers when anything last came through it, also in the middle of a long message."""

    def __init__(self, pipe: Any) -> None:
        self._pipe, self.heard = pipe, time.monotonic()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = self._pipe.readinto1(buffer)
        self.heard = time.monotonic()
        return count

    def close(self) -> None:
        self._pipe.close()
        super().close()


def _end(process: subprocess.Popen[bytes]) -> None:
    """Closes the agent's input, which asks it to clean up, and kills whatever has not ended soon after."""
    family = []
    with contextlib.suppress(psutil.Error):
        family = psutil.Process(process.pid).children(recursive=True)

    def close_input() -> None:
        with contextlib.suppress(OSError):
            assert process.stdin is not None
            process.stdin.close()

    # It would wait for a write that is stuck. At the interpreter's exit no thread can start, and none is writing.
    try:
        threading.Thread(target=close_input, daemon=True).start()
    except RuntimeError:
        close_input()
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(_CLOSING_SECONDS)
    for member in [process, *family]:
        with contextlib.suppress(psutil.Error):
            member.kill()
    process.wait()
