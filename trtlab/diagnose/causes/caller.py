"""The calling code is wrong: replays each known mistake, and accepts one only if it gives the wrong output."""

from __future__ import annotations

import hashlib
import itertools
from collections.abc import Iterator

import ml_dtypes
import numpy as np

from trtlab.compare.band import Band
from trtlab.diagnose import replay
from trtlab.diagnose.evidence import Evidence
from trtlab.diagnose.mistake import Mistake, Scene, stated_normalisation
from trtlab.discover import modules_of
from trtlab.errors import InputError
from trtlab.progress import say
from trtlab.result import Cause, Finding
from trtlab.tensors import Tensors, cast, finite, is_half_array

BACKENDS = ("observed",)
ORDER = 50
Story = tuple[Mistake, ...]


def explain(evidence: Evidence) -> Finding | None:
    subject, trial = evidence.subject, evidence.trial
    say("replaying mistakes of calling code")
    scene = Scene(subject.case, trial.feeds, trial.band.expected, trial.outputs)
    known = [item for module in modules_of("trtlab.diagnose.mistakes") for item in module.mistakes(scene)]
    readings = [(item, _undone(item, trial.outputs)) for item in known if item.undo]
    gap = replay.distance(trial.outputs, scene.expected)

    def fits(band: Band, outputs: Tensors) -> bool:
        near = replay.distance(outputs, band.expected) <= replay.CLOSER * gap
        return near and band.judge(outputs, trial.tf32, _slack(outputs, trial.slack)).inside

    for mistake, outputs in readings:
        if fits(trial.band, outputs):
            return _finding(evidence, (mistake,), None, len(readings))
    seen, tried = {_digest(trial.feeds)}, len(readings)
    for story in _stories([item for item in known if item.feed]):
        feeds = _fed(story, trial.feeds)
        if (digest := _digest(feeds)) in seen:
            continue
        seen.add(digest)
        tried += 1
        band = subject.band(feeds)
        try:
            if replay.recreates(band, trial.outputs, scene.expected, trial.tf32, trial.slack):
                return _finding(evidence, story, feeds, tried)
            for mistake, outputs in readings if all(item.step for item in story) else ():
                if mistake.step and replay.recreates(
                    band, outputs, scene.expected, trial.tf32, _slack(outputs, trial.slack)
                ):
                    return _finding(evidence, (*story, mistake), feeds, tried)
        except InputError:  # the mistake makes an input that the model cannot run on
            continue
    evidence.log(f"None of {tried} mistakes of calling code recreates your output.")
    return None


def _stories(mistakes: list[Mistake]) -> Iterator[Story]:
    """The simplest first: one mistake, then common ones in twos and threes."""
    yield from ((item,) for item in mistakes)
    steps = {
        step: [item for item in mistakes if item.step == step] for step in sorted({m.step for m in mistakes if m.step})
    }
    for first, second in itertools.combinations(steps.values(), 2):
        yield from itertools.product(first, second)
    # An image straight from OpenCV is BGR, 0 to 255 and HWC at once.
    yield from itertools.product(steps.get(1, [])[:2], steps.get(2, []), steps.get(3, [])[:1])


def _fed(story: Story, feeds: Tensors) -> Tensors:
    with np.errstate(all="ignore"):
        for mistake in story:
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


def _finding(evidence: Evidence, story: Story, feeds: Tensors | None, tries: int) -> Finding:
    trial, words = evidence.trial, ", and ".join(item.words for item in story)
    evidence.log(f"Replayed on the reference, this gives your output within the band: {words}.")
    if replay.could_be_chance(trial.band, trial.outputs, trial.tf32, tries):
        summary = (
            f"Your output has too few wrong values to single out a cause. Among other things, it results if {words}. "
            "Record a larger batch, or a tensor from before the last layer."
        )
        return Finding(None, Cause(story[0].id, "suspected", summary))
    # Many mistakes give an output that is all NaN or all one value, so that singles out none.
    if all(len(np.unique(cast(array, np.float64))) == 1 < array.size for array in trial.outputs.values()):
        summary = f"Your output is one value throughout. Among other things, that happens if {words}."
        return Finding(None, Cause(story[0].id, "suspected", summary))
    case, flags = evidence.subject.case, next((item.flags for item in story if item.flags), None)
    if flags and evidence.subject.samples.from_images and not stated_normalisation(case):
        evidence.doubt = (
            "Your code normalises the image, and trtlab was not told to. If the model was trained so, run again "
            f"with {flags}. If not, take the normalisation out."
        )
        return Finding(None, Cause("input-scale", "reproduced", evidence.doubt))
    if feeds is not None:
        evidence.result.tensors[trial.sample, "seen"] = feeds
    correction = {
        "Python": "\n".join(dict.fromkeys(item.python for item in story)),
        "C++": "\n".join(dict.fromkeys(item.cpp for item in story)),
    }
    summary = f"The engine is right and the calling code is wrong: {words}."
    return Finding("caller", Cause(story[0].id, "reproduced", summary, correction))
