"""Values that a loop printed one by one with their indices, as in `output[0] = 560.5`."""

from __future__ import annotations

import math
import re
from pathlib import Path

from trtlab.errors import InputError

_LABEL = re.compile(
    r"""
    (?:
        (?P<name>[A-Za-z_][\w./]*)? \ ? (?P<index> (?:\[\ *\d+(?:\ *,\ *\d+)*\ *\])+ | \(\d+(?:,\ *\d+)*\) )  # y[0][1]
      | ^\s* (?P<word>[A-Za-z_]+)? [\ _\#]? (?P<number>\d+) (?=\ *=|\ *:\s)                              # class 3
    )
    \s* (?:=|:|->)
    """,
    re.VERBOSE,
)


def labelled_values(text: str, path: Path) -> dict[str, list[tuple[int, str]]]:
    """Returns, for each name that has indices, the text after each label with its line, in the indices' order.

    Raises:
        InputError: if an index is repeated or left out.
    """
    found: dict[str, dict[tuple[int, ...], tuple[int, str]]] = {}
    for number, line in enumerate(text.split("\n"), 1):
        labels = list(_LABEL.finditer(line))
        ends = [label.start() for label in labels[1:]] + [len(line)]
        for label, end in zip(labels, ends, strict=False):
            index = tuple(map(int, re.findall(r"\d+", label["index"] or label["number"])))
            values = found.setdefault(label["name"] or label["word"] or "", {})
            if index in values:
                raise InputError(f"{path}, line {number}, repeats {label[0].strip()!r}. Keep the values of one run.")
            values[index] = (number, line[label.end() : end])
    for name, values in found.items():
        _check_whole(list(values), name, path)
    return {name: [values[index] for index in sorted(values)] for name, values in found.items()}


def without_labelled_lines(text: str) -> str:
    """Returns the text's other lines."""
    return "\n".join(line for line in text.split("\n") if not _LABEL.search(line))


def _check_whole(indices: list[tuple[int, ...]], name: str, path: Path) -> None:
    """Raises InputError unless the indices fill a block that starts at 0, or at 1 as in MATLAB."""
    axes = list(zip(*indices, strict=False))
    is_regular = len(set(map(len, indices))) == 1 and all(min(axis) <= 1 for axis in axes)
    if not is_regular or math.prod(max(axis) - min(axis) + 1 for axis in axes) != len(indices):
        raise InputError(f"{path} leaves out some indices of {name or 'the tensor'}. Print every value.")
