"""Builds a result's files aside and moves them into place together, never over a file of the user's."""

from __future__ import annotations

import os
import shutil
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import psutil

from trtlab.base.files import file_digest
from trtlab.base.tensors import Tensors
from trtlab.case import Case
from trtlab.errors import InputError
from trtlab.result import Result
from trtlab.storage import store
from trtlab.storage.lock import locked
from trtlab.storage.manifest import MANIFEST, Manifest, refuse_clash
from trtlab.storage.store import RESULT, TENSORS

_EXPORTED = ("exported.onnx", "exported.onnx.data")
_FIXED = ("fixed.onnx", "fixed.onnx.data")
PRODUCTS = (
    *(RESULT, TENSORS, "report.html", "report.ipynb", "repro", "repro.zip", "build.log", "fixed.cache"),
    *("failed.html", "failed.ipynb", *_EXPORTED, *_FIXED, "prepared", "ticket.md"),
)
# What a batch adds to a result, and what ends with that result.
STAMP = "stamp.json"
THUMBNAIL = "thumbnail.png"


def claim(out: Path, case: Case) -> None:
    """Makes `out` ready for the case. Raises InputError if it is in use, or if a file of the user's is in the way."""
    for path in case.files():
        if any(path.resolve().is_relative_to((out / name).resolve()) for name in PRODUCTS):
            raise InputError(f"{path} would be replaced by the results in {out}. Choose another --out.")
    if not (out / MANIFEST).exists() and not all((out / name).exists() for name in (RESULT, TENSORS)):
        refuse_clash(out, PRODUCTS)
    with locked(out):
        manifest = Manifest(out)
        # Other programs load a model by its name, so one of the user's is not even moved.
        if not case.is_onnx:
            refuse_clash(out, filter(manifest.is_users, _EXPORTED))
        if case.fix:
            refuse_clash(out, filter(manifest.is_users, _FIXED))
        if not (out / MANIFEST).exists():
            manifest.put({})
        remove_leftovers(out)


@contextmanager
def claimed(out: Path, case: Case) -> Iterator[dict[str, str]]:
    """Claims and locks `out` for a child process, yields the child's environment, and tidies up after it."""
    claim(out, case)
    with locked(out) as environment:
        try:
            yield environment
        finally:
            remove_leftovers(out)


def remove_leftovers(out: Path) -> None:
    """Removes what processes that are gone had not finished writing."""
    for leftover in out.glob(".partial-*-*"):
        owner = leftover.name.split("-")[1]
        if not owner.isdigit() or psutil.pid_exists(int(owner)):
            continue
        if leftover.is_dir() and not leftover.is_symlink():
            shutil.rmtree(leftover)
        else:
            leftover.unlink(missing_ok=True)


class Staging:
    """A folder beside the result's place, where its files wait until all are written."""

    def __init__(self, out: Path | None) -> None:
        self.out = out
        self._published: set[str] = set()
        # The results that this one may take the place of: what was there at its start, and its own earlier ones.
        self._replaces = {*Manifest(out).digests.get(RESULT, ())} if out else set()
        self._tensors: list[Tensors] | None = None
        self.folder = Path(tempfile.mkdtemp(prefix=f".partial-{os.getpid()}-", dir=out)).absolute()
        self.discard = weakref.finalize(self, shutil.rmtree, self.folder, ignore_errors=True)

    def publish(self, result: Result, finished: bool = True) -> None:
        """Writes the result, and moves it and the files that wait beside it into `out`.

        They are only renamed there, so a full disk has failed before the old result is touched.
        Later calls may add tensors, and never drop one. Unless `finished`, they leave what is still being written.
        """
        assert self.out is not None
        manifest = Manifest(self.out)
        # The lock is free between a notebook's steps.
        if not self._replaces.issuperset(manifest.digests.get(RESULT, ())):
            raise InputError(f"Another run has written its result into {self.out} meanwhile. Choose another --out.")
        tensors = list(result.tensors.values())
        store.save(result, self.folder, tensors=not self._has_published(tensors))
        self._replaces.add(file_digest(self.folder / RESULT))
        files = self._waiting(PRODUCTS if finished or not self._published else (RESULT, TENSORS))
        earlier = [name for name in _of_a_result(manifest) if name not in self._published]
        # Another run's result.json goes first and this one's comes last, so a folder that has it is whole.
        manifest.put(files, sorted(earlier, key=lambda name: name != RESULT))
        self._published |= files.keys()
        self._tensors = tensors

    def _has_published(self, tensors: list[Tensors]) -> bool:
        """Returns whether these very groups of tensors are in place already, which spares writing them again."""
        if self.out is None or self._tensors is None or not (self.out / TENSORS).exists():
            return False
        return list(map(id, tensors)) == list(map(id, self._tensors))

    def _waiting(self, names: Sequence[str]) -> dict[str, Path]:
        """Returns the files among `names` or inside them, by their relative names, with result.json last."""
        paths = []
        for name in reversed(names):
            paths += [self.folder / name, *(self.folder / name).rglob("*")]
        return {path.relative_to(self.folder).as_posix(): path for path in paths if path.is_file()}


def _of_a_result(manifest: Manifest) -> list[str]:
    """Returns the listed files that go with their result, but not the weights of a model that the user edited."""
    names = manifest.names_in({*PRODUCTS, STAMP, THUMBNAIL})
    return [name for name in names if not (name.endswith(".data") and manifest.is_users(name.removesuffix(".data")))]
