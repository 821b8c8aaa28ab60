"""Parsers for the values of a case, which arrive as flags, YAML, notebook parameters or Python objects.

Each raises ValueError with advice on what to give instead.
"""

from __future__ import annotations

import ast
import math
import os
import re
import shlex
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from trtlab.base.files import exists, is_file
from trtlab.base.tensors import Shapes, Tensors, to_numpy

# `file.py:name`, or the function itself.
Function = str | Callable[..., Any]


METRICS = ("miou", "dice", "map", "map50", "f1", "top1", "top5", "similarity")
_NAME_FILES = (".txt", ".names", ".csv", ".tsv", ".json", ".yaml", ".yml")


@dataclass(frozen=True, eq=False)
class Stream:
    """Samples that come one after another, as from a generator or a DataLoader."""

    items: Iterable[Any]


@dataclass(frozen=True)
class Source:
    """A file, a folder, an array or many samples, and the tensor it is meant for if the user said so."""

    name: str | None
    value: str | np.ndarray | list[Tensors] | Stream

    def __str__(self) -> str:
        where = self.value if isinstance(self.value, str) else "(in memory)"
        return f"{self.name}={where}" if self.name else where


def text(value: Any) -> str:
    """Returns text, a number or a path as text."""
    if isinstance(value, bool) or not isinstance(value, str | int | float | os.PathLike):
        raise ValueError("give text")
    return str(value)


def boolean(value: Any) -> bool:
    """Returns the truth of any usual word for yes or no."""
    word = str(value).strip().lower()
    if word not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise ValueError("give true or false")
    return word in ("true", "yes", "on", "1")


def number(low: float, high: float = math.inf, whole: bool = False) -> Callable[[Any], float]:
    """Returns a parser of numbers from `low` to `high`, which takes only integers if `whole` is set."""

    def parse(value: Any) -> float:
        try:
            parsed = math.nan if isinstance(value, bool) else float(value)
        except (TypeError, ValueError):
            parsed = math.nan
        if not (math.isfinite(parsed) and low <= parsed <= high) or (whole and not parsed.is_integer()):
            span = f"of {low:g} or more" if high == math.inf else f"from {low:g} to {high:g}"
            raise ValueError(f"give a {'whole ' if whole else ''}number {span}")
        return int(parsed) if whole else parsed

    return parse


def choice(*words: str) -> Callable[[Any], str]:
    """Returns a parser that takes one of `words`, in upper or lower case."""

    def parse(value: Any) -> str:
        if (word := str(value).strip().lower()) not in words:
            raise ValueError(f"choose from {', '.join(words)}")
        return word

    return parse


def items(value: Any) -> list[Any]:
    """Returns a list from one value, a sequence, or the text that papermill makes of a tuple or list."""
    if isinstance(value, str) and value[:1] in "([" and not exists(value):
        value = _literal(value)
    return list(value) if isinstance(value, list | tuple) else [value]


def paths(value: Any) -> tuple[str, ...]:
    """Returns one path or several as a tuple of texts."""
    return tuple(text(item) for item in items(value))


def commands(value: Any) -> tuple[str, ...]:
    """Returns one command line or several as a tuple of texts."""
    lines = paths(value)
    if not all(is_file(line) or shlex.split(line.replace("\\", "/")) for line in lines):
        raise ValueError("give a Python, or a command that ends in one")
    return lines


def command_line(value: Any) -> str:
    """Returns a command line that is given as text, or as a list of its words."""
    return shlex.join(map(text, value)) if isinstance(value, list | tuple) else text(value)


def numbers(value: Any) -> tuple[float, ...]:
    """Returns one number, or one for each channel, from a sequence or a text with commas."""
    parts = [part for item in items(value) for part in str(item).split(",")]
    try:
        parsed = tuple(float(part) for part in parts)
    except ValueError:
        parsed = ()
    if len(parsed) not in (1, 3, 4) or not all(map(math.isfinite, parsed)):
        raise ValueError("give one number, or one for each channel, as in 0.485,0.456,0.406")
    return parsed


def sources(value: Any) -> tuple[Source, ...]:
    """Returns the sources in `[NAME=]FILE`, arrays, a mapping by name, a list of those, or any iterable of samples."""
    if isinstance(value, Mapping):
        return tuple(Source(str(name), _content(item)) for name, item in value.items())
    entries = items(value)
    if entries and all(isinstance(entry, Mapping) for entry in entries):
        if any(isinstance(item, str) for entry in entries for item in entry.values()):
            return tuple(source for entry in entries for source in sources(entry))
        return (Source(None, [{name: to_numpy(item) for name, item in entry.items()} for entry in entries]),)
    if isinstance(value, list) and all(isinstance(entry, tuple) for entry in entries):
        return (Source(None, Stream(value)),)
    return tuple(_source(entry) for entry in entries)


def labels(value: Any) -> Source:
    """Returns the source of labels: a file, a folder, or class numbers or masks in the samples' order."""
    if isinstance(value, str) and value[:1] == "[":
        value = items(value)
    if isinstance(value, list | tuple):
        value = np.array([to_numpy(item) for item in value])
    if isinstance(value, np.ndarray) and value.dtype.kind not in "biuf":
        raise ValueError("give a file or a folder, or numbers")
    return value if isinstance(value, Source) else Source(None, _content(value))


def names(value: Any) -> tuple[str, ...]:
    """Returns the names in a sequence, or in a text with commas."""
    return tuple(name.strip() for item in paths(value) for name in item.split(",") if name.strip())


def class_names(value: Any) -> str | tuple[str, ...]:
    """Returns a file's path, or the names in order from a list, a text with commas or a mapping by number."""
    if isinstance(value, Mapping):
        numbered = {int(number(0, 2**16, whole=True)(key)): text(name) for key, name in value.items()}
        return tuple(numbered.get(index, "") for index in range(max(numbered) + 1))
    given = paths(value.tolist() if isinstance(value, np.ndarray) else value)
    if len(given) > 1 or isinstance(value, list | tuple):
        return given
    if is_file(given[0]) or given[0].lower().endswith(_NAME_FILES):
        return given[0]
    return names(given)


def metric(value: Any) -> Function:
    """Returns one of METRICS, a `file.py:name`, or a callable."""
    if callable(value) or function_file(str(value)):
        return function(value)
    if (name := _metric_name(str(value))) not in METRICS:
        raise ValueError(f"choose from {', '.join(METRICS)}, or name your own function, as in score.py:accuracy")
    return name


def shapes(value: Any) -> Shapes:
    """Returns shapes by name from a mapping or from trtexec's syntax, `a:1x3x256x256,b:1x8`.

    A name may hold colons and be quoted.
    """
    if isinstance(value, Mapping):
        pairs = [(str(name), "x".join(map(str, items(dims)))) for name, dims in value.items()]
    else:
        pairs = [part.strip().rpartition(":")[::2] for part in text(value).split(",")]
    if not all(name and re.fullmatch(r"(?i)\d{1,10}(x\d{1,10})*|scalar", dims.strip()) for name, dims in pairs):
        raise ValueError("write shapes as trtexec does: image:1x3x256x256,lengths:1x8")
    return {name.strip("'\""): tuple(map(int, re.findall(r"\d+", dims))) for name, dims in pairs}


def shapes_text(value: Shapes) -> str:
    """Returns shapes in trtexec's syntax, which `shapes` reads back."""
    quoted = {f"'{name}'" if ":" in name else name: dims for name, dims in value.items()}
    return ",".join(f"{name}:{'x'.join(map(str, dims)) or 'scalar'}" for name, dims in quoted.items())


def axes(value: Any) -> dict[str, tuple[int, ...]]:
    """Returns axes by input name from a mapping, or from texts such as `image:0,2,3`."""
    try:
        if isinstance(value, Mapping):
            return {str(name): tuple(int(axis) for axis in dims) for name, dims in value.items()}
        pairs = [item.rsplit(":", 1) for item in items(value)]
        return {name: tuple(int(axis) for axis in dims.split(",")) for name, dims in pairs}
    except (TypeError, ValueError, AttributeError):
        raise ValueError("name an input and its axes, as in image:0,2,3") from None


def arguments(value: Any) -> dict[str, Any]:
    """Returns keyword arguments from a mapping, or from `NAME=VALUE` texts whose values are Python literals."""
    if isinstance(value, Mapping):
        return {str(name): item for name, item in value.items()}
    pairs = [text(item).partition("=") for item in items(value)]
    if not all(name.isidentifier() and sign for name, sign, _ in pairs):
        raise ValueError("write each as NAME=VALUE")
    words = {"true": True, "false": False}
    return {name: words.get(item, _literal(item)) for name, _, item in pairs}


def function(value: Any) -> Function:
    """Returns a `file.py:name` or a callable."""
    if callable(value):
        return value
    if function_file(str(value)) is None:
        raise ValueError("name a file and a function in it, as in steps.py:prepare")
    return str(value)


def function_file(value: Any) -> Path | None:
    """Returns the file of a `file.py:name`, or None for any other value."""
    file, _, name = value.rpartition(":") if isinstance(value, str) else ("", "", "")
    return Path(file) if file.lower().endswith(".py") and name.isidentifier() else None


def target(value: Any) -> str:
    """Returns a goal such as `iou=0.99` in its usual spelling: a measure, and the value that it must reach."""
    found = re.fullmatch(r"(.+?)>?=(-?\d*\.?\d+(e-?\d+)?)", str(value).replace(" ", "").lower())
    name = found[1] if found else ""
    if name != "max-error":
        name = _metric_name(name)
    low, high = {"max-error": (0, math.inf), "metric": (-math.inf, math.inf)}.get(name, (0, 1))
    if not found or name not in (*METRICS, "iou", "max-error", "metric") or not low <= float(found[2]) <= high:
        raise ValueError("write iou=0.99, top1=1 or max-error=0.01, or a metric from 0 to 1, as in map=0.37")
    return f"{name}={found[2]}"


def _metric_name(word: str) -> str:
    name = re.sub(r"[-_@ ]", "", word.lower())
    return {"accuracy": "top1", "map0.5": "map50", "map5095": "map"}.get(name, name)


def _literal(value: str) -> Any:
    try:
        return ast.literal_eval(value)
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return value


def _content(value: Any) -> str | np.ndarray:
    if isinstance(value, str | os.PathLike):
        return str(value)
    if not hasattr(value, "shape"):
        raise ValueError("give a file name, a NumPy array or a PyTorch tensor")
    return to_numpy(value)


def _source(entry: Any) -> Source:
    if isinstance(entry, Source):
        return entry
    if isinstance(entry, str) and "=" in entry and not exists(entry):
        name, _, path = entry.partition("=")
        return Source(name, path)
    is_series = isinstance(entry, Iterable) or hasattr(entry, "__getitem__")
    if is_series and not isinstance(entry, str | bytes | list | tuple | Mapping) and not hasattr(entry, "shape"):
        return Source(None, Stream(entry))
    return Source(None, _content(entry))
