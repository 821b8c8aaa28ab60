"""Says what is being done: a line for each long step, and a bar where the step can be counted."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable
from typing import TextIO, TypeVar

T = TypeVar("T")

PREFIX = "trtlab: "
# Tells a child whose output is passed on whether that ends in a terminal.
_TERMINAL = "TRTLAB_TERMINAL"
# Quicker work gets no bar.
_DELAY_SECONDS = 1.0
_BAR = "trtlab: {desc} {bar:20} {n}/{total} [{elapsed}<{remaining}]"


def say(message: str) -> None:
    """Prints a line on what is being done, unless TRTLAB_QUIET is set."""
    if not os.environ.get("TRTLAB_QUIET"):
        print(PREFIX + message, file=stream(), flush=True)


def stream() -> TextIO:
    """Returns where progress goes: standard error or, in a notebook, which shows that as an alarm, standard output."""
    return sys.stdout if in_notebook() else sys.stderr


def in_notebook() -> bool:
    """Returns whether this is the kernel of a user's notebook, and not one that a trtlab command started."""
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    return hasattr(shell, "kernel") and _TERMINAL not in os.environ


def counted(items: Iterable[T], what: str, total: int | None = None) -> Iterable[T]:
    """Returns the items, with a bar that shows in a terminal or in Jupyter while they are gone through."""
    if os.environ.get("TRTLAB_QUIET"):
        return items
    if _is_terminal() or in_notebook():
        from tqdm import tqdm  # its notebook widget stays, in red, if the loop is left early

        return tqdm(items, what, total, leave=False, file=stream(), delay=_DELAY_SECONDS, bar_format=_BAR)
    return items


def child_environment() -> dict[str, str]:
    """Returns the variables for a child process whose standard error is copied to this one's."""
    return {_TERMINAL: "1" if _is_terminal() else ""}


def _is_terminal() -> bool:
    return bool(os.environ.get(_TERMINAL)) or sys.stderr.isatty()
