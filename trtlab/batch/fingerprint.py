"""A digest of everything that a case's result depends on."""

from __future__ import annotations

import functools
import hashlib
import json
import sys
from collections.abc import Iterator
from contextlib import closing
from importlib import metadata
from pathlib import Path

from trtlab.base.files import is_file
from trtlab.case import Case
from trtlab.formats.trtexec_flags import read_command
from trtlab.targets.tensorrt import TensorRT
from trtlab.targets.tensorrt.agent import describe_gpu

_LIBRARIES = ("tensorrt", "torch", "onnx", "numpy", "trtlab", "pycuda")


def fingerprint(case: Case, report: bool) -> str:
    """Returns a digest that changes with the settings, the files' contents, the libraries and the GPU."""
    described = [case.to_dict(), report, _machine()]
    described += [_remote_machine(via, case.library) for via in case.via]
    digest = hashlib.sha256(json.dumps(described, sort_keys=True, default=repr).encode())
    for path in _files(case):
        with path.open("rb") as file:
            digest.update(path.name.encode(errors="replace") + hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


@functools.cache
def _machine() -> list[object]:
    installed = {(str(item.name).lower(), item.version) for item in metadata.distributions()}
    gpu = describe_gpu()
    return [
        sorted(item for item in installed if item[0].startswith(_LIBRARIES)),
        gpu.get("GPU"),
        gpu.get("driver"),
        sys.version,
    ]


@functools.cache
def _remote_machine(via: str, library: str | None) -> dict[str, str]:
    with closing(TensorRT(library, via=via)) as runner:
        return runner.environment()


def _files(case: Case) -> Iterator[Path]:
    """Yields every file that the case may read."""
    for path in case.files():
        if path.is_dir():
            yield from sorted(file for file in path.rglob("*") if file.is_file())
        else:
            yield path
    cache = read_command(case.trtexec).cache if case.trtexec else None
    if cache and is_file(cache):
        yield Path(cache)
    for graph in filter(None, [case.model if case.is_onnx else None, case.deployed]):
        from trtlab.formats.onnx_model import external_files

        yield from external_files(Path(graph))
    if case.model_file and case.factory:
        yield from _neighbours(case.model_file.parent)


def _neighbours(folder: Path) -> Iterator[Path]:
    """Yields the modules that a factory in `folder` may import, and the checkpoints that it may load."""
    for suffix in ("py", "pt", "pth", "safetensors", "ckpt"):
        yield from sorted(folder.glob(f"*.{suffix}"))
    yield from sorted(file for file in folder.glob("*/*.py") if not file.with_name("__init__.py").exists())
    for package in sorted(folder.glob("*/__init__.py")):
        yield from sorted(package.parent.rglob("*.py"))
