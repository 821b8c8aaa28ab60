"""Saved against fresh: one sequence of samples through the engine as built, reloaded, rerun and rebuilt."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Any

import numpy as np

from trtlab.base.progress import say
from trtlab.base.tensors import Tensors, is_float, to_numpy
from trtlab.check.builds import Build
from trtlab.check.engine_file import engine_file_backend
from trtlab.check.subject import Subject
from trtlab.feed.observed import fit_outputs
from trtlab.feed.records import Entry
from trtlab.feed.synthetic import relatives
from trtlab.formats.loaded import Loaded
from trtlab.numerics import replay
from trtlab.numerics.band import Band
from trtlab.result import Cause, SavedStudy, Series
from trtlab.targets.runner import Engine, EngineFailure
from trtlab.targets.tensorrt.kernels import differences

Infer = Callable[[Tensors], Any]
_Run = Callable[[Tensors, Band], Tensors]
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


def compare_saved(subject: Subject, builds: Sequence[Build], infer: Infer | None = None) -> SavedStudy:
    """`infer` is the user's own function from a dict of inputs to outputs."""
    count = len(subject.samples)
    extra = relatives(subject.samples.first, _SHORTEST_SEQUENCE - 1) if count == 1 else []
    study = SavedStudy(
        subject.samples.labels + [f"shifted copy {n + 1}" for n in range(len(extra))],
        {"reference": Series("reference")},
        private=subject.case.private,
    )
    with ExitStack() as engines:
        runs = _runs(subject, builds, study, engines, infer)
        for index in range(len(study.samples)):
            _run_sample(subject, study, runs, subject.samples[index] if index < count else extra[index - count])
    other = subject.samples[1] if count > 1 else extra[0]
    study.cause = (infer and _buffer_fault(subject, infer, subject.samples.first, other)) or _blame(study)
    study.summary = _summary(study)
    return study


def _runs(
    subject: Subject, builds: Sequence[Build], study: SavedStudy, engines: ExitStack, infer: Infer | None
) -> dict[str, _Run]:
    """Adds each series to `study`, and returns how to run those that can be. `engines` closes what is built."""
    runs = _fresh_runs(builds[0], study, engines)
    if subject.case.engine:
        backend = engine_file_backend(subject, builds)
        study.series["file"] = Series(backend.label)
        runs["file"] = lambda feeds, band: backend.compute(0, feeds, band).outputs
    if infer:
        study.series["function"] = Series("your function")
        runs["function"] = lambda feeds, band: _fitted(infer(_copies(feeds)), band)
    return runs


def _fresh_runs(build: Build, study: SavedStudy, engines: ExitStack) -> dict[str, _Run]:
    runner, options = build.runner, build.options
    study.series |= {key: Series(f"{build.label}, {words}") for key, words in _FRESH.items()}
    runs: dict[str, _Run] = {}

    def made(key: str, make: Callable[[], Engine]) -> Engine | None:
        try:
            engine = engines.enter_context(closing(make()))
        except EngineFailure as failure:
            _note_failure(study.series[key], failure)
            return None
        runs[key] = lambda feeds, band: engine.run(feeds)
        return engine

    say("building, saving, loading and building again")
    built = made("built", lambda: runner.build(build.graph, options.timed_anew()))
    if built is None:
        for key in _FRESH:
            study.series[key].note = study.series["built"].note
        return runs
    runs["again"] = runs["built"]
    if rebuilt := made("rebuilt", lambda: runner.build(build.graph, options.timed_anew())):
        study.kernels += map(str, differences(built.summary, rebuilt.summary))
    made("loaded", lambda: runner.load(built.plan(), options, new_process=True))
    return runs


def _note_failure(series: Series, failure: EngineFailure) -> None:
    """A failure counts as wrong, unless it is only this machine's lack."""
    series.note = failure.message
    series.wrong += failure.kind != "unavailable"


def _run_sample(subject: Subject, study: SavedStudy, runs: dict[str, _Run], feeds: Tensors) -> None:
    """Adds one sample to each series. A way that fails is taken out of `runs`."""
    band = subject.band(feeds, subject.shipped)
    name = next((name for name, array in band.expected.items() if is_float(array)), next(iter(band.expected)))
    want = band.expected[name]
    top = int(np.argmax(want)) if want.size else None

    def score(array: np.ndarray | None) -> float:
        return np.nan if top is None or array is None or array.shape != want.shape else float(array.flat[top])

    study.series["reference"].scores.append(score(want))
    for key, run in list(runs.items()):
        series = study.series[key]
        try:
            outputs = run(feeds, band)
        except EngineFailure as failure:
            _note_failure(series, failure)
            del runs[key]
            continue
        judgement = band.judge(outputs)
        series.scores.append(score(outputs.get(name)))
        series.ratios.append(judgement.ratio)
        series.wrong += not judgement.inside


def _buffer_fault(subject: Subject, infer: Infer, a: Tensors, b: Tensors) -> Cause | None:
    """Runs A, B, A. What a call returned must not change later, and must belong to that call's input."""
    band_a, band_b = subject.band(a, subject.shipped), subject.band(b, subject.shipped)
    held = infer(_copies(a))
    first = _fitted(held, band_a)
    second = _fitted(infer(_copies(b)), band_b)
    if replay.distance(_fitted(held, band_a), first) > 0:
        words = "its own buffer, so the next call overwrites the result of the one before"
        return _stale(words, "return host_output.copy()")
    third = _fitted(infer(_copies(a)), band_a)
    if not band_a.judge(third).inside and replay.recreates(band_b, third, band_a.expected):
        words = "the result of the call before: it reads the buffer before the engine has finished"
        return _stale(words, "stream.synchronize()  # before reading")
    if not band_b.judge(second).inside and replay.recreates(band_a, second, band_b.expected):
        words = "the same result for another input: the input buffer is not filled again"
        return _stale(words, "cuda.memcpy_htod(device, x)  # before every run")
    return None


def _stale(returned: str, correction: str) -> Cause:
    return Cause("stale-buffer", "reproduced", f"Your function returns {returned}.", {"Python": correction})


def _blame(study: SavedStudy) -> Cause | None:
    first = next((key for key in _BLAME if key in study.series and study.series[key].wrong), None)
    if first == "file" and not study.series["loaded"].ratios:
        return replace(_NO_FRESH)
    return replace(_BLAME[first]) if first else None


def _summary(study: SavedStudy) -> str:
    if study.cause:
        return study.cause.summary
    if lacking := next((series for series in study.series.values() if series.note), None):
        return f"Nothing wrong was seen, but not everything could be run. {lacking.note}"
    return (
        f"On all {len(study.samples)} samples, saving, loading, running "
        "again and building again change nothing beyond rounding."
    )


def _copies(feeds: Tensors) -> Tensors:
    return {name: array.copy() for name, array in feeds.items()}


def _fitted(returned: Any, band: Band) -> Tensors:
    """A copy of what the user's function returned, under the names and shapes of the model's outputs."""
    if isinstance(returned, Mapping):
        named = list(returned.items())
    else:
        named = list(zip(band.expected, returned if isinstance(returned, list | tuple) else [returned], strict=False))
    entries = [Entry(Loaded(name, to_numpy(value).copy()), "What your function returns") for name, value in named]
    return fit_outputs(entries, band.expected, band.facts.dtypes).outputs
