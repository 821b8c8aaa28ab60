"""The work behind an investigation's steps: the subject, its engine and the chain, filling in one result."""

from __future__ import annotations

import importlib
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from trtlab import crosscheck, verdict
from trtlab.backends import backends_of
from trtlab.builds import Builds, ready
from trtlab.chain import Chain, Trial
from trtlab.diagnose.hazards import hazards_in
from trtlab.diagnose.retrace import check_other_inputs
from trtlab.errors import InputError, NoReference, first_line
from trtlab.formats.onnx_model import write_model
from trtlab.graph import walk
from trtlab.privacy import scrub
from trtlab.progress import say
from trtlab.result import Finding, Link, Result
from trtlab.runners import builder_log
from trtlab.runners.contract import Engine, EngineFailure, Runner
from trtlab.studies import shapes
from trtlab.subject import Subject

if TYPE_CHECKING:
    from trtlab.diagnose.evidence import Evidence


class Bench:
    def __init__(self, subject: Subject, runner: Runner, result: Result, folder: Path) -> None:
        self.subject, self._runner, self._result, self._folder = subject, runner, result, folder
        self._chain = Chain(subject, result)
        self._evidence: Evidence | None = None
        self.builds = Builds(subject, runner)

    def describe_model(self) -> None:
        subject, result = self.subject, self._result
        result.model, result.hazards = subject.summary(), hazards_in(subject.graph)
        result.samples = list(subject.samples.labels)
        result.tensors[0, "input"] = subject.samples.first
        for note in subject.samples.notes:
            result.note(note)
        if subject.engine_graph is not subject.graph and any(any(walk.subgraphs(n)) for n in subject.graph.graph):
            result.note(
                "The bodies of If, Loop and Scan nodes keep their precision. Export in half precision to test them."
            )
        if subject.torch:
            write_model(subject.graph, self._folder / "exported.onnx")
            if subject.torch.exported.note:
                result.note(subject.torch.exported.note)

    def describe_engine(self) -> None:
        result = self._result
        say("building the engine")
        self.builds.start()
        # While TensorRT builds, this process does what would otherwise come after.
        with suppress(NoReference):
            self._chain.prime()
        if self._runner.can_run:
            importlib.import_module("scipy.ndimage")
        built = self.builds.main
        result.environment |= self._runner.environment()
        result.labels["tensorrt"] = self._runner.label
        result.engine = builder_log.summary_of_failure(built) if isinstance(built, EngineFailure) else built.summary
        if built.log:
            (self._folder / "build.log").write_text(scrub(built.log), encoding="utf-8")

    def sweep_shapes(self) -> None:
        """The first shape at which the engine is wrong joins the samples, so that it is diagnosed like any other."""
        subject, result = self.subject, self._result
        trials = shapes.sweep(subject, self._runner)
        result.shape_trials = [trial for trial, _ in trials]
        wrong = next(((trial, feeds) for trial, feeds in trials if trial.state in ("outside", "failed")), None)
        if wrong and (subject.case.observed or subject.case.engine or not shapes.has_profile(subject)):
            result.note(
                f"The engine is wrong at another shape ({wrong[0].label}). Run that shape as a case of its own."
            )
        elif wrong:
            subject.samples.add(f"the input at {wrong[0].label}", wrong[1])
            result.samples = list(subject.samples.labels)
            self.builds.forget()

    def run_chain(self) -> None:
        subject, result = self.subject, self._result
        if not (lack := self._settle_reference()):
            if shapes.has_profile(subject) and self._runner.can_run and not result.shape_trials:
                self.sweep_shapes()
            say("running each backend against the reference")
            self._chain.run(backends_of(subject, self._runner, self.builds.main, result))
            crosscheck.settle_pytorch(result, subject)
            crosscheck.settle_onnxruntime(result, subject, self._chain)
            check_other_inputs(subject, result, self._chain)
            crosscheck.settle_engine(result, subject, self._chain, self._runner, self.builds)
            crosscheck.refuse_unpaired_outputs(result, subject)
            crosscheck.question_tolerance(result, subject, self._chain)
        formats = {name: crosscheck.settle_precision(result, subject, self._chain, name) for name in verdict.ENGINES}
        verdict.decide(result, formats, [lack] if lack else self._gaps())
        if link := result.decisive:
            result.focus = link.sample
            self._chain.store(link.sample, self._chain.worst[link.backend].siblings)
        self._note_reference()

    def diagnose(self) -> None:
        result = self._result
        broken = [link for link in result.links if link.broken]
        if not broken:
            return
        from trtlab.diagnose.causes.same_as_engine import INHERITED
        from trtlab.diagnose.evidence import explain
        from trtlab.repro.handover import Handover

        self._evidence = self._evidence_for(broken[0])
        handover = Handover(self._evidence, self._folder)
        self._evidence.on_fault = handover.draft
        findings: list[Finding] = []
        for link in broken:
            with self._optional("diagnosis"):
                say(f"diagnosing {result.labels[link.backend]}")
                findings.append(explain(self._evidence if link is broken[0] else self._evidence_for(link)))
                if link is broken[0]:
                    verdict.attribute(result, findings.pop())
        if self._evidence.doubt:
            verdict.withhold(result, broken[0], self._evidence.doubt)
        result.further = [finding for finding in findings if finding.cause.id != INHERITED]
        with self._optional("reproducer"):
            handover.finish()

    def cure(self) -> None:
        from trtlab.fix.triage import treat

        link = self._result.decisive or self._result.link("tensorrt")
        if link and link.backend in self._chain.worst:
            evidence = self._evidence or self._evidence_for(self._result.link("tensorrt") or link)
            evidence.engine = self._engine()
            with self._optional("search for a fix"):
                self._result.fix = treat(evidence, self._folder)

    def _engine(self) -> Engine | None:
        built = self.builds.main
        return None if isinstance(built, EngineFailure) else built

    def _evidence_for(self, link: Link) -> Evidence:
        from trtlab.diagnose.evidence import Evidence

        return Evidence(self.subject, self._result, self._chain, self._runner, link, self._engine())

    def _settle_reference(self) -> str | None:
        """Returns why there is no reference, after running what can still be run."""
        subject, result, feeds = self.subject, self._result, self.subject.samples.first
        result.labels["reference"] = "ONNX Runtime, unoptimised"
        try:
            self._chain.prime()
        except NoReference as lack:
            if subject.torch:
                subject.torch_is_reference, result.labels["reference"] = True, "PyTorch"
                result.note(f"{lack} PyTorch is the reference, so the export is not checked apart from the engine.")
                return None
            trial = Trial(0, feeds, subject.band(feeds), subject.case.tf32, siblings={"input": feeds})
            try:
                ready(self.builds.main).run(feeds)
                raise EngineFailure("unavailable", "It runs, but there is nothing to compare it with.")
            except EngineFailure as failure:
                trial.failure = failure
            result.links.append(Link("tensorrt", "tensorrt", "skipped"))
            self._chain.describe(result.links[-1], trial)
            return f"{lack} Give the PyTorch model, which then serves as the reference."
        return None

    def _gaps(self) -> list[str]:
        facts, result, gaps = self.subject.facts, self._result, []
        if facts.random:
            gaps.append(
                f"{len(facts.random)} outputs depend on random numbers; if that is dropout, export in eval mode."
            )
        observed, saved = result.link("observed"), result.link("engine-file")
        if observed and (missing := len(facts.dtypes) - len(observed.comparisons)) > 0:
            gaps.append(f"Your recorded outputs lack {missing} of the model's {len(facts.dtypes)}; record them all.")
        if saved and saved.state == "skipped" and not observed:
            gaps.append(f"Your engine file was not run. {saved.note}")
        return gaps

    def _note_reference(self) -> None:
        interpreter = self.subject.facts.reference
        nodes = [] if self.subject.torch_is_reference else interpreter.model.graph
        if ops := sorted({node.op_type for node in nodes if interpreter.fell_back(node)}):
            self._result.note(
                f"ONNX Runtime has no kernel for this {', '.join(ops)}, so the onnx package's own stood in."
            )

    @contextmanager
    def _optional(self, what: str) -> Iterator[None]:
        """A defect in a later step must not cost the user the verdict."""
        try:
            yield
        except (OSError, InputError):
            raise
        except Exception as error:
            if os.environ.get("TRTLAB_DEBUG"):
                raise
            self._result.note(
                f"The {what} stopped on a defect in trtlab ({type(error).__name__}). It said: {first_line(error)}"
            )
