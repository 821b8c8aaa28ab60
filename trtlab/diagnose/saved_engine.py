"""Compares saved and fresh engines: runs the same samples through one as built, rerun, reloaded and rebuilt."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Any

import numpy as np

from trtlab.base.progress import say
from trtlab.base.tensors import Tensors, is_float, to_numpy
from trtlab.check.trial import Trial, run_trial, run_trials
from trtlab.diagnose.caller import stale_buffer
from trtlab.feed.inputs import Samples
from trtlab.feed.observed import Recorded, fit_outputs
from trtlab.feed.records import Entry
from trtlab.feed.synthetic import relatives
from trtlab.formats.loaded import Loaded
from trtlab.numerics import replay
from trtlab.numerics.band import Band
from trtlab.result import Cause, SavedStudy, Series
from trtlab.subject.reference import Reference
from trtlab.targets.build import Build
from trtlab.targets.engine_file import EngineFile
from trtlab.targets.runner import Engine, EngineFailure
from trtlab.targets.target import Function, Target
from trtlab.targets.tensorrt.kernels import differences

Infer = Callable[[Tensors], Any]
_SHORTEST_SEQUENCE = 8
# How each series of the fresh engine is made.
_FRESH = {
    "built": "as built",
    "again": "run again",
    "loaded": "saved, then loaded in a new process",
    "rebuilt": "built again",
}
# What it means if a series is the first that is wrong.
_BLAME = {
    "built": Cause("unknown", "suspected", "The engine is already wrong as built. `trtlab run` finds where."),
    "again": Cause(
        "nondeterminism", "reproduced", "A second run of the same engine is wrong where the first is right."
    ),
    "loaded": Cause(
        "serialization", "reproduced", "The engine is right as built, and wrong once saved and loaded in a new process."
    ),
    "rebuilt": Cause(
        "nondeterminism", "reproduced", "A second build of the same model is wrong where the first is right."
    ),
    "file": Cause(
        "stale-engine", "cured", "Your engine file is wrong, and a fresh one is right, also after saving and loading."
    ),
    "function": Cause(
        "unknown", "suspected", "Your function is wrong. Pass its outputs as `observed` to have the mistake named."
    ),
}
_NO_FRESH = Cause("unknown", "suspected", "Your engine file is wrong, and no fresh one could be run to compare with.")


class _UsersFunction(Target):
    """The user's own function from a dict of inputs to outputs."""

    def __init__(self, infer: Infer, reference: Reference) -> None:
        super().__init__("function", "caller", "your function", reference.shipped)
        self._infer = infer
        # What the latest call returned, as it is and not copied.
        self.returned: Any = None

    def read(self, sample: int, feeds: Tensors, band: Band) -> Recorded:
        """Calls the function on a copy of the input, and returns a copy of its outputs."""
        self.returned = self._infer({name: array.copy() for name, array in feeds.items()})
        return Recorded(_fitted(self.returned, band))


def compare_saved(builds: Sequence[Build], samples: Samples, infer: Infer | None = None) -> SavedStudy:
    """Runs the samples through each form of the engine, the user's engine file, and their own function `infer`."""
    settings = builds[0].settings
    reference = settings.reference
    extra = relatives(samples.first, _SHORTEST_SEQUENCE - 1) if len(samples) == 1 else []
    labels = samples.labels + [f"shifted copy {n + 1}" for n in range(len(extra))]
    study = SavedStudy(labels, {"reference": Series("reference")}, private=settings.case.private)
    function = _UsersFunction(infer, reference) if infer else None
    with ExitStack() as engines:
        targets = _fresh_targets(builds[0], study, engines)
        if settings.case.engine:
            targets["file"] = EngineFile(settings.case.engine, settings.model, reference.shipped, builds)
        if function:
            targets["function"] = function
        for key, target in targets.items():
            study.series.setdefault(key, Series(target.label))
        for feeds, trials in run_trials(list(targets.values()), reference, itertools.chain(samples, extra)):
            by_key = {key: trials[target] for key, target in targets.items() if target in trials}
            _add_sample(study, reference.expected(feeds), by_key)
    if function:
        study.cause = _buffer_fault(function, reference, samples.first, extra[0] if extra else samples[1])
    study.cause = study.cause or _blame(study)
    study.summary = _summary(study)
    return study


def _fresh_targets(build: Build, study: SavedStudy, engines: ExitStack) -> dict[str, Target]:
    """Adds each series of the fresh engine to `study`, and returns those that can run. `engines` closes them."""
    shipped = build.settings.reference.shipped
    runner = build.runner
    options = build.options
    study.series |= {key: Series(f"{build.label}, {words}") for key, words in _FRESH.items()}
    runs: dict[str, Target] = {}

    def made(key: str, make: Callable[[], Engine]) -> Engine | None:
        try:
            engine = engines.enter_context(closing(make()))
        except EngineFailure as failure:
            _note_failure(study.series[key], failure)
            return None
        runs[key] = Function(engine.run, shipped)
        return engine

    say("building, saving, loading and building again")
    built = made("built", lambda: runner.build(build.graph, options.timed_anew()))
    if built is None:
        for key in _FRESH:
            study.series[key].note = study.series["built"].note
        return runs
    runs["again"] = Function(built.run, shipped)
    rebuilt = made("rebuilt", lambda: runner.build(build.graph, options.timed_anew()))
    if rebuilt:
        study.kernels += map(str, differences(built.summary, rebuilt.summary))
    made("loaded", lambda: runner.load(built.plan(), options, new_process=True))
    return runs


def _note_failure(series: Series, failure: EngineFailure) -> None:
    """Notes a failure in its series. It counts as wrong, unless this machine only cannot run the engine."""
    series.note = failure.message
    series.wrong += failure.kind != "unavailable"


def _add_sample(study: SavedStudy, expected: Tensors, trials: Mapping[str, Trial]) -> None:
    """Adds one sample to each series, with the value that it has where the reference has its top score."""
    name = next((name for name, array in expected.items() if is_float(array)), next(iter(expected)))
    right = expected[name]

    def score(array: np.ndarray | None) -> float:
        if array is None or array.shape != right.shape or not right.size:
            return np.nan
        return float(array.flat[np.argmax(right)])

    study.series["reference"].scores.append(score(right))
    for key, trial in trials.items():
        series = study.series[key]
        if trial.failure:
            _note_failure(series, trial.failure)
            continue
        series.scores.append(score(trial.outputs.get(name)))
        series.ratios.append(trial.judgement.ratio)
        series.wrong += not trial.is_right


def _buffer_fault(function: _UsersFunction, reference: Reference, a: Tensors, b: Tensors) -> Cause | None:
    """Calls the function on A, B and A. Returns a cause if a result changes later, or belongs to another call."""
    first = run_trial(function, reference, a)
    held = function.returned
    second = run_trial(function, reference, b)
    if replay.distance(_fitted(held, first.band), first.outputs) > 0:
        return _stale("its own buffer, so the next call overwrites the result of the one before", stale_buffer.COPY)
    third = run_trial(function, reference, a)
    if not third.is_right and stale_buffer.result_of_which(third, {1: b}, reference) is not None:
        words = "the result of the call before: it reads the buffer before the engine has finished"
        return _stale(words, stale_buffer.WAIT)
    if not second.is_right and stale_buffer.result_of_which(second, {0: a}, reference) is not None:
        words = "the same result for another input: the input buffer is not filled again"
        return _stale(words, {"Python": "cuda.memcpy_htod(device, x)  # before every run"})
    return None


def _stale(returned: str, correction: dict[str, str]) -> Cause:
    return Cause("stale-buffer", "reproduced", f"Your function returns {returned}.", {"Python": correction["Python"]})


def _blame(study: SavedStudy) -> Cause | None:
    """Returns the cause that the first wrong series stands for, or None if all are right."""
    first = next((key for key in _BLAME if key in study.series and study.series[key].wrong), None)
    if first == "file" and not study.series["loaded"].ratios:
        return replace(_NO_FRESH)
    return replace(_BLAME[first]) if first else None


def _summary(study: SavedStudy) -> str:
    if study.cause:
        return study.cause.summary
    for series in study.series.values():
        if series.note:
            return f"Nothing wrong was seen, but not everything could be run. {series.note}"
    return (
        f"On all {len(study.samples)} samples, saving, loading, running "
        "again and building again change nothing beyond rounding."
    )


def _fitted(returned: Any, band: Band) -> Tensors:
    """Returns a copy of what the user's function returned, under the names and shapes of the model's outputs."""
    if isinstance(returned, Mapping):
        named = list(returned.items())
    else:
        arrays = returned if isinstance(returned, list | tuple) else [returned]
        named = list(zip(band.expected, arrays, strict=False))
    entries = [Entry(Loaded(name, to_numpy(value).copy()), "What your function returns") for name, value in named]
    return fit_outputs(entries, band.expected, band.facts.dtypes).outputs
