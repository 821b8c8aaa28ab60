"""YOLO's label files: a line for each box, with its class, centre and size in shares of the image."""

from __future__ import annotations

import re
from pathlib import Path

import numpy as np

from trtlab.base.detections import Detections, corners_of
from trtlab.errors import InputError
from trtlab.formats.table_text import lines_of, whole_number

# Labelling tools let a box reach a little past the edge.
_LEEWAY = 0.05
# What an editor leaves in a file without boxes: at most a byte order mark and a line end.
_EMPTY_BYTES = 6


def read(path: Path) -> Detections:
    """One image's boxes, in shares of its size. An empty file is an image without objects."""
    is_empty = path.stat().st_size <= _EMPTY_BYTES and not re.search(rb"\w", path.read_bytes())
    rows = np.array([] if is_empty else [_row(line, f"{path}, line {number},") for number, line in lines_of(path)])
    rows = rows.reshape(-1, 5)
    return Detections.of(corners_of(rows[:, 1:]), rows[:, 0])


def _row(line: str, where: str) -> list[float]:
    cells = re.split(r"[\s;]+", line)
    # A comma parts the numbers, unless spaces already do; then it is a decimal point.
    cells = [cell.rstrip(",").replace(",", ".") for cell in cells] if len(cells) > 1 else line.split(",")
    label = whole_number(cells[0])
    try:
        numbers = [float(cell) for cell in cells[1:]]
    except ValueError:
        numbers = []
    if label is None or not 0 <= label < 2**16 or len(numbers) != 4:
        raise InputError(
            f"{where} is {line[:60]!r}. Write a class number, and the box's centre x, y, width and height."
        )
    if not all(-_LEEWAY <= number <= 1 + _LEEWAY for number in numbers):
        raise InputError(f"{where} has numbers outside 0 to 1. Divide pixels by the image's width and height.")
    return [label, *numbers]
