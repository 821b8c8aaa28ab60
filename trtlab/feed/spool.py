"""Samples from a generator or a DataLoader. They are needed more than once, so they wait in a temporary folder."""

from __future__ import annotations

import os
import pickle
import tempfile
import weakref
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from trtlab.base import limits
from trtlab.base.parsers import Stream
from trtlab.base.progress import say
from trtlab.base.tensors import to_numpy
from trtlab.errors import InputError
from trtlab.feed.functions import running
from trtlab.formats.loaded import Loaded, Record

_END = object()
_LABEL_KEYS = ("label", "labels", "target", "targets", "y")
# A generator can be gone through only once, and its case may be run again.
_SPOOLS: weakref.WeakKeyDictionary[Stream, Spool] = weakref.WeakKeyDictionary()


@dataclass(frozen=True)
class Parts:
    """One item of a stream: the tensors for the model, and the labels that came with them, or None."""

    tensors: Record
    truth: Any


class Spool:
    """Holds each item as paths and arrays, in the dicts and tuples that it came in."""

    def __init__(self, stream: Stream, timeout: float) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="trtlab-")
        self._count = size = 0
        say("reading the samples")
        with running("Your samples' iterator", timeout):
            items = iter(stream.items)
        while True:
            with running("Your samples' iterator", timeout):
                item = _plain(next(items, _END))
            if item is _END:
                break
            size += self._file(self._count).write_bytes(pickle.dumps(item))
            self._count += 1
            if self._count > limits.STREAMED_SAMPLES or size > limits.STREAMED_BYTES:
                raise InputError(
                    f"The samples go on past {self._count - 1:,}, or {size // limits.MIB:,} MiB. "
                    "Take some, as with itertools.islice."
                )
        if not self._count:
            raise InputError("The iterator gives no sample. If it is a generator that was used before, make it anew.")

    @staticmethod
    def of(stream: Stream, timeout: float) -> Spool:
        """Returns the stream's spool. Only the first call reads the stream."""
        if stream not in _SPOOLS:
            _SPOOLS[stream] = Spool(stream, timeout)
        return _SPOOLS[stream]

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: int) -> Any:
        return pickle.loads(self._file(index).read_bytes())

    def parts(self, index: int, needed: Collection[str]) -> Parts:
        """Returns one item, in which what goes beyond the `needed` tensors is taken as labels."""
        given, truth = _without_truth(self[index], needed) if needed else (self[index], None)
        if isinstance(given, dict):
            # Data sets often say which file an item is from.
            tensors = [Loaded(name, part) for name, part in given.items() if not _is_text(part)]
        else:
            tensors = [Loaded(None, part) for part in (given if isinstance(given, tuple) else [given])]
        if not tensors or not all(_is_tensor(item.array) for item in tensors):
            raise InputError(f"Sample {index} is not made of tensors. Give a tensor, a tuple or a dict for each.")
        return Parts(tensors, truth)

    def _file(self, index: int) -> Path:
        return Path(self._folder.name, str(index))


def _without_truth(item: Any, needed: Collection[str]) -> tuple[Any, Any]:
    """Returns the inputs and the labels of a pair such as `(images, masks)`, or of a dict with a `label`."""
    truth = None
    if isinstance(item, tuple) and item and (len(item) > len(needed) or isinstance(item[0], dict)):
        count = 1 if isinstance(item[0], dict | tuple) else len(needed)
        truth = item[count] if len(item) > count else None
        item = item[0] if count == 1 else item[:count]
    if isinstance(item, dict) and (keys := [key for key in _LABEL_KEYS if key in item and key not in needed]):
        truth = item.pop(keys[0])
    return item, truth


def _is_tensor(part: Any) -> bool:
    return isinstance(part, np.ndarray) and part.dtype.kind not in "OUS"


def _is_text(part: Any) -> bool:
    """Returns whether it is one text or a batch of them, which the spool holds as paths."""
    return isinstance(part, Path) or (isinstance(part, tuple) and all(isinstance(item, Path) for item in part))


def _plain(item: Any) -> Any:
    if isinstance(item, str | os.PathLike):
        return Path(item)
    if isinstance(item, Mapping):
        return {str(name): _plain(part) for name, part in item.items()}
    if isinstance(item, tuple | list):
        return tuple(map(_plain, item))
    return item if item is _END else to_numpy(item)
