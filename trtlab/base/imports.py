"""Gives a user's file imports of its own, so that it gets today's files and a notebook's imports stay as they are."""

from __future__ import annotations

import functools
import importlib
import linecache
import sys
import sysconfig
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import EXTENSION_SUFFIXES, ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

# Shared even where they run from a checkout.
_SHARED = ("__main__", "__mp_main__", "trtlab", "torch")


class Imports:
    """The user's modules, as a file in `folder` imports them. Installed libraries are shared."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._search_path = [str(folder)]
        self._modules: dict[str, ModuleType] = {}
        importlib.invalidate_caches()
        linecache.checkcache()

    @contextmanager
    def active(self) -> Iterator[None]:
        """Makes these the only modules of the user's during the block.

        Every call of their code needs it, since any call may import.
        """
        hidden = _take(self._users_packages(_loaded()) | {_package(name) for name in self._modules})
        shared = set(_loaded())
        search_path = list(sys.path)
        sys.modules.update(self._modules)
        sys.path[:0] = self._search_path
        sys.meta_path.insert(sys.meta_path.index(PathFinder), self)
        try:
            yield
        finally:
            sys.meta_path.remove(self)
            self._modules = _take(self._users_packages(_loaded().keys() - shared))
            sys.modules.update(hidden)
            self._restore(search_path)

    def files(self) -> list[str]:
        """Returns the files of the user's modules that have been imported so far."""
        files = (_attribute(module, "__file__") for module in self._modules.values())
        return sorted(file for file in files if isinstance(file, str))

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        """Finds a module as Python's own finder does, but ignores cached bytecode for the user's files."""
        spec = PathFinder.find_spec(name, path, target)
        if spec and spec.origin and type(spec.loader) is SourceFileLoader:
            is_users = not self._is_library(Path(spec.origin).parent)
            if is_users and _package(name) not in _SHARED:
                spec.loader = _FromSource(name, spec.origin)
        return spec

    def _restore(self, search_path: list[str]) -> None:
        """Restores `sys.path`. Folders that the user's code added stay its own, and a library's stay for all."""
        added = list(sys.path)
        for entry in search_path:
            if entry in added:
                added.remove(entry)
        self._search_path = [entry for entry in added if not self._is_library(Path(entry))]
        sys.path[:] = [*search_path, *(entry for entry in added if entry not in self._search_path)]

    def _users_packages(self, names: Iterable[str]) -> set[str]:
        """Returns those of the modules that are the user's top-level ones."""
        found = {name for name in names if "." not in name and name not in _SHARED and self._is_outside_libraries(name)}
        return found - {name for name in _with_compiled_code(found) if not self._is_neighbour(name)}

    def _is_outside_libraries(self, name: str) -> bool:
        homes = _homes(sys.modules.get(name))
        return bool(homes) and not any(map(self._is_library, homes))

    def _is_neighbour(self, name: str) -> bool:
        return (self._folder / name).is_dir() or (self._folder / f"{name}.py").is_file()

    def _is_library(self, home: Path) -> bool:
        return home != self._folder and _holds_libraries(home)


@contextmanager
def without_arguments(script: Path) -> Iterator[None]:
    """Makes the command line only the script's name during the block, so that its argparse sees no flags."""
    arguments = sys.argv
    sys.argv = [str(script)]
    try:
        yield
    finally:
        sys.argv = arguments


class _FromSource(SourceFileLoader):
    """Compiles a module anew.

    Cached bytecode passes for fresh after an edit that keeps the file's size and falls in the same second.
    """

    def get_code(self, fullname: str) -> CodeType:
        return compile(self.get_data(self.path), self.path, "exec", dont_inherit=True)


def _loaded() -> dict[str, ModuleType]:
    """Returns a copy of `sys.modules`, since another thread may import meanwhile."""
    return sys.modules.copy()


def _package(name: str) -> str:
    return name.partition(".")[0]


def _take(packages: Collection[str]) -> dict[str, ModuleType]:
    """Removes the packages' modules from `sys.modules`, and returns them."""
    names = [name for name in _loaded() if _package(name) in packages] if packages else []
    return {name: sys.modules.pop(name) for name in names}


def _attribute(module: object, name: str) -> Any:
    """Returns a module's attribute or None, without waking a module that loads on first use."""
    return object.__getattribute__(module, "__dict__").get(name) if issubclass(type(module), ModuleType) else None


def _homes(module: object) -> list[Path]:
    """Returns the folders that a top-level module or package lies in."""
    places = _attribute(module, "__path__") or [_attribute(module, "__file__")]
    return [_parent(place) for place in places if isinstance(place, str)]


@functools.cache
def _parent(place: str) -> Path:
    """Returns a file's folder. It is cached, since every module is looked at before each call of the user's code."""
    return Path(place).parent


def _with_compiled_code(packages: Collection[str]) -> set[str]:
    """Returns the packages that have loaded an extension. Those register operators and types, and only once."""
    if not packages:
        return set()
    files = {name: _attribute(module, "__file__") for name, module in _loaded().items() if _package(name) in packages}
    return {_package(name) for name, file in files.items() if str(file).endswith(tuple(EXTENSION_SUFFIXES))}


@functools.cache
def _holds_libraries(folder: Path) -> bool:
    if {"site-packages", "dist-packages"} & set(folder.parts):
        return True
    return folder.is_relative_to(sysconfig.get_path("stdlib")) or any(folder.glob("*.dist-info"))
