"""Runs targets and judges their outputs. Every check of a whole model goes through here."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from trtlab.base.tensors import Tensors
from trtlab.feed.observed import Recorded
from trtlab.numerics.band import Band, Judgement
from trtlab.result import LEVELS, Note, Stage
from trtlab.subject.dataset import Dataset
from trtlab.subject.reference import Reference
from trtlab.targets.runner import EngineFailure
from trtlab.targets.target import Target
from trtlab.tasks.boxes import Boxes
from trtlab.tasks.harm import harm_of
from trtlab.tasks.reading import Reading


@dataclass(frozen=True)
class Trial:
    """One target on one sample."""

    sample: int
    feeds: Tensors
    band: Band
    outputs: Tensors = field(default_factory=dict)
    # What printing the outputs may have lost.
    slack: Tensors = field(default_factory=dict)
    judgement: Judgement = field(default_factory=lambda: Judgement([]))
    failure: EngineFailure | None = None
    notes: Sequence[Note] = ()
    # Whether the difference changes the user's answer.
    is_harmed: bool = False
    # The sample's input, and its outputs in the reference and in every target, by id.
    tensors: Mapping[str, Tensors] = field(default_factory=dict)

    @property
    def is_right(self) -> bool:
        """Whether it gave outputs, and they are inside the band."""
        return self.failure is None and self.judgement.inside

    @property
    def severity(self) -> tuple[int, bool, int, float]:
        """A key that sorts trials from the best to the worst."""
        if self.failure:
            return (-1 if self.failure.kind == "unavailable" else 2), False, 0, 0.0
        judgement = self.judgement
        return int(not judgement.inside), self.is_harmed, LEVELS.index(judgement.level), judgement.ratio


def run_trial(
    target: Target,
    reference: Reference,
    feeds: Tensors,
    sample: int = 0,
    reading: Reading | None = None,
    band: Band | None = None,
) -> Trial:
    """Runs a target on one input, and holds its outputs against its band.

    With a `reading`, boxes that are outside the band are judged again in the reference's order.
    Give the target's `band` if it is at hand, to save making it again.
    """
    band = band or target.band(reference, feeds)
    try:
        recorded = target.read(sample, feeds, band)
    except EngineFailure as failure:
        return Trial(sample, feeds, band, failure=failure)
    if recorded.comparisons is not None:
        judgement = Judgement(recorded.comparisons)
        return Trial(sample, feeds, band, recorded.outputs, judgement=judgement, notes=[*map(Note, recorded.notes)])
    judgement = band.judge(recorded.outputs, recorded.slack)
    notes = list(recorded.notes)
    if not judgement.inside and reading and (ordered := _in_order(recorded, band.expected, reading)):
        second = band.judge(ordered.outputs, ordered.slack)
        # Only the user can say that a list's order means nothing.
        if reading.task == Boxes.name and (second.inside or second.ratio < judgement.ratio):
            recorded = ordered
            judgement = second
            notes.append("Boxes were paired whatever their order, and rows past their count were left out.")
        elif second.inside:
            notes.append("Only the boxes' order or padding differs. If that does not matter, add --task boxes.")
    return Trial(sample, feeds, band, recorded.outputs, recorded.slack, judgement, notes=[*map(Note, notes)])


def run_trials(
    targets: Sequence[Target], reference: Reference, samples: Iterable[Tensors], reading: Reading | None = None
) -> Iterator[tuple[Tensors, dict[Target, Trial]]]:
    """Yields each sample with every target's trial on it. A target that has failed is not run again."""
    running = list(targets)
    for index, feeds in enumerate(samples):
        running = [target for target in running if target.sample_count is None or index < target.sample_count]
        trials = {target: run_trial(target, reference, feeds, index, reading) for target in running}
        running = [target for target in running if not trials[target].failure]
        yield feeds, trials


def is_right_on(target: Target, reference: Reference, samples: Iterable[Tensors]) -> bool:
    """Returns whether the target is inside its band on every sample. Raises EngineFailure if it gives no output."""
    for _, trials in run_trials([target], reference, samples):
        trial = trials[target]
        if trial.failure:
            raise trial.failure
        if not trial.is_right:
            return False
    return True


def harm_in(trial: Trial, stage: Stage, dataset: Dataset) -> str | None:
    """Returns how the trial's difference changes the user's answer, or None if it does not."""
    is_exact = trial.judgement.level == "match" and not (trial.slack or dataset.sample_goal)
    if trial.failure or is_exact:
        return None
    got = trial.outputs
    right = trial.band.expected
    if stage == "conversion":  # the reference is then the converted graph, and it is the source that is right
        got, right = right, right | got
    return harm_of(got, right, dataset.reading, dataset.sample_goal)


def _in_order(recorded: Recorded, expected: Tensors, reading: Reading) -> Recorded | None:
    """Returns a list of boxes in the reference's order, or None if the outputs are no such list."""
    task = next(iter(Boxes.find(expected, reading.task == Boxes.name, reading)), None)
    places = task.in_order(recorded.outputs, expected) if task else None
    if task is None or places is None:
        return None

    def sort(tensors: Tensors) -> Tensors:
        return {name: array.take(places[name]) if name in places else array for name, array in tensors.items()}

    return Recorded(task.without_padding(sort(recorded.outputs), expected), sort(recorded.slack))
