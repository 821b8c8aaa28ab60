"""A model as a temporary file, for a runtime to read. Runtimes that need it at the same time share one."""

from __future__ import annotations

import tempfile
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import onnx_ir as ir

from trtlab.formats.onnx_model import write_for_runtime

_NAME = "model.onnx"
_lock = threading.Lock()
_folders: dict[ir.Model, tempfile.TemporaryDirectory[str]] = {}
_readers: Counter[ir.Model] = Counter()


@contextmanager
def on_disk(model: ir.Model) -> Iterator[Path]:
    """Yields the path of the model as a model.onnx. A large model has model.onnx.data beside it."""
    with _lock:
        if model not in _folders:
            _folders[model] = _written(model)
        _readers[model] += 1
    try:
        yield Path(_folders[model].name, _NAME)
    finally:
        with _lock:
            _readers[model] -= 1
            if not _readers[model]:
                del _readers[model]
                _folders.pop(model).cleanup()


def _written(model: ir.Model) -> tempfile.TemporaryDirectory[str]:
    folder = tempfile.TemporaryDirectory(prefix="trtlab-", ignore_cleanup_errors=True)
    try:
        write_for_runtime(model, Path(folder.name, _NAME))
    except BaseException:
        folder.cleanup()
        raise
    return folder
