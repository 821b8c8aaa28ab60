"""Finds out why a model is right in PyTorch and wrong in TensorRT."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from trtlab.api import compare_saved, investigate
    from trtlab.case import Case
    from trtlab.errors import InputError
    from trtlab.investigation import Investigation
    from trtlab.notebook import start
    from trtlab.report import sections as show
    from trtlab.report.explorer import explore
    from trtlab.report.form import case_form
    from trtlab.result import Result
    from trtlab.store import load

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
    "Investigation": "investigation",
    "Result": "result",
    "case_form": "report.form",
    "compare_saved": "api",
    "explore": "report.explorer",
    "investigate": "api",
    "load": "store",
    "start": "notebook",
}


def __getattr__(name: str) -> Any:
    if name == "show":
        return importlib.import_module("trtlab.report.sections")
    if name not in _HOMES:
        raise AttributeError(f"module 'trtlab' has no attribute {name!r}")
    return getattr(importlib.import_module(f"trtlab.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
