"""A copy that had not finished: a buffer holds this sample up to some place, and the one before from there on."""

from __future__ import annotations

import functools
import math

import numpy as np

from trtlab.base.tensors import Tensors, cast, finite
from trtlab.diagnose.caller import rerun
from trtlab.diagnose.caller.stale_buffer import WAIT
from trtlab.diagnose.evidence import Diagnosis, Evidence
from trtlab.numerics import chance
from trtlab.numerics.measure import deviation
from trtlab.result import Cause, Finding

# The search tries this many places at first, and then a few on each side of the best, at ever smaller steps.
_FIRST_PLACES = 12
_SHRINK = 3
# It goes on only if one of the first places leaves less than this share of the squared error.
_PROMISING = 0.5
_BEFORE_RUNNING = {
    "Python": "cuda.memcpy_htod_async(device, host, stream)  # on the engine's stream; synchronise before reusing host",
    "C++": "cudaMemcpyAsync(device, host, bytes, kind, stream);  // on the engine's stream, before enqueueV3",
}


def explain(evidence: Evidence) -> Diagnosis:
    """Tries a tear in the outputs, and then in the largest input that differs from the sample before."""
    trial = evidence.trial
    if not trial.sample or not _have_same_shapes(trial.outputs, trial.band.expected):
        return Diagnosis()
    earlier = evidence.samples[trial.sample - 1]
    if not _have_same_shapes(trial.feeds, earlier):
        return Diagnosis()
    return _torn_outputs(evidence, earlier) or _torn_input(evidence, earlier) or Diagnosis()


def _have_same_shapes(tensors: Tensors, others: Tensors) -> bool:
    return all(name in others and others[name].shape == array.shape for name, array in tensors.items())


def _torn_outputs(evidence: Evidence, earlier: Tensors) -> Diagnosis | None:
    trial = evidence.trial
    before = evidence.reference.band(earlier, trial.band.numerics)
    if not _have_same_shapes(trial.outputs, before.expected):
        return None
    fresh = dict(trial.outputs)
    stale = dict(before.expected)
    count = 0
    for name, values in trial.outputs.items():
        gains = finite(deviation(values, before.expected[name]) - deviation(values, trial.band.expected[name]))
        place = int(np.argmax(np.append(0, np.cumsum(np.sign(gains)))))
        count += values.size - place
        fresh[name] = _joined(values, trial.band.expected[name], place)
        stale[name] = _joined(before.expected[name], values, place)
    if not (count and trial.band.judge(fresh, trial.slack).inside and before.judge(stale, trial.slack).inside):
        return None
    share = count / sum(values.size for values in trial.outputs.values())
    words = f"the last {share:.0%} of the output for sample {trial.sample} is left from sample {trial.sample - 1}"
    return _found(evidence, words, WAIT, 1, None)


def _torn_input(evidence: Evidence, earlier: Tensors) -> Diagnosis | None:
    trial = evidence.trial
    changed = [name for name, array in trial.feeds.items() if not np.array_equal(array, earlier[name])]
    if not changed:
        return None
    name = max(changed, key=lambda name: trial.feeds[name].size)
    size = trial.feeds[name].size

    def torn_at(place: int) -> Tensors:
        return trial.feeds | {name: _joined(trial.feeds[name], earlier[name], place)}

    @functools.cache
    def error_at(place: int) -> float:
        outputs = rerun.plain(evidence, torn_at(place))
        if outputs is None or not _have_same_shapes(trial.outputs, outputs):
            return math.inf
        return sum(_relative_square(values, outputs[key]) for key, values in trial.outputs.items())

    step = math.ceil(size / _FIRST_PLACES)
    best = min(range(0, size, step), key=error_at)
    if not error_at(best) < _PROMISING * error_at(size):
        return None
    while step > 1:
        step = math.ceil(step / _SHRINK)
        places = np.clip(best + step * np.arange(-_SHRINK, _SHRINK + 1), 0, size)
        best = min(places.tolist(), key=error_at)
    feeds = torn_at(best)
    if not rerun.gives(evidence, feeds, trial.outputs, trial.slack):
        return None
    which = "the input" if len(feeds) == 1 else f"input {list(feeds).index(name) + 1}"
    part = f"the last {1 - best / size:.0%}" if best else "all"
    words = f"for sample {trial.sample}, {part} of {which} was still that of sample {trial.sample - 1}"
    return _found(evidence, words, _BEFORE_RUNNING, error_at.cache_info().currsize, feeds)


def _joined(first: np.ndarray, second: np.ndarray, place: int) -> np.ndarray:
    """Returns `first` up to that place in memory, and `second` from there on."""
    return np.concatenate([first.reshape(-1)[:place], cast(second.reshape(-1)[place:], first.dtype)]).reshape(
        first.shape
    )


def _relative_square(values: np.ndarray, other: np.ndarray) -> float:
    size = np.sum(finite(cast(values, np.float64)) ** 2)
    return float(np.sum(np.square(deviation(values, other), dtype=np.float64)) / (size or 1))


def _found(evidence: Evidence, words: str, correction: dict[str, str], tries: int, seen: Tensors | None) -> Diagnosis:
    trial = evidence.trial
    is_lucky = chance.could_be_chance(trial.band, trial.outputs, tries, trial.slack)
    summary = f"A copy had not finished, or copied too few bytes: {words}."
    cause = Cause("stale-buffer", "suspected" if is_lucky else "reproduced", summary, correction)
    experiments = [f"Replayed on the reference, this gives your output within the band: {words}."]
    return Diagnosis(
        Finding(None if is_lucky else "caller", cause), experiments, tensors={"seen": seen} if seen else {}
    )
