"""Samples that the user's own function makes of their files."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from trtlab.base.parsers import Source
from trtlab.base.tensors import Spec, cast, is_float, to_numpy
from trtlab.case import Case
from trtlab.errors import InputError
from trtlab.feed.functions import load_function
from trtlab.feed.records import Entry, Sample, gather, in_natural_order, listed_in
from trtlab.formats import image
from trtlab.formats.loaded import Loaded
from trtlab.formats.tensor_file import TEXT_SUFFIXES

PREPROCESS, SUSPECT = "Your --preprocess function", "Your --suspect function"
_TENSOR_SUFFIXES = (".npy", ".npz", ".pt", ".pb")


def input_samples(case: Case, specs: Sequence[Spec], needed: Sequence[str]) -> list[Sample]:
    """The case's inputs, through `preprocess` if it has one. A tensor that is named for an input is taken as it is."""
    if not case.preprocess:
        samples = gather(case.inputs, "input", len(specs) == 1, needed, case.timeout)
    else:
        samples = _preprocessed(case, load_function(case.preprocess, PREPROCESS, case.timeout), specs)
    if case.suspect:  # it is needed only after the verdict, which is too late to refuse it
        if samples[0].path is None:
            raise InputError("--suspect takes a sample's path, and the input is an array in memory. Give its file.")
        returned(load_function(case.suspect, SUSPECT, case.timeout), samples[0].path, SUSPECT)
    return samples


def returned(function: Callable[[str], Any], path: Path, what: str) -> list[Loaded]:
    """The arrays that the function makes of a file, with their names if it gives any."""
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
    def is_ready(source: Source) -> bool:
        if not isinstance(source.value, str):
            return True
        is_tensor = _files(Path(source.value))[0].suffix.lower() in _TENSOR_SUFFIXES
        return is_tensor and source.name is not None and len(specs) > 1

    def column(source: Source) -> list[Sample]:
        if is_ready(source):
            return gather([source], "input", in_series=False)
        read = functools.partial(_entries, function, source.name, specs)
        home = Path(str(source.value))
        labels = {file: file.relative_to(home).as_posix() if home.is_dir() else file.name for file in _files(home)}
        return [Sample(label, functools.partial(read, file), file) for file, label in labels.items()]

    own, ready = ([source for source in case.inputs if is_ready(source) == flag] for flag in (False, True))
    if not own:
        raise InputError("--preprocess takes a sample's path, and no such input was given. Add --input FILE.")
    # Files that name no input are further samples, and the others are further inputs of the same samples.
    series = [sample for source in own if source.name is None or len(specs) == 1 for sample in column(source)]
    named = [column(source) for source in own if source.name is not None and len(specs) > 1]
    columns = list(filter(None, [series, *named, *map(column, ready)]))
    longest = max(columns, key=len)
    if any(len(item) not in (1, len(longest)) for item in columns):
        raise InputError("The inputs hold different numbers of samples. Give the same number of each.")

    def joined(index: int) -> list[Entry]:
        return [entry for item in columns for entry in item[index % len(item)].read()]

    return [Sample(item.label, functools.partial(joined, index), item.path) for index, item in enumerate(longest)]


def _files(path: Path) -> list[Path]:
    """Of a folder, the images or else the commonest kind of file, since labels and licences lie beside them."""
    if not path.is_dir():
        return listed_in(path) or [path]
    # With nothing but text at its top, the samples lie in a folder for each class.
    own, inner = ([file for file in path.glob(pattern) if file.is_file()] for pattern in ("[!.]*", "[!.]*/[!.]*"))
    data = ([file for file in found if file.suffix.lower() not in TEXT_SUFFIXES] for found in (own, inner))
    files = next(filter(None, data), own)
    if not files:
        raise InputError(f"{path} holds no files. Put one file for each sample in it.")
    commonest = Counter(file.suffix.lower() for file in sorted(files)).most_common(1)[0][0]
    images = [file for file in files if file.suffix.lower() in image.SUFFIXES]
    files = images or [file for file in files if file.suffix.lower() == commonest]
    return in_natural_order(files)


def _entries(function: Callable[[str], Any], name: str | None, specs: Sequence[Spec], path: Path) -> list[Entry]:
    items, by_name = returned(function, path, PREPROCESS), {spec.name: spec for spec in specs}
    entries = []
    for item, in_order in zip(items, [*specs, *[None] * len(items)], strict=False):
        meant = item.name or (name if len(items) == 1 else None)
        array = _completed(item.array, by_name.get(meant) if meant else in_order)
        entries.append(Entry(Loaded(meant, array), f"What --preprocess makes of {path.name}"))
    return entries


def _completed(array: np.ndarray, spec: Spec | None) -> np.ndarray:
    """Training code leaves the batch axis and the width of its floats to the loader and the model."""
    if spec and not spec.admits(array.shape) and spec.admits((1, *array.shape)):
        array = array[None]
    if is_float(array) and spec and spec.dtype and "float" in spec.dtype:
        return cast(array, spec.dtype)
    return array
