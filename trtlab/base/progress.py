"""Says what is being done: a line for each long step, and a bar where the step can be counted."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable
from typing import TypeVar

T = TypeVar("T")

# Tells a child whose output is passed on whether that ends in a terminal.
_TERMINAL = "TRTLAB_TERMINAL"
# Quicker work gets no bar.
_DELAY_SECONDS = 1.0
_BAR = "trtlab: {desc} {bar:20} {n}/{total} [{elapsed}<{remaining}]"


def say(message: str) -> None:
    """On standard error, where terminals, notebooks and papermill all show it. Silent under TRTLAB_QUIET."""
    if not os.environ.get("TRTLAB_QUIET"):
        print(f"trtlab: {message}", file=sys.stderr, flush=True)


def counted(items: Iterable[T], what: str, total: int | None = None) -> Iterable[T]:
    """The items, with a bar in a terminal or in Jupyter while they are gone through."""
    if os.environ.get("TRTLAB_QUIET"):
        return items
    if _is_terminal():
        from tqdm import tqdm

        return tqdm(items, what, total, leave=False, delay=_DELAY_SECONDS, bar_format=_BAR)
    if "ipykernel" in sys.modules and _TERMINAL not in os.environ:
        from tqdm import auto

        return auto.tqdm(items, what, total, leave=False, delay=_DELAY_SECONDS)
    return items


def child_environment() -> dict[str, str]:
    """For a child process whose standard error is copied to this one's."""
    return {_TERMINAL: "1" if _is_terminal() else ""}


def _is_terminal() -> bool:
    return bool(os.environ.get(_TERMINAL)) or sys.stderr.isatty()
