"""What the chain learns of the whole data set while it goes through the samples."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from trtlab import thresholds
from trtlab.base import limits
from trtlab.base.detections import Detections
from trtlab.base.tensors import Tensors, total_bytes
from trtlab.errors import InputError
from trtlab.result import DatasetScores, Note
from trtlab.subject.dataset import Dataset
from trtlab.tasks.tally import Score, Tally


@dataclass
class _Record:
    tally: Tally
    changes: Counter[str] = field(default_factory=Counter)
    by_sample: list[float] = field(default_factory=list)


@dataclass(frozen=True)
class SurveyScores:
    """The metric of each target that answered for every sample, and a sentence on each."""

    scores: DatasetScores | None = None
    sentences: Mapping[str, str] = field(default_factory=dict)
    notes: tuple[Note, ...] = ()


class Survey:
    """Keeps a few counts of each sample, and the tensors of the worst ones."""

    def __init__(self, dataset: Dataset, sources: Collection[str] = ()) -> None:
        """`sources` are the targets that the reference's graph was made from, so that it is they who are right."""
        self._dataset = dataset
        self._samples = dataset.samples.given
        self._sources = sources
        self._records: dict[str, _Record] = defaultdict(lambda: _Record(Tally(dataset.metric, dataset.labelled)))
        self._ranks: dict[int, tuple[float, ...]] = {}
        self._notes: dict[str, Note] = {}
        self.stored: dict[int, Mapping[str, Tensors]] = {}

    def add(self, index: int, tensors: dict[str, Tensors], backends: list[str], ratio: float) -> None:
        """Counts one sample. Its `tensors`, by target, gain its labels. `ratio` is their worst error ÷ band."""
        losses = self._count(index, tensors, backends) if self._dataset.is_wanted and index < self._samples else []
        self._ranks[index], self.stored[index] = (ratio > 1, max(losses, default=0.0), ratio, -index), tensors
        while len(self.stored) > limits.STORED_SAMPLES or self._stored_bytes() > limits.STORED_SAMPLE_BYTES:
            del self.stored[min(self.stored, key=self._ranks.__getitem__)]

    def scores(self) -> SurveyScores:
        """Returns the metric of each target, once all samples are added."""
        records = {key: item for key, item in self._records.items() if len(item.by_sample) == self._samples}
        if not records:
            return SurveyScores()
        metric, scores = self._dataset.metric, {key: item.tally.score() for key, item in records.items()}
        reference = scores["reference"]
        found = DatasetScores(
            metric.name,
            {key: score.value for key, score in scores.items()},
            metric.words,
            metric.is_share,
            reference.labelled,
            reference.images,
            {key: list(score.interval) for key, score in scores.items() if score.interval},
            {key: list(span) for key, score in scores.items() if (span := _loss_interval(score, reference))},
            {key: score.classes for key, score in scores.items()},
            {key: item.by_sample for key, item in records.items()},
        )
        sentences = {key: self._sentence(found, key, item.changes) for key, item in records.items()}
        if reference.labelled and max(found.values.values()) < thresholds.SUSPICIOUS_METRIC.get(metric.name, -np.inf):
            doubt = f"The reference's own {metric.words} is only {found.shown(reference.value)}."
            self._notes["reference"] = Note(f"{doubt} Check the labels' numbering and the preprocessing.")
        return SurveyScores(found, sentences, tuple(self._notes.values()))

    def _count(self, index: int, tensors: dict[str, Tensors], backends: list[str]) -> list[float]:
        dataset, expected = self._dataset, tensors["reference"]
        truth, values = dataset.truth(index, expected), []
        for backend in ["reference", *backends]:
            outputs, record = tensors[backend], self._records[backend]
            if not dataset.task.fits(outputs, expected):
                continue
            try:
                values.append(record.tally.add(dataset.pairs(index, outputs, truth)))
            except InputError as error:  # wrong outputs may break the user's metric, which must not cost the verdict
                if backend == "reference":
                    raise
                self._notes.setdefault(backend, Note("A run could not be measured.", str(error)))
                continue
            record.by_sample.append(round(values[-1], 6))
            sides = (expected | outputs, expected)[:: -1 if backend in self._sources else 1]
            record.changes.update(dataset.task.changes(*sides) if backend != "reference" else {})
        if dataset.labelled:
            tensors["labels"] = {f"{dataset.task.outputs[0]}:{row}": _as_array(item) for row, item in enumerate(truth)}
        return [abs(values[0] - value) for value in values]

    def _stored_bytes(self) -> int:
        return sum(total_bytes(group) for tensors in self.stored.values() for group in tensors.values())

    def _sentence(self, found: DatasetScores, backend: str, changes: Counter[str]) -> str:
        is_source = backend in self._sources
        before, after = (found.values[key] for key in ("reference", backend)[:: -1 if is_source else 1])
        if not found.labelled:
            other = "source" if is_source else "reference"
            measured = f"{found.words} against the {other} is {found.shown(found.values[backend])}"
        elif found.shown(before) == found.shown(after):
            measured = f"{found.words} stays at {found.shown(after)}"
        else:
            change = f"{'falls' if after < before else 'rises'} from {found.shown(before)} to {found.shown(after)}"
            measured = f"{found.words} {change}, {found.judgement(backend, is_source)}"
        if self._samples == 1:
            return f"On this input, {measured}."
        return f"Over the {self._samples:,} samples, {measured}; {self._dataset.task.describe(changes)}."


def _loss_interval(score: Score, reference: Score) -> tuple[float, float] | None:
    return (
        score.loss_from(reference)[1]
        if score is not reference and score.images >= thresholds.FEWEST_IMAGES_FOR_INTERVAL
        else None
    )


def _as_array(item: Any) -> np.ndarray:
    return np.column_stack([item.corners, item.labels]) if isinstance(item, Detections) else np.asarray(item)
