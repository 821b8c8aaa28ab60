"""The calling code is wrong: replays each known mistake, and accepts one only if it gives the wrong output."""

from __future__ import annotations

import hashlib
import itertools
from collections.abc import Callable, Iterator

import ml_dtypes
import numpy as np

from trtlab.base.progress import say
from trtlab.base.tensors import Tensors, cast, finite, is_half_array
from trtlab.compare import replay
from trtlab.compare.band import Band
from trtlab.diagnose.evidence import Diagnosis, Evidence
from trtlab.diagnose.mistake import Mistake, ObservedRun, stated_normalisation
from trtlab.diagnose.mistakes import (
    binding_order,
    channel_order,
    input_dtype,
    input_layout,
    input_scale,
    output_activation,
    output_dtype,
    output_layout,
    partial_input,
)
from trtlab.errors import InputError
from trtlab.result import Cause, Finding

# Misreadings of the output come first, since they need no run of the model; then the commonest slips of the input.
MISTAKES: tuple[Callable[[ObservedRun], Iterator[Mistake]], ...] = (
    output_layout.mistakes,
    output_dtype.mistakes,
    output_activation.mistakes,
    binding_order.mistakes,
    channel_order.mistakes,
    input_scale.mistakes,
    input_layout.mistakes,
    input_dtype.mistakes,
    partial_input.mistakes,
)
# Mistakes made together, in the order in which they happen.
Combination = tuple[Mistake, ...]


def explain(evidence: Evidence) -> Diagnosis:
    """Tries the misreadings of the output, and then the slips of the input, alone and combined."""
    subject, trial = evidence.subject, evidence.trial
    say("replaying mistakes of calling code")
    run = ObservedRun(subject.case, trial.feeds, trial.band.expected, trial.outputs)
    known = [item for mistakes in MISTAKES for item in mistakes(run)]
    readings = [(item, _undone(item, trial.outputs)) for item in known if item.undo]
    gap = replay.distance(trial.outputs, run.expected)

    def fits(band: Band, outputs: Tensors) -> bool:
        near = replay.distance(outputs, band.expected) <= replay.CLOSER * gap
        return near and band.judge(outputs, _slack(outputs, trial.slack)).inside

    for mistake, outputs in readings:
        if fits(trial.band, outputs):
            return _finding(evidence, (mistake,), None, len(readings))
    seen, tried = {_digest(trial.feeds)}, len(readings)
    for combination in _combinations([item for item in known if item.feed]):
        feeds = _fed(combination, trial.feeds)
        if (digest := _digest(feeds)) in seen:
            continue
        seen.add(digest)
        tried += 1
        band = subject.band(feeds, trial.band.numerics)
        try:
            if replay.recreates(band, trial.outputs, run.expected, trial.slack):
                return _finding(evidence, combination, feeds, tried)
            for mistake, outputs in readings if all(item.step for item in combination) else ():
                if mistake.step and replay.recreates(band, outputs, run.expected, _slack(outputs, trial.slack)):
                    return _finding(evidence, (*combination, mistake), feeds, tried)
        except InputError:  # the mistake makes an input that the model cannot run on
            continue
    return Diagnosis(experiments=[f"None of {tried} mistakes of calling code recreates your output."])


def _combinations(mistakes: list[Mistake]) -> Iterator[Combination]:
    """The simplest first: one mistake, then common ones in twos and threes."""
    yield from ((item,) for item in mistakes)
    steps = {
        step: [item for item in mistakes if item.step == step] for step in sorted({m.step for m in mistakes if m.step})
    }
    for first, second in itertools.combinations(steps.values(), 2):
        yield from itertools.product(first, second)
    # An image straight from OpenCV is BGR, 0 to 255 and HWC at once.
    yield from itertools.product(steps.get(1, [])[:2], steps.get(2, []), steps.get(3, [])[:1])


def _fed(combination: Combination, feeds: Tensors) -> Tensors:
    with np.errstate(all="ignore"):
        for mistake in combination:
            feeds = mistake.feed(feeds) if mistake.feed else feeds
    return feeds


def _undone(mistake: Mistake, observed: Tensors) -> Tensors:
    assert mistake.undo is not None
    return mistake.undo(observed)


def _slack(outputs: Tensors, printed: Tensors) -> Tensors:
    """Outputs found to be halves gain a slack of their own."""
    slack = replay.slack_anywhere(printed)
    for name, array in outputs.items():
        if is_half_array(array):
            step = finite(np.abs(cast(array, np.float32))) * float(ml_dtypes.finfo(array.dtype).eps)
            slack[name] = step + slack.get(name, 0)
    return slack


def _digest(feeds: Tensors) -> bytes:
    return hashlib.sha256(b"".join(array.tobytes() for array in feeds.values())).digest()


def _finding(evidence: Evidence, combination: Combination, feeds: Tensors | None, tries: int) -> Diagnosis:
    trial, words = evidence.trial, ", and ".join(item.words for item in combination)
    experiments = [f"Replayed on the reference, this gives your output within the band: {words}."]
    if replay.could_be_chance(trial.band, trial.outputs, tries):
        summary = (
            f"Your output has too few wrong values to single out a cause. Among other things, it results if {words}. "
            "Record a larger batch, or a tensor from before the last layer."
        )
        return Diagnosis(Finding(None, Cause(combination[0].id, "suspected", summary)), experiments)
    # Many mistakes give an output that is all NaN or all one value, so that singles out none.
    if all(len(np.unique(cast(array, np.float64))) == 1 < array.size for array in trial.outputs.values()):
        summary = f"Your output is one value throughout. Among other things, that happens if {words}."
        return Diagnosis(Finding(None, Cause(combination[0].id, "suspected", summary)), experiments)
    case, flags = evidence.subject.case, next((item.flags for item in combination if item.flags), None)
    if flags and evidence.subject.samples.from_images and not stated_normalisation(case):
        doubt = (
            "Your code normalises the image, and trtlab was not told to. If the model was trained so, run again "
            f"with {flags}. If not, take the normalisation out."
        )
        return Diagnosis(Finding(None, Cause("input-scale", "reproduced", doubt)), experiments, doubt=doubt)
    correction = {
        "Python": "\n".join(dict.fromkeys(item.python for item in combination)),
        "C++": "\n".join(dict.fromkeys(item.cpp for item in combination)),
    }
    summary = f"The engine is right and the calling code is wrong: {words}."
    finding = Finding("caller", Cause(combination[0].id, "reproduced", summary, correction))
    return Diagnosis(finding, experiments, tensors={} if feeds is None else {"seen": feeds})
