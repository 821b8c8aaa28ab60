"""What every tensor reader returns, and the checks they share."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from trtlab.base import limits
from trtlab.errors import InputError


@dataclass(frozen=True)
class Loaded:
    """A tensor as a file holds it, before the model gives it a shape and a type.

    `form` says what the file knew: `typed` (dtype and shape), `text` (values), `bytes` (neither) or `image`.
    """

    name: str | None
    array: np.ndarray
    form: Literal["typed", "text", "bytes", "image"] = "typed"
    # How far printing may have moved each value.
    slack: np.ndarray | None = None
    role: Literal["input", "output"] | None = None
    # It is one of trtexec's raw dumps, whose name gives a shape whatever the order in memory.
    is_dump: bool = False
    # A second reading of a table whose first row or column counts 0, 1, 2. Only the tensor's size tells which is meant.
    without_headings: Loaded | None = None

    def sized(self, sizes: Collection[int]) -> Loaded:
        """Returns the reading that has one of these numbers of values, or else the first."""
        other = self.without_headings
        if other and self.array.size not in sizes and other.array.size in sizes:
            return other
        return self


# One set of tensors that belong together. A file holds one or, like Polygraphy's, several.
Record = list[Loaded]


def check_file(path: Path, limit: int | None = limits.TENSOR_FILE_BYTES, may_be_empty: bool = False) -> bytes:
    """Returns the first bytes of a file. Raises InputError if it is missing, empty or larger than `limit`."""
    try:
        if not path.is_file():
            raise InputError(f"{path} is not a file. Name the file itself.")
        size = path.stat().st_size
        with path.open("rb") as file:
            head = file.read(4096)
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}). Check its permissions.") from None
    if not head and not may_be_empty:
        raise InputError(f"{path} is empty. Save or copy it again.")
    if head.startswith(b"version https://git-lfs"):
        raise InputError(f"{path} is a Git LFS pointer, not the file itself. Run `git lfs pull`.")
    if limit:
        check_size(path, size, limit)
    return head


def check_size(what: object, size: int, limit: int = limits.TENSOR_FILE_BYTES) -> None:
    """Raises InputError if `what` takes more than `limit` bytes."""
    if size > limit:
        raise InputError(
            f"{what} takes {size / limits.MIB:,.0f} MiB, past the limit of {limit // limits.MIB:,} MiB. "
            "Use a smaller one."
        )
