"""The worker process: builds an object, then calls its methods as the parent asks over a pipe."""

from __future__ import annotations

import importlib
import os
import pickle
import queue
import signal
import threading
import traceback
from typing import IO, Any

from trtlab.base.startup import speed_up
from trtlab.errors import first_line
from trtlab.runners.contract import EngineFailure


def main() -> None:
    """Serves until the parent's pipe closes."""
    speed_up()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides what Ctrl-C ends
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # libraries print, and that belongs in the log
    incoming = os.fdopen(os.dup(0), "rb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # the user's code may read its input, or close it
    target, arguments = pickle.load(incoming)
    module, _, name = target.partition(":")
    server, broken = None, None
    try:
        server = getattr(importlib.import_module(module), name)(*arguments)
    except EngineFailure as failure:
        broken = failure
    # Started only now: on Windows, a blocked read of stdin stalls the loading of libraries.
    requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(incoming, requests), daemon=True).start()
    while True:
        method, arguments = requests.get()
        pickle.dump(broken or _answer(server, method, arguments), replies, pickle.HIGHEST_PROTOCOL)
        replies.flush()


def _answer(server: Any, method: str, arguments: tuple[Any, ...]) -> Any:
    try:
        return getattr(server, method)(*arguments)
    except EngineFailure as failure:
        return failure
    except Exception as error:
        # Raised by Python and not reported by the library, so it says nothing about the model.
        traceback.print_exc()
        return EngineFailure("unavailable", f"The worker's {method} raised {type(error).__name__}: {first_line(error)}")


def _listen(pipe: IO[bytes], requests: queue.SimpleQueue[Any]) -> None:
    """Ends the process when the parent is gone, even in the middle of a hang."""
    try:
        while True:
            requests.put(pickle.load(pipe))
    finally:
        os._exit(0)


if __name__ == "__main__":
    main()
