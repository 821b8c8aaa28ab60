"""The chain of runs: every backend on every sample, each held against the reference."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from trtlab import limits
from trtlab.compare.band import Band, Judgement
from trtlab.compare.effect import effect_of
from trtlab.compare.target import measured_outputs
from trtlab.compare.task import check_task
from trtlab.errors import InputError
from trtlab.feed.observed import Recorded
from trtlab.progress import say
from trtlab.result import LEVELS, Link, Result, Stage
from trtlab.runners.contract import EngineFailure
from trtlab.subject import Subject
from trtlab.tensors import Tensors, total_bytes


@dataclass(frozen=True)
class Backend:
    id: str
    stage: Stage
    label: str
    # From a sample's number, feeds and band. Raises EngineFailure.
    run: Callable[[int, Tensors, Band], Recorded]
    # Whether it computes the engine's graph rather than the exported one, and whether it may use TF32.
    is_engine: bool = False
    tf32: bool = False
    advisory: bool = False


@dataclass
class Trial:
    """One backend on one sample."""

    sample: int
    feeds: Tensors
    band: Band
    tf32: bool
    outputs: Tensors = field(default_factory=dict)
    slack: Tensors = field(default_factory=dict)
    judgement: Judgement = field(default_factory=lambda: Judgement([]))
    failure: EngineFailure | None = None
    # The sample's tensors of every backend, shared between its trials.
    siblings: dict[str, Tensors] = field(default_factory=dict)

    @property
    def severity(self) -> tuple[int, float]:
        if self.failure:
            return (-1 if self.failure.kind == "unavailable" else len(LEVELS)), 0.0
        return LEVELS.index(self.judgement.level), self.judgement.ratio


class Chain:
    """Keeps each backend's worst trial, and of the other samples only what the store's budget allows."""

    def __init__(self, subject: Subject, result: Result) -> None:
        self._subject, self._result = subject, result
        self.worst: dict[str, Trial] = {}
        self._stored_bytes = 0
        self._first_band: Band | None = None

    def prime(self) -> None:
        """Works out the first sample's band ahead of the run. Raises NoReference if there can be none."""
        if self._first_band is None:
            band = self._subject.band(self._subject.samples.first)
            band.prepare(self._subject.case.tf32)
            self._first_band = band

    def run(self, backends: list[Backend]) -> None:
        subject, result = self._subject, self._result
        self.worst, self._stored_bytes = {}, 0
        links = {
            backend.id: Link(backend.id, backend.stage, "skipped", advisory=backend.advisory) for backend in backends
        }
        result.links += links.values()
        result.labels |= {backend.id: backend.label for backend in backends}
        for index, feeds in enumerate(subject.samples):
            if index and index % 10 == 0:
                say(f"sample {index + 1} of {len(subject.samples)}")
            siblings = self._run_sample(index, feeds, [b for b in backends if not self._has_failed(b)], links)
            self._stored_bytes += sum(map(total_bytes, siblings.values()))
            if self._stored_bytes <= limits.STORED_SAMPLE_BYTES:
                self.store(index, siblings)
        for link in links.values():
            self.describe(link, self.worst[link.backend])

    def store(self, sample: int, tensors: dict[str, Tensors]) -> None:
        self._result.tensors |= {(sample, backend): group for backend, group in tensors.items()}

    def describe(self, link: Link, trial: Trial) -> None:
        self.worst[link.backend] = trial
        link.sample = trial.sample
        if trial.failure:
            link.state = "skipped" if trial.failure.kind == "unavailable" else "failed"
            link.note = trial.failure.message
            return
        link.state, link.comparisons = trial.judgement.level, trial.judgement.comparisons
        expected, allowed = trial.band.expected, trial.siblings.get("allowed", {})
        link.effects = [
            effect_of(
                item.output,
                trial.outputs[item.output],
                expected[item.output],
                allowed.get(item.output),
                self._subject.case.task,
            )
            for item in link.comparisons
        ]

    def _has_failed(self, backend: Backend) -> bool:
        return backend.id in self.worst and self.worst[backend.id].failure is not None

    def _run_sample(
        self, index: int, feeds: Tensors, backends: list[Backend], links: dict[str, Link]
    ) -> dict[str, Tensors]:
        subject = self._subject
        engine_band, self._first_band = self._first_band or subject.band(feeds), None
        native_band = (
            engine_band if subject.facts is subject.native_facts else subject.band(feeds, subject.native_facts)
        )
        siblings = {"input": feeds, "reference": engine_band.expected}
        if index == 0:
            check_task(subject.case.task, list(engine_band.expected.values()))
            if subject.case.target:
                measured_outputs(subject.case.target, engine_band.expected, subject.case.task)
        for backend in backends:
            trial = Trial(
                index, feeds, engine_band if backend.is_engine else native_band, backend.tf32, siblings=siblings
            )
            try:
                recorded = backend.run(index, feeds, trial.band)
            except EngineFailure as failure:
                trial.failure = failure
            else:
                trial.outputs, trial.slack = recorded.outputs, recorded.slack
                trial.judgement = trial.band.judge(trial.outputs, backend.tf32, trial.slack)
                siblings[backend.id] = trial.outputs
                links[backend.id].ratios.append(trial.judgement.ratio)
                links[backend.id].errors.append(trial.judgement.error)
                for note in recorded.notes:
                    self._result.note(note)
            if backend.id not in self.worst or trial.severity > self.worst[backend.id].severity:
                self.worst[backend.id] = trial
        siblings["allowed"] = engine_band.allowed(subject.case.tf32)
        return siblings


def unavailable_on_bad_input(run: Callable[[Tensors], Tensors]) -> Callable[[int, Tensors, Band], Recorded]:
    """For a run that is a courtesy, such as FP64, which not every model allows."""

    def attempt(index: int, feeds: Tensors, band: Band) -> Recorded:
        try:
            return Recorded(run(feeds))
        except InputError:
            raise EngineFailure("unavailable", "The model does not run this way.") from None

    return attempt
