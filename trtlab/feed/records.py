"""Groups a case's sources into samples, without reading a folder's files before they are needed."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from trtlab.base.parsers import Source
from trtlab.errors import InputError
from trtlab.formats import tensor_file, trtexec
from trtlab.formats.loaded import Loaded, Record

IN_MEMORY = "The array"


@dataclass(frozen=True)
class Entry:
    """One tensor from one of the user's files."""

    loaded: Loaded
    # The file, for messages.
    origin: str
    # The user named the tensor it is for, in so many words.
    named: bool = False


@dataclass(frozen=True)
class Sample:
    """The entries that belong together, not yet read."""

    label: str
    read: Callable[[], list[Entry]]
    # The file that holds it, if there is one.
    path: Path | None = None


def gather(sources: Sequence[Source], role: str, in_series: bool) -> list[Sample]:
    """`in_series`: each source is further samples of one tensor, not another tensor of the same samples."""
    columns = [_samples(source, role) for source in sources]
    if in_series:
        return [sample for column in columns for sample in column]
    count = max(map(len, columns))
    if any(len(column) not in (1, count) for column in columns):
        counts = ", ".join(f"{len(column)} in {source}" for source, column in zip(sources, columns, strict=True))
        raise InputError(f"The {role}s hold different numbers of samples ({counts}). Give the same number of each.")
    rows = [[column[index % len(column)] for column in columns] for index in range(count)]
    longest = [len(column) for column in columns].index(count)
    return [Sample(row[longest].label, functools.partial(_joined, row), row[longest].path) for row in rows]


def _joined(row: list[Sample]) -> list[Entry]:
    return [entry for sample in row for entry in sample.read()]


def _samples(source: Source, role: str) -> list[Sample]:
    def sample(label: str, read: Callable[[], Record], origin: str | Path) -> Sample:
        path = origin if isinstance(origin, Path) else None
        return Sample(label, lambda: _entries(read(), str(origin), source.name, role), path)

    if isinstance(source.value, np.ndarray):
        return [sample("array", [Loaded(None, source.value)].copy, IN_MEMORY)]
    if isinstance(source.value, list):
        records = [[Loaded(name, array) for name, array in feeds.items()] for feeds in source.value]
        return [sample(f"sample {index}", record.copy, f"Sample {index}") for index, record in enumerate(records)]
    path = Path(source.value)
    if not path.is_dir():
        records = tensor_file.read(path)
        if not records:
            raise InputError(f"{path} holds no tensors. Save it again.")
        numbers = [f" #{index}" if len(records) > 1 else "" for index in range(len(records))]
        return [sample(path.name + number, r.copy, path) for number, r in zip(numbers, records, strict=True)]
    files = _files_in(path)
    if all(map(trtexec.is_raw_dump, files)):
        return [sample(path.name, lambda: [item for file in files for item in _only_record(file)], path)]
    return [sample(file.name, functools.partial(_only_record, file), file) for file in files]


def _files_in(folder: Path) -> list[Path]:
    files = [file for file in folder.iterdir() if file.is_file() and not file.name.startswith(".")]
    files = [file for file in files if file.suffix and file.suffix.lower() in tensor_file.SUFFIXES]
    # Text beside images or arrays is a list of labels or a licence.
    files = [file for file in files if file.suffix.lower() not in tensor_file.TEXT_SUFFIXES] or files
    if not files:
        raise InputError(f"{folder} holds no tensor or image files. Put one file for each sample in it.")
    return sorted(files, key=lambda file: [part.zfill(20) for part in re.split(r"(\d+)", file.name.lower())])


def _only_record(file: Path) -> Record:
    records = tensor_file.read(file)
    if len(records) != 1:
        raise InputError(
            f"{file} holds {len(records)} samples, and a folder takes one to a file. Name the file itself."
        )
    return records[0]


def _entries(record: Record, origin: str, name: str | None, role: str) -> list[Entry]:
    record = [item for item in record if item.role in (None, role)]
    if not record:
        raise InputError(f"{origin} holds no {role}. Check that inputs and outputs are not mixed up.")
    if name is None:
        return [
            Entry(replace(item, name=None) if re.fullmatch(r"arr_\d+", item.name or "") else item, origin)
            for item in record
        ]
    chosen = record if len(record) == 1 else [item for item in record if item.name == name]
    if not chosen:
        held = ", ".join(str(item.name) for item in record)
        raise InputError(f"{origin} holds {held}, and none is named {name}. Give a file with that one tensor.")
    return [Entry(replace(chosen[0], name=name), origin, named=True)]


def dumped_name(name: str) -> str:
    """trtexec replaces what a file name cannot hold."""
    return re.sub(r"[^A-Za-z0-9.-]", "_", name)
