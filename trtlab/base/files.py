"""Paths, and writing files so that a reader finds the old one or the whole new one, never a part."""

from __future__ import annotations

import hashlib
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from trtlab.errors import InputError


def check_exists(path: Path) -> None:
    """Raises InputError if the path does not exist."""
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path and its spelling.")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a path to write to, which takes the place of `path` if the block ends without an error."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".partial-{os.getpid()}-{path.name}")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Writes the text as UTF-8, whole or not at all."""
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8")


def file_digest(path: Path) -> str:
    """Returns the SHA-256 of a file's contents, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def safe_name(text: str) -> str:
    """Returns the text as a file name that every operating system and shell takes as it is."""
    name = re.sub(r"[^A-Za-z0-9_.-]+", "_", text).strip("._-")[:80] or "unnamed"
    return f"_{name}" if re.fullmatch(r"(?i)(con|prn|aux|nul|com\d|lpt\d)(\..*)?", name) else name


def is_file(text: str) -> bool:
    """Returns whether `text` names a file. It may also be a command, which is too long or odd for a path."""
    return os.path.isfile(text)  # noqa: PTH113 - Path raises for those


def exists(text: str) -> bool:
    """Returns whether `text` names a file or a folder. Like `is_file`, it takes any text."""
    return os.path.exists(text)  # noqa: PTH110


def search_path() -> str:
    """Returns the PYTHONPATH with which a child process imports what this one does, from any folder."""
    return os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)
