"""Tells a notebook's settings from its other variables, by the source of the cells that the kernel has run.

Settings are the names that the cell with `HEADER` assigns, and papermill's parameters.
"""

from __future__ import annotations

import ast
import itertools
import symtable
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import fields
from typing import Any

from trtlab.base.progress import say
from trtlab.case import Case, setting_name
from trtlab.errors import InputError

# How the workbook's cell of settings begins, and the one that papermill adds.
HEADER, _INJECTED = "# Settings of trtlab", "# Parameters"
_OWN = ("out", "stored")
_CASE = [item.name for item in fields(Case)]
# The first release took any variable with one of these names, and its notebooks have no header.
_RELEASED = (*_CASE[: _CASE.index("timeout") + 1], *_OWN)
# These are often made by code, so any cell may fill one in that the settings leave open.
_MADE = ("model", "inputs", "observed")


def settings_in(namespace: Mapping[str, Any]) -> dict[str, Any]:
    """The settings by name, with `out` and `stored`. A mapping that is not a notebook's is taken whole."""
    if "__builtins__" not in namespace and "In" not in namespace:
        return {_name(key): value for key, value in namespace.items()}
    cells = [cell.lstrip() for cell in namespace.get("In", ())]
    headed = [index for index, cell in enumerate(cells) if cell.startswith(HEADER)]
    return _from_header(cells[headed[-1] :], namespace) if headed else _from_anywhere(cells, namespace)


def _injected(cells: Sequence[str]) -> dict[str, ast.expr | None]:
    """papermill's parameters. It only warns of one that the notebook lacks, so a misspelt one is refused here."""
    given = [item for cell in cells if cell.startswith(_INJECTED) for item in _assigned(cell).items()]
    return {key: expression for key, expression in given if not key.startswith("PAPERMILL_")}


def _from_header(cells: Sequence[str], namespace: Mapping[str, Any]) -> dict[str, Any]:
    """`cells` run from the cell of settings to the one that is now calling `start`."""
    declared, last = _assigned(cells[0]) | _injected(cells), _assigned(cells[-1])
    helpers = {node.id for node in _nodes(cells[0]) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)}
    between = [cell for cell in cells[1:-1] if not cell.startswith(_INJECTED)]
    rebound = set(itertools.chain(*map(_bound, between)))
    values: dict[str, Any] = {}
    for key, expression in declared.items():
        # A name that is no setting is an error, unless it is plainly a variable of the user's own.
        is_helper = key in helpers or key.startswith("_") or isinstance(last.get(key), ast.Call)
        if is_helper and key not in (*_CASE, *_OWN):
            continue
        name, value = _name(key), namespace.get(key)
        if key in rebound and key not in last:
            value = _as_declared(key, expression, value)
        values[name] = values.get(name) if value is None else value  # `input` stands for `inputs`
    for name in sorted(rebound.intersection(_MADE).difference(declared)):
        values[name] = namespace.get(name)
    return values | {name: namespace.get(name) for name in last if name in (*_CASE, *_OWN)}


def _as_declared(name: str, expression: ast.expr | None, now: Any) -> Any:
    """The value from the cell of settings, for a name that a later cell has used for something else."""
    declared = _literal(expression, ...)
    if declared is None and name in _MADE:
        return now
    if declared is ...:
        raise InputError(f"The setting {name} was overwritten by a later cell. Run the cell of settings again.")
    say(f"a later cell has a variable named {name}, which is not taken: set {name} in the cell of settings")
    return declared


def _from_anywhere(cells: Sequence[str], namespace: Mapping[str, Any]) -> dict[str, Any]:
    """For a notebook without `HEADER`. It may be an old one that has to keep running, so a slip only gets a remark."""
    own = [_assigned(cell) for cell in cells if not cell.startswith(_INJECTED)]
    for key in next((names for names in reversed(own) if "model" in names), ()):
        if key not in _RELEASED and namespace.get(key) is not None:
            try:
                setting_name(key)
                say(f"{key} is not taken as a setting. If it is one, begin its cell with `{HEADER}`")
            except InputError as error:
                if "Did you mean" in str(error):
                    say(str(error))
    return {_name(key): namespace.get(key) for key in (*_RELEASED, *_injected(cells))}


def _name(key: str) -> str:
    return key if key in _OWN else setting_name(key)


def _nodes(cell: str) -> list[ast.AST]:
    with suppress(SyntaxError, ValueError):
        return list(ast.walk(ast.parse(cell)))
    return []


def _bound(cell: str) -> set[str]:
    """Every global that the cell binds, in whatever way."""
    with suppress(SyntaxError, ValueError):
        symbols = symtable.symtable(cell, "cell", "exec").get_symbols()
        return {symbol.get_name() for symbol in symbols if symbol.is_assigned() or symbol.is_imported()}
    return set()


def _assigned(cell: str) -> dict[str, ast.expr | None]:
    """The globals that the cell assigns, each with its expression if it has just one."""
    found: dict[str, ast.expr | None] = {}
    bound = _bound(cell)
    for node in _nodes(cell):
        if isinstance(node, ast.Assign | ast.AnnAssign):
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                for name in getattr(target, "elts", [target]):
                    if isinstance(name, ast.Name) and name.id in bound:
                        found[name.id] = node.value if name is target and name.id not in found else None
    return found


def _literal(expression: ast.expr | None, otherwise: Any) -> Any:
    with suppress(ValueError, TypeError):
        return ast.literal_eval(expression) if expression else otherwise
    return otherwise
