"""Lets a parent learn why its child died in the user's code, and ends a child whose code cannot be interrupted."""

from __future__ import annotations

import faulthandler
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from trtlab.errors import CodeStopped

_VARIABLE = "TRTLAB_WATCH"
# The interruption gets this long to work, since it leaves the process alive.
_GRACE_SECONDS = 3.0


class Watch:
    """The parent's side. The child is started with `environment`."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / "last-words"
        self.environment = {_VARIABLE: str(self._path)}

    def check(self) -> None:
        """For when the child has died. Raises CodeStopped if that was in the user's code."""
        lines = self._path.read_text(encoding="utf-8", errors="replace").splitlines() if self._path.exists() else []
        if len(lines) >= 2:
            died, late, *stacks = lines
            raise CodeStopped(late if stacks else died)


@contextmanager
def watching() -> Iterator[Watch]:
    """For as long as one child lives."""
    with tempfile.TemporaryDirectory(prefix="trtlab-", ignore_cleanup_errors=True) as folder:
        yield Watch(Path(folder))


@contextmanager
def watched(died: str, late: str, seconds: float) -> Iterator[None]:
    """The child's side: what to tell the user if the process dies in the block, or outlasts `seconds` in it."""
    # Taken out meanwhile, so that a process that the block starts does not write here too.
    if not (path := os.environ.pop(_VARIABLE, None)):
        yield
        return
    with Path(path).open("w", encoding="utf-8", errors="replace") as file:
        print(died, late, sep="\n", file=file, flush=True)
        # Its thread needs no interpreter lock, so it also ends a hang in compiled code.
        faulthandler.dump_traceback_later(seconds + _GRACE_SECONDS, file=file, exit=True)
        try:
            yield
        finally:
            faulthandler.cancel_dump_traceback_later()
            file.truncate(0)
            os.environ[_VARIABLE] = path
