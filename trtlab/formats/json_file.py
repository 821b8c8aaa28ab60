"""JSON files of tensors: trtexec's, Polygraphy's, or plain lists of numbers."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any

import numpy as np

from trtlab.errors import InputError
from trtlab.formats import polygraphy, trtexec
from trtlab.formats.loaded import Loaded, Record
from trtlab.formats.printed import parse_numbers

# C++ streams print these bare, which no JSON parser accepts. Strings are matched so as to be left alone.
_BARE_WORDS = re.compile(r'(?i)("(?:[^"\\]|\\.)*+")|(-?(?:nan(?:\(\w*\))?|inf(?:inity)?))')


def parse(text: str, path: Path) -> list[Record]:
    """Numbers are kept as they were printed, so that their precision is known."""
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
        raise InputError(f"{path} is nested too deeply to be a tensor. Check that it is the right file.") from None
    if polygraphy.is_polygraphy(text):
        return polygraphy.from_json(data, path)
    if trtexec.is_export(data):
        return trtexec.from_export(data, path)
    named = data.items() if isinstance(data, dict) else [(None, data)]
    return [[_nested(name, values, path) for name, values in named]]


def _nested(name: str | None, values: Any, path: Path) -> Loaded:
    try:
        tokens = np.array(values, dtype=object)
        numbers, slack = parse_numbers([str(int(t) if isinstance(t, bool) else t) for t in tokens.reshape(-1)])
    except ValueError:
        raise InputError(
            f"{path} is not a list of numbers, nor JSON from trtexec or Polygraphy. Save the tensor with numpy.save."
        ) from None
    return Loaded(name, numbers.reshape(tokens.shape), "text", slack.reshape(tokens.shape))
