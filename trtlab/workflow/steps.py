"""The steps after the export. Each works its values out, writes its files, and only then records them."""

from __future__ import annotations

import importlib
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from trtlab.base.progress import say
from trtlab.base.scrub import folders_in, scrub
from trtlab.diagnose.evidence import Diagnosis, Evidence
from trtlab.diagnose.explain import explain
from trtlab.errors import CodeStopped, InputError, first_line
from trtlab.fix.triage import treat
from trtlab.formats.onnx_model import write_model
from trtlab.judge import shapes, verdict
from trtlab.judge.builds import Build
from trtlab.judge.chain import Chain, Run
from trtlab.judge.examine import examine
from trtlab.judge.installations import builds_for, departures
from trtlab.judge.subject import Subject
from trtlab.repro.handover import Handover
from trtlab.result import Note, Reproducer, Result
from trtlab.runners.contract import Runner
from trtlab.workflow import record


class Steps:
    """Holds what each step leaves for the next. `Investigation` sees to their order."""

    _chain: Chain
    _ruling: verdict.Ruling

    def __init__(self, subject: Subject, runners: Sequence[Runner], result: Result, folder: Path) -> None:
        self.subject, self._runners, self._result, self._folder = subject, runners, result, folder
        self._builds: list[Build] = []
        self._diagnosis = Diagnosis()
        if subject.torch:
            write_model(subject.graph, folder / "exported.onnx")
        record.model(result, subject)

    @property
    def builds(self) -> list[Build]:
        """One for each installation."""
        self._builds = self._builds or builds_for(self.subject, self._runners)
        return self._builds

    def forget_engines(self) -> None:
        """For when their processes have ended."""
        for build in self._builds:
            build.forget()

    def build(self) -> None:
        """While TensorRT builds, this process does what would otherwise come after."""
        say("building the engine")
        first = self.builds[0]
        if len(self.builds) == 1:  # several may share a GPU, so they build one after another
            first.start()
        if not self.subject.lack_of_reference and first.runner.can_run:
            importlib.import_module("scipy.ndimage")
        if log := "".join(build.outcome.log for build in self.builds):
            (self._folder / "build.log").write_text(scrub(log, folders_in(self._result.case)), encoding="utf-8")
        record.engines(self._result, self.builds)
        record.notes(self._result, departures(self.subject, self.builds))

    def sweep_shapes(self) -> None:
        """The first shape at which an engine is wrong joins the samples, so that it is diagnosed like any other."""
        found = shapes.sweep(self.subject, self.builds)
        if found.wrong_sample:
            self.subject.samples.add(*found.wrong_sample)
            self.forget_engines()
        record.sweep(self._result, self.subject, found)

    def infer(self) -> None:
        """Runs the chain and gives the verdict."""
        subject = self.subject
        can_compare = not subject.lack_of_reference or subject.torch_is_reference
        can_run = any(build.runner.can_run for build in self.builds)
        if shapes.has_profile(subject) and can_compare and can_run and not self._result.shape_trials:
            self.sweep_shapes()
        self._chain = examine(subject, self.builds)
        if subject.torch:
            subject.torch.model.code.check()
        self._ruling = verdict.decide(subject, self._chain)
        record.chain(self._result, subject, self._chain)
        record.ruling(self._result, self._ruling)

    def diagnose(self) -> None:
        """Explains each broken run, and hands over a reproducer of the first."""
        if not self._chain.broken:
            return
        first, *later = self._chain.broken
        handover = Handover(self._evidence(first), self._folder)
        self._diagnosis = self._explained(self._evidence(first, handover))
        further = [(run, self._explained(self._evidence(run))) for run in later]
        handed: Reproducer | Note | None = None
        with self._optional("reproducer"):
            handed = handover.finish(self._diagnosis)
        if doubt := self._diagnosis.doubt:
            self._ruling = verdict.withheld(self._chain.links[first.backend.id], doubt)
        elif self._may_be_int8(first):
            self._ruling = verdict.uncalibrated(self._chain.links[first.backend.id])
        elif finding := self._diagnosis.finding:
            self._ruling = self._ruling.explained_by(finding)
        record.ruling(self._result, self._ruling)
        for run, diagnosis in [(first, self._diagnosis), *further]:
            record.diagnosis(self._result, run.trial.sample, diagnosis, run is first)
        if isinstance(handed, Reproducer):
            with self._optional("reproducer"):
                record.reproducer(self._result, handed)
                handover.pack(handed.ticket)
        elif handed:
            record.notes(self._result, [handed])

    def cure(self) -> None:
        """Searches for a fix of the first broken run or, with none, of an engine that misses the user's target."""
        evidence = self._evidence([*self._chain.broken, *self._chain.of_kind("tensorrt")][0])
        with self._optional("search for a fix"):
            found = treat(evidence, self._diagnosis, self._ruling, self._folder)
            if (found.fix and found.fix.verified) or not self._is_cut_off(evidence.build, "search for a fix"):
                record.cure(self._result, evidence.trial.sample, found)

    def _may_be_int8(self, run: Run) -> bool:
        finding = self._diagnosis.finding
        is_open = run.state == "outside" and (finding is None or finding.cause.proof == "suspected")
        return is_open and self.subject.needs_calibration and run.backend.kind in ("observed", "engine-file")

    def _evidence(self, run: Run, handover: Handover | None = None) -> Evidence:
        build = run.backend.build or self.builds[0]
        # A script that builds beside the search would only wait for its turn on the GPU.
        on_fault = handover.draft if handover and not build.traits.times_kernels else None
        return Evidence(self.subject, self._chain, run, build, on_fault)

    def _explained(self, evidence: Evidence) -> Diagnosis:
        say(f"diagnosing {evidence.run.backend.label}")
        with self._optional("diagnosis"):
            found = explain(evidence)
            if not (evidence.run.backend.build and self._is_cut_off(evidence.build, "diagnosis")):
                return found
        return Diagnosis()

    def _is_cut_off(self, build: Build, what: str) -> bool:
        """Without a connection every experiment comes to nothing, and no conclusion may be drawn from that."""
        if build.runner.can_run or not build.could_run:
            return False
        record.notes(self._result, [Note(f"The {what} was cut off from {build.label}.", str(build.runner.lack))])
        return True

    @contextmanager
    def _optional(self, what: str) -> Iterator[None]:
        """A defect in a later step must not cost the user the verdict."""
        try:
            yield
        except CodeStopped as error:
            record.notes(self._result, [Note(f"The {what} was cut short by the model's code.", str(error))])
        except (OSError, InputError):
            raise
        except Exception as error:
            if os.environ.get("TRTLAB_DEBUG"):
                raise
            text = f"The {what} stopped on a defect in trtlab ({type(error).__name__})."
            record.notes(self._result, [Note(text, f"It said: {first_line(error)}")])
