"""The user's own functions, given as `file.py:name` or as callables."""

from __future__ import annotations

import runpy
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager
from pathlib import Path
from typing import Any

from trtlab.base.guard import guarded
from trtlab.base.imports import Imports, without_arguments
from trtlab.base.parsers import Function
from trtlab.errors import InputError, first_line
from trtlab.formats.loaded import check_file

_MODULE_NAME = "trtlab_user_file"


def load_function(value: Function, what: str, timeout: float) -> Callable[..., Any]:
    """Returns the function, guarded: if it raises, exits or outlasts `timeout` seconds, that becomes an InputError.

    `what` names it in messages, as in "Your --preprocess function". A file may import those beside it.
    """
    if callable(value):
        return running(what, timeout)(value)
    file, _, name = value.rpartition(":")
    check_file(Path(file))
    path = Path(file).resolve()
    imports = Imports(path.parent)

    @contextmanager
    def as_script(doing: str) -> Iterator[None]:
        with imports.active(), without_arguments(path), running(doing, timeout):
            yield

    with as_script(file):
        names = runpy.run_path(str(path), run_name=_MODULE_NAME)
    if not callable(function := names.get(name)):
        own = [key for key, item in names.items() if getattr(item, "__module__", None) == _MODULE_NAME]
        raise InputError(f"{file} has no function named {name}. It has: {', '.join(own) or 'none'}.")
    return as_script(what)(function)


@contextmanager
def running(what: str, timeout: float) -> Iterator[None]:
    """Guards a block of the user's code: whatever goes wrong in it becomes an InputError that names it as `what`."""
    # The case's paths start at the working folder, so that is put back if the code changes it.
    with chdir(Path.cwd()), guarded(what, timeout):
        try:
            yield
        except InputError:
            raise
        except Exception as error:
            raise InputError(f"{what} fails: {type(error).__name__}: {first_line(error)}. Mend it.") from error
