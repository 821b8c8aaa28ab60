"""Tries an export on inputs that it was not traced with."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx_ir as ir

from trtlab.base.numerics import ON_CPU
from trtlab.base.tensors import Tensors, cast, is_float, shape_text
from trtlab.check.chain import Chain, Run, Trial
from trtlab.check.conversion import judge_source
from trtlab.check.subject import Subject
from trtlab.cpu.interpreter import Interpreter
from trtlab.errors import ExportError, InputError, NoReference
from trtlab.feed.synthetic import relatives, resized
from trtlab.graph import walk
from trtlab.numerics import replay
from trtlab.numerics.band import Band
from trtlab.targets.runner import EngineFailure

if TYPE_CHECKING:
    from trtlab.export.exporter import Exported

_USUAL_SIZES = (1, 2, 3, 4, 5, 8, 10, 16, 32, 64, 128, 224, 256, 512, 640)
_MOST_SIZES, _SMALL_INPUT = 28, 4096
# Spares inputs on which the two plainly differ the work of a band.
_ROUGHLY_EQUAL = 0.1


def check_other_inputs(subject: Subject, chain: Chain) -> Chain:
    """Adds a broken run if the export is wrong on another input and tracing is to blame.

    A made-up input may be one that the model is not meant for, so nothing less than that cure counts.
    """
    run = chain.find("torch")
    if subject.torch is None or run is None or run.state == "outside":
        return chain
    model = subject.torch.model
    for label, feeds in _other_inputs(subject):
        try:
            outputs = model.run(feeds)
        except InputError:
            continue
        trial = _trial(subject, len(chain.samples), feeds, outputs)
        if not trial.failure and trial.judgement.inside:
            continue
        if any(array.tobytes() != outputs[name].tobytes() for name, array in model.run(feeds).items()):
            return chain.noted("The PyTorch model keeps state from call to call, and an engine keeps none.")
        if _is_frozen(subject, trial):
            other = Run(replace(run.backend, kind="torch-other", label=f"PyTorch, on {label}"), trial)
            return replace(chain.inserted(other, after=run), samples=(*chain.samples, label))
    return chain


def _is_frozen(subject: Subject, trial: Trial) -> bool:
    if subject.source is None:
        return is_right_when_traced_on(subject, trial.feeds)
    if trial.failure or right_trace(subject, trial) is None:
        return False
    return trace_recreates(subject, subject.samples.first, trial)


def _trial(subject: Subject, sample: int, feeds: Tensors, outputs: Tensors) -> Trial:
    band = subject.band(feeds, subject.native)
    try:
        siblings = {"input": feeds, "reference": band.expected, "torch-other": outputs}
    except InputError as error:
        return Trial(sample, feeds, band, failure=EngineFailure("run", str(error)), siblings={"input": feeds})
    judgement = judge_source(subject, feeds, band, outputs) if subject.source else band.judge(outputs)
    return Trial(sample, feeds, band, outputs, judgement=judgement, siblings=siblings)


def is_right_when_traced_on(subject: Subject, feeds: Tensors) -> bool:
    """Whether an export made with `feeds` as its example equals PyTorch on them."""
    from trtlab.export.exporter import export

    assert subject.torch is not None
    try:
        return equals(export(subject.torch.model, feeds, subject.case).model, feeds, subject.torch.model.run(feeds))
    except (ExportError, InputError):
        return False


def equals(graph: ir.Model, feeds: Tensors, outputs: Tensors) -> bool:
    """Whether `graph` runs, and gives `outputs`."""
    with suppress(InputError, NoReference):
        return Band.of(graph, feeds, ON_CPU).judge(outputs).inside
    return False


def exported_on(subject: Subject, feeds: Tensors, exporter: str | None = None) -> Exported:
    """A deployed graph's PyTorch source, with that graph's names and open axes. Raises ExportError."""
    from trtlab.export.exporter import export

    assert subject.torch is not None and subject.source is not None
    case, model, typed = subject.case, subject.torch.model, subject.source.typed(feeds)
    axes = {name: tuple(np.flatnonzero(flags).tolist()) for name, flags in _open_axes(subject).items() if any(flags)}
    return export(model, typed, replace(case, exporter=exporter or case.exporter, dynamic_axes=axes))


def traced_on(subject: Subject, example: Tensors) -> ir.Model | None:
    """None where the source cannot be traced on it."""
    with suppress(ExportError, InputError):
        return exported_on(subject, example, "legacy").model
    return None


def right_trace(subject: Subject, trial: Trial) -> ir.Model | None:
    """The source traced on the trial's own input, if that equals PyTorch. If not, more than tracing is at fault."""
    assert subject.source is not None
    graph = traced_on(subject, trial.feeds)
    return graph if graph is not None and equals(graph, subject.source.typed(trial.feeds), trial.outputs) else None


def trace_recreates(subject: Subject, example: Tensors, trial: Trial) -> bool:
    """Whether the source, traced on `example`, gives the deployed graph's wrong outputs."""
    assert subject.source is not None
    if (graph := traced_on(subject, example)) is not None:
        with suppress(InputError, NoReference):
            outputs, wrong = Interpreter(graph).run(subject.source.typed(trial.feeds)), trial.band.expected
            near = replay.distance(outputs, wrong) <= replay.CLOSER * replay.distance(trial.outputs, wrong)
            return near and judge_source(subject, trial.feeds, trial.band, outputs).inside
    return False


def likely_examples(subject: Subject, feeds: Tensors) -> Iterator[tuple[str, Tensors]]:
    """Inputs that the deployed graph may have been traced with: it equals PyTorch on each."""
    assert subject.torch is not None
    deployed = subject.facts(subject.native).engine
    for label, example in itertools.chain(_other_sizes(subject, feeds), _other_values(feeds), _dummies(feeds)):
        with suppress(InputError, NoReference):
            outputs = subject.torch.model.run(example)
            if replay.distance(outputs, deployed.run(example)) > _ROUGHLY_EQUAL:
                continue
            if judge_source(subject, example, subject.band(example, subject.native), outputs).inside:
                yield label, example


def _open_axes(subject: Subject) -> dict[str, list[bool]]:
    return {spec.name: [isinstance(size, str) for size in spec.shape or ()] for spec in subject.inputs}


def _other_sizes(subject: Subject, feeds: Tensors) -> Iterator[tuple[str, Tensors]]:
    """A frozen size often stands in the graph as a constant. Otherwise, people trace at round sizes."""
    flags = {name: np.array(axes) for name, axes in _open_axes(subject).items() if any(axes)}
    present = {int(size) for name, axes in flags.items() for size in np.array(feeds[name].shape)[axes]}
    arrays = (walk.constant(value) for node in subject.graph.graph for value in walk.reads(node))
    stated = [abs(n) for a in arrays if a is not None and a.size <= 4 for n in a.reshape(-1).tolist() if n % 1 == 0]
    near = [size for own in sorted(present) for size in (own // 2, 2 * own, own + 1)]
    sizes = [size for size in dict.fromkeys([*near, *_USUAL_SIZES, *map(int, stated)]) if 0 < size <= _USUAL_SIZES[-1]]
    seen = [{name: list(feeds[name].shape) for name in flags}]
    for size, batch in itertools.product(sizes[:_MOST_SIZES], (False, True)):
        chosen = {name: axes & ((np.arange(axes.size) == 0) == batch) for name, axes in flags.items()}
        shapes = {name: np.where(axes, size, feeds[name].shape).tolist() for name, axes in chosen.items()}
        if shapes not in seen and all(math.prod(shapes[n]) <= max(4 * feeds[n].size, _SMALL_INPUT) for n in shapes):
            seen.append(shapes)
            yield f"an input of the shape {' and '.join(map(shape_text, shapes.values()))}", resized(feeds, shapes)


def _dummies(feeds: Tensors) -> Iterator[tuple[str, Tensors]]:
    random = np.random.default_rng(0)
    fills: dict[str, Any] = {
        "zeros": np.zeros,
        "ones": np.ones,
        "normal noise": random.standard_normal,
        "uniform noise": random.random,
    }
    for label, fill in fills.items():
        yield label, {name: cast(fill(a.shape), a.dtype) if is_float(a) else a for name, a in feeds.items()}


def _other_values(first: Tensors) -> Iterator[tuple[str, Tensors]]:
    def mapped(factor: float, shift: float = 0.0) -> Tensors:
        return {name: cast(a * factor + shift, a.dtype) if is_float(a) else a for name, a in first.items()}

    yield "the input negated", mapped(-1)
    yield "the input made much smaller", mapped(0.02)
    yield "the input made much larger", mapped(8, 1)


def _other_inputs(subject: Subject) -> Iterator[tuple[str, Tensors]]:
    first = subject.samples.first
    yield "a shifted copy of the input", relatives(first, 1)[0]
    # The dynamo exporter refuses a branch on values, so only the legacy one can freeze it.
    if subject.torch and subject.torch.exported.exporter == "legacy":
        yield from _other_values(first)
    if subject.is_dynamic:
        dynamic = _open_axes(subject)
        yield (
            "an input of twice the size",
            resized(first, {n: np.multiply(first[n].shape, np.add(d, 1)).tolist() for n, d in dynamic.items() if d}),
        )
