"""Numbers printed to text or CSV, with any common separator and either decimal mark."""

from __future__ import annotations

import itertools
import re
from dataclasses import replace
from pathlib import Path

from trtlab.errors import InputError
from trtlab.formats.indexed_lines import labelled_values, without_labelled_lines
from trtlab.formats.loaded import Loaded, Record
from trtlab.formats.printed import is_number, parse_numbers, slack_in_file
from trtlab.formats.table_text import whole_number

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
_COMMENT = re.compile(r"\s*(#|//|```)")
# Headings of a column that only numbers the rows.
_INDEX_HEADING = re.compile(r"(?i)\s*(?:unnamed: 0|index|idx|id|row)?\s*[,;\t]")

# A line's number in the file, and its text.
_Line = tuple[int, str]


def parse(text: str, path: Path) -> list[Record]:
    """Returns the file's values as one flat array, or one for each name where lines are as in `boxes[0] = 5`.

    Raises:
        InputError: if there are no values, or something else stands among them.
    """
    text = text.replace("\u2212", "-")
    if not any(_begins_with_number(line) for _, line in _lines(without_labelled_lines(text))):
        labelled = labelled_values(text, path)
        if labelled:
            return [_named_tensors(labelled, path)]
    return [[_table(_lines(text), path)]]


def _named_tensors(labelled: dict[str, list[_Line]], path: Path) -> Record:
    record = []
    for name, entries in labelled.items():
        rows = _rows([(number, _unwrapped(text).strip(",; ")) for number, text in entries], path)
        # A lone name is that of the program's variable, and says nothing of the model.
        record.append(_loaded(rows, name if len(labelled) > 1 else None))
    return record


def _table(lines: list[_Line], path: Path) -> Loaded:
    """Returns the values of a table, without its titles, its headings and a column that numbers its rows."""
    lines = _without_index_column(lines)
    if not lines:
        raise InputError(f"{path} holds no numbers. Print the tensor's values into it, or save it with numpy.save.")
    start = _first_row(lines)
    if start is None:
        number, line = lines[-1]
        raise InputError(
            f"{path} has no line that begins with a number; line {number} is {line[:40]!r}. "
            "Print only the tensor's values, or save it with numpy.save."
        )
    rows = _rows(lines[start:], path)
    bare = _without_counting(rows)
    is_spreadsheet = path.suffix.lower() in (".csv", ".tsv")
    # A plain list of values begins with 0 too often for that to mean anything.
    if bare is None or (len(rows[-1]) == 1 and not is_spreadsheet):
        return _loaded(rows)
    # pandas writes a float with its point, so beside floats a count in bare digits is no value.
    has_floats = any("." in cell for row in bare for cell in row)
    if is_spreadsheet and has_floats and len(rows[0]) > 1 and len(bare) < len(rows):
        return _loaded(bare)
    return replace(_loaded(rows), without_headings=_loaded(bare))


def _loaded(rows: list[list[str]], name: str | None = None) -> Loaded:
    printed = parse_numbers([cell for row in rows for cell in row])
    return Loaded(name, printed.values, "text", slack_in_file([printed])[0])


def _rows(lines: list[_Line], path: Path) -> list[list[str]]:
    """Returns each line's numbers as text. Raises InputError for a line that holds anything else."""
    decimal_comma = _has_decimal_commas([line for _, line in lines])
    rows = []
    for number, line in lines:
        if "..." in line or "…" in line:
            raise InputError(f"{path} was shortened with '...' when it was printed. Save it with numpy.save instead.")
        if _EMPTY_CELL.search(line):
            raise InputError(f"{path}, line {number}, has an empty cell between values. Fill it in or save it again.")
        row = _cells(line.replace(",", ".") if decimal_comma else line)
        for cell in itertools.filterfalse(is_number, row):
            raise InputError(f"{path}, line {number}: {cell[:40]!r} is not a number. Keep only the tensor's values.")
        rows.append(row)
    return rows


def _cells(line: str) -> list[str]:
    return [cell for cell in re.split(r"[\s,;|]+", line) if cell]


def _begins_with_number(line: str) -> bool:
    return is_number(_cells(line)[0])


def _unwrapped(line: str) -> str:
    # Quotes are all that tells a decimal comma from a separating one.
    line = _QUOTED_COMMA_DECIMAL.sub(r"\1.\2", line)
    return _WRAPPERS.sub(" ", line).rstrip().lstrip(" ")


def _lines(text: str) -> list[_Line]:
    """Returns the lines that are neither blank nor comments, without brackets and quotes."""
    lines = enumerate(map(_unwrapped, text.split("\n")), 1)
    return [(number, line) for number, line in lines if _cells(line) and not _COMMENT.match(line)]


def _without_index_column(lines: list[_Line]) -> list[_Line]:
    """Returns only the values of a table whose heading shows an index column, as pandas' `,0,1,2` does."""
    for place, (_, heading) in enumerate(lines[:-1]):
        found = _INDEX_HEADING.match(heading)
        if not found:
            if _begins_with_number(heading):
                break
            continue
        columns = _cells(heading[found.end() :])
        parts = [(number, *line.partition(found[0][-1])) for number, line in lines[place + 1 :]]
        are_numbered = list(map(whole_number, columns)) == list(range(len(columns)))
        has_names = are_numbered or not any(map(is_number, columns))
        if has_names and all(label.strip() and values for _, label, _, values in parts):
            return [(number, values) for number, _, _, values in parts]
    return lines


def _first_row(lines: list[_Line]) -> int | None:
    """Returns the place of the first line of values, below any titles and column names."""
    for place, (_, line) in enumerate(lines):
        if _begins_with_number(line):
            is_spoilt = place > 0 and _is_spoilt_row(_cells(lines[place - 1][1]), _cells(line))
            return place - 1 if is_spoilt else place
    return None


def _without_counting(rows: list[list[str]]) -> list[list[str]] | None:
    """Returns the rows without a first row and a first column that count 0, 1, 2, or None if there are neither."""
    has_heading = len(rows) > 1 and _counts(rows[0])
    body = rows[1:] if has_heading else rows
    widths = set(map(len, body))
    if len(widths) > 1:
        return None
    width = widths.pop()
    if has_heading and len(rows[0]) == width:
        return body
    has_index = width > 1 and len(rows) > 1 and _counts([row[0] for row in body])
    if has_index and (not has_heading or len(rows[0]) == width - 1):
        return [row[1:] for row in body]
    return None


def _counts(cells: list[str]) -> bool:
    return all(cell == str(number) for number, cell in enumerate(cells))


def _is_spoilt_row(cells: list[str], below: list[str]) -> bool:
    """Returns whether this is a row of values with a word in or before its first cell, and so no heading."""
    is_as_wide = len(cells) == len(below) or len(cells) - 1 == len(below) > 1
    return is_as_wide and all(map(is_number, cells[1:])) and any("." in cell for cell in cells[1:])


def _has_decimal_commas(lines: list[str]) -> bool:
    """Returns whether commas are decimal marks. After a wrong guess the model's shape refuses the count of values."""
    cells = [cell for line in lines for cell in re.split(r"[\s;|]+", line) if cell]
    return any("," in cell for cell in cells) and all(
        _COMMA_DECIMAL.fullmatch(cell) or (is_number(cell) and "." not in cell) for cell in cells
    )
