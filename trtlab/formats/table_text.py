"""Small tables of names and numbers, as scripts, editors and spreadsheets write them."""

from __future__ import annotations

import csv
import io
import re
from pathlib import Path
from typing import NamedTuple

from trtlab.errors import InputError
from trtlab.formats.text import read_text

_FILE_AND_CLASS = re.compile(r"(.+\.[A-Za-z]{2,4})\s+(.+)")
_NUMBER_AND_MORE = re.compile(r"\d+\s.+")
_WHOLE = re.compile(r"[-+]?\d{1,9}([.,]0*|(\.\d*)?e[-+]?0*\d)?", re.IGNORECASE)


class Row(NamedTuple):
    """A table's row, and the line of the file that it stands in."""

    line: int
    cells: list[str]


def lines_of(path: Path) -> list[tuple[int, str]]:
    """Returns the file's lines with their numbers, without blank ones and comments."""
    lines = enumerate((line.strip() for line in read_text(path).split("\n")), 1)
    return [(number, line) for number, line in lines if line and not line.startswith(("#", "```"))]


def read_rows(path: Path) -> list[Row]:
    """Returns the rows that are not empty. The separator is a comma, semicolon, tab or bar, or else a space."""
    text = re.sub(r"(?m)^(#.*|```.*|sep=.)$", "", read_text(path))
    delimiter = max("\t;,|", key=lambda mark: sum(mark in line for line in text.split("\n")))
    if delimiter not in text and _is_separated_by_spaces(path):
        return [Row(number, _at_spaces(line)) for number, line in lines_of(path)]
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [Row(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}, is not CSV ({error}). Check its quotes.") from None
    return [row for row in rows if any(row.cells)]


def whole_number(text: object) -> int | None:
    """Returns the whole number in a text, also in 3.0 or 3.000e+00, or None if there is none."""
    found = _WHOLE.fullmatch(str(text).strip())
    if not found:
        return None
    number = float(found[0].replace(",", "."))
    return int(number) if number.is_integer() else None


def _is_separated_by_spaces(path: Path) -> bool:
    """Returns whether spaces separate the cells. A CSV file is more likely one column of names with spaces."""
    if path.suffix.lower() not in (".csv", ".tsv"):
        return True
    lines = [line for _, line in lines_of(path)]
    keyed = [line for line in lines if _FILE_AND_CLASS.fullmatch(line) or _NUMBER_AND_MORE.fullmatch(line)]
    return 2 * len(keyed) >= len(lines)


def _at_spaces(line: str) -> list[str]:
    """Returns a line's cells. A file's name and a class's may both hold spaces, so the first ends at its suffix."""
    found = _FILE_AND_CLASS.fullmatch(line)
    return [cell.strip('"') for cell in (found.groups() if found else line.split())]
