"""Runs the workbook through papermill, and writes report.ipynb and report.html."""

from __future__ import annotations

import importlib
import logging
import tempfile
from pathlib import Path
from typing import Any

from trtlab.base.background import in_background
from trtlab.base.bundled import NOTEBOOKS
from trtlab.base.files import write_text
from trtlab.base.progress import child_environment, say, stream
from trtlab.base.watch import watching
from trtlab.case import Case
from trtlab.errors import CodeStopped, InputError, Killed
from trtlab.result import Result
from trtlab.storage import store
from trtlab.storage.lock import locked
from trtlab.storage.manifest import Manifest, write_listed
from trtlab.storage.staging import claimed
from trtlab.workflow.kernel import own_kernel


def run_with_report(case: Case, out: Path) -> Result:
    """Investigates in a kernel, and returns the result without its tensors."""
    parameters = {**case.to_dict(), "out": str(out)}
    if case.model_args:  # as text, since papermill would turn a tuple into a string
        parameters["model_args"] = [f"{name}={value!r}" for name, value in case.model_args.items()]
    with claimed(out, case) as lock:
        _publish(out, *_execute(parameters, lock))
        return store.load(out, tensors=False)


def report_stored(folder: Path) -> Path:
    """Writes the report of a finished result without running any model, and returns the notebook."""
    parameters = _to_show(folder)
    with locked(folder) as lock:
        _publish(folder, *_execute(parameters, lock))
    return folder / "report.ipynb"


def render_stored(folder: Path, out: Path | None = None) -> Path:
    """Writes a result folder's page, and returns where.

    A report.ipynb that the user has worked in stays as it is. Their cells go on the page as saved, and are not run.
    """
    from trtlab.report.links import with_downloads
    from trtlab.report.notebook import read_notebook, with_outputs_of, without_paths
    from trtlab.report.page import page_of, render_notebook

    path = folder / "report.ipynb"
    page = out or folder / "report.html"
    if page.resolve() == path.resolve():
        raise InputError(f"The page would replace {path}. Choose another --out.")
    if not path.is_file() or Manifest(folder).is_intact(path.name):
        report_stored(folder)
        return render_notebook(path, out) if out else page
    parameters = _to_show(folder)
    edited = read_notebook(path)
    with locked(folder) as lock:
        fresh, problem = _execute(parameters, lock)
        if problem:
            _publish(folder, fresh, problem)
        text = with_downloads(page_of(without_paths(with_outputs_of(fresh, edited)), home=folder), [folder])
        if out:
            write_text(out, text)
        else:
            write_listed(folder, {page.name: text})
    return page


def _to_show(folder: Path) -> dict[str, Any]:
    """Returns the workbook's parameters for showing a stored result."""
    return {"stored": str(folder), "private": store.load(folder, tensors=False).case.get("private", False)}


def _execute(parameters: dict[str, Any], lock: dict[str, str]) -> tuple[Any, Exception | None]:
    """Runs the workbook with those parameters. Returns it as far as it ran, and the error that stopped it, if any."""
    begun: list[Any] = []

    def on_start(notebook: Any) -> None:
        begun.append(notebook)
        # This process only waits for the kernel, so the slow import that the page needs happens meanwhile.
        in_background(lambda: importlib.import_module("trtlab.report.page").exporter())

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
        executed = Path(folder, "report.ipynb")
        problem = None
        try:
            papermill.execute_notebook(
                NOTEBOOKS / "investigate.ipynb",
                executed,
                parameters,
                kernel_name="python3",
                progress_bar=False,
                request_save_on_cell_execute=False,
                stderr_file=stream(),
                km=kernel,
                on_notebook_start=on_start,
            )
        except Exception as error:
            problem = error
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
    return notebook, problem or _exit_in(notebook)


def _exit_in(notebook: Any) -> CodeStopped | None:
    """Returns an error if a cell exited. papermill takes status 0 for success, so an old result would pass as new."""
    errors = [output.get("ename") for cell in notebook.cells for output in cell.get("outputs", [])]
    return CodeStopped("The model's code exits the program. Remove that.") if "SystemExit" in errors else None


def _publish(out: Path, notebook: Any, problem: Exception | None) -> None:
    """Writes the notebook and its page into `out`. Then raises the error that a `problem` stands for."""
    import nbformat

    from trtlab.report.links import with_downloads
    from trtlab.report.notebook import without_paths
    from trtlab.report.page import page_of

    say("writing the page")
    notebook = without_paths(notebook)
    # A failed run must not pass its page off as that of the result that is already there.
    stem = "failed" if problem and (out / store.RESULT).exists() else "report"
    page = out / f"{stem}.html"
    text = nbformat.writes(notebook)
    write_listed(out, {f"{stem}.ipynb": text, page.name: with_downloads(page_of(notebook, problem), [out])})
    if isinstance(problem, CodeStopped):
        raise problem
    name = getattr(problem, "ename", None)
    words = getattr(problem, "evalue", "")
    if name in ("InputError", "CodeStopped"):
        raise InputError(words)
    if name in ("OSError", "PermissionError"):
        raise OSError(words)
    if name == "KeyboardInterrupt":
        raise KeyboardInterrupt
    if problem:
        raise RuntimeError(f"A step failed; {page} shows how far the run got.") from problem
