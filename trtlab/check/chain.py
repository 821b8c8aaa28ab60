"""The chain of runs: every backend on every sample, each held against the reference."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from trtlab.base.numerics import Numerics
from trtlab.base.progress import counted
from trtlab.base.tensors import Tensors
from trtlab.check.builds import Build
from trtlab.check.subject import Subject
from trtlab.check.survey import Findings, Survey
from trtlab.errors import InputError
from trtlab.feed.observed import Recorded
from trtlab.numerics.band import Band, Judgement
from trtlab.result import LEVELS, BackendKind, Effect, EngineSummary, Link, Note, Stage, State
from trtlab.targets.runner import EngineFailure
from trtlab.tasks.boxes import Boxes
from trtlab.tasks.choose import tasks_of
from trtlab.tasks.reading import PROCESSED, Reading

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
    # The tensors of the worst samples, as many as the store's budget allows.
    stored: Mapping[int, Mapping[str, Tensors]] = field(default_factory=dict)
    notes: tuple[Note, ...] = ()
    reading: Reading | None = None
    findings: Findings = field(default_factory=Findings)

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
            self.findings.sentences.get(backend.id),
        )

    def _effects(self, trial: Trial, stage: Stage) -> list[Effect]:
        reading = self.reading or Reading(self.task)
        expected, outputs = _processed(reading, trial.band.expected), _processed(reading, trial.outputs)
        tasks, allowed = tasks_of(expected, reading), trial.siblings.get("allowed", {})
        # Of a source and its deployed graph, which is the reference, the source is the one that is right.
        got, right = (expected, expected | outputs) if stage == "conversion" else (outputs, expected)
        # What the user's function makes of the outputs speaks for all of them.
        made = next((name for name in tasks if name.startswith(PROCESSED) and name in outputs), None)
        names = [item.output for item in trial.judgement.comparisons]
        return [replace(tasks[made or n].effect(made or n, got, right, allowed), output=n) for n in names]


def run_chain(subject: Subject, backends: Sequence[Backend]) -> Chain:
    """Keeps each backend's worst trial, and of the other samples only the worst that the store's budget allows."""
    samples, reading = subject.samples, subject.dataset.reading
    sources = [backend.id for backend in backends if backend.stage in ("export", "conversion")]
    survey, worst, notes = Survey(subject.dataset, samples.given, sources), dict[str, Trial](), dict[Note, None]()
    ratios, errors = defaultdict[str, list[float]](list), defaultdict[str, list[float]](list)
    for index, feeds in enumerate(counted(samples, "samples", len(samples))):
        shipped = subject.band(feeds, subject.shipped)
        siblings = {"input": feeds, "reference": reading.processed(shipped.expected)}
        answered = []
        for backend in [item for item in backends if item.id not in worst or not worst[item.id].failure]:
            trial, remarks = attempt(backend, index, feeds, subject.band(feeds, backend.numerics), siblings, reading)
            notes |= dict.fromkeys(remarks)
            if not trial.failure:
                answered.append(backend)
                siblings[backend.id] = _processed(reading, trial.outputs)
                ratios[backend.id].append(trial.judgement.ratio)
                errors[backend.id].append(trial.judgement.error)
            # A backend that stops answering halfway has not been seen to be right.
            was_cut_off = trial.failure is not None and backend.id in worst and worst[backend.id].judgement.inside
            if backend.id not in worst or was_cut_off or trial.severity > worst[backend.id].severity:
                worst[backend.id] = trial
        siblings["allowed"] = shipped.allowed()
        ratio = max((ratios[item.id][-1] for item in answered if not item.advisory), default=0.0)
        survey.add(index, siblings, [item.id for item in answered], ratio)
    runs = tuple(Run(item, worst[item.id], ratios[item.id], errors[item.id]) for item in backends)
    findings = survey.findings()
    remarked = (*notes, *map(Note, samples.notes), *findings.notes)
    return Chain(runs, tuple(samples.labels), reading.task, survey.stored, remarked, reading, findings)


def attempt(
    backend: Backend,
    sample: int,
    feeds: Tensors,
    band: Band,
    siblings: Mapping[str, Tensors],
    reading: Reading | None = None,
) -> tuple[Trial, list[Note]]:
    """Runs and judges one backend on one sample."""

    def judge(given: Recorded) -> Judgement:
        return backend.judge(feeds, band, given.outputs) if backend.judge else band.judge(given.outputs, given.slack)

    try:
        recorded = backend.compute(sample, feeds, band)
    except EngineFailure as failure:
        return Trial(sample, feeds, band, failure=failure, siblings=siblings), []
    judgement, notes = judge(recorded), list(recorded.notes)
    if not judgement.inside and reading and (ordered := _in_order(recorded, band.expected, reading)):
        second = judge(ordered)
        # Only the user can say that a list's order means nothing.
        if reading.task == Boxes.name and (second.inside or second.ratio < judgement.ratio):
            recorded, judgement = ordered, second
            notes.append("Boxes were paired whatever their order, and rows past their count were left out.")
        elif second.inside:
            notes.append("Only the boxes' order or padding differs. If that does not matter, add --task boxes.")
    trial = Trial(sample, feeds, band, recorded.outputs, recorded.slack, judgement, siblings=siblings)
    return trial, [Note(text) for text in notes]


def computing(run: Callable[[Tensors], Tensors]) -> Compute:
    """For a backend that needs no more than the feeds."""
    return lambda index, feeds, band: Recorded(run(feeds))


def failing(failure: EngineFailure) -> Compute:
    """For a backend that is known to give nothing."""

    def compute(index: int, feeds: Tensors, band: Band) -> Recorded:
        raise failure

    return compute


def _in_order(recorded: Recorded, expected: Tensors, reading: Reading) -> Recorded | None:
    """A list of boxes in the reference's order."""
    task = next(iter(Boxes.find(expected, reading.task == Boxes.name, reading)), None)
    if task is None or (places := task.in_order(recorded.outputs, expected)) is None:
        return None
    outputs, slack = (
        {name: array.take(places[name]) if name in places else array for name, array in tensors.items()}
        for tensors in (recorded.outputs, recorded.slack)
    )
    return Recorded(task.without_padding(outputs, expected), slack)


def _processed(reading: Reading, outputs: Tensors) -> Tensors:
    """Wrong outputs may break the user's function, which must not cost the verdict."""
    try:
        return reading.processed(outputs)
    except InputError:
        return outputs
