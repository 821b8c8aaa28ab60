"""Saved engines: what the header says, bare or wrapped by Ultralytics."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from trtlab.errors import InputError
from trtlab.formats.loaded import check_file

_PRODUCTS = {b"ftrt": "TensorRT", b"vtrt": "TensorRT-RTX", b"ptrt": "TensorRT"}


@dataclass(frozen=True)
class Plan:
    """An engine's bytes, and what built it."""

    data: bytes
    product: str
    # None for the header of releases before 8.6, which is laid out differently.
    version: str | None
    wrapped: bool

    def is_from(self, product: str, release: tuple[int, ...]) -> bool:
        """Returns whether that release built the engine.

        Only the numbers that both state are compared, since a wheel's 10.3.0 is a plan's 10.3.0.30.
        """
        if product != self.product or not release:
            return False
        if self.version is None:
            return release < (8, 6, 1)
        return all(int(own) == other for own, other in zip(self.version.split("."), release, strict=False))

    def describe(self) -> str:
        """Returns the product and the release that built the engine, in words."""
        wrapper = ", wrapped by Ultralytics" if self.wrapped else ""
        return f"{self.product} {self.version or 'older than 8.6'}{wrapper}"


def read_plan(path: Path) -> Plan:
    """Returns the engine in a file. Raises InputError if it holds none."""
    check_file(path, limit=None)
    return parse_plan(path.read_bytes(), path)


def parse_plan(data: bytes, path: Path) -> Plan:
    """Returns the engine in bytes that came from `path`. Raises InputError if they hold none."""
    wrapped = data[:4] not in _PRODUCTS and data[4:5] == b"{"
    if wrapped:
        data = data[4 + int.from_bytes(data[:4], "little") :]
    if data[:4] not in _PRODUCTS or len(data) < 32:
        raise InputError(
            f"{path} does not start as a TensorRT engine does. Give the file that trtexec --saveEngine or "
            "build_serialized_network wrote, saved in binary mode."
        )
    version = None if data[:4] == b"ptrt" else ".".join(map(str, data[24:28]))
    return Plan(data, _PRODUCTS[data[:4]], version, wrapped)
