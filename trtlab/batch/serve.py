"""The child process of `worker.py`: reads a pickled function, calls it, and sends back its value or its error."""

from __future__ import annotations

import os
import pickle
import signal
import threading
import traceback
from collections.abc import Callable
from typing import IO, Any

from trtlab.base.startup import speed_up
from trtlab.errors import InputError, Killed, first_line


def main() -> None:
    """Answers one call. The parent then ends this process."""
    speed_up()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides what Ctrl-C ends
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # libraries print, and that must not get into the reply
    incoming = os.fdopen(os.dup(0), "rb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # the user's code may read its input, or close it
    function = pickle.load(incoming)
    # Started only now: on Windows, a blocked read of stdin stalls the loading of libraries.
    ending = threading.Thread(target=_end_with_parent, args=(incoming,), daemon=True)
    ending.start()
    pickle.dump(_outcome(function), replies)
    replies.flush()
    ending.join()


def _outcome(function: Callable[[], Any]) -> tuple[Any, BaseException | None]:
    try:
        return function(), None
    except (InputError, OSError, Killed, KeyboardInterrupt) as error:
        return None, error
    except Exception as error:
        traceback.print_exc()
        return None, Killed(f"The run stopped on a defect in trtlab. {type(error).__name__}: {first_line(error)}")


def _end_with_parent(pipe: IO[bytes]) -> None:
    """Ends this process when the pipe closes, even in a hang. Its kernel and TensorRT then end too."""
    try:
        pipe.read()
    finally:
        os._exit(0)


if __name__ == "__main__":
    main()
