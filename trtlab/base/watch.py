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
    """What a parent knows of its child, which it starts with `environment` among its variables."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / "last-words"
        self.environment = {_VARIABLE: str(self._path)}

    def check(self) -> None:
        """Raises CodeStopped if the child, which has died, did so in the user's code."""
        lines = self._path.read_text(encoding="utf-8", errors="replace").splitlines() if self._path.exists() else []
        if len(lines) >= 2:
            died, late, *stacks = lines
            raise CodeStopped(late if stacks else died)


@contextmanager
def watching() -> Iterator[Watch]:
    """Yields a Watch for the life of one child process."""
    with tempfile.TemporaryDirectory(prefix="trtlab-", ignore_cleanup_errors=True) as folder:
        yield Watch(Path(folder))


@contextmanager
def watched(died: str, late: str, seconds: float) -> Iterator[None]:
    """Leaves the parent a message for the user, in case this process does not survive the block.

    Args:
        died: The message if the process dies in the block.
        late: The message if the block outlasts `seconds`, which ends the process.
        seconds: How long the block may take.
    """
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
