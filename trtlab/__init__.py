"""Finds out why a model is right in PyTorch and wrong in TensorRT."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from trtlab.base.display import Displayable

if TYPE_CHECKING:
    from trtlab.case import Case
    from trtlab.errors import InputError
    from trtlab.jupyter.explorer import explore
    from trtlab.jupyter.form import case_form
    from trtlab.jupyter.start import start
    from trtlab.report import sections as show
    from trtlab.result import Result
    from trtlab.storage.store import load
    from trtlab.workflow.api import compare_saved, investigate
    from trtlab.workflow.investigation import Investigation

__all__ = [
    "Case",
    "InputError",
    "Investigation",
    "Result",
    "case_form",
    "compare_saved",
    "explore",
    "investigate",
    "load",
    "show",
    "start",
]

# Loaded on first use, so that the TensorRT worker and `trtlab --help` start quickly.
_HOMES = {
    "Case": "case",
    "InputError": "errors",
    "Investigation": "workflow.investigation",
    "Result": "result",
    "case_form": "jupyter.form",
    "compare_saved": "workflow.api",
    "explore": "jupyter.explorer",
    "investigate": "workflow.api",
    "load": "storage.store",
    "start": "jupyter.start",
}


def __getattr__(name: str) -> Any:
    if name == "show":
        return importlib.import_module("trtlab.report.sections")
    if name not in _HOMES:
        raise AttributeError(f"module 'trtlab' has no attribute {name!r}")
    return getattr(importlib.import_module(f"trtlab.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__


Displayable.draw = lambda value: __getattr__("show").whole(value).html
