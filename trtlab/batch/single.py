"""Runs one case into its folder, with or without a page."""

from __future__ import annotations

from functools import partial
from pathlib import Path

from trtlab.base.progress import child_environment
from trtlab.batch.worker import call_in_worker
from trtlab.case import Case
from trtlab.storage.staging import claimed


def run_here(case: Case, out: Path, report: bool) -> None:
    """Runs the case into `out`: in a Jupyter kernel with `report`, and in this process without."""
    if report:
        from trtlab.workflow.execute import run_with_report

        run_with_report(case, out)
    else:
        from trtlab.workflow.investigation import Investigation

        with Investigation(case, out) as investigation:
            investigation.finish()


def run_apart(case: Case, out: Path) -> None:
    """Runs the case into `out` without a page, in a child process that the user's code may end or hang."""
    with claimed(out, case) as lock:
        environment = {**lock, "PYTHONUNBUFFERED": "1", **child_environment()}
        call_in_worker(partial(run_here, case, out, report=False), environment)
