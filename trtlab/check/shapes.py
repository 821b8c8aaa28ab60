"""Runs a dynamic engine across its profile: the ends, odd sizes and larger batches."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace

import numpy as np

from trtlab.base.progress import say
from trtlab.base.tensors import Shapes, Tensors
from trtlab.case import Case
from trtlab.check.trial import run_trial
from trtlab.errors import InputError
from trtlab.feed.synthetic import resized
from trtlab.graph.cut import with_static_inputs
from trtlab.numerics.band import Band
from trtlab.numerics.measure import deviation
from trtlab.result import Note, ShapeTrial
from trtlab.subject.model import Model
from trtlab.subject.reference import Reference
from trtlab.targets.build import Build
from trtlab.targets.profile import ranges_of
from trtlab.targets.runner import BuildOptions, EngineFailure, Ranges, run_once
from trtlab.targets.target import Function
from trtlab.targets.tensorrt import agent


@dataclass(frozen=True)
class Sweep:
    """An engine at several shapes."""

    trials: Sequence[ShapeTrial]
    notes: Sequence[Note] = ()
    # The first input at which it is wrong, with a label, if that can join the case's samples.
    wrong_sample: tuple[str, Tensors] | None = None


def has_profile(case: Case, model: Model) -> bool:
    """Returns whether the case states a range of shapes for a dynamic model."""
    return model.is_dynamic and case.min_shapes != case.max_shapes


def sweep(builds: Sequence[Build], sample: Tensors) -> Sweep:
    """Runs each build on `sample` at other shapes, up to the first build that is wrong at one of them."""
    case = builds[0].settings.case
    model = builds[0].settings.model
    if not model.is_dynamic:
        raise InputError("The model has no dynamic axis. Export it with dynamic_axes, or use `trtlab run`.")
    trials: list[ShapeTrial] = []
    for build in builds:
        profiles: Sequence[int | None] = range(len(build.options.profiles)) or [None]
        found = [(profile, *item) for profile in profiles for item in _sweep(build, sample, profile)]
        prefix = f"{build.label}: " if len(builds) > 1 else ""
        trials += [replace(trial, label=prefix + trial.label) for _, trial, _ in found]
        for profile, trial, feeds in found:
            if trial.state not in ("outside", "failed"):
                continue
            if not has_profile(case, model):
                note = f"The engine is wrong at another shape ({trial.label}). Run that shape as a case of its own."
                return Sweep(trials, [Note(note)])
            if profile:
                build.put_profile_first(profile)
            return Sweep(trials, wrong_sample=(f"the input at {trial.label}", feeds))
    return Sweep(trials)


def _sweep(build: Build, sample: Tensors, profile: int | None) -> list[tuple[ShapeTrial, Tensors]]:
    """Returns one build's trials, with their inputs. Without a stated profile, it tries half to twice the size.

    `profile` is the one to run under, if the engine has several.
    """
    model = build.settings.model
    reference = build.settings.reference
    is_stated = has_profile(build.settings.case, model)
    first = model.graph_feeds(sample)
    cases = _inputs_to_try(build, sample, profile)
    valid = {label: feeds for label, feeds in cases.items() if _model_takes(model, reference, feeds)}
    options = build.options
    if not is_stated:
        options = options.with_shapes(ranges_of([first, *valid.values()])[0], options.values)
    found = {
        label: _row(label, feeds, "skipped", note="The model itself does not run at this size.")
        for label, feeds in cases.items()
    }
    try:
        with ExitStack() as stack:
            is_own = options is build.options
            engine = build.engine if is_own else stack.enter_context(closing(build.runner.build(build.graph, options)))
            run = engine.run if profile is None else functools.partial(engine.run, profile=profile)
            for label, feeds in valid.items():
                say(f"shapes: {label}")
                found[label] = _trial(build, run, options, label, feeds)
    except EngineFailure as failure:
        found |= {label: _failed(label, feeds, failure) for label, feeds in valid.items()}
    return [(found[label], feeds) for label, feeds in cases.items()]


def _inputs_to_try(build: Build, sample: Tensors, profile: int | None) -> dict[str, Tensors]:
    """Returns the sample at each shape to try, by a label for that shape."""
    model = build.settings.model
    first = model.graph_feeds(sample)
    if profile is None:
        spans = build.options.shapes if has_profile(build.settings.case, model) else _around(model, first)
        return {label: resized(sample, shapes) for label, shapes in _shapes_to_try(spans, first)}
    spans = build.options.profiles[profile]
    cases = {label: resized(sample, shapes) for label, shapes in _shapes_to_try(spans, first)}
    if agent.admits(spans, first):  # each profile has its own kernels
        cases["your shape"] = sample
    return {f"{label} in profile {profile}": feeds for label, feeds in cases.items()}


def _around(model: Model, feeds: Tensors) -> Ranges:
    spans = {}
    for spec in model.inputs:
        own = np.array(feeds[spec.name].shape, np.int64)
        free = np.array([isinstance(size, str) for size in spec.shape] if spec.shape is not None else True, bool)
        spans[spec.name] = [
            np.where(free, np.maximum(1, own // 2), own).tolist(),
            own.tolist(),
            np.where(free, 2 * own, own).tolist(),
        ]
    return spans


def _shapes_to_try(spans: Ranges, feeds: Tensors) -> Iterator[tuple[str, Shapes]]:
    def within(name: str, shape: list[int]) -> tuple[int, ...]:
        return tuple(np.clip(shape, spans[name][0], spans[name][2]).astype(int).tolist())

    own = {name: list(array.shape) for name, array in feeds.items() if array.ndim}
    wanted = {label: {name: spans[name][end] for name in own} for end, label in enumerate(("min", "opt", "max"))}
    wanted["odd sizes"] = {name: [shape[0], *(size | 1 for size in shape[1:])] for name, shape in own.items()}
    wanted["smaller odd sizes"] = {
        name: [shape[0], *(size * 3 // 4 | 1 for size in shape[1:])] for name, shape in own.items()
    }
    wanted |= {f"batch of {rows}": {name: [rows, *shape[1:]] for name, shape in own.items()} for rows in (2, 3)}
    seen = []
    for label, shapes in wanted.items():
        fitted = {name: within(name, shape) for name, shape in shapes.items()}
        if fitted not in seen:
            seen.append(fitted)
            yield label, fitted


def _model_takes(model: Model, reference: Reference, feeds: Tensors) -> bool:
    try:
        reference.expected(feeds)
        if model.torch:
            model.torch.model.run(feeds)
    except InputError:
        return False
    return True


def _trial(
    build: Build, run: Callable[[Tensors], Tensors], options: BuildOptions, label: str, feeds: Tensors
) -> ShapeTrial:
    """Runs the engine at one shape. If it is wrong there, an engine built for that shape alone is run too."""
    reference = build.settings.reference
    trial = run_trial(Function(run, build.numerics), reference, feeds)
    if trial.failure:
        return _failed(label, feeds, trial.failure)
    row = _row(label, feeds, trial.judgement.level)
    row = replace(row, ratio=trial.judgement.ratio, rows_agree=_rows_agree(trial.band, trial.outputs))
    if trial.is_right:
        return row
    run_static = functools.partial(run_once, build.runner, with_static_inputs(build.graph, feeds), options)
    static = run_trial(Function(run_static, build.numerics), reference, feeds)
    return replace(row, static_state="failed" if static.failure else static.judgement.level)


def _rows_agree(band: Band, outputs: Tensors) -> bool | None:
    """Returns whether batch rows that are equal in the reference are equal in the engine; None if there are none."""
    allowed, answers = band.allowed(), []
    for name, want in band.expected.items():
        if want.ndim > 1 and len(want) > 1 and outputs[name].shape == want.shape:
            for row in range(1, len(want)):
                if np.all(deviation(want[row], want[0]) <= allowed[name][0]):
                    answers.append(
                        bool(np.all(deviation(outputs[name][row], outputs[name][0]) <= 2 * allowed[name][0]))
                    )
    return all(answers) if answers else None


def _row(label: str, feeds: Tensors, state: str, note: str | None = None) -> ShapeTrial:
    return ShapeTrial(label, {name: list(array.shape) for name, array in feeds.items()}, state, note=note)


def _failed(label: str, feeds: Tensors, failure: EngineFailure) -> ShapeTrial:
    return _row(label, feeds, "skipped" if failure.kind == "unavailable" else "failed", failure.message)
