"""Tries an export on inputs that it was not traced with."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import onnx_ir as ir

from trtlab import thresholds
from trtlab.base.numerics import ON_CPU
from trtlab.base.tensors import Tensors, cast, digest_of, is_float
from trtlab.case import Case
from trtlab.check.chain import Chain, Run
from trtlab.check.trial import Trial, run_trial
from trtlab.cpu.interpreter import Interpreter
from trtlab.errors import ExportError, InputError, NoReference
from trtlab.feed.synthetic import relatives, resized
from trtlab.numerics import replay
from trtlab.numerics.band import Band
from trtlab.subject.model import Model
from trtlab.subject.reference import Reference
from trtlab.targets.runner import EngineFailure
from trtlab.targets.sources import TORCH, TORCH_OTHER_INPUT, PyTorch
from trtlab.targets.target import Target

if TYPE_CHECKING:
    from trtlab.export.exporter import Exported


class Tracer:
    """Exports a model's PyTorch module again, on other example inputs."""

    def __init__(self, case: Case, model: Model, reference: Reference) -> None:
        assert model.torch is not None
        self._case = case
        self.model = model
        self.reference = reference
        self.module = model.torch.model

    def typed(self, feeds: Tensors) -> Tensors:
        """Returns the graph's inputs in the types that the module's export takes."""
        return self.model.source.typed(feeds) if self.model.source else feeds

    def export(self, example: Tensors, exporter: str | None = None) -> Exported:
        """Returns the module exported on `example`, with the graph's open axes. Raises ExportError."""
        from trtlab.export.exporter import export

        case = replace(self._case, exporter=exporter or self._case.exporter)
        if self.model.source:
            axes = {name: tuple(np.flatnonzero(flags).tolist()) for name, flags in open_axes(self.model).items()}
            case = replace(case, dynamic_axes=axes)
        return export(self.module, self.typed(example), case)

    def trace(self, example: Tensors) -> ir.Model | None:
        """Returns the graph that tracing on `example` gives, or None if that fails."""
        # For all that is known, a deployed graph comes from the legacy exporter.
        with suppress(ExportError, InputError):
            return self.export(example, "legacy" if self.model.source else None).model
        return None

    def right_trace(self, feeds: Tensors) -> ir.Model | None:
        """Returns the trace on `feeds` if it equals PyTorch there. If not, more than tracing is at fault."""
        graph = self.trace(feeds)
        if graph is None or not gives(graph, self.typed(feeds), self.module.run(feeds)):
            return None
        return graph

    def recreates(self, example: Tensors, trial: Trial) -> bool:
        """Returns whether the trace on `example` gives the deployed graph's wrong outputs in that trial."""
        graph = self.trace(example)
        if graph is None:
            return False
        with suppress(InputError, NoReference):
            outputs = Interpreter(graph).run(self.typed(trial.feeds))
            wrong = trial.band.expected
            is_near = replay.distance(outputs, wrong) <= thresholds.REPLAY_CLOSER * replay.distance(
                trial.outputs, wrong
            )
            return is_near and trial.band.judge(outputs).inside
        return False


def check_other_inputs(chain: Chain, tracer: Tracer, first: Tensors) -> Chain:
    """Adds a broken run if the export is wrong on an input made from `first`, and tracing is to blame.

    A made-up input may be one that the model is not meant for, so only a trace on it that is right counts as proof.
    """
    run = chain.find(TORCH)
    if run is None or run.state == "outside":
        return chain
    for label, feeds in _other_inputs(tracer.model, first):
        try:
            outputs = tracer.module.run(feeds)
        except InputError:
            continue
        target = PyTorch(TORCH_OTHER_INPUT, run.stage, f"PyTorch, on {label}", tracer.model, tracer.module)
        trial = _trial(target, tracer.reference, feeds, len(chain.samples))
        if trial.is_right:
            continue
        if digest_of(tracer.module.run(feeds)) != digest_of(outputs):
            return chain.noted("The PyTorch model keeps state from call to call, and an engine keeps none.")
        if _is_frozen(tracer, trial, first):
            return replace(chain.inserted(Run.of(target, trial), after=run), samples=(*chain.samples, label))
    return chain


def gives(graph: ir.Model, feeds: Tensors, outputs: Tensors) -> bool:
    """Returns whether `graph` runs on the CPU, and gives `outputs`."""
    with suppress(InputError, NoReference):
        return Band.of(graph, feeds, ON_CPU).judge(outputs).inside
    return False


def open_axes(model: Model) -> dict[str, np.ndarray]:
    """Returns, for each input with an open size, which of its axes are open."""
    flags = {spec.name: [isinstance(size, str) for size in spec.shape or ()] for spec in model.inputs}
    return {name: np.array(axes) for name, axes in flags.items() if any(axes)}


def other_values(feeds: Tensors) -> Iterator[tuple[str, Tensors]]:
    """Yields the input with its floats changed so as to take another branch, each with a label."""

    def mapped(factor: float, shift: float = 0.0) -> Tensors:
        floats = {name: array for name, array in feeds.items() if is_float(array)}
        return feeds | {name: cast(array * factor + shift, array.dtype) for name, array in floats.items()}

    yield "the input negated", mapped(-1)
    yield "the input made much smaller", mapped(0.02)
    yield "the input made much larger", mapped(8, 1)


def _other_inputs(model: Model, first: Tensors) -> Iterator[tuple[str, Tensors]]:
    yield "a shifted copy of the input", relatives(first, 1)[0]
    # The dynamo exporter refuses a branch on values, so only the legacy one can freeze it.
    if model.torch and model.torch.exported.exporter == "legacy":
        yield from other_values(first)
    if model.is_dynamic:
        doubled = {name: np.multiply(first[name].shape, axes + 1).tolist() for name, axes in open_axes(model).items()}
        yield "an input of twice the size", resized(first, doubled)


def _trial(target: Target, reference: Reference, feeds: Tensors, sample: int) -> Trial:
    try:
        trial = run_trial(target, reference, feeds, sample)
    except InputError as error:  # the graph does not take this input
        band = target.band(reference, feeds)
        return Trial(sample, feeds, band, failure=EngineFailure("run", str(error)), tensors={"input": feeds})
    return replace(trial, tensors={"input": feeds, "reference": trial.band.expected, target.id: trial.outputs})


def _is_frozen(tracer: Tracer, trial: Trial, first: Tensors) -> bool:
    """Returns whether the graph is wrong in that trial because it was traced on `first`."""
    if tracer.model.source is None:
        return tracer.right_trace(trial.feeds) is not None
    return not trial.failure and tracer.right_trace(trial.feeds) is not None and tracer.recreates(first, trial)
