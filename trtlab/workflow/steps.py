"""The steps after the export. Each works its values out, writes its files, and only then records them."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Sequence
from pathlib import Path

from trtlab.base.background import beside
from trtlab.base.progress import say
from trtlab.base.scrub import folders_in, scrub
from trtlab.check import shapes, verdict
from trtlab.check.builds import Build
from trtlab.check.chain import Chain, Run
from trtlab.check.conversion import with_conversion
from trtlab.check.examine import examine
from trtlab.check.installations import builds_for, departures
from trtlab.check.quantization import Quantization, quantization_of
from trtlab.check.subject import Subject
from trtlab.diagnose.caller.doubt import may_be_doubted
from trtlab.diagnose.evidence import Diagnosis, Evidence
from trtlab.formats.onnx_model import write_model
from trtlab.report.console import headline
from trtlab.repro.handover import Handover, pack
from trtlab.result import Finding, Note, Reproducer, Result
from trtlab.targets.runner import Runner
from trtlab.targets.tensorrt.idle import Idle
from trtlab.workflow import record
from trtlab.workflow.time_budget import TimeBudget


class Steps:
    """Holds what each step leaves for the next. `Investigation` sees to their order.

    `keep` stores a result that is to stand if the run goes no further.
    """

    _chain: Chain
    _ruling: verdict.Ruling
    _quantization: Quantization | None

    def __init__(
        self, subject: Subject, runners: Sequence[Runner], result: Result, folder: Path, keep: Callable[[Result], None]
    ) -> None:
        self.subject, self._runners, self._result, self._folder = subject, runners, result, folder
        self._builds: list[Build] = []
        self._diagnosis, self._keep = Diagnosis(), keep
        self._narrowest: Finding | None = None
        self._time_budget = TimeBudget(
            subject.case.time_limit, lambda note: record.notes(result, [note]), self.stop_workers
        )
        if subject.torch and not subject.source:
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

    def stop_workers(self) -> None:
        """A later step starts new ones."""
        for runner in self._runners:
            runner.close()
        self.forget_engines()

    def build(self) -> None:
        """While TensorRT builds, this process does what would otherwise come after."""
        first = self.builds[0]
        if not isinstance(first.runner, Idle):
            say("building the engine")
        if len(self.builds) == 1:  # several may share a GPU, so they build one after another
            first.start()
        with beside(lambda: self.subject.session):
            if not self.subject.lack_of_reference and first.runner.can_run:
                importlib.import_module("scipy.ndimage")
        self._record_engines(self.builds)
        record.notes(self._result, departures(self.subject, self.builds))

    def build_idle(self) -> None:
        """An engine that cannot run, only to be looked at."""
        if idle := [runner.local for runner in self._runners if isinstance(runner, Idle)]:
            say("building the engine")
            self._record_engines(builds_for(self.subject, idle))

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
        self._ruling = with_conversion(subject, self._chain, verdict.decide(subject, self._chain))
        self._quantization = quantization_of(subject)
        if self._quantization:
            self._ruling = self._quantization.headlined(self._ruling)
        record.chain(self._result, subject, self._chain)
        record.ruling(self._result, self._ruling)

    def announce(self) -> None:
        """Prints and stores the verdict, if slower steps are to follow."""
        if self._chain.broken or self.subject.case.fix or self._quantization:
            if self._is_settled:
                say(headline(self._result))
            self._keep(record.unfinished(self._result, self._ruling_so_far()))

    def diagnose(self) -> None:
        """Explains each broken run, hands over a reproducer of the first, and finds where quantising costs most."""
        if self._chain.broken:
            self._explain_broken()
        if self._quantization:
            self._weigh_quantization(self._quantization)

    def _explain_broken(self) -> None:
        first, *later = self._chain.broken
        handover = Handover(self._evidence(first), self._folder)
        found = self._explained(self._evidence(first, handover))
        self._diagnosis = found or Diagnosis(self._narrowest)
        self._ruling = self._ruling_after(found) if found else self._ruling_so_far()
        self._keep(record.unfinished(self._result, self._ruling))
        further = [(run, self._explained(self._evidence(run)) or Diagnosis()) for run in later]
        handed = self._time_budget.attempt("reproducer", lambda: handover.finish(found)) if found else None
        record.ruling(self._result, self._ruling)
        for run, diagnosis in [(first, self._diagnosis), *further]:
            record.diagnosis(self._result, run.trial.sample, diagnosis, run is first)
        if isinstance(handed, Reproducer):
            self._pack(handed)
        else:
            handover.discard()
            record.notes(self._result, [handed] if handed else [])

    def cure(self) -> None:
        """Searches for a fix of the first broken run or, with none, of an engine that misses the user's target."""
        from trtlab.fix.triage import treat

        self._keep(record.unfinished(self._result, self._ruling))
        what, evidence = "search for a fix", self._evidence([*self._chain.broken, *self._chain.of_kind("tensorrt")][0])
        known = evidence, self._diagnosis, self._ruling, self._folder, self._quantization
        found = self._time_budget.attempt(what, lambda: treat(*known))
        if found is None:
            for unverified in self._folder.glob("fixed.*"):
                unverified.unlink()
        elif (found.fix and found.fix.verified) or not self._is_cut_off(evidence.build, what):
            record.cure(self._result, evidence.trial.sample, found)
            if self._result.reproducer:  # its ticket gives the cure
                self._pack(self._result.reproducer)

    def _pack(self, reproducer: Reproducer) -> None:
        def work() -> None:
            record.reproducer(self._result, reproducer)
            pack(self._folder, reproducer.ticket, self._result.folder)

        self._time_budget.attempt("packing of the reproducer", work, is_timed=False)

    def _record_engines(self, builds: Sequence[Build]) -> None:
        if log := "".join(build.outcome.log for build in builds):
            (self._folder / "build.log").write_text(scrub(log, folders_in(self._result.case)), encoding="utf-8")
        record.engines(self._result, builds)

    @property
    def _is_settled(self) -> bool:
        return not any(may_be_doubted(self.subject, run) for run in self._chain.broken[:1])

    def _ruling_so_far(self) -> verdict.Ruling:
        if not self._is_settled:
            return verdict.withheld(self._chain.links["observed"], "The run ended before that was settled.")
        return self._ruling.explained_by(self._narrowest) if self._narrowest else self._ruling

    def _ruling_after(self, found: Diagnosis) -> verdict.Ruling:
        first = self._chain.broken[0]
        if found.doubt:
            return verdict.withheld(self._chain.links[first.backend.id], found.doubt)
        return self._ruling.explained_by(found.finding) if found.finding else self._ruling

    def _narrowed(self, finding: Finding) -> None:
        self._narrowest = finding
        self._keep(record.unfinished(self._result, self._ruling_so_far()))

    def _weigh_quantization(self, quantization: Quantization) -> None:
        engines = [run.trial for run in self._chain.of_kind("tensorrt", "engine-file", "observed") if run.trial.outputs]
        feeds, outputs = (engines[-1].feeds, engines[-1].outputs) if engines else (self.subject.samples.first, {})
        if loss := self._time_budget.attempt(
            "ranking of the quantised layers", lambda: quantization.loss(feeds, outputs)
        ):
            record.quantization(self._result, loss)

    def _evidence(self, run: Run, handover: Handover | None = None) -> Evidence:
        build = run.backend.build or self.builds[0]
        if handover is None:
            return Evidence(self.subject, self._chain, run, build)
        # A script that builds beside the search would only wait for its turn on the GPU.
        on_fault = None if build.traits.times_kernels else handover.draft
        return Evidence(self.subject, self._chain, run, build, on_fault, self._narrowed)

    def _explained(self, evidence: Evidence) -> Diagnosis | None:
        """None where the diagnosis did not finish."""
        from trtlab.diagnose.explain import explain

        say(f"diagnosing {evidence.run.backend.label}")
        found = self._time_budget.attempt("diagnosis", lambda: explain(evidence))
        return None if evidence.run.backend.build and self._is_cut_off(evidence.build, "diagnosis") else found

    def _is_cut_off(self, build: Build, what: str) -> bool:
        """Without a connection every experiment comes to nothing, and no conclusion may be drawn from that."""
        if build.runner.can_run or not build.could_run:
            return False
        record.notes(self._result, [Note(f"The {what} was cut off from {build.label}.", str(build.runner.lack))])
        return True
