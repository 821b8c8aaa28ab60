"""Puts the reproducer, its ticket and their zip into the result folder."""

from __future__ import annotations

import shutil
import zipfile
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import onnx_ir as ir

from trtlab.base.background import in_background
from trtlab.base.files import replacing, write_text
from trtlab.base.progress import say
from trtlab.diagnose.evidence import Diagnosis, Evidence
from trtlab.diagnose.search.narrowing import Fault
from trtlab.diagnose.search.probe import Prober
from trtlab.repro import bundle
from trtlab.result import Note, Reproducer

_FOLDER, _ZIP, _TICKET = "repro", "repro.zip", "repro/ticket.md"


def pack(folder: Path, ticket: str, published: Path | None = None) -> None:
    """Adds the ticket to the reproducer in `folder`, and zips that.

    If the reproducer has moved on to the result folder `published`, `folder` gets a copy of its zip with this ticket.
    """
    is_here = (folder / _FOLDER / "repro.py").exists()
    if not is_here and not (published and zipfile.is_zipfile(published / _ZIP)):
        return
    write_text(folder / _TICKET, ticket + "\n")
    with replacing(folder / _ZIP) as partial, zipfile.ZipFile(partial, "w", zipfile.ZIP_DEFLATED) as archive:
        if published and not is_here:
            with zipfile.ZipFile(published / _ZIP) as earlier:
                for member in earlier.infolist():
                    if member.filename != _TICKET:
                        archive.writestr(member, earlier.read(member))
        for path in sorted((folder / _FOLDER).rglob("*")):
            archive.write(path, path.relative_to(folder))


@dataclass(frozen=True)
class _Draft:
    fault: Fault
    # The reproducer once its script has been tried; None if no piece that may be shared shows the fault.
    checked: Future[Reproducer] | None


class ReproducerWriter:
    """Bundles the first fault as soon as it is found, so that its script is tried while the search goes on."""

    def __init__(self, evidence: Evidence, folder: Path) -> None:
        self._evidence, self._folder = evidence, folder / _FOLDER
        self._draft: _Draft | None = None

    def draft(self, prober: Prober, fault: Fault) -> None:
        """Writes the reproducer of a fault while the search is still going on."""
        with suppress(Exception):  # `finish` meets it again, where it cannot cost the diagnosis
            self._draft = self._write(prober, fault)

    def finish(self, diagnosis: Diagnosis) -> Reproducer | Note | None:
        """Returns the reproducer, a note on why there is none, or None if there is nothing to reproduce."""
        if diagnosis.call:
            return self._checked(bundle.write_call(self._evidence, diagnosis.call, self._folder))
        if not diagnosis.faults or diagnosis.prober is None:
            self.discard()
            return None
        fault = next((fault for fault in diagnosis.faults if fault.outcome.failure), diagnosis.faults[0])
        if _ends_in_sequence(fault.outcome.piece.model):
            return Note("There is no reproducer: the culprits take or give a sequence, which an engine cannot.")
        draft = self._draft if self._draft and self._draft.fault is fault else self._write(diagnosis.prober, fault)
        if draft.checked:
            return draft.checked.result()
        private = self._evidence.case.private
        why = "needs your weights or input, which --private leaves out" if private else "did not show again"
        return Note(f"There is no reproducer: the fault {why}.")

    def discard(self) -> None:
        """Removes whatever was written."""
        if self._draft and self._draft.checked:
            self._draft.checked.exception()  # waits, since its script still reads the folder
        self._draft = None
        shutil.rmtree(self._folder, ignore_errors=True)

    def _write(self, prober: Prober, fault: Fault) -> _Draft:
        self.discard()
        say("writing the reproducer")
        written = bundle.write_fault(self._evidence, prober, fault, self._folder)
        return _Draft(fault, in_background(lambda: self._checked(written)) if written else None)

    def _checked(self, reproducer: Reproducer) -> Reproducer:
        return replace(reproducer, confirmed=bundle.shows_fault(self._evidence, self._folder))


def _ends_in_sequence(model: ir.Model) -> bool:
    return any(isinstance(value.type, ir.SequenceType) for value in [*model.graph.inputs, *model.graph.outputs])
