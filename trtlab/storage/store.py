"""A result folder: result.json, and the tensors behind its pictures."""

from __future__ import annotations

import json
import zipfile
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from trtlab.base.files import replacing, write_text
from trtlab.errors import InputError, first_line
from trtlab.formats.npy import read_npz
from trtlab.formats.text import read_text
from trtlab.result import FORMAT, Result
from trtlab.storage.plain_json import dumps, from_json, to_json

RESULT = "result.json"
TENSORS = "tensors.npz"


def save(result: Result, folder: Path, tensors: bool = True) -> None:
    """Writes the result into `folder`. result.json goes last, so a folder that has it is whole."""
    if tensors:
        with replacing(folder / TENSORS) as partial, partial.open("wb") as file:
            np.savez(file, *(array for group in result.tensors.values() for array in group.values()))
    write_text(folder / RESULT, dumps(stored_form(result)))


def stored_form(result: Result) -> dict[str, Any]:
    """Returns what result.json holds. Its `tensors` say what each array of tensors.npz is."""
    data = to_json(replace(result, tensors={}, folder=None))
    del data["folder"]
    data["tensors"] = []
    for (sample, backend), group in result.tensors.items():
        data["tensors"] += [[sample, backend, name] for name in group]
    return data


def load(folder: str | PathLike[str], tensors: bool = True) -> Result:
    """Returns the result that is stored in `folder`, with its tensors unless `tensors` is false.

    It needs no GPU, no TensorRT and no model, and runs nothing that the case names. Raises InputError if the folder
    holds no result, or a damaged one.
    """
    given = Path(folder).expanduser()
    home = given.parent if given.name == RESULT else given
    if not (home / RESULT).is_file():
        raise InputError(f"{home} holds no {RESULT}. Name the folder that `trtlab run --out` wrote.")
    try:
        data = json.loads(read_text(home / RESULT))
        if data["format"] > FORMAT:
            raise InputError(f"{home} was written in format {data['format']}, by a newer trtlab. Upgrade trtlab.")
        index = data.pop("tensors")
        result = from_json(Result, {**_with_own_words(data), "folder": None})
        if tensors and index:
            _load_tensors(result, index, home / TENSORS)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(
            f"{home / RESULT} is damaged or is not trtlab's ({first_line(error, 120)}). Copy the folder again."
        ) from None
    result.folder = home
    return result


def _load_tensors(result: Result, index: list[list[Any]], path: Path) -> None:
    if not zipfile.is_zipfile(path):
        result.note(f"{TENSORS} is missing or damaged, so there are no pictures. Copy the whole result folder.")
        return
    # A run that was killed may have added tensors that its result.json does not list yet.
    items = read_npz(path)[0][: len(index)]
    for (sample, backend, name), item in zip(index, items, strict=True):
        result.tensors.setdefault((sample, backend), {})[name] = item.array


def _with_own_words(data: dict[str, Any]) -> dict[str, Any]:
    """Returns the data with `own_words`. Where a result lacks them, a fixed phrase begins each quotation."""
    summary = data["summary"].partition(" Without a GPU")[0]
    caveats = [caveat.partition(" It said:")[0] for caveat in data["caveats"]]
    return {"own_words": {"summary": summary, "caveats": caveats}, **data}
