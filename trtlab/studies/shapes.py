"""Runs a dynamic engine across its profile: the ends, odd sizes and larger batches."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace

import numpy as np

from trtlab.compare.band import Band
from trtlab.compare.measure import deviation
from trtlab.errors import InputError
from trtlab.feed.synthetic import resized
from trtlab.graph.cut import with_static_inputs
from trtlab.progress import say
from trtlab.result import ShapeTrial
from trtlab.runners.contract import BuildOptions, Engine, EngineFailure, Ranges, Runner, run_once
from trtlab.runners.profile import ranges_of
from trtlab.subject import Subject
from trtlab.tensors import Shapes, Tensors


def has_profile(subject: Subject) -> bool:
    case = subject.case
    return subject.is_dynamic and bool(case.min_shapes or case.max_shapes)


def sweep(subject: Subject, runner: Runner) -> list[tuple[ShapeTrial, Tensors]]:
    """Without a stated profile, sizes from half to twice the input's are tried."""
    if not subject.is_dynamic:
        raise InputError("The model has no dynamic axis. Export it with dynamic_axes, or use `trtlab run`.")
    first = subject.graph_feeds(subject.samples.first)
    spans = subject.options.shapes if has_profile(subject) else _around(subject, first)
    cases = {label: resized(subject.samples.first, shapes) for label, shapes in _shapes_to_try(spans, first)}
    valid = {label: feeds for label, feeds in cases.items() if _model_takes(subject, feeds)}
    options = (
        subject.options
        if has_profile(subject)
        else replace(subject.options, shapes=ranges_of([first, *valid.values()])[0])
    )
    found = {
        label: _row(label, feeds, "skipped", note="The model itself does not run at this size.")
        for label, feeds in cases.items()
    }
    try:
        with closing(runner.build(subject.engine_graph, options)) as engine:
            for label, feeds in valid.items():
                say(f"shapes: {label}")
                found[label] = _trial(subject, runner, engine, options, label, feeds)
    except EngineFailure as failure:
        found |= {label: _failed(label, feeds, failure) for label, feeds in valid.items()}
    return [(found[label], feeds) for label, feeds in cases.items()]


def _around(subject: Subject, feeds: Tensors) -> Ranges:
    spans = {}
    for spec in subject.inputs:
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


def _model_takes(subject: Subject, feeds: Tensors) -> bool:
    try:
        return bool(subject.band(feeds).expected) and (subject.torch is None or bool(subject.torch.model.run(feeds)))
    except InputError:
        return False


def _trial(
    subject: Subject, runner: Runner, engine: Engine, options: BuildOptions, label: str, feeds: Tensors
) -> ShapeTrial:
    band = subject.band(feeds)
    try:
        outputs = engine.run(feeds)
    except EngineFailure as failure:
        return _failed(label, feeds, failure)
    judgement = band.judge(outputs, options.tf32)
    static: str | None = None
    if not judgement.inside:
        try:
            fixed = run_once(runner, with_static_inputs(subject.engine_graph, feeds), options, feeds)
            static = band.judge(fixed, options.tf32).level
        except EngineFailure:
            static = "failed"
    row = _row(label, feeds, judgement.level)
    return replace(row, ratio=judgement.ratio, rows_agree=_rows_agree(band, outputs, options.tf32), static_state=static)


def _rows_agree(band: Band, outputs: Tensors, tf32: bool) -> bool | None:
    """Whether batch rows that are equal in the reference are equal in the engine; None if there are none."""
    allowed, answers = band.allowed(tf32), []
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
