"""Takes an export from the cache where nothing that it depends on has changed."""

from __future__ import annotations

import functools
import site
import sys
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import onnx
import onnx_ir as ir
import torch

from trtlab.base import cache, limits
from trtlab.base.files import file_digest
from trtlab.base.progress import say
from trtlab.base.tensors import Tensors, digest_of
from trtlab.case import Case
from trtlab.export.exporter import Exported, export_for
from trtlab.export.torch_model import TorchModel
from trtlab.graph.prepare import prepare
from trtlab.result import Note

_PLAIN = (bool, int, float, str, type(None), tuple, list)


class _About(msgspec.Struct):
    """What is kept beside the graph."""

    # The digest of each of the user's source files.
    files: dict[str, str]
    exporter: str
    note: Note | None
    opset: int | None


def export_or_recall(model: TorchModel, feeds: Tensors, case: Case, opset: int | None) -> tuple[Exported, Case]:
    """Returns what `export_for` returns, from the cache where it can.

    A module in memory is always exported, since no file shows whether its code has changed.
    """
    anew = functools.cache(lambda: export_for(model, feeds, case, opset))
    if case.model_file is None or cache.folder() is None:
        return anew()
    key = _key(model, feeds, case, opset)
    if key is None:
        return anew()
    entry = cache.fetch(key)
    if entry:
        about = msgspec.json.decode(entry["about"].tobytes(), type=_About)
        if _digests(about.files) == about.files:
            say("the export is in the cache")
            graph = prepare(ir.from_proto(onnx.load_from_string(entry["graph"].tobytes())))
            recalled = Exported(graph, about.exporter, lambda: anew()[0].stages(), about.note)
            return recalled, replace(case, opset=about.opset)
    exported, case = anew()
    # Listed only now, since some code is imported only by the export.
    files = [str(case.model_file)]
    if model.code.imports:
        files += model.code.imports.files()
    about = _About(_digests(files), exported.exporter, exported.note, case.opset)
    parts = {"about": msgspec.json.encode(about), "graph": ir.to_proto(exported.model).SerializeToString()}
    cache.keep(key, {name: cache.as_array(data) for name, data in parts.items()})
    return exported, case


def _key(model: TorchModel, feeds: Tensors, case: Case, opset: int | None) -> str | None:
    """Returns the export's key in the cache, or None if the weights are too large or are not plain tensors."""
    weights = model.module.state_dict()
    if not all(map(_is_plain, weights.values())):
        return None
    if sum(weight.nbytes for weight in weights.values()) > limits.CACHE_BYTES // 4:
        return None
    arrays = {name: weight.contiguous().reshape(-1).view(torch.uint8).numpy() for name, weight in weights.items()}
    # A factory may read switches from anywhere. They show in the modules' attributes, or in the outputs.
    switches = []
    for path, module in model.module.named_modules():
        attributes = [(name, value) for name, value in vars(module).items() if isinstance(value, _PLAIN)]
        switches.append((path, type(module).__qualname__, attributes))
    settings = [str(case.model), case.model_args, case.exporter, case.exporter_optimizer, case.dynamic_axes, case.opset]
    installed = [Path(home).stat().st_mtime for home in site.getsitepackages() if Path(home).is_dir()]
    tensors = [digest_of(group) for group in (arrays, feeds, model.run(feeds))]
    return cache.key_of(Path.cwd(), settings, opset, switches, tensors, installed, sys.executable, torch.__version__)


def _is_plain(weight: Any) -> bool:
    return type(weight) is torch.Tensor and weight.layout == torch.strided and not weight.is_quantized


def _digests(files: Iterable[str]) -> dict[str, str]:
    return {file: file_digest(Path(file)) for file in files if Path(file).is_file()}
