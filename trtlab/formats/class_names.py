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
from trtlab.formats.yaml_file import read_yaml

# Where Ultralytics, Hugging Face and COCO keep them.
_KEYS = ("names", "id2label", "categories", "classes", "class_names", "labels")
_NUMBERED = re.compile(r"\{?(\d{1,6})(?:\s*[:,;]\s*|\s+)(\S.*?)[,}]?")
# Headings of a table's columns, the likeliest first.
_NAMES = ("name", "names", "class_name", "class name", "class", "classes", "label", "labels", "category")
_IDS = ("id", "class_id", "class id", "index", "class", "label")
_MOST_CLASSES = 2**16


def class_names(value: str | Sequence[str]) -> dict[int, str]:
    """By class number, from a file's path or from the names in order."""
    if not isinstance(value, str):
        return {number: name for number, name in enumerate(value) if name}
    path = Path(value)
    readers = {".json": read_json, ".yaml": read_yaml, ".yml": read_yaml, ".csv": _table, ".tsv": _table}
    names = _numbered(readers.get(path.suffix.lower(), _text)(path))
    if not names or not all(name and 0 <= number < _MOST_CLASSES for number, name in names.items()):
        raise InputError(f"{path} holds no list of class names. Write one name to a line, in the classes' order.")
    return names


def _numbered(data: Any) -> dict[int, str]:
    """Empty where the data is of no known form."""
    for key in _KEYS if isinstance(data, Mapping) else ():
        if isinstance(data.get(key), list | dict):
            return _numbered(data[key])
    if isinstance(data, list):
        are_records = all(isinstance(item, Mapping) and "id" in item for item in data)
        data = {item["id"]: item.get("name") for item in data} if are_records else dict(enumerate(data))
    if not isinstance(data, Mapping):
        return {}
    # Either way round: PyTorch's class_to_idx goes from name to number.
    pairs = data.items() if all(whole_number(key) is not None for key in data) else [(v, k) for k, v in data.items()]
    # Keras's ImageNet index gives a code and a name.
    names = {whole_number(key): name[-1] if isinstance(name, list) and name else name for key, name in pairs}
    if len(names) < len(data) or None in names or not all(isinstance(n, str | int | float) for n in names.values()):
        return {}
    return {number: " ".join(str(name).split()) for number, name in names.items() if number is not None}


def _text(path: Path) -> Any:
    lines = lines_of(path)
    if len(lines) == 1:
        return [_unquoted(name) for name in re.split("[,;\t]", lines[0][1].strip("[]"))]
    found = [_NUMBERED.fullmatch(line) for _, line in lines]
    # A title or a heading may come first.
    pairs = [(int(match[1]), _unquoted(match[2])) for match in itertools.takewhile(bool, reversed(found)) if match]
    # "20 km/h" and "30 km/h" are names.
    if len(pairs) > 1 and len(pairs) == sum(map(bool, found)) and min(pairs)[0] <= 1:
        return dict(pairs) if len(dict(pairs)) == len(pairs) else None
    return [_unquoted(line.rstrip(",")) for _, line in lines]


def _table(path: Path) -> Any:
    """With a heading, its columns of names and of ids. Without one, its lines are as those of a text file."""
    rows = [cells for _, cells in read_rows(path)]
    headed = [(start, [cell.lower() for cell in cells]) for start, cells in enumerate(rows[:10])]
    start, heading = next(((start, cells) for start, cells in headed if set(cells) & set(_NAMES)), (0, None))
    if heading is None:
        return _text(path)
    columns = dict(zip(heading, itertools.zip_longest(*rows[start + 1 :], fillvalue=""), strict=False))
    numbers = [word for word in _IDS if word in columns and None not in map(whole_number, columns[word])]
    names = next((columns[word] for word in _NAMES if word in columns and word not in numbers), ())
    pairs = dict(zip(columns[numbers[0]] if numbers else range(len(names)), names, strict=False))
    return pairs if len(pairs) == len(names) else None


def _unquoted(text: str) -> str:
    text = text.strip()
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] in "'\"" else text
