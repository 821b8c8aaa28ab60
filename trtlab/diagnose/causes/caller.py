"""The calling code is wrong: replays each known mistake, and accepts one only if it gives the wrong output."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import ml_dtypes
import numpy as np

from trtlab.base.progress import say
from trtlab.base.tensors import Tensors, cast, digest_of, finite, is_half_array
from trtlab.compare import chance, replay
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
    partial_input.mistakes,
    input_dtype.mistakes,
)
# Mistakes made together, in the order in which they happen.
Combination = tuple[Mistake, ...]


@dataclass(frozen=True)
class _Fit:
    """Mistakes whose replay gives the wrong output, at that distance from it."""

    combination: Combination
    distance: float
    # What the network got, where that is not the right input.
    feeds: Tensors | None = None

    @property
    def id(self) -> str:
        return self.combination[0].id

    @property
    def words(self) -> str:
        return ", and ".join(item.words for item in self.combination)


class _Replays:
    """Replays mistakes against one run, and counts them."""

    def __init__(self, evidence: Evidence) -> None:
        self._subject, self._trial = evidence.subject, evidence.trial
        band = self._trial.band
        run = ObservedRun(self._subject.case, self._trial.feeds, band.expected, self._trial.outputs, band.facts.listed)
        known = [item for mistakes in MISTAKES for item in mistakes(run)]
        self.slips = [item for item in known if item.feed]
        self._readings = [(item, _undone(item, run.observed)) for item in known if item.undo]
        self._right_input, self._seen = digest_of(run.feeds), set[tuple[str, str]]()
        self.count = len(self._readings)

    def misreadings(self) -> Iterator[_Fit]:
        """Those that fit."""
        trial = self._trial
        gap = replay.distance(trial.outputs, trial.band.expected)
        for mistake, outputs in self._readings:
            distance = replay.distance(outputs, trial.band.expected)
            if distance <= replay.CLOSER * gap and trial.band.judge(outputs, _slack(outputs, trial.slack)).inside:
                yield _Fit((mistake,), distance)

    def fitting(self, combinations: Iterable[Combination], misread_too: bool = True) -> Iterator[_Fit]:
        """Those slips of the input that fit, alone or with a common misreading of the output."""
        trial = self._trial
        for combination in combinations:
            feeds = _fed(combination, trial.feeds)
            # Mistakes of different kinds can give the same input, and are then each other's rivals.
            key = (combination[0].id, digest_of(feeds))
            if key[1] == self._right_input or key in self._seen:
                continue
            self._seen.add(key)
            self.count += 1
            band = self._subject.band(feeds, trial.band.numerics)
            ways = [(combination, trial.outputs, trial.slack)]
            if misread_too and all(item.step for item in combination):
                ways += [((*combination, m), seen, _slack(seen, trial.slack)) for m, seen in self._readings if m.step]
            for mistakes, outputs, slack in ways:
                if replay.recreates(band, outputs, trial.band.expected, slack):
                    yield _Fit(mistakes, replay.distance(outputs, band.expected), feeds)
                    break


def explain(evidence: Evidence) -> Diagnosis:
    """Tries the misreadings of the output, then the slips of the input, alone and combined, and then the rivals."""
    say("replaying mistakes of calling code")
    trial, replays = evidence.trial, _Replays(evidence)
    fits = list(replays.misreadings()) or list(itertools.islice(replays.fitting(_combinations(replays.slips)), 1))
    if not fits:
        return Diagnosis(experiments=[f"None of {replays.count} mistakes of calling code recreates your output."])
    if chance.could_be_chance(trial.band, trial.outputs, replays.count, trial.slack):
        summary = (
            "Your output has too few telling values to single out a cause. Among other things, it results if "
            f"{fits[0].words}. Record a larger batch, or a tensor from before the last layer."
        )
        return Diagnosis(Finding(None, Cause(fits[0].id, "suspected", summary)), _experiments(fits[:1]))
    fits += replays.fitting(_rivals(fits[0], replays.slips, chance.is_coarse(trial.outputs)), misread_too=False)
    closest = min(fit.distance for fit in fits)
    best, *others = [fit for fit in fits if replay.fits_as_well(fit.distance, closest)]
    # A mistake that explains the output alone is preferred to several that do so together.
    if rival := next((f for f in others if f.id != best.id and len(f.combination) <= len(best.combination)), None):
        summary = (
            f"The calling code is likely wrong, but your output fits two mistakes equally well: {best.words}; or "
            f"{rival.words}. Dump the input buffer just before inference, and compare it with the input."
        )
        return Diagnosis(Finding("caller", Cause(best.id, "suspected", summary)), _experiments([best, rival]))
    if in_engine := best.combination[0].rival:
        summary = f"Your output fits two faults equally well: {best.words} by your code, or {in_engine}."
        return Diagnosis(Finding(None, Cause(best.id, "suspected", summary)), _experiments([best]))
    return _proven(evidence, best)


def _rivals(fit: _Fit, slips: list[Mistake], coarse: bool) -> list[Combination]:
    """Each replay runs the model, so an output with many values is held only against the likely look-alikes."""
    return [(item,) for item in slips if item.id != fit.id and (coarse or item.look_alike)]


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


def _experiments(fits: list[_Fit]) -> list[str]:
    return [f"Replayed on the reference, this gives your output within the band: {fit.words}." for fit in fits]


def _proven(evidence: Evidence, fit: _Fit) -> Diagnosis:
    combination, experiments = fit.combination, _experiments([fit])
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
    engines = evidence.chain.of_kind("tensorrt", "engine-file")
    engine_ran = any(run.is_right and not run.backend.advisory for run in engines)
    opening = "The engine is right and the calling code is wrong" if engine_ran else "The calling code is wrong"
    finding = Finding("caller", Cause(fit.id, "reproduced", f"{opening}: {fit.words}.", correction))
    return Diagnosis(finding, experiments, tensors={} if fit.feeds is None else {"seen": fit.feeds})
