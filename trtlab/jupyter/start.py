"""Starts an investigation from a notebook's settings."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NoReturn

from trtlab.base.progress import in_notebook, say
from trtlab.case import Case
from trtlab.errors import InputError
from trtlab.jupyter.settings import settings_in
from trtlab.workflow.investigation import Investigation

_SEEN = "_trtlab_started_in_cell"


def start(namespace: Mapping[str, Any], demo: str = "unet-faulty") -> Investigation:
    """Returns an investigation of the settings in `namespace`: a notebook's `globals()`, or a dict of them.

    If they name no model, the case is the example named `demo` in data/demo.yaml.
    """
    _retire_earlier(namespace)
    values = settings_in(namespace)
    out = values.pop("out", None)
    stored = values.pop("stored", None)
    try:
        if stored:
            return Investigation.reopen(str(stored))
        return Investigation(_case(values, demo), None if out is None else str(out))
    except InputError as error:
        raise InputError(with_path_hint(error)) from None


def with_path_hint(error: Exception) -> str:
    """Returns the error's message. For a missing file in a notebook, it adds where that was looked for."""
    if in_notebook() and any(words in str(error) for words in ("does not exist", "holds no")):
        return f"{error} Relative paths start at the notebook's folder, {Path.cwd()}."
    return str(error)


def _case(values: dict[str, Any], demo: str) -> Case:
    given = {name: value for name, value in values.items() if value is not None}
    if "model" in given:
        return Case.of(given)
    if given.keys() & {"inputs", "observed", "engine", "weights"}:
        raise InputError("No model was given for these inputs. Set the `model` parameter.")
    from trtlab.batch.demo import demo_job

    say(f"no model was given, so this is the demo {demo}")
    job = demo_job(demo)
    return Case.of({**job.values, **given}, job.base)


class _Retired:
    """Stands where an earlier run's investigation stood, until the new one takes its place."""

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        raise InputError("The cell with trtlab.start did not finish. Mend what it reports, and run it again.")

    def __repr__(self) -> str:
        return "<no investigation: the cell with trtlab.start did not finish>"


def _retire_earlier(namespace: Mapping[str, Any]) -> None:
    """Replaces what this cell assigned last time, so that if it fails no later cell shows the old verdict."""
    cells = namespace.get("In")
    if not isinstance(namespace, dict) or not cells:
        return
    if namespace.get(_SEEN) == len(cells):  # a second call in the cell would find this run's own
        return
    namespace[_SEEN] = len(cells)
    for name in _assigned_from_start_on(cells[-1]):
        if type(namespace.get(name)).__name__ in ("Investigation", "Result", "Bench"):
            namespace[name] = _Retired()


def _assigned_from_start_on(cell: str) -> list[str]:
    """Returns the names that the cell assigns in its call of `start` and after it."""
    try:
        statements = ast.parse(cell).body
    except (SyntaxError, ValueError):
        return []
    rest = itertools.dropwhile(lambda statement: "start(" not in ast.unparse(statement), statements)
    names = []
    for statement in rest:
        if isinstance(statement, ast.Assign):
            names += [target.id for target in statement.targets if isinstance(target, ast.Name)]
    return names
