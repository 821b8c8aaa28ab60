"""Polygraphy's --save-inputs and --save-outputs JSON, which wraps base64 .npy data."""

from __future__ import annotations

import base64
import io
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from trtlab.base.tensors import Tensors
from trtlab.errors import InputError
from trtlab.formats.loaded import Loaded, Record
from trtlab.formats.npy import read_array
from trtlab.formats.torch_file import read_tensor


def is_polygraphy(text: str) -> bool:
    """Returns whether Polygraphy wrote this JSON, by the marks that its encoder leaves."""
    return '"polygraphy_class"' in text or '"polygraphy_serialized_json_' in text


def from_json(data: Any, path: Path) -> list[Record]:
    """Returns a record for each iteration in Polygraphy's parsed JSON."""
    try:
        if isinstance(data, list):
            return [_record(feeds, path) for feeds in data]
        if "lst" not in data:  # one iteration's inputs, as a folder of them has it
            return [_record(data, path)]
        return [_record(iteration["outputs"], path) for iteration in _tensorrt_iterations(dict(data["lst"]), path)]
    except (KeyError, TypeError, ValueError, AttributeError):
        raise InputError(
            f"{path} is not what Polygraphy's --save-inputs or --save-outputs writes. Save it again."
        ) from None


def write_inputs(path: Path, samples: Sequence[Tensors]) -> None:
    """Writes the samples for Polygraphy's --load-inputs."""
    path.write_text(json.dumps([_encode_all(feeds) for feeds in samples]))


def write_outputs(path: Path, runner: str, samples: Sequence[Tensors]) -> None:
    """Writes the samples for Polygraphy's --load-outputs, as the results of `runner`."""
    iterations = []
    for outputs in samples:
        lazy = {name: {"values": data, "polygraphy_class": "LazyArray"} for name, data in _encode_all(outputs).items()}
        iteration = {"outputs": lazy, "runtime": None, "runner_name": runner, "polygraphy_class": "IterationResult"}
        iterations.append(iteration)
    path.write_text(json.dumps({"lst": [[runner, iterations]], "polygraphy_class": "RunResults"}))


def _tensorrt_iterations(runners: dict[str, Any], path: Path) -> list[Any]:
    """Returns the iterations of the file's one TensorRT runner. Raises InputError if there is not just one."""
    names = [name for name in runners if name.startswith("trt")] or list(runners)
    if len(names) != 1 or names[0].startswith(("onnxrt", "tf-", "pluginref")):
        raise InputError(
            f"{path} holds the runs of {', '.join(runners) or 'no runner'}, not one TensorRT run. "
            "Save it with `polygraphy run --trt --save-outputs`."
        )
    return runners[names[0]]


def _record(tensors: dict[str, Any], path: Path) -> Record:
    return [Loaded(name, _decode(entry, path)) for name, entry in tensors.items()]


def _decode(entry: dict[str, Any], path: Path) -> np.ndarray:
    entry = entry.get("values", entry)
    if "tensor" in entry:
        return read_tensor(io.BytesIO(base64.b64decode(entry["tensor"])), path)
    data = base64.b64decode(entry["array"])
    return read_array(io.BytesIO(data), len(data), path)


def _encode_all(tensors: Tensors) -> dict[str, dict[str, str]]:
    return {name: _encode(array) for name, array in tensors.items()}


def _encode(array: np.ndarray) -> dict[str, str]:
    buffer = io.BytesIO()
    np.save(buffer, array, allow_pickle=False)
    return {"array": base64.b64encode(buffer.getvalue()).decode(), "polygraphy_class": "ndarray"}
