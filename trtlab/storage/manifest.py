"""The list of what trtlab wrote into a folder. Nothing else is ever deleted or overwritten."""

from __future__ import annotations

import itertools
import json
import os
import tempfile
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath

from trtlab.base.files import file_digest, write_text
from trtlab.base.progress import say
from trtlab.errors import InputError
from trtlab.storage.plain_json import from_json
from trtlab.storage.unlisted import unlisted_files

MANIFEST = ".trtlab"


class Manifest:
    """A folder's list of files, by relative names with forward slashes. To change the folder, hold its lock."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        # A file has two digests while it is being replaced, and none if the folder had no manifest.
        self.digests = _read(folder)
        self._kept: Path | None = None

    def is_intact(self, name: str) -> bool:
        """Returns whether the file is there just as trtlab wrote it."""
        if not self.digests.get(name) or not self._is_plain_file(name):
            return False
        return file_digest(self.folder / name) in self.digests[name]

    def is_users(self, name: str) -> bool:
        """Returns whether the user is known to have written or changed a file of that name."""
        return _is_there(self.folder / name) and self.digests.get(name) != [] and not self.is_intact(name)

    def put(self, files: Mapping[str, Path], outdated: Iterable[str] = ()) -> None:
        """Removes the `outdated` files, and moves `files` into place under their names, each in the order given.

        A file of the user's stays where it is or, if its name is needed, moves into a folder named kept.N.
        """
        fresh = {name: [file_digest(path)] for name, path in files.items()}
        gone = [name for name in outdated if name in self.digests]
        # Before anything is touched, so that the list is true wherever a run is killed.
        self._write({name: digests + self.digests.get(name, []) for name, digests in fresh.items()})
        for name in gone:
            self._remove(name)
        for name, path in files.items():
            self._make_room(name)
            path.replace(self.folder / name)
        self.digests = {name: digests for name, digests in self.digests.items() if name not in gone} | fresh
        self._write({})

    def names_in(self, entries: Collection[str]) -> list[str]:
        """Returns the listed files that are among the folder's `entries`, or inside them."""
        return [name for name in self.digests if name.partition("/")[0] in entries]

    def _remove(self, name: str) -> None:
        if self.is_intact(name):
            (self.folder / name).unlink()
        elif not self.digests[name] and self._is_plain_file(name):
            self._keep(name)
        for parent in PurePosixPath(name).parents[:-1]:
            with suppress(OSError):  # it holds other files
                (self.folder / parent).rmdir()

    def _make_room(self, name: str) -> None:
        for parent in reversed(PurePosixPath(name).parents[:-1]):
            place = self.folder / parent
            if place.is_symlink() or place.is_file():
                self._keep(str(parent))
            place.mkdir(exist_ok=True)
        if _is_there(self.folder / name) and not self.is_intact(name):
            self._keep(name)

    def _keep(self, name: str) -> None:
        """Moves the file into a new folder named kept.N."""
        if self._kept is None:
            places = (self.folder / f"kept.{number}" for number in itertools.count(1))
            self._kept = next(place for place in places if not _is_there(place))
            say(f"files that were in the way, and that may be yours, are now in {self._kept}")
        (self._kept / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).rename(self._kept / name)

    def _is_plain_file(self, name: str) -> bool:
        """Returns whether it is a file inside the folder, and no link. Nothing else can be trtlab's."""
        path = self.folder.resolve() / name
        return path.is_file() and path.resolve() == path and path.is_relative_to(self.folder.resolve())

    def _write(self, coming: dict[str, list[str]]) -> None:
        write_text(self.folder / MANIFEST, json.dumps(self.digests | coming, indent=1) + "\n")


def write_listed(folder: Path, contents: Mapping[str, str | bytes]) -> None:
    """Writes files by name, each whole or not at all, and lists them."""
    with tempfile.TemporaryDirectory(prefix=f".partial-{os.getpid()}-", dir=folder) as aside:
        for name, content in contents.items():
            Path(aside, name).write_bytes(content.encode() if isinstance(content, str) else content)
        Manifest(folder).put({name: Path(aside, name) for name in contents})


def refuse_clash(folder: Path, names: Iterable[str]) -> None:
    """Raises InputError if the folder holds anything of these names."""
    for name in names:
        if _is_there(folder / name):
            raise InputError(
                f"{folder} already holds a {name} that trtlab did not write, or that was changed since. "
                "Move it, or choose another --out."
            )


def _read(folder: Path) -> dict[str, list[str]]:
    try:
        return from_json(dict[str, list[str]], json.loads((folder / MANIFEST).read_bytes()))
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return {name: [] for name in unlisted_files(folder)}


def _is_there(path: Path) -> bool:
    return path.exists() or path.is_symlink()
