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
from trtlab.base.progress import child_environment, say
from trtlab.base.watch import watching
from trtlab.case import Case
from trtlab.errors import CodeStopped, InputError, Killed
from trtlab.result import Result
from trtlab.storage import store
from trtlab.storage.lock import locked
from trtlab.storage.manifest import write_listed
from trtlab.storage.staging import claimed
from trtlab.workflow.kernel import own_kernel


def run_with_report(case: Case, out: Path) -> Result:
    """Investigates in a kernel, and returns the result without its tensors."""
    parameters = {**case.to_dict(), "out": str(out)}
    if case.model_args:  # as text, since papermill would turn a tuple into a string
        parameters["model_args"] = [f"{name}={value!r}" for name, value in case.model_args.items()]
    with claimed(out, case) as lock:
        _execute(parameters, out, lock)
        return store.load(out, tensors=False)


def report_stored(folder: Path) -> Path:
    """Writes the report of a finished result without running any model, and returns the notebook."""
    result = store.load(folder, tensors=False)
    with locked(folder) as lock:
        _execute({"stored": str(folder), "private": result.case.get("private", False)}, folder, lock)
    return folder / "report.ipynb"


def _execute(parameters: dict[str, Any], out: Path, lock: dict[str, str]) -> None:
    begun: list[Any] = []

    def on_start(notebook: Any) -> None:
        begun.append(notebook)
        # This process only waits for the kernel, so the slow import that the page needs happens meanwhile.
        in_background(lambda: importlib.import_module("trtlab.report.page"))

    with (
        watching() as watch,
        own_kernel(lock | watch.environment | child_environment()) as kernel,
        tempfile.TemporaryDirectory(prefix="trtlab-") as folder,
    ):
        # Slow imports, so the kernel starts up meanwhile.
        import nbformat
        import papermill
        from nbclient.exceptions import DeadKernelError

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
                on_notebook_start=on_start,
            )
        except Exception as error:
            problem = error
        if kernel.was_interrupted:
            raise KeyboardInterrupt
        if not begun:
            raise problem or RuntimeError("papermill did not start the notebook")
        # papermill writes nothing if the kernel dies.
        notebook = nbformat.read(executed, as_version=4) if executed.exists() else begun[0]
        try:
            watch.check()
        except CodeStopped as stop:
            problem = stop
        if isinstance(problem, DeadKernelError):
            raise Killed("The kernel died, perhaps for lack of memory.")
    _publish(notebook, out, problem or _exit_in(notebook))


def _exit_in(notebook: Any) -> CodeStopped | None:
    """papermill takes an exit with status 0 for success, and an earlier result would then pass for this one."""
    errors = [output.get("ename") for cell in notebook.cells for output in cell.get("outputs", [])]
    return CodeStopped("The model's code exits the program. Remove that.") if "SystemExit" in errors else None


def _publish(notebook: Any, out: Path, problem: Exception | None) -> None:
    import nbformat

    from trtlab.report.notebook import without_paths
    from trtlab.report.page import page_of

    say("writing the page")
    notebook = without_paths(notebook)
    # A failed run must not pass its page off as that of the result that is already there.
    stem = "failed" if problem and (out / store.RESULT).exists() else "report"
    page, text = out / f"{stem}.html", nbformat.writes(notebook)
    write_listed(out, {f"{stem}.ipynb": text, page.name: page_of(notebook, problem)})
    if isinstance(problem, CodeStopped):
        raise problem
    name, words = getattr(problem, "ename", None), getattr(problem, "evalue", "")
    if name in ("InputError", "CodeStopped"):
        raise InputError(words)
    if name in ("OSError", "PermissionError"):
        raise OSError(words)
    if name == "KeyboardInterrupt":
        raise KeyboardInterrupt
    if problem:
        raise RuntimeError(f"A step failed; {page} shows how far the run got.") from problem
