"""Groups a case's sources into samples, without reading a folder's files before they are needed."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from trtlab.base.parsers import Source, Stream
from trtlab.errors import InputError
from trtlab.feed.listing import listed_in, readable_files
from trtlab.feed.spool import Spool
from trtlab.formats import folders, tensor_file
from trtlab.formats.loaded import Loaded, Record

IN_MEMORY = "The array"
# The file of each input sample, where it has one.
Files = Sequence[Path | None]


@dataclass(frozen=True)
class Entry:
    """One tensor from one of the user's files."""

    loaded: Loaded
    # The file, for messages.
    origin: str
    # The user named the tensor that it is for, as in NAME=FILE.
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
    sources: Sequence[Source],
    role: str,
    in_series: bool,
    needed: Collection[str] = (),
    timeout: float = 600.0,
    files: Files = (),
) -> list[Sample]:
    """Returns the samples that the sources hold, as inputs or as outputs, which is their `role`.

    With `in_series` each source holds further samples, and otherwise further tensors of the same samples.
    Several .npz files that hold the same names are always in series.
    What an iterator gives beyond the `needed` tensors is taken as labels. It has `timeout` seconds for each sample.
    Samples that are named after the inputs' `files` are put in the order of those.
    """
    columns = [
        _streamed(Spool.of(source.value, timeout), role, needed)
        if isinstance(source.value, Stream)
        else _samples(source, role)
        for source in sources
    ]
    columns = [_in_order_of(files, column) for column in columns]
    if not in_series and not _repeat_their_names(sources, columns):
        return side_by_side(columns, role, sources)
    series = [sample for column in columns for sample in column]
    if len(series) > 1 and all(isinstance(source.value, np.ndarray) for source in sources):
        return [replace(sample, label=f"sample {index}") for index, sample in enumerate(series)]
    return series


def _repeat_their_names(sources: Sequence[Source], columns: Sequence[list[Sample]]) -> bool:
    """Returns whether the sources are several .npz files with the same tensors, so that each is a whole sample."""
    if len(sources) < 2 or any(source.name or not str(source.value).lower().endswith(".npz") for source in sources):
        return False
    names = {frozenset(entry.loaded.name for entry in column[0].read()) for column in columns}
    return len(names) == 1 and None not in names.pop()


def side_by_side(columns: Sequence[list[Sample]], role: str, origins: Sequence[object]) -> list[Sample]:
    """Joins each column's first samples, then their second, and so on. A column of one sample serves them all."""
    longest = max(columns, key=len)
    if any(len(column) not in (1, len(longest)) for column in columns):
        counts = ", ".join(f"{len(column)} in {origin}" for origin, column in zip(origins, columns, strict=True))
        raise InputError(f"The {role}s hold different numbers of samples ({counts}). Give the same number of each.")
    columns = [_in_order_of([sample.path for sample in longest], column) for column in columns]

    def read(index: int) -> list[Entry]:
        return [entry for column in columns for entry in column[index % len(column)].read()]

    return [replace(sample, read=functools.partial(read, index)) for index, sample in enumerate(longest)]


def spellings(names: Iterable[str]) -> dict[str, str]:
    """Returns each tensor's name, by itself and by what trtexec makes of it in the name of a dump."""
    own = {name: name for name in names}
    return {re.sub(r"[^A-Za-z0-9.-]", "_", name): name for name in own} | own


def _in_order_of(files: Files, samples: list[Sample]) -> list[Sample]:
    """Returns the samples in the order of the files that they are named after, or as they are if they are not.

    Sorting alone would not do: cat.png comes before cat2.png, but cat_out.npy after cat2_out.npy.
    """
    stems = [file.stem for file in files if file]
    by_name = {sample.path.name: sample for sample in samples if sample.path}
    if not 1 < len(samples) == len(files) == len(by_name) == len(set(stems)):
        return samples
    # Each name must be its file's with the same text before and after.
    for name in by_name:
        before, found, after = name.partition(stems[0])
        if found and all(before + stem + after in by_name for stem in stems):
            return [by_name[before + stem + after] for stem in stems]
    return samples


def _streamed(spool: Spool, role: str, needed: Collection[str]) -> list[Sample]:
    if isinstance(spool[0], Path):
        return [sample for index in range(len(spool)) for sample in _samples(Source(None, str(spool[index])), role)]

    def read(index: int) -> list[Entry]:
        return _entries(spool.parts(index, needed).tensors, f"Sample {index}", None, role)

    def truth(index: int) -> Any:
        return spool.parts(index, needed).truth

    has_truth = truth(0) is not None
    return [
        Sample(
            f"sample {index}",
            functools.partial(read, index),
            truth=functools.partial(truth, index) if has_truth else None,
        )
        for index in range(len(spool))
    ]


def _samples(source: Source, role: str) -> list[Sample]:
    def sample(label: str, origin: str | Path, read: Callable[[], Record]) -> Sample:
        path = origin if isinstance(origin, Path) else None
        return Sample(label, lambda: _entries(read(), str(origin), source.name, role), path)

    def held(label: str, origin: str | Path, record: Record) -> Sample:
        return sample(label, origin, lambda: record)

    def in_file(label: str, file: Path) -> Sample:
        return sample(label, file, lambda: _only_record(file))

    if isinstance(source.value, np.ndarray):
        return [held("array", IN_MEMORY, [Loaded(None, source.value)])]
    if isinstance(source.value, list):
        records = [[Loaded(name, array) for name, array in feeds.items()] for feeds in source.value]
        return [held(f"sample {index}", f"Sample {index}", record) for index, record in enumerate(records)]
    path = Path(str(source.value))
    if path.is_dir():
        if wholes := folders.sample_folders(path):
            return [sample(whole.name, whole, functools.partial(folders.read, whole)) for whole in wholes]
        return [in_file(file.relative_to(path).as_posix(), file) for file in readable_files(path)]
    if listed := listed_in(path):
        return [in_file(file.name, file) for file in listed]
    records = tensor_file.read(path)
    if not records:
        raise InputError(f"{path} holds no tensors. Save it again.")
    if len(records) == 1:
        return [held(path.name, path, records[0])]
    return [held(f"{path.name} #{index}", path, record) for index, record in enumerate(records)]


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
        return [Entry(_without_made_up_name(item), origin) for item in record]
    chosen = record if len(record) == 1 else [item for item in record if item.name == name]
    if not chosen:
        held = ", ".join(str(item.name) for item in record)
        raise InputError(f"{origin} holds {held}, and none is named {name}. Give a file with that one tensor.")
    return [Entry(replace(chosen[0], name=name), origin, named=True)]


def _without_made_up_name(item: Loaded) -> Loaded:
    """Returns the tensor without a name such as arr_0, which numpy.savez makes up."""
    return replace(item, name=None) if re.fullmatch(r"arr_\d+", item.name or "") else item
