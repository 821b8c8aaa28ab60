"""Groups a case's sources into samples, without reading a folder's files before they are needed."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from trtlab.base.files import is_file
from trtlab.base.parsers import Source, Stream
from trtlab.errors import InputError
from trtlab.feed.spool import Spool
from trtlab.formats import folders, image, tensor_file
from trtlab.formats.loaded import Loaded, Record
from trtlab.formats.table_text import lines_of

IN_MEMORY = "The array"
_LABEL_KEYS = ("label", "labels", "target", "targets", "y")
# A line of a list of files, which may end in a class number.
_LISTED = re.compile(rf"\"?(.+?({'|'.join(map(re.escape, (*image.SUFFIXES, '.npy', '.npz')))}))\"?([\s,;]+\d+)?", re.I)

T = TypeVar("T")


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
    # Reads the labels that came with it, as from a DataLoader.
    truth: Callable[[], Any] | None = None


def gather(
    sources: Sequence[Source], role: str, in_series: bool, needed: Collection[str] = (), timeout: float = 600.0
) -> list[Sample]:
    """`in_series`: each source is further samples of one tensor, not another tensor of the same samples.

    What an iterator gives beyond the `needed` tensors is taken as labels. It has `timeout` seconds for each sample.
    """
    columns = [
        _streamed(Spool.of(source.value, timeout), role, needed)
        if isinstance(source.value, Stream)
        else _samples(source, role)
        for source in sources
    ]
    if in_series:
        series = [sample for column in columns for sample in column]
        are_arrays = len(series) > 1 and all(isinstance(source.value, np.ndarray) for source in sources)
        return [replace(item, label=f"sample {index}") for index, item in enumerate(series)] if are_arrays else series
    count = max(map(len, columns))
    if any(len(column) not in (1, count) for column in columns):
        counts = ", ".join(f"{len(column)} in {source}" for source, column in zip(sources, columns, strict=True))
        raise InputError(f"The {role}s hold different numbers of samples ({counts}). Give the same number of each.")
    rows = [[column[index % len(column)] for column in columns] for index in range(count)]
    longest = [len(column) for column in columns].index(count)
    return [replace(row[longest], read=functools.partial(_joined, row)) for row in rows]


def in_natural_order(names: Iterable[T]) -> list[T]:
    """2 comes before 10."""
    return sorted(names, key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(name).lower()))


def _streamed(spool: Spool, role: str, needed: Collection[str]) -> list[Sample]:
    if isinstance(spool[0], Path):
        return [sample for index in range(len(spool)) for sample in _samples(Source(None, str(spool[index])), role)]

    def parted(index: int) -> tuple[Record, Any]:
        item, truth = spool[index], None
        if isinstance(item, tuple) and needed and (len(item) > len(needed) or isinstance(item[0], dict)):
            taken = 1 if isinstance(item[0], dict | tuple) else len(needed)
            item, truth = item[0] if taken == 1 else item[:taken], next(iter(item[taken:]), None)
        if isinstance(item, dict) and needed:
            truth = next((item.pop(key) for key in _LABEL_KEYS if key in item and key not in needed), truth)
        named = (
            item.items()
            if isinstance(item, dict)
            else [(None, a) for a in (item if isinstance(item, tuple) else [item])]
        )
        if not all(isinstance(array, np.ndarray) and array.dtype.kind not in "OUS" for _, array in named):
            raise InputError(f"Sample {index} is not made of tensors. Give a tensor, a tuple or a dict for each.")
        return [Loaded(name, array) for name, array in named], truth

    def sample(index: int, has_truth: bool) -> Sample:
        truth = (lambda: parted(index)[1]) if has_truth else None
        return Sample(f"sample {index}", lambda: _entries(parted(index)[0], f"Sample {index}", None, role), None, truth)

    has_truth = parted(0)[1] is not None
    return [sample(index, has_truth) for index in range(len(spool))]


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
    path = Path(str(source.value))
    if listed := listed_in(path):
        return [sample(file.name, functools.partial(_only_record, file), file) for file in listed]
    if not path.is_dir():
        records = tensor_file.read(path)
        if not records:
            raise InputError(f"{path} holds no tensors. Save it again.")
        numbers = [f" #{index}" if len(records) > 1 else "" for index in range(len(records))]
        return [sample(path.name + number, r.copy, path) for number, r in zip(numbers, records, strict=True)]
    if wholes := folders.sample_folders(path):
        return [sample(whole.name, functools.partial(folders.read, whole), whole) for whole in wholes]
    files = _files_in(path)
    return [sample(file.relative_to(path).as_posix(), functools.partial(_only_record, file), file) for file in files]


def listed_in(path: Path) -> list[Path]:
    """The files that a text file names, one to a line, as YOLO's val.txt does. None if it is no such list."""
    lines = lines_of(path) if path.suffix.lower() in (".txt", ".lst") and path.is_file() else []
    files = []
    for number, line in lines if lines and _LISTED.fullmatch(lines[0][1]) else ():
        name = found[1].replace("\\", "/") if (found := _LISTED.fullmatch(line)) else line
        if not (file := next((file for file in (path.parent / name, Path(name)) if is_file(str(file))), None)):
            raise InputError(f"{path}, line {number}, names {name}, which does not exist. Check the path.")
        files.append(file)
    return files


def _files_in(folder: Path) -> list[Path]:
    """Its own or, if it has none, those of its folders, as where each class has one."""

    def found(pattern: str, are_text: bool) -> list[Path]:
        files = [file for file in folder.glob(pattern) if file.suffix and file.suffix.lower() in tensor_file.SUFFIXES]
        files = [file for file in files if (file.suffix.lower() in tensor_file.TEXT_SUFFIXES) == are_text]
        return [file for file in files if file.is_file() and "/." not in f"/{file.relative_to(folder).as_posix()}"]

    # Text beside images or arrays is a list of labels or a licence.
    files = found("*", False) or found("*/*", False) or found("*", True)
    if not files:
        raise InputError(f"{folder} holds no tensor or image files. Put one file for each sample in it.")
    return in_natural_order(files)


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
