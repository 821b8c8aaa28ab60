"""`trtlab run`, which shows a verdict that was stored even if the run is stopped after it."""

from __future__ import annotations

from pathlib import Path

from trtlab.base.progress import say
from trtlab.batch.single import run_apart, run_here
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
        if report or case.is_onnx:
            run_here(case, out, report)
        else:
            run_apart(case, out)
    except (KeyboardInterrupt, Killed) as stop:
        if _stored_digests(out) <= earlier:
            raise
        say(f"{str(stop) or 'The run was stopped.'} The verdict is kept.")
        if report:
            from trtlab.workflow.execute import report_stored

            report_stored(out)
        if isinstance(stop, KeyboardInterrupt):
            _print_result(out)
            raise
    return _print_result(out).exit_status


def _print_result(out: Path) -> Result:
    result = store.load(out, tensors=False)
    print(describe(result))
    return result


def _stored_digests(out: Path) -> set[str]:
    """Returns the checksums that the folder lists for result.json. A new one means that this run stored a verdict."""
    return set(Manifest(out).digests.get(store.RESULT, ()) if (out / store.RESULT).is_file() else ())
