"""The example cases: on live engines where there is a GPU, and on recorded outputs where there is none."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from trtlab.base.bundled import DATA
from trtlab.base.progress import say
from trtlab.batch.cases import Job, read_jobs
from trtlab.errors import InputError
from trtlab.targets.tensorrt import TensorRT


def demo_job(name: str) -> Job:
    """Returns the example of that name. Raises InputError if there is none."""
    jobs = {job.name: job for job in read_jobs(DATA / "demo.yaml")}
    if name not in jobs:
        raise InputError(f"There is no demo named {name}. Choose from {', '.join(jobs)}.")
    return _for_this_machine([jobs[name]])[0]


def run_demo(out: Path, parallel: int | None) -> int:
    """Runs the examples as a batch. Returns 0 if all ran, since some are meant to be wrong, and 2 otherwise."""
    from trtlab.batch.run import run_batch

    batch = run_batch(_for_this_machine(read_jobs(DATA / "demo.yaml")), out, parallel)
    return 2 if any(row.verdict == "error" for row in batch.rows) else 0


def _for_this_machine(jobs: Sequence[Job]) -> list[Job]:
    with closing(TensorRT()) as runner:
        if runner.can_run:
            return list(jobs)
    say("engines cannot run here, so the demo judges outputs that were recorded on an H100")
    return [job if "observed" in job.values else _with_recording(job) for job in jobs]


def _with_recording(job: Job) -> Job:
    recorded = {"observed": f"recorded/{job.name}", "name": f"{job.name}, with outputs recorded on an H100"}
    return replace(job, values=job.values | recorded)
