"""Tries an export on inputs that it was not traced with."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from trtlab.base.numerics import ON_CPU
from trtlab.base.tensors import Tensors, cast, is_float
from trtlab.compare.band import Band
from trtlab.errors import ExportError, InputError, NoReference
from trtlab.feed.synthetic import relatives, resized
from trtlab.judge.chain import Backend, Chain, Run, Trial
from trtlab.judge.subject import Subject
from trtlab.runners.contract import EngineFailure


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
        if is_right_when_traced_on(subject, feeds):
            other = Run(
                Backend("torch-other", "export", f"PyTorch, on {label}", run.backend.compute, subject.native), trial
            )
            return replace(chain.inserted(other, after=run), samples=(*chain.samples, label))
    return chain


def _trial(subject: Subject, sample: int, feeds: Tensors, outputs: Tensors) -> Trial:
    band = subject.band(feeds, subject.native)
    try:
        siblings = {"input": feeds, "reference": band.expected, "torch-other": outputs}
    except InputError as error:
        return Trial(sample, feeds, band, failure=EngineFailure("run", str(error)), siblings={"input": feeds})
    return Trial(sample, feeds, band, outputs, judgement=band.judge(outputs), siblings=siblings)


def is_right_when_traced_on(subject: Subject, feeds: Tensors) -> bool:
    """Whether an export made with `feeds` as its example equals PyTorch on them."""
    from trtlab.export.exporter import export

    assert subject.torch is not None
    try:
        graph = export(subject.torch.model, feeds, subject.case).model
        return Band.of(graph, feeds, ON_CPU).judge(subject.torch.model.run(feeds)).inside
    except (ExportError, InputError, NoReference):
        return False


def _other_inputs(subject: Subject) -> Iterator[tuple[str, Tensors]]:
    first = subject.samples.first

    def mapped(factor: float, shift: float = 0.0) -> Tensors:
        return {name: cast(a * factor + shift, a.dtype) if is_float(a) else a for name, a in first.items()}

    yield "a shifted copy of the input", relatives(first, 1)[0]
    # The dynamo exporter refuses a branch on values, so only the legacy one can freeze it.
    if subject.torch and subject.torch.exported.exporter == "legacy":
        yield "the input negated", mapped(-1)
        yield "the input made much smaller", mapped(0.02)
        yield "the input made much larger", mapped(8, 1)
    if subject.is_dynamic:
        dynamic = {spec.name: [isinstance(size, str) for size in spec.shape or ()] for spec in subject.inputs}
        yield (
            "an input of twice the size",
            resized(first, {n: np.multiply(first[n].shape, np.add(d, 1)).tolist() for n, d in dynamic.items() if d}),
        )
