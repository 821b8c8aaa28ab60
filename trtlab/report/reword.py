"""Changes every text in nested data."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import fields, is_dataclass, replace
from typing import Any


def reworded(value: Any, change: Callable[[str], str]) -> Any:
    """Returns a copy of nested dataclasses, lists and dicts with `change` applied to each string but the keys."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, list):
        return [reworded(item, change) for item in value]
    if isinstance(value, dict):
        return {key: reworded(item, change) for key, item in value.items()}
    if is_dataclass(value) and not isinstance(value, type):
        return replace(value, **{item.name: reworded(getattr(value, item.name), change) for item in fields(value)})
    return value
