"""Tries an export on inputs that it was not traced with."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from trtlab.chain import Chain, Trial
from trtlab.compare.band import Band
from trtlab.errors import ExportError, InputError, NoReference
from trtlab.feed.synthetic import relatives, resized
from trtlab.result import Link, Result
from trtlab.runners.contract import EngineFailure
from trtlab.subject import Subject
from trtlab.tensors import Tensors, cast, is_float


def check_other_inputs(subject: Subject, result: Result, chain: Chain) -> None:
    """Adds a broken link if the export is wrong on another input and tracing is to blame.

    A made-up input may be one that the model is not meant for, so nothing less than that cure counts.
    """
    link = result.link("torch")
    if subject.torch is None or link is None or link.state == "outside":
        return
    for label, feeds in _other_inputs(subject):
        try:
            outputs = subject.torch.model.run(feeds)
        except InputError:
            continue
        trial = Trial(len(result.samples), feeds, subject.band(feeds, subject.native_facts), False, outputs)
        try:
            trial.judgement = trial.band.judge(outputs, tf32=False)
            trial.siblings = {"input": feeds, "reference": trial.band.expected, "torch-other": outputs}
        except InputError as error:
            trial.failure, trial.siblings = EngineFailure("run", str(error)), {"input": feeds}
        if not trial.failure and trial.judgement.inside:
            continue
        if any(a.tobytes() != outputs[name].tobytes() for name, a in subject.torch.model.run(feeds).items()):
            result.note("The PyTorch model keeps state from call to call, and an engine keeps none.")
            return
        if is_right_when_traced_on(subject, feeds):
            other = Link("torch-other", "export", "skipped")
            result.samples.append(label)
            result.labels[other.backend] = f"PyTorch, on {label}"
            result.links.insert(result.links.index(link) + 1, other)
            chain.describe(other, trial)
            other.state = "outside"
            return


def is_right_when_traced_on(subject: Subject, feeds: Tensors) -> bool:
    from trtlab.export.exporter import export

    assert subject.torch is not None
    try:
        graph = export(subject.torch.model, feeds, subject.case).model
        return Band.of(graph, feeds).judge(subject.torch.model.run(feeds), tf32=False).inside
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
