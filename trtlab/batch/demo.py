"""The example cases: on live engines where there is a GPU, and on recorded outputs where there is none."""

from __future__ import annotations

from contextlib import closing
from dataclasses import replace
from pathlib import Path

from trtlab.base.bundled import DATA
from trtlab.base.progress import say
from trtlab.batch.cases import Job, read_jobs
from trtlab.runners.tensorrt import TensorRT


def demo_jobs() -> list[Job]:
    """Live where engines can run, and otherwise with their recorded outputs."""
    jobs = read_jobs(DATA / "demo.yaml")
    with closing(TensorRT()) as runner:
        if runner.can_run:
            return jobs
    say("engines cannot run here, so the demo judges outputs that were recorded on an H100")
    return [
        replace(
            job,
            values={
                **job.values,
                "observed": f"recorded/{job.name}",
                "name": f"{job.name}, with outputs recorded on an H100",
            },
        )
        for job in jobs
    ]


def run_demo(out: Path, parallel: int | None) -> int:
    """One example is meant to be wrong, so the status says only whether all of them ran."""
    from trtlab.batch.run import run_batch

    return 2 if any(row.verdict == "error" for row in run_batch(demo_jobs(), out, parallel).rows) else 0
