"""Small tables of names and numbers, as scripts, editors and spreadsheets write them."""

from __future__ import annotations

import csv
import io
import re
from pathlib import Path

from trtlab.errors import InputError
from trtlab.formats.text import read_text

# A cell's text, with the line that it stands in.
Row = tuple[int, list[str]]


def lines_of(path: Path) -> list[tuple[int, str]]:
    """By number, without blank ones and comments."""
    lines = enumerate((line.strip() for line in read_text(path).split("\n")), 1)
    return [(number, line) for number, line in lines if line and not line.startswith(("#", "```"))]


def read_rows(path: Path) -> list[Row]:
    """Cells are parted by commas, semicolons, tabs or bars, or else by spaces. Empty rows are left out."""
    text = re.sub(r"(?m)^(#.*|```.*|sep=.)$", "", read_text(path))
    delimiter = max("\t;,|", key=lambda mark: sum(mark in line for line in text.split("\n")))
    if delimiter not in text:
        return [(number, _at_spaces(line)) for number, line in lines_of(path)]
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}, is not CSV ({error}). Check its quotes.") from None
    return [(number, cells) for number, cells in rows if any(cells)]


def _at_spaces(line: str) -> list[str]:
    """A file's name and a class's may both hold spaces, so the first ends with its suffix."""
    found = re.fullmatch(r"(.+\.[A-Za-z]{2,4})\s+(.+)", line)
    return list(found.groups()) if found else line.split()


def whole_number(text: object) -> int | None:
    """Also as 3.0 or 3.000e+00, which is how NumPy and pandas write it."""
    found = re.fullmatch(r"[-+]?\d{1,9}([.,]0*|(\.\d*)?e[-+]?0*\d)?", str(text).strip(), re.IGNORECASE)
    number = float(found[0].replace(",", ".")) if found else 0.5
    return int(number) if number.is_integer() else None
