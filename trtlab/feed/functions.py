"""The user's own functions, given as `file.py:name` or as callables."""

from __future__ import annotations

import runpy
import sys
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager
from pathlib import Path
from typing import Any

from trtlab.base.guard import guarded
from trtlab.base.parsers import Function, function_file
from trtlab.errors import InputError, first_line
from trtlab.formats.loaded import check_file

_MODULE_NAME = "trtlab_user_file"


def load_function(value: Function, what: str, timeout: float) -> Callable[..., Any]:
    """The function, guarded: if it raises, exits or outlasts `timeout` seconds, that becomes an InputError.

    `what` names it in messages, as in "Your --preprocess function".
    """
    file = function_file(value)
    path = file.resolve() if file else None
    function = value if callable(value) else _from_file(value, timeout)

    def call(*arguments: Any, **keywords: Any) -> Any:
        with running(what, timeout, path):
            return function(*arguments, **keywords)

    return call


@contextmanager
def running(what: str, timeout: float, script: Path | None = None) -> Iterator[None]:
    """Guards a block of the user's code. Code from a `script` can import the files beside it."""
    # The case's paths start at the working folder, so that is put back if the code changes it.
    with chdir(Path.cwd()), _as_script(script), guarded(what, timeout):
        try:
            yield
        except InputError:
            raise
        except Exception as error:
            raise InputError(f"{what} fails: {type(error).__name__}: {first_line(error)}. Mend it.") from error


def _from_file(text: str, timeout: float) -> Callable[..., Any]:
    file, _, name = text.rpartition(":")
    path = Path(file)
    check_file(path)
    with running(file, timeout, path.resolve()):
        names = runpy.run_path(str(path.resolve()), run_name=_MODULE_NAME)
    if not callable(function := names.get(name)):
        own = [key for key, item in names.items() if getattr(item, "__module__", None) == _MODULE_NAME]
        raise InputError(f"{path} has no function named {name}. It has: {', '.join(own) or 'none'}.")
    return function


@contextmanager
def _as_script(path: Path | None) -> Iterator[None]:
    if path is None:
        yield
        return
    folder = str(path.parent)
    # The file's argparse must not see trtlab's flags.
    arguments, sys.argv = sys.argv, [str(path)]
    sys.path.insert(0, folder)
    try:
        yield
    finally:
        sys.argv = arguments
        if folder in sys.path:
            sys.path.remove(folder)
