"""Typed data to and from strict JSON."""

from __future__ import annotations

import json
from typing import Any, TypeVar

import msgspec
import numpy as np

T = TypeVar("T")


def to_json(value: Any) -> Any:
    """Returns the value as plain data. NaN and infinity become text that `float` reads back."""
    plain = msgspec.to_builtins(value, str_keys=True, enc_hook=_stand_in)
    return json.loads(json.dumps(plain), parse_constant=lambda word: str(float(word)))


def from_json(kind: type[T], data: Any) -> T:
    """Returns `data` as an instance of `kind`. Raises ValueError, naming the field, if it does not fit."""
    try:
        return msgspec.convert(data, kind, strict=False)
    except msgspec.ValidationError as error:
        raise ValueError(str(error)) from None


def dumps(value: Any) -> str:
    """Returns `value` as the text of a JSON file."""
    return json.dumps(to_json(value), indent=1) + "\n"


def _stand_in(value: Any) -> Any:
    """Returns a number or text for what JSON cannot hold, such as an argument of the user's factory."""
    return value.item() if isinstance(value, np.generic) else repr(value)
