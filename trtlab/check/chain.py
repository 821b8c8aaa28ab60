"""The chain: every target's run on all samples, in the order of the way from PyTorch to the deployment."""

from __future__ import annotations

import functools
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from trtlab.base.progress import counted
from trtlab.base.tensors import Tensors, is_float
from trtlab.check.dataset_survey import Survey, SurveyScores
from trtlab.check.trial import Trial, harm_in, run_trials
from trtlab.errors import InputError
from trtlab.result import ENGINE_STAGES, SOURCE_STAGES, Effect, Link, Note, Stage, State
from trtlab.subject.dataset import Dataset
from trtlab.subject.reference import Reference
from trtlab.targets.build import Build
from trtlab.targets.target import Capability, Target
from trtlab.tasks.choose import tasks_of
from trtlab.tasks.reading import PROCESSED, Reading


@dataclass(frozen=True)
class Run:
    """One target on all samples, with the trial of its worst or, for a program's calls, of the first wrong one."""

    target: Target
    trial: Trial
    # The target's own, unless a cross-check has changed them.
    stage: Stage
    advisory: bool
    # For each sample in turn.
    ratios: Sequence[float] = ()
    errors: Sequence[float] = ()
    # For how many samples the difference changes the user's answer, and a sentence on that if they are too many.
    harmed: int = 0
    harm: str | None = None
    # Whether the outputs were saved with so few digits that harm cannot be ruled out.
    is_too_coarse: bool = False
    # What rounded the outputs, where a cross-check found that to be something else than the target's numerics.
    rounded_by: str | None = None

    @classmethod
    def of(cls, target: Target, trial: Trial) -> Run:
        """Returns the run of a single trial, before any cross-check."""
        return cls(target, trial, target.stage, target.advisory)

    @property
    def state(self) -> State:
        """How it compares with the reference."""
        failure = self.trial.failure
        if failure is None:
            return self.trial.judgement.level
        if failure.kind == "unavailable":
            return "skipped"
        # A source's trial fails only if the graph does, on an input that the source takes.
        return "outside" if self.stage in SOURCE_STAGES else "failed"

    @property
    def broken(self) -> bool:
        """Whether it is wrong or failed, and that counts."""
        is_wrong = self.state in ("outside", "failed") or self.harm is not None
        return is_wrong and not self.advisory

    @property
    def is_right(self) -> bool:
        """Whether it gave outputs, and they are inside the band."""
        return self.trial.is_right

    @property
    def is_users(self) -> bool:
        """Whether the outputs come from the user's own engine, and not from one that was built here."""
        return self.stage in ("engine-file", "caller")


@dataclass(frozen=True)
class Chain:
    """The runs of a case, with what was learned on the way."""

    runs: tuple[Run, ...]
    # The samples' labels.
    samples: tuple[str, ...]
    reading: Reading
    # The tensors of the worst samples, as many as the store's budget allows.
    stored: Mapping[int, Mapping[str, Tensors]] = field(default_factory=dict)
    notes: tuple[Note, ...] = ()
    survey: SurveyScores = field(default_factory=SurveyScores)
    # The outputs for which the reference gives no number at all, on some sample.
    undefined: Collection[str] = ()

    def find(self, id: str) -> Run | None:
        """Returns the run of the target with that id."""
        return next((run for run in self.runs if run.target.id == id), None)

    def at(self, *stages: Stage) -> list[Run]:
        """Returns the runs of those stages, without the repeats in plain FP32."""
        return [run for run in self.runs if run.stage in stages and not run.target.is_plain_fp32]

    @property
    def engines(self) -> list[Run]:
        """The runs that give an engine's outputs: fresh engines, and the user's own."""
        return self.at(*ENGINE_STAGES)

    def plain_fp32_of(self, build: Build | None) -> Run | None:
        """Returns the run of that build in plain FP32, if one was made."""
        return next((run for run in self.runs if run.target.is_plain_fp32 and run.target.build is build), None)

    @property
    def broken(self) -> list[Run]:
        """The runs that are wrong or failed. The first of them decides the verdict."""
        return [run for run in self.runs if run.broken]

    @property
    def decisive(self) -> Run | None:
        """The run that the verdict rests on: the first broken one, else the last that was compared."""
        compared = [run for run in self.runs if run.trial.judgement.comparisons and not run.advisory]
        return next(iter(self.broken + compared[-1:]), None)

    @functools.cached_property
    def links(self) -> dict[str, Link]:
        """The runs as a result holds them, by their targets' ids."""
        return {run.target.id: self._link(run) for run in self.runs}

    def updated(self, run: Run) -> Chain:
        """Returns the chain with `run` in place of the earlier run of its target."""
        return replace(self, runs=tuple(run if old.target is run.target else old for old in self.runs))

    def inserted(self, run: Run, after: Run) -> Chain:
        """Returns the chain with a further run."""
        place = [old.target for old in self.runs].index(after.target) + 1
        return replace(self, runs=(*self.runs[:place], run, *self.runs[place:]))

    def noted(self, text: str, quote: str = "") -> Chain:
        """Returns the chain with a further note."""
        return replace(self, notes=(*self.notes, Note(text, quote)))

    def _link(self, run: Run) -> Link:
        trial = run.trial
        return Link(
            run.target.id,
            run.stage,
            run.state,
            note=trial.failure.message if trial.failure else None,
            advisory=run.advisory,
            sample=trial.sample,
            comparisons=trial.judgement.comparisons,
            effects=self._effects(trial, run.stage) if trial.outputs else [],
            ratios=list(run.ratios),
            errors=list(run.errors),
            overall=self.survey.sentences.get(run.target.id),
            harm=run.harm,
        )

    def _effects(self, trial: Trial, stage: Stage) -> list[Effect]:
        """Returns what the trial's difference does to the task, for each output."""
        right = _processed(self.reading, trial.band.expected)
        got = _processed(self.reading, trial.outputs)
        tasks = tasks_of(right, self.reading)
        # What the user's function makes of the outputs speaks for all of them.
        made = next((name for name in tasks if name.startswith(PROCESSED) and name in got), None)
        if stage in SOURCE_STAGES:  # the reference was made from this run's model, which is the right side
            got, right = right, right | got
        effects = []
        for comparison in trial.judgement.comparisons:
            name = made or comparison.output
            effect = tasks[name].effect(name, got, right, trial.tensors.get("allowed", {}))
            effects.append(replace(effect, output=comparison.output))
        return effects


def run_chain(targets: Sequence[Target], reference: Reference, dataset: Dataset) -> Chain:
    """Runs every target on every sample. Keeps each target's worst trial, and the worst samples' tensors."""
    samples = dataset.samples
    reading = dataset.reading
    survey = Survey(dataset, [target.id for target in targets if target.stage in SOURCE_STAGES])
    worst: dict[Target, Trial] = {}
    ratios: dict[Target, list[float]] = defaultdict(list)
    errors: dict[Target, list[float]] = defaultdict(list)
    harmed: Counter[Target] = Counter()
    undefined: set[str] = set()
    notes: dict[Note, None] = {}

    inputs = counted(samples, "samples", len(samples))
    for index, (feeds, trials) in enumerate(run_trials(targets, reference, inputs, reading)):
        band = reference.band(feeds, reference.shipped)
        tensors = {"input": feeds, "reference": reading.processed(band.expected)}
        undefined.update(name for name, array in band.expected.items() if _is_undefined(array))
        answered = [target for target, trial in trials.items() if not trial.failure]
        for target in answered:
            tensors[target.id] = _processed(reading, trials[target].outputs)
            ratios[target].append(trials[target].judgement.ratio)
            errors[target].append(trials[target].judgement.error)
        tensors["allowed"] = band.allowed()
        for target, trial in trials.items():
            notes |= dict.fromkeys(trial.notes)
            if target.stage in ("conversion", *ENGINE_STAGES) and (trial.is_right or target.counts_only_harm):
                trial = replace(trial, is_harmed=harm_in(trial, target.stage, dataset) is not None)
                harmed[target] += trial.is_harmed
            if target not in worst or _is_worse(trial, worst[target], target):
                worst[target] = replace(trial, tensors=tensors)
        ratio = max((ratios[target][-1] for target in answered if not target.advisory), default=0.0)
        survey.add(index, tensors, [target.id for target in answered], ratio)

    runs = tuple(
        replace(Run.of(target, worst[target]), ratios=ratios[target], errors=errors[target], harmed=harmed[target])
        for target in targets
    )
    scores = survey.scores()
    all_notes = (*notes, *map(Note, samples.notes), *scores.notes)
    return Chain(runs, tuple(samples.labels), reading, survey.stored, all_notes, scores, undefined)


def _is_worse(trial: Trial, earlier: Trial, target: Target) -> bool:
    if target.can(Capability.SHOW_CALLS) and not earlier.is_right:  # the calls after a wrong one may only follow it
        return False
    if target.counts_only_harm and trial.is_harmed != earlier.is_harmed:
        return trial.is_harmed
    # A target that stops answering halfway has not been seen to be right.
    was_cut_off = trial.failure is not None and earlier.is_right
    return was_cut_off or trial.severity > earlier.severity


def _is_undefined(array: np.ndarray) -> bool:
    return is_float(array) and not np.isfinite(array).any() and bool(np.isnan(array).any())


def _processed(reading: Reading, outputs: Tensors) -> Tensors:
    """Applies the user's postprocessing. Wrong outputs may break it, which must not cost the verdict."""
    try:
        return reading.processed(outputs)
    except InputError:
        return outputs
