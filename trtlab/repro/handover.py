"""Puts the reproducer, its ticket and their zip into the result folder."""

from __future__ import annotations

import shutil
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path

from trtlab.background import in_background
from trtlab.diagnose.evidence import Evidence
from trtlab.diagnose.search import Fault
from trtlab.progress import say
from trtlab.report.ticket import write_ticket
from trtlab.repro import bundle
from trtlab.result import Reproducer


class Handover:
    def __init__(self, evidence: Evidence, folder: Path) -> None:
        self._evidence, self._folder = evidence, folder / "repro"
        self._drafted: Fault | None = None
        self._reproducer: Reproducer | None = None
        self._check: Future[bool | None] | None = None

    def draft(self, fault: Fault) -> None:
        """Bundles the first fault found, so that its script is tried while the search goes on."""
        with suppress(Exception):  # `finish` meets it again, where it cannot cost the diagnosis
            self._write(fault)

    def finish(self) -> None:
        evidence, result = self._evidence, self._evidence.result
        if not (evidence.faults or evidence.call):
            self._discard()
            return
        fault = next((fault for fault in evidence.faults if fault.outcome.failure), next(iter(evidence.faults), None))
        if evidence.call or fault is not self._drafted:
            self._write(fault)
        if self._reproducer is None or self._check is None:
            private = evidence.subject.case.private
            why = "needs your weights or input, which --private leaves out" if private else "did not show again"
            result.note(f"There is no reproducer: the fault {why}.")
            return
        self._reproducer.confirmed = self._check.result()
        result.reproducer = self._reproducer
        write_ticket(result, self._folder / "ticket.md")
        shutil.make_archive(str(self._folder), "zip", self._folder.parent, self._folder.name)

    def _write(self, fault: Fault | None) -> None:
        self._discard()
        say("writing the reproducer")
        if self._evidence.call or fault is None:
            self._reproducer = bundle.write_call(self._evidence, self._folder)
        else:
            self._reproducer = bundle.write_fault(self._evidence, fault, self._folder)
        if self._reproducer:
            self._check = in_background(lambda: bundle.shows_fault(self._folder))
        self._drafted = fault

    def _discard(self) -> None:
        if self._check:
            self._check.exception()  # its script still reads the folder
        self._drafted = self._reproducer = self._check = None
        shutil.rmtree(self._folder, ignore_errors=True)
