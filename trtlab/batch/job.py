"""Runs one job in a process of its own, unless its result is already there and still holds."""

from __future__ import annotations

import json
import os
import time
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from trtlab.batch.cases import Job, alias
from trtlab.batch.fingerprint import fingerprint
from trtlab.batch.single import run_here
from trtlab.batch.summary import Row
from trtlab.batch.worker import call_in_worker
from trtlab.case import Case
from trtlab.errors import InputError, Killed
from trtlab.report.privacy import PUBLIC_SETTINGS, shareable
from trtlab.storage import store
from trtlab.storage.manifest import write_listed
from trtlab.storage.plain_json import dumps, from_json
from trtlab.storage.staging import STAMP, THUMBNAIL, claimed
from trtlab.targets.runner import EngineFailure


def waiting_row(job: Job) -> Row:
    """Returns the job's row as it is before the job runs. A private job's names are aliases."""
    if not job.is_private:
        return Row(job.name, job.group, job.axes, job.folder)
    axes = {}
    for number, (key, value) in enumerate(job.axes.items(), 1):
        if key in PUBLIC_SETTINGS:
            axes[key] = value
        else:
            axes[f"setting {number}"] = alias(value)
    return Row(job.public_name, alias(job.group), axes, job.folder)


def run_job(job: Job, out: Path, report: bool, gpu: str | None = None) -> Row:
    """Runs the job into its folder under `out`, and returns its row. A broken case gives an `error` row."""
    folder = out / job.folder
    started = time.monotonic()
    try:
        case = Case.of(job.values, job.base.absolute())
        digest = fingerprint(case, report)
        done = _finished(folder, digest)
        if done:
            return replace(done, resumed=True)
        with claimed(folder, case) as lock:
            # Jobs run side by side, so each keeps its linear algebra to one core.
            environment = {**lock, "TRTLAB_QUIET": "1", "OPENBLAS_NUM_THREADS": "1"}
            if gpu:
                environment["CUDA_VISIBLE_DEVICES"] = gpu
            row = call_in_worker(partial(_investigated, job, case, folder, report), environment, quiet=True)
            row.fingerprint = digest
            row.seconds = round(time.monotonic() - started, 1)
            # Written last, so a folder that has it is whole.
            write_listed(folder, {STAMP: dumps(row)})
        return row
    except (InputError, EngineFailure, Killed, OSError) as error:
        return replace(waiting_row(job), verdict="error", summary=str(error))


def _investigated(job: Job, case: Case, folder: Path, report: bool) -> Row:
    """Runs the case, in the job's own process, and returns its row."""
    from trtlab.batch.index import thumbnail

    run_here(case, folder, report)
    result = shareable(store.load(folder))
    picture = thumbnail(result)
    if picture:
        write_listed(folder, {THUMBNAIL: picture})
    link = result.decisive if result.verdict != "incomplete" else None
    return replace(
        waiting_row(job),
        verdict=result.verdict,
        summary=result.summary,
        stage=result.stage,
        cause=result.cause.id if result.cause else None,
        culprit=result.culprits[0].op if result.culprits else None,
        error=max((item.relative_error for item in link.comparisons), default=None) if link else None,
        page=f"{job.folder}/report.html" if report else None,
        thumbnail=f"{job.folder}/{THUMBNAIL}" if picture else None,
        environment=result.environment,
    )


def _finished(folder: Path, digest: str) -> Row | None:
    """Returns the stored row if its fingerprint is `digest` and its files are all there, or else None."""
    with suppress(OSError, ValueError, TypeError, InputError):
        row: Row = from_json(Row, json.loads((folder / STAMP).read_text(encoding="utf-8")))
        files = [folder / store.TENSORS, *(folder.parent / name for name in (row.page, row.thumbnail) if name)]
        if row.fingerprint == digest and all(map(os.path.exists, files)) and store.load(folder, tensors=False):
            return row
    return None
