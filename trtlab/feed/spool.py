"""Samples from a generator or a DataLoader. They are needed more than once, so they wait in a temporary folder."""

from __future__ import annotations

import os
import pickle
import tempfile
import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from trtlab.base import limits
from trtlab.base.parsers import Stream
from trtlab.base.progress import say
from trtlab.base.tensors import to_numpy
from trtlab.errors import InputError
from trtlab.feed.functions import running

_END = object()
# A generator can be gone through only once, and its case may be run again.
_SPOOLS: weakref.WeakKeyDictionary[Stream, Spool] = weakref.WeakKeyDictionary()


class Spool:
    """Holds each item as paths and arrays, in the dicts and tuples that it came in."""

    def __init__(self, stream: Stream, timeout: float) -> None:
        self._folder, self._count, size = tempfile.TemporaryDirectory(prefix="trtlab-"), 0, 0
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
        """Reads the stream, the first time."""
        if stream not in _SPOOLS:
            _SPOOLS[stream] = Spool(stream, timeout)
        return _SPOOLS[stream]

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: int) -> Any:
        return pickle.loads(self._file(index).read_bytes())

    def _file(self, index: int) -> Path:
        return Path(self._folder.name, str(index))


def _plain(item: Any) -> Any:
    if isinstance(item, str | os.PathLike):
        return Path(item)
    if isinstance(item, Mapping):
        return {str(name): _plain(part) for name, part in item.items()}
    if isinstance(item, tuple | list):
        return tuple(map(_plain, item))
    return item if item is _END else to_numpy(item)
