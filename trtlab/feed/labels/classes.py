"""Class numbers: from a table, an array, or the folders that the samples lie in."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from trtlab.errors import InputError
from trtlab.feed.labels.source import Truth, Wanted, files_under
from trtlab.formats import tensor_file
from trtlab.formats.json_data import read_json
from trtlab.formats.table_text import Row, read_rows, whole_number

# Headings of the column that holds the classes, the likeliest first.
_HEADINGS = ("label", "labels", "class id", "class", "target", "category", "y")


@dataclass(frozen=True)
class _Table:
    """Rows of one width. Columns go by their places."""

    # The rows below the heading.
    body: list[Row]
    # The columns that are not empty.
    columns: list[int]
    # The one that is headed as the classes, and the others less any without a heading, such as pandas' index.
    stated: int | None
    others: list[int]

    @classmethod
    def of(cls, rows: list[Row]) -> _Table:
        if len(rows) == 1 and None not in map(whole_number, rows[0].cells):  # all classes in one line
            rows = [Row(rows[0].line, [cell]) for cell in rows[0].cells]
        width = max((len(row.cells) for row in rows), default=0)
        rows = [Row(row.line, row.cells + [""] * (width - len(row.cells))) for row in rows]
        columns = [column for column in range(width) if any(row.cells[column] for row in rows)]
        for index, row in enumerate(rows[:10]):
            words = [cell.lower().replace("_", " ") for cell in row.cells]
            if found := [words.index(word) for word in _HEADINGS if word in words]:
                others = [column for column in columns if column != found[0] and words[column]]
                return cls(rows[index + 1 :], columns, found[0], others)
        return cls(rows, columns, None, columns)

    def cells(self, column: int) -> list[str]:
        return [row.cells[column] for row in self.body]


def load(source: Path | np.ndarray, wanted: Wanted) -> Truth:
    """Returns each image's class. Raises InputError if the labels do not fit the samples or the model."""
    if isinstance(source, np.ndarray):
        return wanted.in_order(of_array(source, wanted, "The labels"), "The labels")
    if source.is_dir():
        return _from_folders(source, wanted)
    if source.suffix.lower() in (".npy", ".npz", ".pt", ".pth"):
        return wanted.in_order(of_array(tensor_file.read(source)[0][0].array, wanted, source), source)
    return _from_table(_json_rows(source) if source.suffix.lower() == ".json" else read_rows(source), source, wanted)


def of_array(array: np.ndarray, wanted: Wanted, where: object) -> list[int]:
    """Returns each image's class, from class numbers or from one-hot rows."""
    is_one_hot = array.ndim == 2 and array.shape[1] == wanted.classes and np.all(np.sum(array != 0, 1) == 1)
    values = array.argmax(1) if is_one_hot else np.atleast_1d(array)
    if values.size != len(values):
        raise InputError(f"{where} has several numbers for each image. Give one class number.")
    numbers = values.astype(int) if values.dtype == bool else values
    return [_number(str(number), wanted, where) for number in numbers.ravel().tolist()]


def _number(text: str, wanted: Wanted, where: object) -> int:
    number = whole_number(text)
    if number is None and (number := wanted.number_of(text)) is None:
        advice = "Add it to --class-names" if wanted.names else "Give --class-names"
        raise InputError(f"{where} has the class {text[:40]!r}, whose number is not known. {advice}, or write numbers.")
    wanted.check([number], where)
    return number


def _from_folders(folder: Path, wanted: Wanted) -> Truth:
    files = [file.relative_to(folder) for file in files_under(folder, tensor_file.SUFFIXES) if file.parent != folder]
    if not files:
        raise InputError(f"{folder} has no folder for each class. Make those, or give a CSV of files and classes.")
    classes = [files[place].parts[0] for place in wanted.places(list(map(str, files)), folder)]
    folders = sorted({file.parts[0] for file in files})
    is_named = any(wanted.number_of(name) is not None for name in folders)
    if len(folders) == wanted.classes and not is_named and any(whole_number(name) is None for name in folders):
        wanted.note("The folders were numbered in alphabetical order, as torchvision's ImageFolder numbers them.")
        return lambda index: [folders.index(classes[index])]
    numbers = {name: _number(name, wanted, folder) for name in dict.fromkeys(classes)}
    return lambda index: [numbers[classes[index]]]


def _json_rows(path: Path) -> list[Row]:
    """Returns the rows of a mapping from file to class, a list of classes, or a list of pairs or records."""
    data = read_json(path)
    if isinstance(data, dict):
        data = [[file, label] for file, label in data.items()]
    if not isinstance(data, list):
        return []
    if data and all(isinstance(entry, dict) for entry in data):
        heading = list(data[0])
        data = [heading, *([entry.get(key, "") for key in heading] for entry in data)]
    return [Row(1, [str(cell) for cell in (entry if isinstance(entry, list) else [entry])]) for entry in data]


def _from_table(rows: list[Row], path: Path, wanted: Wanted) -> Truth:
    """Returns a table's classes, paired with the samples by a column of file names or else in order."""
    table = _Table.of(rows)

    def number(row: Row, column: int) -> int:
        return _number(row.cells[column], wanted, f"{path}, line {row.line},")

    files = _column_of_files(table, wanted)
    if len(table.columns) == 1 or (table.stated is not None and files is None):
        column = table.columns[0] if table.stated is None else table.stated
        return wanted.in_order([number(row, column) for row in table.body], path)
    classes = [column for column in table.others if column != files] if table.stated is None else [table.stated]
    if files is None or len(classes) != 1:
        raise InputError(f"{path} does not show which column holds the classes. Head that column `label`.")
    numbers = [number(table.body[place], classes[0]) for place in wanted.places(table.cells(files), path)]
    return lambda index: [numbers[index]]


def _column_of_files(table: _Table, wanted: Wanted) -> int | None:
    """Returns the first column that names a sample, or else the likeliest, for the error message."""
    # Numbers may be names of files too, but they are more likely an index or the classes.
    texts = [column for column in table.others if None in map(whole_number, table.cells(column)[1:])]
    likely = texts + table.others
    naming = (column for column in likely if any(place is not None for place in wanted.paired(table.cells(column))))
    return next(naming, likely[0] if likely else None)
