"""Finds out why a model is right in PyTorch and wrong in TensorRT."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from trtlab.base.display import Displayable
from trtlab.errors import InputError

if TYPE_CHECKING:
    from trtlab.bench.bench import Bench
    from trtlab.case import Case
    from trtlab.jupyter.explorer import explore
    from trtlab.jupyter.form import case_form
    from trtlab.jupyter.start import start
    from trtlab.jupyter.write_page import write_page
    from trtlab.report import sections as show
    from trtlab.result import Result
    from trtlab.storage.store import load
    from trtlab.workflow.api import compare_saved, forecast, investigate
    from trtlab.workflow.investigation import Investigation

__all__ = [
    "Bench",
    "Case",
    "InputError",
    "Investigation",
    "Result",
    "case_form",
    "compare_saved",
    "explore",
    "forecast",
    "investigate",
    "load",
    "show",
    "start",
    "write_page",
]

# Loaded on first use, so that the TensorRT worker and `trtlab --help` start quickly.
_HOMES = {
    "Bench": "bench.bench",
    "Case": "case",
    "Investigation": "workflow.investigation",
    "Result": "result",
    "case_form": "jupyter.form",
    "compare_saved": "workflow.api",
    "explore": "jupyter.explorer",
    "forecast": "workflow.api",
    "investigate": "workflow.api",
    "load": "storage.store",
    "start": "jupyter.start",
    "write_page": "jupyter.write_page",
}


def __getattr__(name: str) -> Any:
    if name == "show":
        return importlib.import_module("trtlab.report.sections")
    if name not in _HOMES:
        raise AttributeError(f"module 'trtlab' has no attribute {name!r}")
    return getattr(importlib.import_module(f"trtlab.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__


def _without_traceback(error: InputError) -> list[str]:
    """What IPython shows of it. The message has the cause and the advice, and trtlab's frames would add nothing."""
    from trtlab.report.wording import as_settings

    return [f"{type(error).__name__}: {as_settings(str(error))}"]


InputError._render_traceback_ = _without_traceback  # type: ignore[attr-defined]
Displayable.draw = lambda value: __getattr__("show").whole(value)._repr_html_()
