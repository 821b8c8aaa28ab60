"""Runs what follows the verdict, so that neither a defect nor the time that it takes costs the user that verdict."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from contextlib import nullcontext
from typing import TypeVar

from trtlab.base.guard import time_limit
from trtlab.errors import CodeStopped, InputError, TimeUp, first_line
from trtlab.result import Note

T = TypeVar("T")


class TimeBudget:
    """The `seconds` that the steps after the verdict may take. A notebook's pauses between steps do not count."""

    def __init__(self, seconds: float | None, note: Callable[[Note], None], stop_workers: Callable[[], None]) -> None:
        self._allowed = seconds
        self._spent = 0.0
        self._note = note
        self._stop_workers = stop_workers

    def attempt(self, what: str, work: Callable[[], T], is_timed: bool = True) -> T | None:
        """Returns what `work` gives or, if it does not finish, None with a note. Only `is_timed` work has a limit."""
        started = time.monotonic()
        allowed = self._allowed if is_timed else None
        try:
            if allowed is not None and self._spent >= allowed:
                raise TimeUp
            with nullcontext() if allowed is None else time_limit(allowed - self._spent):
                return work()
        except TimeUp:
            self._stop_workers()
            self._note(Note(f"The time limit of {self._allowed:g} s cut the {what} short. Raise --time-limit."))
        except CodeStopped as error:
            self._note(Note(f"The {what} was cut short by the model's code.", str(error)))
        except (OSError, InputError):
            raise
        except Exception as error:
            if os.environ.get("TRTLAB_DEBUG"):
                raise
            text = f"The {what} stopped on a defect in trtlab ({type(error).__name__})."
            self._note(Note(text, f"It said: {first_line(error)}"))
        finally:
            self._spent += time.monotonic() - started
        return None
