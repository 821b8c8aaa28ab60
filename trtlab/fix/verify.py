"""Proves a candidate: equal on the CPU, and right in a rebuilt engine, also on inputs that the search never saw."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace

import onnx_ir as ir

from trtlab.base.numerics import ON_CPU
from trtlab.base.tensors import Tensors
from trtlab.compare.band import Band
from trtlab.compare.emulation import GraphEmulation, GraphFacts
from trtlab.errors import InputError, NoReference
from trtlab.feed.synthetic import relatives
from trtlab.fix.problem import Candidate, Problem
from trtlab.judge import dataset
from trtlab.judge.subject import converted
from trtlab.runners.contract import BuildOptions, Engine, EngineFailure
from trtlab.runners.cpu.ort import Session
from trtlab.runners.cpu.reference import Interpreter
from trtlab.tasks import target

_UNSEEN, _UNSEEN_SEED = 3, 7
_NO_ENGINE = "No engine was run, since no GPU with your TensorRT is at hand."


class Rejected(Exception):
    """A candidate failed a check."""


@dataclass(frozen=True)
class Verification:
    """The checks that a candidate passed."""

    checks: list[str] = field(default_factory=list)
    # On the input that the report shows, and from where.
    outputs: Tensors = field(default_factory=dict)
    label: str = ""
    latency_ms: float | None = None
    # Whether those are all that it takes.
    verified: bool = True


def verify(problem: Problem, candidate: Candidate) -> Verification:
    """Raises Rejected with the check that failed."""
    try:
        passed = _check(problem, candidate, _Inputs(problem, candidate.static))
    except EngineFailure as failure:
        raise Rejected(f"it does not build or run ({failure.kind})") from None
    except (InputError, NoReference):
        raise Rejected("the changed graph does not run on the CPU") from None
    if problem.live:
        return passed
    if problem.stage in ("pytorch", "export", "onnxruntime"):
        return replace(passed, checks=[*passed.checks, _NO_ENGINE])
    return replace(
        passed, checks=[*passed.checks, f"{_NO_ENGINE} Run --fix again on one, or reach it with --via."], verified=False
    )


def _check(problem: Problem, candidate: Candidate, inputs: _Inputs) -> Verification:
    if problem.stage == "onnxruntime":
        return _check_session(problem, candidate, inputs)
    graph, options = candidate.graph or problem.build.graph, candidate.options or problem.build.options
    reference, on_cpu = candidate.reference or problem.subject.graph, Verification()
    if problem.stage in ("pytorch", "export"):
        on_cpu = _check_export(problem, graph, inputs)
        reference, graph = graph, converted(graph, options.numerics)
    elif candidate.emulation and problem.quantization:
        check = f"Emulated on the CPU, {problem.quantization.yardstick.told(candidate.emulation)}."
        on_cpu = Verification([check], candidate.emulation(problem.feeds), "fixed, emulated on the CPU")
    elif candidate.graph and not candidate.reference:
        on_cpu = _check_equal(problem, graph, inputs)
    if not problem.live:
        return on_cpu
    on_gpu = _check_engine(problem, graph, reference, options, inputs)
    return replace(on_gpu, checks=on_cpu.checks + on_gpu.checks)


class _Inputs:
    """The input that was searched on, the user's other samples, and new ones."""

    def __init__(self, problem: Problem, static: bool) -> None:
        self._problem, self._static = problem, static
        self._unseen = [feeds for feeds in relatives(problem.feeds, _UNSEEN, _UNSEEN_SEED) if self._is_valid(feeds)]
        self.words = (
            f"the given input{'s' if len(problem.subject.samples) > 1 else ''} "
            f"and {len(self._unseen)} that the search did not use"
        )

    def __iter__(self) -> Iterator[Tensors]:
        first, subject = self._problem.feeds, self._problem.subject
        yield first
        for index, feeds in enumerate(subject.samples):
            alike = all(feeds[name].shape == array.shape for name, array in first.items())
            if index != self._problem.evidence.trial.sample and (alike or not self._static):
                yield feeds
        yield from self._unseen

    def _is_valid(self, feeds: Tensors) -> bool:
        subject = self._problem.subject
        with suppress(InputError):
            return bool(
                subject.torch.model.run(feeds) if subject.torch else subject.band(feeds, subject.native).expected
            )
        return False


def _check_session(problem: Problem, candidate: Candidate, inputs: _Inputs) -> Verification:
    subject, session = problem.subject, Session(problem.subject.graph, **candidate.session)
    numerics = replace(subject.native, tf32=session.on_cuda)
    if not all(subject.band(feeds, numerics).judge(session.run(feeds)).inside for feeds in inputs):
        raise Rejected("ONNX Runtime is still wrong on some input")
    check = f"ONNX Runtime is inside the band on {inputs.words}."
    return Verification([check], session.run(problem.feeds), "ONNX Runtime, fixed")


def _check_export(problem: Problem, graph: ir.Model, inputs: _Inputs) -> Verification:
    assert problem.subject.torch is not None
    model, facts = problem.subject.torch.model, GraphFacts(graph)
    if facts.random or not all(Band(GraphEmulation(facts, f), ON_CPU).judge(model.run(f)).inside for f in inputs):
        raise Rejected("the export still differs from PyTorch")
    check = f"The new export equals PyTorch on {inputs.words}."
    return Verification([check], facts.engine.run(problem.feeds), "fixed graph, on the CPU")


def _check_equal(problem: Problem, graph: ir.Model, inputs: _Inputs) -> Verification:
    changed, numerics = Interpreter(graph), problem.build.numerics.without_tf32()
    if not all(problem.subject.band(feeds, numerics).judge(changed.run(feeds)).inside for feeds in inputs):
        raise Rejected("it does not equal the original on the CPU")
    check = f"On the CPU, the changed model equals the original on {inputs.words}."
    return Verification([check], changed.run(problem.feeds), "fixed graph, on the CPU")


def _check_engine(
    problem: Problem, graph: ir.Model, reference: ir.Model, options: BuildOptions, inputs: _Inputs
) -> Verification:
    goal, facts = problem.subject.case.target, GraphFacts.of(graph, options.numerics, reference)
    where = "the given samples" if problem.subject.dataset.has_target else inputs.words
    with closing(problem.engine_of(graph, options)) as engine:
        if not holds(problem, facts, engine.run, inputs):
            raise Rejected("the engine misses the target" if goal else "the engine is still wrong")
        outputs, latency = engine.run(problem.feeds), engine.latency_ms(problem.feeds)
        scores = _of_quantized(problem, engine)
    checks = [f"The rebuilt engine {f'meets {goal}' if goal else 'is inside the band'} on {where}.", *scores]
    strict = problem.evidence.strict
    if strict and strict.state == "outside" and options.numerics.tf32 and facts.precision == "fp32":
        # TF32's wide band could hide what is left of the fault.
        band = problem.subject.band_of(facts, problem.feeds, options.numerics.without_tf32())
        with closing(problem.engine_of(graph, options.without_tf32())) as engine:
            if not band.judge(engine.run(problem.feeds)).inside:
                raise Rejected("without TF32 the engine is still wrong")
        checks.append("Without TF32 it is inside FP32's much narrower band.")
    return Verification(checks, outputs, f"{problem.build.label}, fixed", latency)


def _of_quantized(problem: Problem, engine: Engine) -> list[str]:
    """The builder may have kept the engine in float, which would cure anything."""
    if problem.quantization is None:
        return []
    formats = [layer.precision for layer in engine.summary.layers if layer.precision]
    kept = [f"{formats.count('INT8')} of its {len(formats)} layers write INT8."] if formats else []
    return [f"In the rebuilt engine, {problem.quantization.yardstick.told(engine.run)}.", *kept]


def holds(problem: Problem, facts: GraphFacts, run: dataset.Run, inputs: Iterable[Tensors]) -> bool:
    """Whether a changed model is right on `inputs` or, where the target names the metric, reaches that."""
    if problem.subject.dataset.has_target:
        return dataset.reaches(problem.quantization.yardstick.subject if problem.quantization else problem.subject, run)
    return all(is_right(problem, facts, feeds, run(feeds)) for feeds in inputs)


def is_right(problem: Problem, facts: GraphFacts, feeds: Tensors, outputs: Tensors) -> bool:
    """Whether a changed model's outputs meet the user's target or, with none, lie inside that model's band."""
    case, band = problem.subject.case, problem.subject.band_of(facts, feeds, problem.build.numerics)
    if case.target:
        return target.meets(case.target, outputs, band.expected, problem.subject.dataset.reading)
    return band.judge(outputs).inside
