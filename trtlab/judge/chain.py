"""The chain of runs: every backend on every sample, each held against the reference."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from trtlab.base import limits
from trtlab.base.numerics import Numerics
from trtlab.base.progress import say
from trtlab.base.tensors import Tensors, total_bytes
from trtlab.compare.band import Band, Judgement
from trtlab.feed.observed import Recorded
from trtlab.judge.builds import Build
from trtlab.judge.subject import Subject
from trtlab.result import LEVELS, BackendKind, Effect, EngineSummary, Link, Note, Stage, State
from trtlab.runners.contract import EngineFailure
from trtlab.tasks.choose import check_task, tasks_of
from trtlab.tasks.target import measured_outputs

# From a sample's number, feeds and band. Raises EngineFailure.
Compute = Callable[[int, Tensors, Band], Recorded]


@dataclass(frozen=True)
class Backend:
    """One way of getting the model's outputs."""

    kind: BackendKind
    # Where a fault of this backend enters.
    stage: Stage
    label: str
    compute: Compute
    numerics: Numerics
    # The TensorRT behind it, with its runner.
    build: Build | None = None
    # Shown for comparison, but never the reason for a verdict.
    advisory: bool = False
    # What an engine file says of itself.
    summary: EngineSummary | None = None
    # From the feeds, the band and the outputs, where the band alone does not decide.
    judge: Callable[[Tensors, Band, Tensors], Judgement] | None = None

    @property
    def id(self) -> str:
        """Its name in a result. Only the kinds that each installation has are numbered."""
        return self.build.id_of(self.kind) if self.build and self.kind in ("tensorrt", "strict") else self.kind


@dataclass(frozen=True)
class Trial:
    """One backend on one sample."""

    sample: int
    feeds: Tensors
    band: Band
    outputs: Tensors = field(default_factory=dict)
    # What printing the outputs may have lost.
    slack: Tensors = field(default_factory=dict)
    judgement: Judgement = field(default_factory=lambda: Judgement([]))
    failure: EngineFailure | None = None
    # The sample's tensors of every backend.
    siblings: Mapping[str, Tensors] = field(default_factory=dict)

    @property
    def severity(self) -> tuple[int, float]:
        """Orders trials from the best to the worst."""
        if self.failure:
            return (-1 if self.failure.kind == "unavailable" else len(LEVELS)), 0.0
        return LEVELS.index(self.judgement.level), self.judgement.ratio


@dataclass(frozen=True)
class Run:
    """One backend on all samples, with the trial of its worst."""

    backend: Backend
    trial: Trial
    # For each sample in turn.
    ratios: Sequence[float] = ()
    errors: Sequence[float] = ()
    # What rounded the outputs, where a cross-check found that to be something else than the backend's numerics.
    rounded_by: str | None = None

    @property
    def state(self) -> State:
        """How it compares with the reference."""
        if (failure := self.trial.failure) is None:
            return self.trial.judgement.level
        if self.backend.kind == "torch-other":  # there it is the export that fails, on an input that PyTorch takes
            return "outside"
        return "skipped" if failure.kind == "unavailable" else "failed"

    @property
    def broken(self) -> bool:
        """Whether it is wrong or failed, and that counts."""
        return self.state in ("outside", "failed") and not self.backend.advisory

    @property
    def is_right(self) -> bool:
        """Whether it gave outputs, and they are inside the band."""
        return self.state in ("match", "rounding", "tie")

    def as_advice(self, advisory: bool = True) -> Run:
        """The same run, set aside from the verdict or counted in it."""
        return replace(self, backend=replace(self.backend, advisory=advisory))


@dataclass(frozen=True)
class Chain:
    """The runs in the order of the way from PyTorch to the user's deployment."""

    runs: tuple[Run, ...]
    samples: tuple[str, ...]
    task: str | None
    # The tensors of as many samples as the store's budget allows.
    stored: Mapping[int, Mapping[str, Tensors]] = field(default_factory=dict)
    notes: tuple[Note, ...] = ()

    def find(self, backend: str) -> Run | None:
        """The run of the backend with that id."""
        return next((run for run in self.runs if run.backend.id == backend), None)

    def of_kind(self, *kinds: BackendKind) -> list[Run]:
        """In the chain's order."""
        return [run for run in self.runs if run.backend.kind in kinds]

    def strict_of(self, build: Build) -> Run | None:
        """That installation's run in plain FP32, if one was made."""
        return self.find(build.id_of("strict"))

    @property
    def broken(self) -> list[Run]:
        """The first of them decides the verdict."""
        return [run for run in self.runs if run.broken]

    @property
    def decisive(self) -> Run | None:
        """The run that the verdict rests on: the first broken one, else the last that was compared."""
        compared = [run for run in self.runs if run.trial.judgement.comparisons and not run.backend.advisory]
        return next(iter(self.broken + compared[-1:]), None)

    @functools.cached_property
    def links(self) -> dict[str, Link]:
        """The runs as a result holds them, by backend."""
        return {run.backend.id: self._link(run) for run in self.runs}

    def updated(self, run: Run) -> Chain:
        """With `run` in place of the earlier one of its backend."""
        return replace(self, runs=tuple(run if old.backend.id == run.backend.id else old for old in self.runs))

    def inserted(self, run: Run, after: Run) -> Chain:
        """With a further run."""
        place = [old.backend.id for old in self.runs].index(after.backend.id) + 1
        return replace(self, runs=(*self.runs[:place], run, *self.runs[place:]))

    def noted(self, text: str, quote: str = "") -> Chain:
        """With a further note."""
        return replace(self, notes=(*self.notes, Note(text, quote)))

    def _link(self, run: Run) -> Link:
        backend, trial = run.backend, run.trial
        return Link(
            backend.id,
            backend.stage,
            run.state,
            trial.failure.message if trial.failure else None,
            backend.advisory,
            trial.sample,
            trial.judgement.comparisons,
            self._effects(trial, backend.stage) if trial.outputs else [],
            list(run.ratios),
            list(run.errors),
        )

    def _effects(self, trial: Trial, stage: Stage) -> list[Effect]:
        expected, allowed = trial.band.expected, trial.siblings.get("allowed", {})
        tasks, names = tasks_of(expected, self.task), [item.output for item in trial.judgement.comparisons]
        # Of a source and its deployed graph, which is the reference, the source is the one that is right.
        got, right = (expected, expected | trial.outputs) if stage == "conversion" else (trial.outputs, expected)
        return [tasks[name].effect(name, got, right, allowed) for name in names]


def run_chain(subject: Subject, backends: Sequence[Backend]) -> Chain:
    """Keeps each backend's worst trial, and of the other samples only what the store's budget allows."""
    _check_task_and_target(subject)
    worst: dict[str, Trial] = {}
    judgements: dict[str, list[Judgement]] = {backend.id: [] for backend in backends}
    stored, stored_bytes, notes = {}, 0, []
    for index, feeds in enumerate(subject.samples):
        if index and index % 10 == 0:
            say(f"sample {index + 1} of {len(subject.samples)}")
        shipped = subject.band(feeds, subject.shipped)
        siblings = {"input": feeds, "reference": shipped.expected}
        for backend in [item for item in backends if item.id not in worst or not worst[item.id].failure]:
            trial, remarks = attempt(backend, index, feeds, subject.band(feeds, backend.numerics), siblings)
            notes += remarks
            if not trial.failure:
                siblings[backend.id] = trial.outputs
                judgements[backend.id].append(trial.judgement)
            # A backend that stops answering halfway has not been seen to be right.
            was_cut_off = trial.failure is not None and backend.id in worst and worst[backend.id].judgement.inside
            if backend.id not in worst or was_cut_off or trial.severity > worst[backend.id].severity:
                worst[backend.id] = trial
        siblings["allowed"] = shipped.allowed()
        stored_bytes += sum(map(total_bytes, siblings.values()))
        if stored_bytes <= limits.STORED_SAMPLE_BYTES:
            stored[index] = siblings
    runs = tuple(_run(backend, worst[backend.id], judgements[backend.id]) for backend in backends)
    return Chain(runs, tuple(subject.samples.labels), subject.case.task, stored, tuple(notes))


def attempt(
    backend: Backend, sample: int, feeds: Tensors, band: Band, siblings: Mapping[str, Tensors]
) -> tuple[Trial, list[Note]]:
    """Runs and judges one backend on one sample."""
    try:
        recorded = backend.compute(sample, feeds, band)
    except EngineFailure as failure:
        return Trial(sample, feeds, band, failure=failure, siblings=siblings), []
    if backend.judge:
        judgement = backend.judge(feeds, band, recorded.outputs)
    else:
        judgement = band.judge(recorded.outputs, recorded.slack)
    trial = Trial(sample, feeds, band, recorded.outputs, recorded.slack, judgement, siblings=siblings)
    return trial, [Note(text) for text in recorded.notes]


def computing(run: Callable[[Tensors], Tensors]) -> Compute:
    """For a backend that needs no more than the feeds."""
    return lambda index, feeds, band: Recorded(run(feeds))


def failing(failure: EngineFailure) -> Compute:
    """For a backend that is known to give nothing."""

    def compute(index: int, feeds: Tensors, band: Band) -> Recorded:
        raise failure

    return compute


def _run(backend: Backend, trial: Trial, judgements: list[Judgement]) -> Run:
    return Run(backend, trial, [item.ratio for item in judgements], [item.error for item in judgements])


def _check_task_and_target(subject: Subject) -> None:
    case, expected = subject.case, subject.band(subject.samples.first, subject.shipped).expected
    check_task(case.task, expected)
    if case.target:
        measured_outputs(case.target, expected, case.task)
