"""Runs the workbook through papermill, and writes report.ipynb and report.html."""

from __future__ import annotations

import importlib
import logging
import sys
import tempfile
from pathlib import Path
from typing import Any

from trtlab.base.background import in_background
from trtlab.base.bundled import NOTEBOOKS
from trtlab.base.files import write_text
from trtlab.base.progress import say
from trtlab.case import Case
from trtlab.errors import InputError
from trtlab.result import Result
from trtlab.storage import store
from trtlab.storage.staging import claim, remove_leftovers
from trtlab.workflow.kernel import own_kernel


def run_with_report(case: Case, out: Path) -> Result:
    """Investigates in a kernel, and returns the result without its tensors."""
    claim(out, case.files())
    parameters = {**case.to_dict(), "out": str(out)}
    if case.model_args:  # as text, since papermill would turn a tuple into a string
        parameters["model_args"] = [f"{name}={value!r}" for name, value in case.model_args.items()]
    try:
        _execute(parameters, out)
    finally:
        remove_leftovers(out)
    return store.load(out, tensors=False)


def report_stored(folder: Path) -> Path:
    """Writes the report of a finished result without running any model, and returns the notebook."""
    result = store.load(folder, tensors=False)
    _execute({"stored": str(folder), "private": result.case.get("private", False)}, folder)
    return folder / "report.ipynb"


def _execute(parameters: dict[str, Any], out: Path) -> None:
    with own_kernel() as kernel, tempfile.TemporaryDirectory(prefix="trtlab-") as folder:
        # Slow imports, so the kernel starts up meanwhile.
        import nbformat
        import papermill

        logging.getLogger("papermill").setLevel(logging.ERROR)
        # papermill reads braces in a path as a template, so it is not given the user's.
        executed, problem = Path(folder, "report.ipynb"), None
        try:
            papermill.execute_notebook(
                NOTEBOOKS / "investigate.ipynb",
                executed,
                parameters,
                kernel_name="python3",
                progress_bar=False,
                request_save_on_cell_execute=False,
                stderr_file=sys.stderr,
                km=kernel,
                # This process only waits for the kernel, so the slow import that the page needs happens meanwhile.
                on_notebook_start=lambda notebook: in_background(lambda: importlib.import_module("trtlab.report.page")),
            )
        except Exception as error:
            problem = error
        if not executed.exists():
            raise problem or RuntimeError("papermill wrote no notebook")
        notebook = nbformat.read(executed, as_version=4)
    _publish(notebook, out, problem)


def _publish(notebook: Any, out: Path, problem: Exception | None) -> None:
    import nbformat

    from trtlab.report.page import render_notebook

    say("writing the page")
    for key in ("input_path", "output_path"):
        notebook.metadata.papermill.pop(key, None)
    # A failed run must not pass its page off as that of the result that is already there.
    path = out / ("failed.ipynb" if problem and (out / store.RESULT).exists() else "report.ipynb")
    write_text(path, nbformat.writes(notebook))
    page = render_notebook(path, stopped="The Python process ended before the work was done." if problem else None)
    name, words = getattr(problem, "ename", None), getattr(problem, "evalue", "")
    if name == "InputError":
        raise InputError(words)
    if name in ("OSError", "PermissionError"):
        raise OSError(words)
    if name == "KeyboardInterrupt":
        raise KeyboardInterrupt
    if problem:
        raise RuntimeError(f"A step failed; {page} shows how far the run got.") from problem
