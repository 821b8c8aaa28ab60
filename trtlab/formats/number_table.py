"""Numbers printed to text or CSV, with any common separator and either decimal mark."""

from __future__ import annotations

import re
from pathlib import Path

from trtlab.errors import InputError
from trtlab.formats.loaded import Loaded, Record
from trtlab.formats.printed import is_number, parse_numbers, slack_in_file

# What printing an array, or a list of NumPy's numbers, puts around the values.
_WRAPPERS = re.compile(
    r"""
    ^[^\[(]*\b(?:tensor|array)\(          # with the label of print("y:", y)
    | \b(?:tensor|array|np\.[a-z]+\d+)\(
    | ,\s*(?:dtype|device|grad_fn)=[^)]*\)
    | [\[\]{}"']
    | (?<=[\]\d.fn])\)
    """,
    re.VERBOSE,
)
_COMMA_DECIMAL = re.compile(r"[+-]?\d+(,\d+)?([eE][+-]?\d+)?")
_QUOTED_COMMA_DECIMAL = re.compile(r'"([+-]?\d+),(\d+(?:[eE][+-]?\d+)?)"')
_EMPTY_CELL = re.compile(r"[^\s,;]\s*(,\s*,|;\s*;)[\s,;]*[^\s,;]")


def parse(text: str, path: Path) -> list[Record]:
    """All values in the order of the file, as one flat array."""
    lines = _data_lines(text)
    if not lines:
        raise InputError(f"{path} holds no numbers. Print the tensor's values into it, or save it with numpy.save.")
    decimal_comma = _has_decimal_commas([line for _, line in lines])
    tokens: list[str] = []
    for number, line in lines:
        if "..." in line or "…" in line:
            raise InputError(f"{path} was shortened with '...' when it was printed. Save it with numpy.save instead.")
        if _EMPTY_CELL.search(line):
            raise InputError(f"{path}, line {number}, has an empty cell between values. Fill it in or save it again.")
        row = _cells(line.replace(",", ".") if decimal_comma else line)
        if bad := next((cell for cell in row if not is_number(cell)), None):
            raise InputError(f"{path}, line {number}: {bad[:40]!r} is not a number. Keep only the tensor's values.")
        tokens += row
    printed = parse_numbers(tokens)
    return [[Loaded(None, printed.values, "text", slack_in_file([printed])[0])]]


def _cells(line: str) -> list[str]:
    return [cell for cell in re.split(r"[\s,;|]+", line) if cell]


def _data_lines(text: str) -> list[tuple[int, str]]:
    """Numbered lines, less blanks, comments, and the titles and column names above the first value."""
    lines: list[tuple[int, str]] = []
    for number, line in enumerate(text.replace("\u2212", "-").split("\n"), 1):
        # Quotes are all that tells a decimal comma from a separating one.
        line = _QUOTED_COMMA_DECIMAL.sub(r"\1.\2", line)
        line = _WRAPPERS.sub(" ", line).strip()
        if _cells(line) and not line.startswith(("#", "//")):
            lines.append((number, line))
    start = next((index for index, (_, line) in enumerate(lines) if is_number(_cells(line)[0])), len(lines))
    if 0 < start < len(lines) and _is_spoilt_row(_cells(lines[start - 1][1]), _cells(lines[start][1])):
        start -= 1
    return lines[start:]


def _is_spoilt_row(cells: list[str], below: list[str]) -> bool:
    """A row of values with a word in or before its first cell, which must not be dropped as a heading."""
    is_as_wide = len(cells) == len(below) or len(cells) - 1 == len(below) > 1
    return is_as_wide and all(map(is_number, cells[1:])) and any("." in cell for cell in cells[1:])


def _has_decimal_commas(lines: list[str]) -> bool:
    """If this guesses wrong, the count of values is wrong too, and the model's shape refuses them."""
    cells = [cell for line in lines for cell in re.split(r"[\s;|]+", line) if cell]
    return any("," in cell for cell in cells) and all(
        _COMMA_DECIMAL.fullmatch(cell) or (is_number(cell) and "." not in cell) for cell in cells
    )
