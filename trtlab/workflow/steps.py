"""The steps after the export. Each works its values out, writes its files, and only then records them."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable, Sequence
from pathlib import Path

from trtlab.base.background import ahead
from trtlab.base.progress import say
from trtlab.base.scrub import folders_in, scrub
from trtlab.check import shapes, verdict
from trtlab.check.chain import Chain, Run
from trtlab.check.crosschecks import overrule_band
from trtlab.check.examine import examine
from trtlab.check.observations import observe
from trtlab.check.program import answer_questions
from trtlab.diagnose.caller.doubt import may_be_doubted
from trtlab.diagnose.evidence import Diagnosis, Evidence
from trtlab.formats.onnx_model import write_model
from trtlab.numerics import number_range
from trtlab.report.console import headline
from trtlab.repro.writer import ReproducerWriter, pack
from trtlab.result import Finding, Link, Note, Reproducer, Result
from trtlab.subject.quantization import Quantization, quantization_of
from trtlab.subject.subject import Subject
from trtlab.targets.build import Build
from trtlab.targets.emulated import emulated_build
from trtlab.targets.installations import builds_for, departures
from trtlab.targets.lineup import forecast_targets, targets_of
from trtlab.targets.model_file import on_disk
from trtlab.targets.ort import OnnxRuntime
from trtlab.targets.runner import Runner
from trtlab.targets.target import Target
from trtlab.targets.tensorrt.idle import Idle
from trtlab.workflow import record
from trtlab.workflow.time_budget import TimeBudget


class Steps:
    """Holds what each step leaves for the next. `Investigation` sees to their order.

    `more` are further targets, and `keep` stores a result that is to stand if the run goes no further.
    """

    _chain: Chain
    _ruling: verdict.Ruling
    _quantization: Quantization | None

    def __init__(
        self,
        subject: Subject,
        runners: Sequence[Runner],
        more: Sequence[Target],
        result: Result,
        folder: Path,
        keep: Callable[[Result], None],
    ) -> None:
        self.subject = subject
        self._runners = runners
        self._result = result
        self._folder = folder
        self._more_targets = more
        self._builds: list[Build] = []
        self._diagnosis = Diagnosis()
        self._keep = keep
        self._narrowest: Finding | None = None
        self._time_budget = TimeBudget(
            subject.case.time_limit, lambda note: record.notes(result, [note]), self.stop_workers
        )
        if subject.model.torch and not subject.model.source:
            write_model(subject.model.graph, folder / "exported.onnx")
        record.model(result, subject)

    @property
    def builds(self) -> list[Build]:
        """A build for each installation or, with none, the emulated one of a forecast."""
        self._builds = self._builds or builds_for(self.subject, self._runners) or [emulated_build(self.subject)]
        return self._builds

    @functools.cached_property
    def _onnxruntime(self) -> OnnxRuntime:
        return OnnxRuntime(self.subject.model)

    def forget_engines(self) -> None:
        """Drops the engines, once their processes have ended."""
        for build in self._builds:
            build.forget()

    def stop_workers(self) -> None:
        """Ends the workers. A later step starts new ones."""
        for runner in self._runners:
            runner.close()
        self.forget_engines()

    def build(self) -> None:
        """Builds the engines. Meanwhile this process prepares the reference."""
        if not self._runners:
            return
        # Written while the workers start, and only once for the builders and ONNX Runtime.
        with on_disk(self.subject.model.graph):
            first = self.builds[0]
            if not isinstance(first.runner, Idle):
                say("building the engine")
            if len(self.builds) == 1:  # several may share a GPU, so they build one after another
                first.start()
            # These two come last, since they would hold the GIL while the builds wait to be sent.
            if not self.subject.reference.lack:
                _ = self._onnxruntime
            if first.runner.can_run:
                ahead(lambda: importlib.import_module("scipy.ndimage"))
        self._record_engines(self.builds)
        record.notes(self._result, departures(self.subject.deployment, self.builds))

    def build_idle(self) -> None:
        """Builds an engine that cannot run, only to be looked at."""
        idle = [runner.local for runner in self._runners if isinstance(runner, Idle)]
        if idle:
            say("building the engine")
            self._record_engines(builds_for(self.subject, idle))

    def sweep_shapes(self) -> None:
        """Runs the engines at other shapes. The first that goes wrong joins the samples, to be diagnosed."""
        found = shapes.sweep(self.builds, self.subject.samples.first)
        if found.wrong_sample and not self.subject.deployment.capture:
            self.subject.samples.add(*found.wrong_sample)
            self.forget_engines()
        record.sweep(self._result, self.subject.samples, found)

    def infer(self) -> None:
        """Runs the chain and gives the verdict."""
        subject = self.subject
        can_check = not subject.reference.is_missing and any(build.runner.can_run for build in self.builds)
        if shapes.has_profile(subject.case, subject.model) and can_check and not self._result.shape_trials:
            self.sweep_shapes()
        self._chain = examine(subject, self._targets())
        self._look_for_slight_mistakes()
        if subject.model.torch:
            subject.model.torch.model.code.check()
        self._quantization = quantization_of(subject)
        self._ruling = verdict.decide(observe(subject, self._chain, self._quantization))
        record.chain(self._result, subject, self._chain)
        record.ruling(self._result, self._ruling)

    def _targets(self) -> list[Target]:
        if not self._runners:
            return forecast_targets(self.subject, self.builds[0], self._more_targets)
        return targets_of(self.subject, self.builds, self._onnxruntime, self._more_targets)

    def _look_for_slight_mistakes(self) -> None:
        """Looks for a mistake beneath the rounding of recorded outputs, which no run in plain FP32 can show."""
        for run in self._chain.at("caller"):
            if run.state == "rounding":
                from trtlab.diagnose.caller import slight_mistake

                if slight_mistake.explain(self._evidence(run)).is_proven:
                    self._chain = overrule_band(self._chain, run)

    def announce(self) -> None:
        """Prints and stores the verdict, if slower steps are to follow."""
        if self._chain.broken or self.subject.case.fix or self._quantization:
            if self._is_settled:
                say(headline(self._result))
            self._keep(record.unfinished(self._result, self._ruling_so_far()))

    def diagnose(self) -> None:
        """Explains each broken run, writes a reproducer of the first, and finds where quantising costs most."""
        if self._chain.broken:
            self._explain_broken()
        is_doubted = self._ruling.verdict == "incomplete"
        record.program(self._result, answer_questions(self._chain, self.subject.reference, is_doubted))
        if self._quantization:
            self._weigh_quantization(self._quantization)
        self._measure_peaks()

    def _measure_peaks(self) -> None:
        """Records how near each tensor comes to the format's limits, for a forecast or a fault of half precision."""
        is_of_format = self._ruling.cause is not None and self._ruling.cause.id in ("range", "precision")
        runs = self._chain.broken if is_of_format else self._chain.at("forecast")
        reference = self.subject.reference
        facts = reference.facts(reference.shipped)
        if runs and facts.precision != "fp32" and not reference.lack:
            record.peaks(self._result, facts.precision, number_range.peaks(facts, runs[0].trial.feeds))

    def _explain_broken(self) -> None:
        first, *later = self._chain.broken
        evidence = self._evidence(first)
        writer = ReproducerWriter(evidence, self._folder)
        evidence.on_finding = self._narrowed
        if not evidence.build.traits.times_kernels:  # or its script would only wait for its turn on the GPU
            evidence.on_fault = writer.draft
        found = self._explained(evidence)
        self._diagnosis = found or Diagnosis(self._narrowest)
        self._ruling = self._ruling_after(found) if found else self._ruling_so_far()
        self._keep(record.unfinished(self._result, self._ruling))
        further = [(run, self._explained(self._evidence(run)) or Diagnosis()) for run in later]
        written = self._time_budget.attempt("reproducer", lambda: writer.finish(found)) if found else None
        record.ruling(self._result, self._ruling)
        for run, diagnosis in [(first, self._diagnosis), *further]:
            record.diagnosis(self._result, run.trial.sample, diagnosis, run is first)
        if isinstance(written, Reproducer):
            self._pack(written)
        else:
            writer.discard()
            record.notes(self._result, [written] if written else [])

    def fix(self) -> None:
        """Searches for a fix of the first broken run or, with none, of an engine that misses the user's goal."""
        from trtlab.fix.triage import find_fix

        self._keep(record.unfinished(self._result, self._ruling))
        what = "search for a fix"
        evidence = self._evidence([*self._chain.broken, *self._chain.at("tensorrt", "forecast")][0])
        known = self.subject, evidence, self._diagnosis, self._ruling, self._folder, self._quantization
        found = self._time_budget.attempt(what, lambda: find_fix(*known))
        if found is None:
            for unverified in self._folder.glob("fixed.*"):
                unverified.unlink()
        elif (found.fix and found.fix.verified) or not self._is_cut_off(evidence.build, what):
            record.fix(self._result, evidence.trial.sample, found)
            if self._result.reproducer:  # its ticket gives the fix
                self._pack(self._result.reproducer)

    def _pack(self, reproducer: Reproducer) -> None:
        def work() -> None:
            record.reproducer(self._result, reproducer)
            pack(self._folder, reproducer.ticket, self._result.folder)

        self._time_budget.attempt("packing of the reproducer", work, is_timed=False)

    def _record_engines(self, builds: Sequence[Build]) -> None:
        log = "".join(build.outcome.log for build in builds)
        if log:
            (self._folder / "build.log").write_text(scrub(log, folders_in(self._result.case)), encoding="utf-8")
        record.engines(self._result, builds)

    @property
    def _is_settled(self) -> bool:
        """Whether the verdict stands, whatever the diagnosis finds."""
        if self.subject.deployment.capture:  # an input that differs may be meant to
            return not any(run.stage == "caller" for run in self._chain.broken[:1])
        return not any(may_be_doubted(self._evidence(run)) for run in self._chain.broken[:1])

    @property
    def _first_broken_link(self) -> Link:
        return self._chain.links[self._chain.broken[0].target.id]

    def _ruling_so_far(self) -> verdict.Ruling:
        if not self._is_settled:
            return verdict.withheld(self._first_broken_link, "The run ended before that was settled.")
        return self._ruling.explained_by(self._narrowest) if self._narrowest else self._ruling

    def _ruling_after(self, found: Diagnosis) -> verdict.Ruling:
        if found.doubt:
            return verdict.withheld(self._first_broken_link, found.doubt)
        return self._ruling.explained_by(found.finding) if found.finding else self._ruling

    def _narrowed(self, finding: Finding) -> None:
        """Stores the result with the search's narrowest finding so far."""
        self._narrowest = finding
        self._keep(record.unfinished(self._result, self._ruling_so_far()))

    def _weigh_quantization(self, quantization: Quantization) -> None:
        engines = [run.trial for run in self._chain.engines if run.trial.outputs]
        feeds = engines[-1].feeds if engines else self.subject.samples.first
        outputs = engines[-1].outputs if engines else {}
        loss = self._time_budget.attempt("ranking of the quantised layers", lambda: quantization.loss(feeds, outputs))
        if loss:
            record.quantization(self._result, loss)

    def _evidence(self, run: Run) -> Evidence:
        return Evidence(self.subject, self._chain, run, run.target.build or self.builds[0])

    def _explained(self, evidence: Evidence) -> Diagnosis | None:
        """Returns the diagnosis, or None if it did not finish."""
        from trtlab.diagnose.explain import explain

        say(f"diagnosing {evidence.target.label}")
        found = self._time_budget.attempt("diagnosis", lambda: explain(evidence))
        return None if evidence.target.build and self._is_cut_off(evidence.build, "diagnosis") else found

    def _is_cut_off(self, build: Build, what: str) -> bool:
        """Returns whether the connection to TensorRT was lost, and notes that. Then `what` proves nothing."""
        if build.runner.can_run or not build.could_run:
            return False
        record.notes(self._result, [Note(f"The {what} was cut off from {build.label}.", str(build.runner.lack))])
        return True
