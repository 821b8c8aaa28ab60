"""A result folder: result.json, and the tensors behind its pictures."""

from __future__ import annotations

import dataclasses
import json
import math
import types
import typing
import zipfile
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from trtlab.errors import InputError
from trtlab.files import replacing, write_text
from trtlab.formats.npy import read_npz
from trtlab.formats.text import read_text
from trtlab.result import FORMAT, Result

RESULT = "result.json"
TENSORS = "tensors.npz"


def save(result: Result, folder: Path) -> None:
    """result.json goes last, so a folder that has it is whole."""
    index = [[sample, backend, name] for (sample, backend), group in result.tensors.items() for name in group]
    arrays = [array for group in result.tensors.values() for array in group.values()]
    with replacing(folder / TENSORS) as partial, partial.open("wb") as file:
        np.savez(file, *arrays)
    write_text(folder / RESULT, json.dumps({**to_json(result), "tensors": index}, indent=1, allow_nan=False) + "\n")
    result.folder = folder


def load(folder: str | PathLike[str], tensors: bool = True) -> Result:
    """Reopens a result folder. It needs no GPU, no TensorRT and no model."""
    home = Path(folder).parent if Path(folder).name == RESULT else Path(folder)
    if not (home / RESULT).is_file():
        raise InputError(f"{home} holds no {RESULT}. Name the folder that `trtlab run --out` wrote.")
    try:
        data = json.loads(read_text(home / RESULT))
        if data["format"] > FORMAT:
            raise InputError(f"{home} was written in format {data['format']}, by a newer trtlab. Upgrade trtlab.")
        result: Result = from_json(Result, data)
        if tensors and zipfile.is_zipfile(home / TENSORS) and data["tensors"]:
            for (sample, backend, name), item in zip(data["tensors"], read_npz(home / TENSORS)[0], strict=True):
                result.tensors.setdefault((sample, backend), {})[name] = item.array
        elif tensors and data["tensors"]:
            result.note(f"{TENSORS} is missing or damaged, so there are no pictures. Copy the whole result folder.")
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise InputError(f"{home / RESULT} is damaged or is not trtlab's. Copy the folder again.") from None
    result.folder = home
    return result


def to_json(value: Any) -> Any:
    """Strict JSON has no NaN or infinity, so those become the text that `float` reads back."""
    if dataclasses.is_dataclass(value):
        return {item.name: to_json(getattr(value, item.name)) for item in _stored_fields(value)}
    if isinstance(value, dict):
        return {str(key): to_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_json(item) for item in value]
    if isinstance(value, np.generic):
        return to_json(value.item())
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    return value if value is None or isinstance(value, str | int | float) else repr(value)


def from_json(kind: Any, value: Any) -> Any:
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if value is None:
        return None
    if origin in (types.UnionType, typing.Union):
        return from_json(parts[0], value)
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        hints = typing.get_type_hints(kind)
        present = [item.name for item in _stored_fields(kind) if item.name in value]
        return kind(**{name: from_json(hints[name], value[name]) for name in present})
    if origin is list:
        return [from_json(parts[0], item) for item in value]
    if origin is dict:
        return {key: from_json(parts[1], item) for key, item in value.items()}
    return float(value) if kind is float else value


def _stored_fields(item: Any) -> list[dataclasses.Field[Any]]:
    return [entry for entry in dataclasses.fields(item) if entry.metadata.get("json", True)]
