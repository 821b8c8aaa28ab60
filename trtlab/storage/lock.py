"""Keeps two runs from writing into one folder at the same time."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from trtlab.errors import InputError

_LOCK, _VARIABLE = ".trtlab.lock", "TRTLAB_LOCKED"


@contextmanager
def locked(folder: Path) -> Iterator[dict[str, str]]:
    """Locks the folder for the block, and yields the environment with which a child process shares the lock.

    Raises InputError if another process or thread holds it. A lock ends with its process.
    """
    place = folder.resolve()
    with ExitStack() as stack:
        if os.environ.get(_VARIABLE) != str(place):
            try:
                place.mkdir(parents=True, exist_ok=True)
                stack.enter_context(FileLock(place / _LOCK, timeout=0, is_singleton=True))
            except Timeout:
                raise InputError(
                    f"Another run is writing into {folder}. Wait for it, or choose another --out."
                ) from None
            except OSError as error:
                raise InputError(f"{folder} cannot be written to ({error.strerror}). Choose another --out.") from None
        yield {_VARIABLE: str(place)}
