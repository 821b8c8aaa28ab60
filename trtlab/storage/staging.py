"""Builds a result's files aside and moves them into place together, never over a file of the user's."""

from __future__ import annotations

import os
import shutil
import tempfile
import weakref
from collections.abc import Iterable
from pathlib import Path

import psutil

from trtlab.errors import InputError
from trtlab.storage.store import RESULT, TENSORS

PRODUCTS: tuple[str, ...] = (
    RESULT,
    TENSORS,
    "report.html",
    "report.ipynb",
    "repro",
    "repro.zip",
    "build.log",
    "failed.html",
    "failed.ipynb",
)
PRODUCTS += tuple(f"{name}.onnx{data}" for name in ("exported", "fixed") for data in ("", ".data"))
# Says that a folder's products are trtlab's own, also when a run was killed before it wrote its result.
_MARK = ".trtlab"


def claim(out: Path, keep: Iterable[Path]) -> None:
    """Makes `out`, unless writing there would replace one of `keep` or something that trtlab did not write."""
    for path in keep:
        if any(path.resolve().is_relative_to((out / name).resolve()) for name in PRODUCTS):
            raise InputError(f"{path} would be replaced by the results in {out}. Choose another --out.")
    try:
        out.mkdir(parents=True, exist_ok=True)
        ours = (out / _MARK).exists() or all((out / name).exists() for name in (RESULT, TENSORS))
        if not ours and (clash := next((name for name in PRODUCTS if (out / name).exists()), None)):
            raise InputError(f"{out} already holds a {clash} that trtlab did not write. Choose another --out.")
        (out / _MARK).touch()
    except OSError as error:
        raise InputError(f"{out} cannot be written to ({error.strerror}). Choose another --out.") from None
    remove_leftovers(out)


def remove_leftovers(out: Path) -> None:
    """What processes that are gone had not finished writing."""
    for leftover in out.glob(".partial-*-*"):
        owner = leftover.name.split("-")[1]
        if owner.isdigit() and not psutil.pid_exists(int(owner)):
            _remove(leftover)


class Staging:
    """A folder beside the result's place, where its files wait until all are written."""

    def __init__(self, out: Path | None) -> None:
        self.out = out
        self._published: set[str] = set()
        self.folder = Path(tempfile.mkdtemp(prefix=f".partial-{os.getpid()}-", dir=out)).absolute()
        self.discard = weakref.finalize(self, shutil.rmtree, self.folder, ignore_errors=True)

    def publish(self) -> None:
        """Only renames are left by now, so a full disk has failed before the old result is touched."""
        assert self.out is not None
        (self.out / RESULT).unlink(missing_ok=True)
        for name in reversed(PRODUCTS):
            if (self.folder / name).exists():
                _remove(self.out / name)
                (self.folder / name).replace(self.out / name)
                self._published.add(name)
            elif name not in self._published:
                _remove(self.out / name)


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
