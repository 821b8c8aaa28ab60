"""Spreads a batch's jobs over threads or a Dask cluster, and keeps its index up to date."""

from __future__ import annotations

import queue
import threading
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from trtlab.base.progress import say
from trtlab.base.scrub import folders_in
from trtlab.batch.cases import Job, read_jobs
from trtlab.batch.gpus import free_gpu, gpu_count, lanes
from trtlab.batch.index import index_page, junit_xml
from trtlab.batch.job import run_job, waiting_row
from trtlab.batch.privacy import with_aliases, without_error_text
from trtlab.batch.summary import SUMMARY, Batch, Row, changes_since, read_batch
from trtlab.errors import InputError, first_line
from trtlab.storage.lock import locked
from trtlab.storage.manifest import Manifest, refuse_clash, write_listed
from trtlab.storage.plain_json import dumps
from trtlab.storage.staging import remove_leftovers

_INDEX, _JUNIT = "index.html", "junit.xml"


def run_batch(
    cases: Path | list[Job],
    out: Path,
    parallel: int | None = None,
    baseline: Path | None = None,
    scheduler: str | None = None,
    report: bool = True,
    only_regressions: bool = False,
) -> Batch:
    """Runs the cases into `out`, and returns the batch. The index is written again as each case finishes.

    Args:
        cases: A case file, or its jobs.
        out: The folder for the index, and for each case's result folder.
        parallel: How many cases run at a time.
        baseline: The folder of an earlier batch to compare with.
        scheduler: The address of a Dask scheduler, to run the cases on its cluster.
        report: Whether each case gets a page.
        only_regressions: Whether to excuse the cases that are as they were in the baseline.
    """
    jobs = read_jobs(cases) if isinstance(cases, Path) else cases
    title = "trtlab"
    if not any(job.is_private for job in jobs):  # the file is often named after its case
        title += f": {cases.stem if isinstance(cases, Path) else out.name}"
    if parallel is not None and parallel < 1:
        raise InputError(f"--jobs cannot be {parallel}. Give 1 or more.")
    if not _holds_a_batch(out):
        refuse_clash(out, (_INDEX, _JUNIT, SUMMARY))
    if only_regressions and not baseline:
        raise InputError("--only-regressions needs an earlier batch to compare with. Add --baseline DIR.")
    if baseline and baseline.resolve() == out.resolve():
        raise InputError("The batch would replace its own baseline. Choose another --out.")
    earlier = with_aliases(read_batch(baseline), baseline, jobs) if baseline else None
    by_name = {job.public_name: job for job in jobs}
    rows = {name: waiting_row(job) for name, job in by_name.items()}
    folders = folders_in({job.name: [job.values, str(job.base.absolute() / "cases")] for job in jobs})
    with locked(out):
        remove_leftovers(out)
        batch = Batch(list(rows.values()), only_regressions=only_regressions)
        _write(batch, earlier, title, folders, out)
        finished = _on_cluster(jobs, out, report, scheduler) if scheduler else _on_threads(jobs, out, report, parallel)
        for count, row in enumerate(finished, 1):
            job = by_name[row.name]
            rows[row.name] = without_error_text(row) if job.is_private else row
            say(f"[{count}/{len(jobs)}] {_progress_line(job, row)}")
            batch.rows = list(rows.values())
            _write(batch, earlier, title, folders, out)
    for change in batch.changes or []:
        print(f"{change.kind}: {change.name}: {change.before or '-'} -> {change.after or '-'}")
    print(out / _INDEX)
    return batch


def _progress_line(job: Job, row: Row) -> str:
    name = f"{job.name} ({row.name})" if job.is_private else job.name
    if row.verdict == "error":
        return f"{name}: {row.state}. {row.summary}"
    if row.resumed:
        return f"{name}: {row.state} (unchanged)"
    return f"{name}: {row.state}"


def _holds_a_batch(out: Path) -> bool:
    if SUMMARY in Manifest(out).digests:
        return True
    try:
        return bool(read_batch(out))
    except InputError:
        return False


def _write(batch: Batch, earlier: Batch | None, title: str, folders: list[str], out: Path) -> None:
    if earlier:
        batch.changes = changes_since(earlier, batch)
        batch.baseline_tensorrt = earlier.tensorrt
    index = index_page(batch, title, folders)
    junit = junit_xml(batch, title, folders)
    write_listed(out, {SUMMARY: dumps(batch), _INDEX: index, _JUNIT: junit})


def _on_threads(jobs: list[Job], out: Path, report: bool, parallel: int | None) -> Iterator[Row]:
    pending = iter(jobs)
    done = queue.SimpleQueue[Row]()

    def work(gpu: str | None) -> None:
        for job in pending:
            try:
                done.put(run_job(job, out, report, gpu))
            except Exception as error:
                done.put(_error_row(job, error))

    # Daemons, so that Ctrl-C ends the batch at once; each job's process follows when its pipe closes.
    for gpu in lanes(parallel, gpu_count()):
        threading.Thread(target=work, args=(gpu,), daemon=True).start()
    return (done.get() for _ in jobs)


def _on_cluster(jobs: list[Job], out: Path, report: bool, scheduler: str) -> Iterator[Row]:
    try:
        from distributed import Client, as_completed
    except ImportError:
        raise InputError("--scheduler needs Dask. Run `pip install distributed` here and on the workers.") from None
    try:
        client = Client(scheduler, timeout=15, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Dask scheduler answers at {scheduler} ({first_line(error)}). Check the address."
        ) from None
    with client:
        placed = [replace(job, base=job.base.absolute()) for job in jobs]
        futures = {client.submit(_run_on_worker, job, out.absolute(), report, pure=False): job for job in placed}
        for future in as_completed(futures, loop=client.loop):
            if future.status == "finished":
                yield future.result()
            else:
                yield _error_row(futures[future], future.exception())


def _run_on_worker(job: Job, out: Path, report: bool) -> Row:
    with free_gpu(gpu_count()) as gpu:
        return run_job(job, out, report, gpu)


def _error_row(job: Job, error: BaseException) -> Row:
    return replace(waiting_row(job), verdict="error", summary=f"{type(error).__name__}: {first_line(error)}")
