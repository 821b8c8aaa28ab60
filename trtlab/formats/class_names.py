"""The names of a model's classes: a list, or a text, CSV, JSON or YAML file."""

from __future__ import annotations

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
_HEADINGS = {"name", "names", "class", "classes", "class_name", "label", "labels", "category"}
_MOST_CLASSES = 2**16


def class_names(value: str | Sequence[str]) -> dict[int, str]:
    """By class number, from a file's path or from the names in order."""
    if not isinstance(value, str):
        return {number: name for number, name in enumerate(value) if name}
    path = Path(value)
    readers = {".json": read_json, ".yaml": read_yaml, ".yml": read_yaml, ".csv": _table, ".tsv": _table}
    names = _numbered(readers.get(path.suffix.lower(), _text)(path))
    if not names or not all(0 <= number < _MOST_CLASSES for number in names):
        raise InputError(f"{path} holds no list of class names. Write one name to a line, in the classes' order.")
    return names


def _numbered(data: Any) -> dict[int, str]:
    """Empty where the data is of no known form."""
    if isinstance(data, Mapping) and (
        key := next((key for key in _KEYS if isinstance(data.get(key), list | dict)), None)
    ):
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
    is_sound = len(names) == len(data) and all(isinstance(name, str | int | float) for name in names.values())
    return (
        {n: str(name).strip() for n, name in names.items() if n is not None} if is_sound and None not in names else {}
    )


def _text(path: Path) -> Any:
    lines = lines_of(path)
    if len(lines) == 1:
        return [_unquoted(name) for name in re.split("[,;\t]", lines[0][1].strip("[]"))]
    found = [_NUMBERED.fullmatch(line) for _, line in lines]
    if lines and all(found[1:]) and (found[0] or len(lines) > 2):  # the first may be a heading
        pairs = [(int(match[1]), _unquoted(match[2])) for match in found if match]
        # "20 km/h" and "30 km/h" are names.
        if pairs[0][0] <= 1 and len(dict(pairs)) == len(pairs):
            return dict(pairs)
    return [_unquoted(line.rstrip(",")) for _, line in lines]


def _table(path: Path) -> Any:
    rows = [cells for _, cells in read_rows(path)]
    if len(rows) == 1:
        return rows[0]
    width = max(map(len, rows), default=0)
    columns = [column for column in zip(*(row + [""] * (width - len(row)) for row in rows), strict=True) if any(column)]
    numbers = [column for column in columns if all(whole_number(cell) is not None for cell in column[1:])]
    names = next((column for column in columns if column[0].lower() in _HEADINGS and column not in numbers), None)
    if not numbers and (names or len(columns) == 1):
        return list(names[1:] if names else columns[0])
    texts = [column for column in columns if column not in numbers]
    # A column without a heading is pandas' index. Colours, as in CamVid's table, repeat or do not begin at 0 or 1.
    ids = next((column for column in numbers if column[0] or len(numbers) == 1), None)
    if ids is None or not texts or (len(numbers) > 2 and ids[0].lower() not in ("id", "index")):
        return list(names[1:]) if names else _text(path) if len(texts) > 1 and not numbers else None
    start = whole_number(ids[0]) is None
    pairs = dict(zip(ids[start:], (names or texts[0])[start:], strict=True))
    return pairs if len(pairs) == len(ids) - start else None


def _unquoted(text: str) -> str:
    text = text.strip()
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] in "'\"" else text
