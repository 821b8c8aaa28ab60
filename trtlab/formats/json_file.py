"""JSON files of tensors: trtexec's, Polygraphy's, or plain lists of numbers."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any

import numpy as np

from trtlab.base import limits
from trtlab.errors import InputError
from trtlab.formats import polygraphy, trtexec
from trtlab.formats.loaded import Loaded, Record
from trtlab.formats.printed import Printed, parse_numbers, slack_in_file

# C++ streams print these bare, which no JSON parser accepts. Strings are matched so as to be left alone.
_BARE_WORDS = re.compile(r'(?i)("(?:[^"\\]|\\.)*+")|(-?(?:nan(?:\(\w*\))?|inf(?:inity)?))')


def parse(text: str, path: Path) -> list[Record]:
    """Returns the tensors in a JSON text. Numbers are parsed as text, so that their precision is known."""
    try:
        quoted = _BARE_WORDS.sub(lambda found: found[1] or f'"{found[2]}"', trtexec.without_remarks(text))
        data = json.loads(quoted, parse_float=str, parse_int=str)
    except json.JSONDecodeError as error:
        near = error.doc[max(error.pos - 10, 0) : error.pos + 10]
        raise InputError(
            f"{path} is not valid JSON at line {error.lineno}, near {near!r} ({error.msg}). "
            "It may be cut short, or hold a comment or a spare comma; save it again."
        ) from None
    except RecursionError:
        raise _too_deep(path) from None
    _check_nesting(data, path)
    if polygraphy.is_polygraphy(text):
        return polygraphy.from_json(data, path)
    if trtexec.is_export(data):
        return trtexec.from_export(data, path)
    named = data.items() if isinstance(data, dict) else [(None, data)]
    tokens = {name: np.array(values, dtype=object) for name, values in named}
    numbers = [_numbers(array, path) for array in tokens.values()]
    record = []
    for (name, array), printed, slack in zip(tokens.items(), numbers, slack_in_file(numbers), strict=True):
        record.append(Loaded(name, printed.values.reshape(array.shape), "text", slack.reshape(array.shape)))
    return [record]


def _check_nesting(data: Any, path: Path) -> None:
    level = [data] if isinstance(data, list | dict) else []
    for _ in range(limits.NESTING):
        members: list[Any] = []
        for outer in level:
            members += outer.values() if isinstance(outer, dict) else outer
        level = [item for item in members if isinstance(item, (list, dict))]
    if level:
        raise _too_deep(path)


def _too_deep(path: Path) -> InputError:
    return InputError(f"{path} is nested more than {limits.NESTING} deep. Check that it is the right file.")


def _numbers(tokens: np.ndarray, path: Path) -> Printed:
    try:
        return parse_numbers([str(int(token) if isinstance(token, bool) else token) for token in tokens.reshape(-1)])
    except ValueError:
        raise InputError(
            f"{path} is not a list of numbers, nor JSON from trtexec or Polygraphy. Save the tensor with numpy.save."
        ) from None
