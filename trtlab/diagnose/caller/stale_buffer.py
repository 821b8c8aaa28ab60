"""A buffer that still holds another sample, or the result of one: whole, or in some rows of the batch."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from trtlab import thresholds
from trtlab.base.tensors import Tensors, cast, is_float
from trtlab.check.trial import Trial, run_trial
from trtlab.diagnose.caller import rerun
from trtlab.diagnose.evidence import Diagnosis, Evidence
from trtlab.numerics import chance, replay
from trtlab.numerics.measure import deviation
from trtlab.result import Cause, Finding
from trtlab.subject.reference import Reference

WAIT = {"Python": "stream.synchronize()  # after the copy, before reading", "C++": "cudaStreamSynchronize(stream);"}
COPY = {"Python": "return host_output.copy()", "C++": "return std::vector<float>(host, host + count);"}
_ALL_ROWS = {
    "Python": "cuda.memcpy_htod(device, batch)  # every row, in and out; or read only the rows that were filled",
    "C++": "cudaMemcpy(device, host, batch * rowBytes, kind);",
}
_NEIGHBOURS = (-1, -2, 1)


def explain(evidence: Evidence) -> Diagnosis:
    """Holds the output against the results of the neighbouring, first and last samples."""
    samples = evidence.samples
    trial = evidence.trial
    near = dict.fromkeys([*(trial.sample + step for step in _NEIGHBOURS), 0, samples.given - 1])
    others = {index: samples[index] for index in near if 0 <= index < samples.given and index != trial.sample}
    index = result_of_which(trial, others, evidence.reference)
    if index is None:
        earlier = {index: feeds for index, feeds in others.items() if index < trial.sample}
        return _stale_rows(evidence, earlier, len(others) + 1)
    if _changed_places(evidence, index, others[index]):
        summary = (
            f"Your outputs for samples {index} and {trial.sample} have changed places, which no stale buffer "
            "does. Check that the inputs and the outputs are listed in the same order."
        )
        return Diagnosis(Finding("caller", Cause("unknown", "suspected", summary)))
    words = f"output for sample {trial.sample} is the result of sample {index}"
    if index > trial.sample:  # only a buffer that is still shared can hold the result of a later call
        return _found(evidence, words, "shared", COPY, len(others))
    return _found(evidence, words, "stale", WAIT, len(others))


def result_of_which(trial: Trial, others: Mapping[int, Tensors], reference: Reference) -> int | None:
    """Returns the number of the other input whose result the trial's wrong outputs are, or None."""
    numerics = trial.band.numerics
    for index, feeds in others.items():
        band = reference.band_of(reference.facts(numerics), feeds, numerics)
        if replay.recreates(band, trial.outputs, trial.band.expected, trial.slack):
            return index
    return None


def _changed_places(evidence: Evidence, index: int, feeds: Tensors) -> bool:
    """Returns whether the other sample's output is this one's result too. With two samples, that may be a lag."""
    if evidence.samples.given < 3:
        return False
    other = run_trial(evidence.target, evidence.reference, feeds, index)
    return replay.recreates(evidence.trial.band, other.outputs, other.band.expected, other.slack)


def _stale_rows(evidence: Evidence, earlier: dict[int, Tensors], tries: int) -> Diagnosis:
    """Replays a batch in which some rows are this sample's, and the others are left from earlier ones."""
    trial = evidence.trial
    sources = _sources_of_rows(evidence, earlier)
    stale = [row for row, index in enumerate(sources) if index != trial.sample]
    if not 0 < len(stale) < len(sources):
        return Diagnosis()
    batches = {**earlier, trial.sample: trial.feeds}
    mixed = dict(trial.feeds)
    for name, array in trial.feeds.items():
        if array.shape[:1] == (len(sources),):
            mixed[name] = np.stack([batches[index][name][row] for row, index in enumerate(sources)])
    if not rerun.gives(evidence, mixed, trial.outputs, trial.slack):
        return Diagnosis()
    words = (
        f"output for sample {trial.sample} has {len(stale)} of its {len(sources)} batch rows left from earlier "
        f"ones, such as row {stale[0]} from sample {sources[stale[0]]}"
    )
    return _found(evidence, words, "stale", _ALL_ROWS, tries)


def suspect_rows(evidence: Evidence) -> Diagnosis | None:
    """Returns a suspected cause if a batch's first rows are right and the rest look like another input's result.

    It is for a single sample, where there is no earlier one to prove it by.
    """
    trial = evidence.trial
    allowed = trial.band.allowed()
    batches = {array.shape[:1] for array in trial.feeds.values()}
    # For each wrong output: how many of its first rows are right, and how many it has.
    fresh = set()
    for name in [item.output for item in trial.judgement.comparisons if item.level == "outside"]:
        values = trial.outputs[name]
        right = trial.band.expected[name]
        if values.shape != right.shape or values.ndim < 2 or values.shape[:1] not in batches or not is_float(values):
            return None
        outside = deviation(values, right) > allowed[name] + trial.slack.get(name, 0)
        shares = outside.reshape(len(values), -1).mean(1)
        count = int((shares > 0).argmax())
        wanted = cast(right[count:], np.float64)
        got = cast(values[count:], np.float64)
        if not np.isfinite([wanted, got]).all():
            return None
        is_alike = wanted.size >= thresholds.STALE_VALUES and wanted.std() / 2 < got.std() < wanted.std() * 2
        if not (count and shares[count:].min() > thresholds.STALE_SHARE and is_alike):
            return None
        fresh.add((count, len(values)))
    if len(fresh) != 1:
        return None
    summary = (
        "Only the first {} of {} batch rows are right. The others look like the results of another input, as rows that "
        "are left from an earlier frame do. To prove it, give the earlier batches too, with their outputs."
    ).format(*fresh.pop())
    return Diagnosis(Finding("caller", Cause("stale-buffer", "suspected", summary, _ALL_ROWS)))


def _sources_of_rows(evidence: Evidence, earlier: dict[int, Tensors]) -> list[int]:
    """Returns for each row of the batch the sample whose result it is most like, or nothing if there is no batch."""
    trial = evidence.trial
    counts = {array.shape[:1] for array in trial.outputs.values()}
    if len(counts) != 1 or counts <= {(), (1,)} or not any(a.shape[:1] in counts for a in trial.feeds.values()):
        return []
    results = {trial.sample: trial.band.expected}
    for index, feeds in earlier.items():
        has_same_shapes = all(array.shape == trial.feeds[name].shape for name, array in feeds.items())
        outputs = rerun.plain(evidence, feeds) if has_same_shapes else None
        if outputs:
            results[index] = outputs
    if len(results) == 1:
        return []

    def row_of(outputs: Tensors, row: int) -> Tensors:
        return {name: np.atleast_1d(outputs[name])[row : row + 1] for name in trial.outputs}

    return [
        min(results, key=lambda index: replay.distance(row_of(trial.outputs, row), row_of(results[index], row)))
        for row in range(counts.pop()[0])
    ]


def _found(evidence: Evidence, words: str, kind: str, correction: dict[str, str], tries: int) -> Diagnosis:
    trial = evidence.trial
    lucky = chance.could_be_chance(trial.band, trial.outputs, tries, trial.slack)
    summary = f"The {words}, as from a {kind} buffer."
    cause = Cause("stale-buffer", "suspected" if lucky else "reproduced", summary, correction)
    return Diagnosis(Finding(None if lucky else "caller", cause), [f"Within the band, your {words}."])
