"""Runs one case without a page in a process of its own, which the user's code may end or hang without harm."""

from __future__ import annotations

import os
from pathlib import Path

from trtlab.base.progress import child_environment
from trtlab.batch.worker import run_watched
from trtlab.case import Case
from trtlab.errors import InputError, Killed
from trtlab.result import Result
from trtlab.runners.contract import EngineFailure
from trtlab.storage import store
from trtlab.storage.staging import claimed


def run_apart(case: Case, out: Path) -> Result:
    """Returns the result without its tensors."""
    threads = {"OPENBLAS_NUM_THREADS": os.environ.get("OPENBLAS_NUM_THREADS", "")}  # it has the machine to itself
    with claimed(out, case) as lock:
        environment = {**lock, **threads, "PYTHONUNBUFFERED": "1", **child_environment()}
        try:
            problem = run_watched("trtlab.batch.single:Executor", (case, out), environment, logged=False)
        except EngineFailure as death:
            raise Killed(death.message) from None
        if problem:
            raise problem
        return store.load(out, tensors=False)


class Executor:
    """What the process serves."""

    def run(self, case: Case, out: Path) -> BaseException | None:
        """Returns the error that is the user's to mend, if there is one."""
        from trtlab.workflow.investigation import Investigation

        try:
            with Investigation(case, out) as investigation:
                investigation.finish()
        except (InputError, OSError, KeyboardInterrupt) as error:
            return error
        return None
