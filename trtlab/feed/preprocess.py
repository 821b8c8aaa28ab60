"""Samples that the user's own function makes of their files."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from trtlab.base.parsers import Source
from trtlab.base.tensors import Spec, cast, is_float, to_numpy
from trtlab.case import Case
from trtlab.errors import InputError
from trtlab.feed.functions import load_function
from trtlab.feed.listing import files_of_any_kind
from trtlab.feed.records import Entry, Sample, gather, side_by_side
from trtlab.formats.loaded import Loaded

PREPROCESS = "Your --preprocess function"
SUSPECT = "Your --suspect function"
_TENSOR_SUFFIXES = (".npy", ".npz", ".pt", ".pb")


def input_samples(case: Case, specs: Sequence[Spec], needed: Sequence[str]) -> list[Sample]:
    """Returns the case's samples, through its `preprocess` function if it has one.

    A tensor that is named for an input is taken as it is.
    """
    if case.preprocess:
        samples = _preprocessed(case, load_function(case.preprocess, PREPROCESS, case.timeout), specs)
    else:
        samples = gather(case.inputs, "input", in_series=len(specs) == 1, needed=needed, timeout=case.timeout)
    if case.suspect:  # tried now, since its first real use comes after the verdict, too late to refuse it
        if samples[0].path is None:
            raise InputError("--suspect takes a sample's path, and the input is an array in memory. Give its file.")
        returned(load_function(case.suspect, SUSPECT, case.timeout), samples[0].path, SUSPECT)
    return samples


def returned(function: Callable[[str], Any], path: Path, what: str) -> list[Loaded]:
    """Returns the arrays that the function makes of a file, with their names if it gives any."""
    value = function(str(path))
    if isinstance(value, Mapping):
        items: list[tuple[str | None, Any]] = [(str(name), item) for name, item in value.items()]
    else:
        items = [(None, item) for item in (value if isinstance(value, tuple | list) else [value])]
    if not items or not all(hasattr(item, "shape") for _, item in items):
        raise InputError(f"{what} gives {type(value).__name__} for {path.name}. Return an array, or a dict of arrays.")
    # The function may fill the same buffer again.
    return [Loaded(name, to_numpy(item).copy(order="K")) for name, item in items]


def _preprocessed(case: Case, function: Callable[[str], Any], specs: Sequence[Spec]) -> list[Sample]:
    # Files that name no input are further samples, and the others are further inputs of the same samples.
    series: list[Sample] = []
    named: dict[str, list[Sample]] = {}
    ready: list[Source] = []
    for source in case.inputs:
        names_an_input = source.name is not None and len(specs) > 1
        if not isinstance(source.value, str) or (names_an_input and _holds_tensors(Path(source.value))):
            ready.append(source)
        elif names_an_input:
            named[str(source)] = _through(function, source, specs)
        else:
            series += _through(function, source, specs)
    if not series and not named:
        raise InputError("--preprocess takes a sample's path, and no such input was given. Add --input FILE.")
    columns = {"the files for --preprocess": series} | named if series else named
    as_they_are = [gather([source], "input", in_series=False) for source in ready]
    return side_by_side([*columns.values(), *as_they_are], "input", [*columns, *ready])


def _holds_tensors(path: Path) -> bool:
    return files_of_any_kind(path)[0].suffix.lower() in _TENSOR_SUFFIXES


def _through(function: Callable[[str], Any], source: Source, specs: Sequence[Spec]) -> list[Sample]:
    """Returns a sample for each of the source's files, which the function reads when it is asked for."""
    home = Path(str(source.value))
    labels = {
        file: file.relative_to(home).as_posix() if home.is_dir() else file.name for file in files_of_any_kind(home)
    }
    read = functools.partial(_entries, function, source.name, specs)
    return [Sample(label, functools.partial(read, file), file) for file, label in labels.items()]


def _entries(function: Callable[[str], Any], name: str | None, specs: Sequence[Spec], path: Path) -> list[Entry]:
    items = returned(function, path, PREPROCESS)
    by_name = {spec.name: spec for spec in specs}
    by_position = dict(enumerate(specs))
    entries = []
    for position, item in enumerate(items):
        meant = item.name or (name if len(items) == 1 else None)
        array = _completed(item.array, by_name.get(meant) if meant else by_position.get(position))
        entries.append(Entry(Loaded(meant, array), f"What --preprocess makes of {path.name}"))
    return entries


def _completed(array: np.ndarray, spec: Spec | None) -> np.ndarray:
    """Returns the array with the batch axis and the type of floats that training code leaves to others."""
    if spec and not spec.admits(array.shape) and spec.admits((1, *array.shape)):
        array = array[None]
    if is_float(array) and spec and spec.dtype and "float" in spec.dtype:
        return cast(array, spec.dtype)
    return array
