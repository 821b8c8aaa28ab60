"""Tells a notebook's settings from its other variables, by the source of the cells that the kernel has run.

Settings are the names that the cell with `HEADER` assigns, and papermill's parameters.
"""

from __future__ import annotations

import ast
import symtable
from collections.abc import Mapping, Sequence
from typing import Any

from trtlab.base.progress import say
from trtlab.case import SETTINGS, setting_name
from trtlab.errors import InputError

HEADER = "# Settings of trtlab"
_PAPERMILL_HEADER = "# Parameters"
# The settings that a notebook has beside those of a case.
_FOLDERS = ("out", "stored")
_NAMES = {*SETTINGS, *_FOLDERS}
# These are often made by code, so any cell may fill one in that the settings leave open.
_MADE_BY_CODE = ("model", "inputs", "observed")

# Each name that a cell assigns, with its expression if it has just one.
Assignments = dict[str, ast.expr | None]


def settings_in(namespace: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the settings by name, `out` and `stored` among them, from a notebook's globals or a dict of settings.

    Raises InputError for a name that is no setting, and for a notebook that has run no cell with `HEADER`.
    """
    if "__builtins__" not in namespace and "In" not in namespace:
        return {_name(key): value for key, value in namespace.items()}
    cells = [cell.lstrip() for cell in namespace.get("In", ())]
    headed = [index for index, cell in enumerate(cells) if cell.startswith(HEADER)]
    if not headed:
        raise InputError(
            f"No cell of settings has been run. Make `{HEADER}` the first line of the cell that sets `model`, "
            "and run that cell again. In a script, give trtlab.start a dict of settings."
        )
    return _settings_of_cells(cells[headed[-1] :], namespace)


def _settings_of_cells(cells: Sequence[str], namespace: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the settings, given the cells from that of the settings to the one that is now calling `start`."""
    declared = _assignments(cells[0]) | _papermill_parameters(cells)
    in_last_cell = _assignments(cells[-1])
    read_by_settings = _names_read(cells[0])
    rebound: set[str] = set()
    for cell in cells[1:-1]:
        if not cell.startswith(_PAPERMILL_HEADER):
            rebound |= _names_bound(cell)

    values: dict[str, Any] = {}
    for key, expression in declared.items():
        # A name that is no setting is an error, unless it is plainly a variable of the user's own.
        is_own = key in read_by_settings or key.startswith("_") or isinstance(in_last_cell.get(key), ast.Call)
        if is_own and key not in _NAMES:
            continue
        name = _name(key)
        value = namespace.get(key)
        if key in rebound and key not in in_last_cell:
            value = _as_declared(key, expression, value)
        if value is not None or name not in values:  # `input` and `inputs` are one setting
            values[name] = value
    for name in _MADE_BY_CODE:
        if name in rebound and name not in declared:
            values[name] = namespace.get(name)
    return values | {name: namespace.get(name) for name in in_last_cell if name in _NAMES}


def _papermill_parameters(cells: Sequence[str]) -> Assignments:
    """Returns all that papermill injected. It only warns of a misspelt parameter, which has to be refused here."""
    injected: Assignments = {}
    for cell in cells:
        if cell.startswith(_PAPERMILL_HEADER):
            injected |= _assignments(cell)
    return {key: expression for key, expression in injected.items() if not key.startswith("PAPERMILL_")}


def _as_declared(name: str, expression: ast.expr | None, current: Any) -> Any:
    """Returns the value from the cell of settings, for a name that a later cell has used for something else."""
    overwritten = InputError(f"The setting {name} was overwritten by a later cell. Run the cell of settings again.")
    if expression is None:
        raise overwritten
    try:
        declared = ast.literal_eval(expression)
    except (ValueError, TypeError):
        raise overwritten from None
    if declared is None and name in _MADE_BY_CODE:
        return current
    say(f"a later cell has a variable named {name}, which is not taken: set {name} in the cell of settings")
    return declared


def _name(key: str) -> str:
    return key if key in _FOLDERS else setting_name(key)


def _nodes(cell: str) -> list[ast.AST]:
    try:
        return list(ast.walk(ast.parse(cell)))
    except (SyntaxError, ValueError):
        return []


def _names_read(cell: str) -> set[str]:
    return {node.id for node in _nodes(cell) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)}


def _names_bound(cell: str) -> set[str]:
    """Returns every global that the cell binds, in whatever way."""
    try:
        symbols = symtable.symtable(cell, "cell", "exec").get_symbols()
    except (SyntaxError, ValueError):
        return set()
    return {symbol.get_name() for symbol in symbols if symbol.is_assigned() or symbol.is_imported()}


def _assignments(cell: str) -> Assignments:
    """Returns the globals that the cell's assignment statements set."""
    found: Assignments = {}
    bound = _names_bound(cell)
    for node in _nodes(cell):
        if not isinstance(node, ast.Assign | ast.AnnAssign):
            continue
        targets = node.targets if isinstance(node, ast.Assign) else [node.target]
        for target in targets:
            for name in getattr(target, "elts", [target]):
                if isinstance(name, ast.Name) and name.id in bound:
                    has_one_expression = name is target and name.id not in found
                    found[name.id] = node.value if has_one_expression else None
    return found
