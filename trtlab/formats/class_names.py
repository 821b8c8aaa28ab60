"""The names of a model's classes: a list, or a text, CSV, JSON or YAML file."""

from __future__ import annotations

import itertools
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from trtlab.errors import InputError
from trtlab.formats.json_data import read_json
from trtlab.formats.table_text import lines_of, read_rows, whole_number

# Where Ultralytics, Hugging Face and COCO keep them.
_KEYS = ("names", "id2label", "categories", "classes", "class_names", "labels")
_NUMBERED = re.compile(r"\{?(?P<number>\d{1,6})(?P<mark>\s*[:,;\t]\s*|\s+)(?P<name>\S.*?)[,}]?")
# Headings of a table's columns, the likeliest first.
_NAMES = ("name", "names", "class_name", "class name", "class", "classes", "label", "labels", "category")
_IDS = ("id", "class_id", "class id", "index", "class", "label")
_MOST_CLASSES = 2**16
# ImageNet has two names twice, and COCO uses 80 of its 90 numbers.
_NEARLY_ALL = 0.85


def class_names(value: str | Sequence[str]) -> dict[int, str]:
    """Returns the names by class number, from a file's path or from the names in order. Raises InputError."""
    if not isinstance(value, str):
        return {number: name for number, name in enumerate(value) if name}
    path = Path(value)
    names = {}
    for key, name in _pairs_in(_data_in(path)):
        number = whole_number(key)
        if number is None or not 0 <= number < _MOST_CLASSES or not isinstance(name, str | int | float):
            raise _no_names(path)
        if number in names:
            raise InputError(f"{path} names class {number} twice. Give each class one name.")
        if not str(name).strip():
            raise InputError(f"{path} has no name for class {number}. Fill it in.")
        names[number] = " ".join(str(name).split())
    if not names:
        raise _no_names(path)
    return names


def _no_names(path: Path) -> InputError:
    return InputError(f"{path} holds no list of class names. Write one name to a line, in the classes' order.")


def _data_in(path: Path) -> Any:
    suffix = path.suffix.lower()
    if suffix == ".json":
        return read_json(path)
    if suffix in (".yaml", ".yml"):
        from trtlab.formats.yaml_file import read_yaml

        return read_yaml(path, as_text=True)
    return _table(path) if suffix in (".csv", ".tsv") else _text(path)


def _pairs_in(data: Any) -> list[tuple[Any, Any]]:
    """Returns each class's number and name, unchecked."""
    if isinstance(data, list):
        if all(isinstance(item, Mapping) for item in data):
            return [(item.get("id", index), item.get("name")) for index, item in enumerate(data)]
        data = dict(enumerate(data))
    if not isinstance(data, Mapping):
        return []
    for key in _KEYS:
        if isinstance(data.get(key), list | dict):
            return _pairs_in(data[key])
    if any(whole_number(key) is None for key in data):  # PyTorch's class_to_idx goes from name to number
        return [(number, name) for name, number in data.items()]
    # Keras's ImageNet index gives a code and a name.
    return [(number, name[-1] if isinstance(name, list) and name else name) for number, name in data.items()]


def _text(path: Path) -> list[Any]:
    """Returns the classes of a file with a name to a line, perhaps after its number, or all names in one line."""
    lines = [line for _, line in lines_of(path)]
    found = [_NUMBERED.fullmatch(line) for line in lines]
    numbered = list(filter(None, found))
    records = [{"id": int(match["number"]), "name": _unquoted(match["name"])} for match in numbered]
    if len(lines) == 1:
        parts = re.split("[,;\t]", lines[0].strip("[]"))
        is_one_class = len(parts) == 1 and records and records[0]["id"] == 0
        return records if is_one_class else [_unquoted(name) for name in parts]
    # Only a title or a heading, which come first, may lack a number.
    if len(numbered) > 1 and all(found[-len(numbered) :]) and _are_class_numbers(numbered, path):
        return records
    return [_unquoted(line.rstrip(",")) for line in lines]


def _are_class_numbers(lines: list[re.Match[str]], path: Path) -> bool:
    """Returns whether the numbers that begin the lines are the classes', and not part of names such as `5 euro`.

    Raises:
        InputError: if they may be either.
    """
    numbers = [int(line["number"]) for line in lines]
    if min(numbers) > 1:
        return False
    if all(line["mark"].strip(" ") for line in lines):
        return True
    names = {line["name"] for line in lines}
    are_distinct = len(names) >= _NEARLY_ALL * len(lines)
    are_counted = len(set(numbers)) == len(lines) and len(lines) >= _NEARLY_ALL * (max(numbers) - min(numbers) + 1)
    if are_distinct and are_counted:
        return True
    if len(names) == 1 or not (are_distinct or are_counted):
        return False
    raise InputError(
        f"{path} has lines such as {lines[-1][0][:40]!r}, where the number may be the class's or part of its name. "
        "Put a colon after each class's number, or put each name in quotes."
    )


def _table(path: Path) -> list[Any]:
    """Returns the classes in a table's columns of names and ids. A table without a heading is read as text."""
    rows = [row.cells for row in read_rows(path)]
    if len(rows) > 1 and rows[0] == ["0"] and whole_number(rows[1][0]) is None:  # pandas' heading of a lone column
        return [cells[0] for cells in rows[1:]]
    headings = [[cell.lower() for cell in cells] for cells in rows[:10]]
    heading = next((cells for cells in headings if set(cells) & set(_NAMES)), None)
    if heading is None:
        return _text(path)
    body = rows[headings.index(heading) + 1 :]
    columns = dict(zip(heading, itertools.zip_longest(*body, fillvalue=""), strict=False))
    numbered = [word for word in _IDS if word in columns and None not in map(whole_number, columns[word])]
    names = next((columns[word] for word in _NAMES if word in columns and word not in numbered), ())
    numbers = columns[numbered[0]] if numbered else range(len(names))
    return [{"id": number, "name": name} for number, name in zip(numbers, names, strict=False)]


def _unquoted(text: str) -> str:
    text = text.strip()
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] in "'\"" else text
