"""YOLO's text files: a line for each object, with its class and its place in shares of the image.

The place is a box's centre and size, which keypoints may follow, or the points of a polygon or an oriented box.
"""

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
# Keypoints lie within their box, and span more than this share of its width and its height.
_KEYPOINTS_SPAN = 0.55


def read(path: Path) -> Detections:
    """Returns one image's true boxes, in shares of its size. A polygon gives the box around it.

    Raises:
        InputError: If a line is not a class and a place inside the image.
    """
    labels = []
    corners = []
    for where, label, numbers in _lines(path):
        if len(numbers) % 2 and (len(numbers) - 4) % 3:
            raise InputError(f"{where} has a number too many. Write a class and a box or a polygon, and no score.")
        place = numbers[:4] if _is_box(numbers) else numbers
        if not np.all((place >= -_LEEWAY) & (place <= 1 + _LEEWAY)):
            raise InputError(f"{where} has numbers outside 0 to 1. Divide pixels by the image's width and height.")
        labels.append(label)
        corners.append(_corners(numbers))
    return Detections.of(corners, labels)


def read_results(path: Path) -> Detections:
    """Returns the boxes that a program wrote, wherever they lie. A score may end each line; without one it is NaN."""
    labels = []
    corners = []
    scores = []
    for _, label, numbers in _lines(path):
        has_score = len(numbers) % 2 == 1
        labels.append(label)
        corners.append(_corners(numbers[:-1] if has_score else numbers))
        scores.append(numbers[-1] if has_score else np.nan)
    return Detections.of(corners, labels, scores)


def _lines(path: Path) -> list[tuple[str, int, np.ndarray]]:
    """Returns each line's name for a message, its class and its other numbers. An empty file has no objects."""
    if path.stat().st_size <= _EMPTY_BYTES and not re.search(rb"\w", path.read_bytes()):
        return []
    return [_parsed(line, f"{path}, line {number},") for number, line in lines_of(path)]


def _parsed(line: str, where: str) -> tuple[str, int, np.ndarray]:
    cells = re.split(r"[\s;]+", line)
    # A comma separates the numbers, unless spaces already do; then it is a decimal point.
    cells = [cell.rstrip(",").replace(",", ".") for cell in cells] if len(cells) > 1 else line.split(",")
    label = whole_number(cells[0])
    try:
        numbers = np.array(cells[1:], float)
    except ValueError:
        numbers = np.empty(0)
    if label is None or not 0 <= label < 2**16 or len(numbers) < 4:
        raise InputError(
            f"{where} is {line[:60]!r}. Write a class number, and the box's centre x, y, width and height, "
            "or the x and y of each point of a polygon."
        )
    return where, label, numbers


def _corners(numbers: np.ndarray) -> np.ndarray:
    if _is_box(numbers):
        return corners_of(numbers[:4])
    points = numbers.reshape(-1, 2)
    return np.append(points.min(0), points.max(0))


def _is_box(numbers: np.ndarray) -> bool:
    """Returns whether the numbers begin with a box's centre and size, and are not a polygon."""
    rest = numbers[4:]
    if not len(rest) or len(rest) % 2:
        return True
    # Keypoints may each end in a flag for how visible they are.
    if len(rest) % 3 == 0 and np.isin(rest[2::3], (0, 1, 2)).all():
        return True
    points = rest.reshape(-1, 2)
    points = points[points.any(1)]
    if not len(points):
        return True
    is_inside = np.all(np.abs(points - numbers[:2]) <= _KEYPOINTS_SPAN * numbers[2:4])
    return bool(is_inside and np.all(np.ptp(points, axis=0) > _KEYPOINTS_SPAN * numbers[2:4]))
