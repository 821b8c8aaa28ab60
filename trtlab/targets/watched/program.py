"""Runs the user's program with the recorder in it."""

from __future__ import annotations

import os
import re
import signal
import subprocess
from collections.abc import Sequence
from pathlib import Path

from trtlab.errors import InputError
from trtlab.targets.watched import trtlab_record

# The files that record on a machine without trtlab.
RECORDER = Path(trtlab_record.__file__)
HEADER = RECORDER.with_suffix(".h")

_PYTHON = re.compile(r"python[\d.]*(\.exe)?", re.IGNORECASE)
# Python's flags that take no value.
_PLAIN_FLAGS = re.compile(r"-[bBdEIOPqsSuv]+")


def record(command: Sequence[str], capture: Path, calls: int = trtlab_record.DEFAULT_CALLS) -> int:
    """Runs a command, and writes its inferences to a new capture.

    Ctrl-C is left to the program, so that an endless one can be stopped and its calls still be judged.

    Args:
        command: the program and its arguments. It gets this process's input and output.
        capture: the file to write.
        calls: how many calls of each engine to record.

    Returns:
        The program's exit status, or the negated number of the signal that ended it.
    """
    trtlab_record.start_capture(capture)
    search_path = [str(RECORDER.with_name("startup")), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(search_path),
        trtlab_record.CAPTURE_VARIABLE: str(capture.absolute()),
        trtlab_record.CALLS_VARIABLE: str(calls),
    }
    try:
        program = subprocess.Popen(_with_recorder(command), env=environment)
    except OSError as error:
        advice = "Write the whole command after --, as in: -- python infer.py photo.jpg"
        raise InputError(f"{command[0]} cannot be started ({error.strerror}). {advice}") from None
    interruptions = []
    usual = signal.signal(signal.SIGINT, lambda number, frame: interruptions.append(number))
    try:
        status = program.wait()
    finally:
        signal.signal(signal.SIGINT, usual)
        program.kill()
    trtlab_record.append(capture, {"kind": "exit", "status": status, "interrupted": bool(interruptions)})
    return status


def _with_recorder(command: Sequence[str]) -> list[str]:
    """Names the recorder on a Python's command line too, since one that is isolated ignores PYTHONPATH."""
    if not _PYTHON.fullmatch(Path(command[0]).name):
        return list(command)
    for place, word in enumerate(command[1:], 1):
        if word == "-m" or word.endswith(".py"):
            return [*command[:place], str(RECORDER), *command[place:]]
        if not _PLAIN_FLAGS.fullmatch(word):
            break
    return list(command)
