"""Class numbers: from a table, an array, or the folders that the samples lie in."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from trtlab.errors import InputError
from trtlab.feed.labels.source import Truth, Wanted, files_under
from trtlab.formats import tensor_file
from trtlab.formats.json_data import read_json
from trtlab.formats.table_text import Row, read_rows, whole_number

# The likeliest first.
_HEADINGS = ("label", "labels", "class id", "class", "target", "category", "y")


def load(source: Path | np.ndarray, wanted: Wanted) -> Truth:
    """Raises InputError if they do not fit the samples or the model."""
    if isinstance(source, np.ndarray):
        return wanted.in_order(of_array(source, wanted, "The labels"), "The labels")
    if source.is_dir():
        return _from_folders(source, wanted)
    if source.suffix.lower() in (".npy", ".npz", ".pt", ".pth"):
        return wanted.in_order(of_array(tensor_file.read(source)[0][0].array, wanted, source), source)
    return _from_table(_json_rows(source) if source.suffix.lower() == ".json" else read_rows(source), source, wanted)


def of_array(array: np.ndarray, wanted: Wanted, where: object) -> list[int]:
    """Numbers, or rows with a one at the class."""
    is_one_hot = array.ndim == 2 and array.shape[1] == wanted.classes and np.all(np.sum(array != 0, 1) == 1)
    values = array.argmax(1) if is_one_hot else np.atleast_1d(array)
    if values.size != len(values):
        raise InputError(f"{where} has several numbers for each image. Give one class number.")
    return [_number(str(value + 0), wanted, where) for value in values.ravel().tolist()]


def _number(text: str, wanted: Wanted, where: object) -> int:
    number = whole_number(text)
    if number is None and (number := wanted.number_of(text)) is None:
        remedy = "Add it to --class-names" if wanted.names else "Give --class-names"
        raise InputError(f"{where} has the class {text[:40]!r}, whose number is not known. {remedy}, or write numbers.")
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
    """A mapping from file to class, a list of classes, or a list of pairs or records."""
    data = read_json(path)
    entries: list[Any] = (
        list(map(list, data.items())) if isinstance(data, dict) else data if isinstance(data, list) else []
    )
    if entries and all(isinstance(entry, dict) for entry in entries):
        entries = [list(entries[0]), *([entry.get(key, "") for key in entries[0]] for entry in entries)]
    return [(1, list(map(str, entry if isinstance(entry, list) else [entry]))) for entry in entries]


def _from_table(rows: list[Row], path: Path, wanted: Wanted) -> Truth:
    if len(rows) == 1 and all(whole_number(cell) is not None for cell in rows[0][1]):
        rows = [(rows[0][0], [cell]) for cell in rows[0][1]]
    width = max((len(cells) for _, cells in rows), default=0)
    rows = [(line, cells + [""] * (width - len(cells))) for line, cells in rows]
    columns = [column for column in range(width) if any(cells[column] for _, cells in rows)]
    heading = next((cells for _, cells in rows[:10] if any(_word(cell) in _HEADINGS for cell in cells)), None)
    body = rows[[cells for _, cells in rows].index(heading) + 1 :] if heading else rows
    words = [_word(cell) for cell in heading or ()]
    stated = next((words.index(word) for word in _HEADINGS if word in words), None)

    def number(row: Row, column: int) -> int:
        return _number(row[1][column], wanted, f"{path}, line {row[0]},")

    # Numbers may be names of files too, but they are more likely an index or the classes.
    others = [column for column in columns if column != stated and (not heading or heading[column])]
    texts = [column for column in others if any(whole_number(cells[column]) is None for _, cells in body[1:])]
    missing = {column: wanted.paired([cells[column] for _, cells in body]).count(None) for column in texts + others}
    # A column of file names that lacks one is still that.
    files = next((column for column in missing if missing[column] < wanted.samples.given), next(iter(missing), None))
    if len(columns) == 1 or (stated is not None and files is None):
        column = columns[0] if stated is None else stated
        return wanted.in_order([number(row, column) for row in body], path)
    rest = [column for column in others if column != files] if stated is None else [stated]
    if files is None or len(rest) != 1:
        raise InputError(f"{path} does not show which column holds the classes. Head that column `label`.")
    places = wanted.places([cells[files] for _, cells in body], path)
    numbers = [number(body[place], rest[0]) for place in places]
    return lambda index: [numbers[index]]


def _word(cell: str) -> str:
    return cell.lower().replace("_", " ")
