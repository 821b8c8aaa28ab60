"""The example cases: on live engines where there is a GPU, and on recorded outputs where there is none."""

from __future__ import annotations

import sys
import tempfile
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from trtlab.base.bundled import DATA
from trtlab.base.progress import say
from trtlab.batch.cases import Job, read_jobs
from trtlab.errors import InputError
from trtlab.targets.tensorrt import TensorRT
from trtlab.targets.watched import program


def demo_job(name: str) -> Job:
    """Returns the example of that name. Raises InputError if there is none."""
    jobs = {job.name: job for job in read_jobs(DATA / "demo.yaml")}
    if name not in jobs:
        raise InputError(f"There is no demo named {name}. Choose from {', '.join(jobs)}.")
    return _for_this_machine([jobs[name]])[0]


def run_demo(out: Path, parallel: int | None) -> int:
    """Runs the examples as a batch. Returns 0 if all ran, since some are meant to be wrong, and 2 otherwise."""
    from trtlab.batch.run import run_batch

    with tempfile.TemporaryDirectory() as folder:
        jobs = [*_for_this_machine(read_jobs(DATA / "demo.yaml")), _watched_program(Path(folder))]
        batch = run_batch(jobs, out, parallel)
    return 2 if any(row.verdict == "error" for row in batch.rows) else 0


def _watched_program(folder: Path) -> Job:
    """Records a program with a mistake, which runs on the CPU, and returns the case that judges its capture."""
    model, photo, capture = "unet.onnx", "images/coins.png", folder / "trtlab.capture"
    say("watching segment.py")
    program.record([sys.executable, *(str(DATA / name) for name in ("segment.py", model, photo))], capture)
    values = {"model": model, "inputs": photo, "observed": str(capture), "name": "segment.py, watched on the CPU"}
    return Job("watched-program", values, DATA, group="watched-program", axes={})


def _for_this_machine(jobs: Sequence[Job]) -> list[Job]:
    with closing(TensorRT()) as runner:
        if runner.can_run:
            return list(jobs)
    say("engines cannot run here, so the demo judges outputs that were recorded on an H100")
    return [job if job.values.keys() & {"observed", "forecast"} else _with_recording(job) for job in jobs]


def _with_recording(job: Job) -> Job:
    recorded = {"observed": f"recorded/{job.name}", "name": f"{job.name}, with outputs recorded on an H100"}
    return replace(job, values=job.values | recorded)
