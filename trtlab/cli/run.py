"""`trtlab run`, which shows a verdict that was stored even if the run is stopped after it."""

from __future__ import annotations

from pathlib import Path

from trtlab.base.progress import say
from trtlab.case import Case
from trtlab.errors import Killed
from trtlab.report.console import describe
from trtlab.result import Result
from trtlab.storage import store
from trtlab.storage.manifest import Manifest


def run(case: Case, out: Path, report: bool) -> int:
    """Investigates the case into the folder `out`, prints the result, and returns its exit status."""
    earlier = _stored_digests(out)
    try:
        result = _investigated(case, out, report)
    except (KeyboardInterrupt, Killed) as stop:
        if _stored_digests(out) <= earlier:
            raise
        say(f"{str(stop) or 'The run was stopped.'} The verdict is kept.")
        result = _kept(out, report)
        if isinstance(stop, KeyboardInterrupt):
            print(describe(result))
            raise
    print(describe(result))
    return result.exit_status


def _investigated(case: Case, out: Path, report: bool) -> Result:
    if report:
        from trtlab.workflow.execute import run_with_report

        return run_with_report(case, out)
    if not case.is_onnx:
        from trtlab.batch.single import run_apart

        return run_apart(case, out)
    from trtlab.workflow.investigation import Investigation

    with Investigation(case, out) as investigation:
        return investigation.finish()


def _kept(out: Path, report: bool) -> Result:
    if report:
        from trtlab.workflow.execute import report_stored

        report_stored(out)
    return store.load(out, tensors=False)


def _stored_digests(out: Path) -> set[str]:
    """The checksums that the folder lists for its result.json. A new one means that this run stored a verdict."""
    return set(Manifest(out).digests.get(store.RESULT, ()) if (out / store.RESULT).is_file() else ())
