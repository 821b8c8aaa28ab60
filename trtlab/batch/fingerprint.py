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
    """A digest that changes with the settings, the files' contents, the libraries and the GPU."""
    described = [case.to_dict(), report, _machine(), *(_far_machine(via, case.library) for via in case.via)]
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
def _far_machine(via: str, library: str | None) -> dict[str, str]:
    with closing(TensorRT(library, via=via)) as runner:
        return runner.environment()


def _files(case: Case) -> Iterator[Path]:
    for path in case.files():
        yield from sorted(file for file in path.rglob("*") if file.is_file()) if path.is_dir() else [path]
    if case.trtexec and (cache := read_command(case.trtexec).cache) and is_file(cache):
        yield Path(cache)
    for graph in filter(None, [case.model if case.is_onnx else None, case.deployed]):
        from trtlab.formats.onnx_model import external_files

        yield from external_files(Path(graph))
    if case.model_file and case.factory:
        # A factory may import its neighbours, and load a checkpoint that lies beside it.
        folder = case.model_file.parent
        yield from sorted(
            file for suffix in ("py", "pt", "pth", "safetensors", "ckpt") for file in folder.glob(f"*.{suffix}")
        )
        yield from sorted(file for file in folder.glob("*/*.py") if not file.with_name("__init__.py").exists())
        yield from sorted(file for package in folder.glob("*/__init__.py") for file in package.parent.rglob("*.py"))
