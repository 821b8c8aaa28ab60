"""A bounded store on disk for what is slow to make. A key covers all that its entry depends on, trtlab included."""

from __future__ import annotations

import functools
import hashlib
import os
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import platformdirs

from trtlab.base import limits
from trtlab.base.files import replacing
from trtlab.base.tensors import Tensors, total_bytes


def folder() -> Path | None:
    """Returns the folder of the cache's entries, or None if TRTLAB_CACHE is `off`."""
    place = os.environ.get("TRTLAB_CACHE") or platformdirs.user_cache_dir("trtlab")
    return None if place == "off" else Path(place).expanduser().absolute() / "entries"


def key_of(*parts: object) -> str:
    """Returns a key for the parts and this copy of trtlab.

    It is made from their `repr`, so pass arrays and files as digests.
    """
    return hashlib.sha256(repr((_own_source(), parts)).encode()).hexdigest()


def fetch(key: str) -> Tensors | None:
    """Returns the tensors that are kept under `key`, or None if the entry is missing or damaged."""
    if home := folder():
        path = home / f"{key}.npz"
        with suppress(OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile), np.load(path) as entry:
            os.utime(path)
            return {name: entry[f"arr_{place}"] for place, name in enumerate(entry["names"].tolist())}
    return None


def keep(key: str, tensors: Tensors) -> None:
    """Stores the tensors under `key`, and drops the entries that were used longest ago.

    On a full or read-only disk, nothing is kept.
    """
    if (home := folder()) is None or total_bytes(tensors) > limits.CACHE_BYTES // 4:
        return
    with suppress(OSError):
        home.mkdir(mode=0o700, parents=True, exist_ok=True)  # it holds the user's weights
        with replacing(home / f"{key}.npz") as partial, partial.open("wb") as file:
            np.savez(file, *tensors.values(), names=list(tensors))
        room = limits.CACHE_BYTES
        for path in sorted(home.glob("*.npz"), key=lambda path: -path.stat().st_mtime):
            room -= path.stat().st_size
            if room < 0:
                path.unlink()


def as_array(data: bytes) -> np.ndarray:
    """Returns a file's bytes as an array, which an entry can hold."""
    return np.frombuffer(data, np.uint8)


@functools.cache
def _own_source() -> str:
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()
