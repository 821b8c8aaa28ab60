"""Proves a candidate: equal on the CPU, and right in a rebuilt engine, also on inputs that the search never saw."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace

import onnx_ir as ir

from trtlab import thresholds
from trtlab.base.numerics import ON_CPU
from trtlab.base.tensors import Tensors, digest_of
from trtlab.check.trial import is_right_on, run_trials
from trtlab.cpu.interpreter import Interpreter
from trtlab.errors import InputError, NoReference
from trtlab.feed.synthetic import relatives
from trtlab.fix import speed
from trtlab.fix.problem import Candidate, Problem
from trtlab.numerics import number_range
from trtlab.numerics.band import Band
from trtlab.numerics.emulation import GraphEmulation, GraphFacts
from trtlab.result import Timing
from trtlab.subject.dataset import Run
from trtlab.subject.model import converted
from trtlab.targets.emulated import Emulator
from trtlab.targets.ort import Session
from trtlab.targets.runner import BuildOptions, Engine, EngineFailure
from trtlab.targets.target import Function
from trtlab.tasks.harm import harm_of

_UNSEEN_SEED = 7
_NO_ENGINE = "No engine was run, since no GPU with your TensorRT is at hand."
_GET_A_GPU = f"{_NO_ENGINE} Run --fix again on one, or reach it with --via."
_NOT_HERE = (
    "The TensorRT here does not have the fault, so it cannot show that this fixes it. "
    "Run --fix again where your engine was built, or reach that machine with --via."
)


class Rejected(Exception):
    """A candidate failed a check."""


@dataclass(frozen=True)
class Verification:
    """The checks that a candidate passed."""

    checks: list[str] = field(default_factory=list)
    # What the candidate gives on the input that the report shows, and where that ran.
    outputs: Tensors = field(default_factory=dict)
    label: str = ""
    timings: list[Timing] = field(default_factory=list)
    # False where a check that is needed could not be made.
    verified: bool = True


def verify(problem: Problem, candidate: Candidate) -> Verification:
    """Makes every check that is possible here. Raises Rejected with the first that fails."""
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
    lack = _NOT_HERE if problem.is_elsewhere and problem.evidence.build.runner.can_run else _GET_A_GPU
    return replace(passed, checks=[*passed.checks, lack], verified=False)


def _check(problem: Problem, candidate: Candidate, inputs: _Inputs) -> Verification:
    if problem.stage == "onnxruntime":
        return _check_session(problem, candidate, inputs)
    graph, options = candidate.graph or problem.build.graph, candidate.options or problem.build.options
    reference, on_cpu = candidate.reference or problem.model.graph, Verification()
    if problem.stage in ("pytorch", "export"):
        on_cpu = _check_export(problem, graph, inputs)
        reference, graph = graph, converted(graph, options.numerics)
    elif candidate.emulation and problem.quantization:
        check = f"Emulated on the CPU, {problem.quantization.evaluator.describe(candidate.emulation)}."
        on_cpu = Verification([check], candidate.emulation(problem.feeds), "fixed, emulated on the CPU")
    elif problem.is_of_format:
        on_cpu = _check_emulated(problem, graph, options, inputs)
    elif candidate.graph and not candidate.reference:
        on_cpu = _check_equal(problem, graph, inputs)
    if not problem.live:
        return on_cpu
    on_gpu = _check_engine(problem, candidate, graph, reference, inputs)
    return replace(on_gpu, checks=on_cpu.checks + on_gpu.checks)


class _Inputs:
    """The input that was searched on, the user's other samples, and new ones."""

    def __init__(self, problem: Problem, static: bool) -> None:
        self._problem, self._static = problem, static
        # Small and constant tensors have no relatives, and come back as they are.
        made = {digest_of(feeds): feeds for feeds in relatives(problem.feeds, thresholds.UNSEEN_INPUTS, _UNSEEN_SEED)}
        made.pop(digest_of(problem.feeds), None)
        self._unseen = list(filter(self._is_valid, made.values()))

    @property
    def words(self) -> str:
        """Which inputs these are, for a sentence."""
        given = "the given input"
        if len(self._problem.evidence.samples) > 1:
            given = "the given inputs of this shape" if self._static else "the given inputs"
        return f"{given} and {len(self._unseen)} that the search did not use" if self._unseen else given

    def __iter__(self) -> Iterator[Tensors]:
        first = self._problem.feeds
        yield first
        for index, feeds in enumerate(self._problem.evidence.samples):
            alike = all(feeds[name].shape == array.shape for name, array in first.items())
            if index != self._problem.evidence.trial.sample and (alike or not self._static):
                yield feeds
        yield from self._unseen

    def _is_valid(self, feeds: Tensors) -> bool:
        torch = self._problem.model.torch
        with suppress(InputError):
            return bool(torch.model.run(feeds) if torch else self._problem.reference.expected(feeds))
        return False


def _check_session(problem: Problem, candidate: Candidate, inputs: _Inputs) -> Verification:
    session = Session(problem.model.graph, **candidate.session)
    numerics = replace(problem.model.native, tf32=session.on_cuda)
    if not is_right_on(Function(session.run, numerics), problem.reference, inputs):
        raise Rejected("ONNX Runtime is still wrong on some input")
    check = f"ONNX Runtime is inside the band on {inputs.words}."
    return Verification([check], session.run(problem.feeds), "ONNX Runtime, fixed")


def _check_export(problem: Problem, graph: ir.Model, inputs: _Inputs) -> Verification:
    assert problem.model.torch is not None
    model, facts = problem.model.torch.model, GraphFacts(graph)
    pytorch = Function(model.run, ON_CPU, band_for=lambda feeds: Band(GraphEmulation(facts, feeds), ON_CPU))
    if facts.random or not is_right_on(pytorch, problem.reference, inputs):
        raise Rejected("the export still differs from PyTorch")
    if facts.precision != "fp32":
        found = [item.node for item in number_range.excursions(facts, problem.feeds) if item.grave]
        losses = number_range.Losses(facts, problem.feeds)
        if found and losses.matter(found, pytorch.band(problem.reference, problem.feeds)):
            raise Rejected("its values still leave the range of half precision")
    check = f"The new export equals PyTorch on {inputs.words}."
    return Verification([check], facts.engine.run(problem.feeds), "fixed graph, on the CPU")


def _check_equal(problem: Problem, graph: ir.Model, inputs: _Inputs) -> Verification:
    changed, numerics = Interpreter(graph), problem.build.numerics.without_tf32()
    if not is_right_on(Function(changed.run, numerics), problem.reference, inputs):
        raise Rejected("it does not equal the original on the CPU")
    check = f"On the CPU, the changed model equals the original on {inputs.words}."
    return Verification([check], changed.run(problem.feeds), "fixed graph, on the CPU")


def _check_emulated(problem: Problem, graph: ir.Model, options: BuildOptions, inputs: _Inputs) -> Verification:
    """Where a real engine follows, this only saves building one that cannot be right."""
    engine = Emulator().build(graph, options)
    facts = problem.reference.facts(options.numerics)
    with suppress(EngineFailure):
        if holds(problem, facts, engine.run, [problem.feeds] if problem.live else inputs):
            checks = [] if problem.live else [f"Emulated on the CPU, the changed model is right on {inputs.words}."]
            return Verification(checks, {} if problem.live else engine.run(problem.feeds), "fixed, emulated on the CPU")
    raise Rejected("in emulation the result is still not right")


def _check_engine(
    problem: Problem, candidate: Candidate, graph: ir.Model, reference: ir.Model, inputs: _Inputs
) -> Verification:
    goal = problem.goal
    options = candidate.options or problem.build.options
    # The format's own band does not depend on the candidate, so a wrong change cannot widen it.
    if problem.is_of_format:
        facts = problem.reference.facts(options.numerics)
    else:
        facts = GraphFacts.of(graph, options.numerics, reference)
    where = "the given samples" if goal and problem.dataset.has_metric_goal else inputs.words
    with closing(problem.engine_of(graph, options)) as engine:
        if not holds(problem, facts, engine.run, inputs):
            raise Rejected("the engine misses the target" if goal else "the engine is still wrong")
        outputs = engine.run(problem.feeds)
        timings = speed.timings(problem, engine, candidate.label)
        checks = [f"The rebuilt engine {f'meets {goal}' if goal else 'is inside the band'} on {where}."]
        checks += _describe_int8(problem, engine)
        if facts.precision != "fp32" or problem.quantization:  # a builder that ignores the narrow format fixes anything
            checks += speed.formats_in(engine)
    checks += _check_without_rounding(problem, graph, facts, options)
    checks += _check_rebuilds(problem, graph, facts, options)
    return Verification(checks, outputs, f"{problem.build.label}, fixed", timings)


def _check_without_rounding(problem: Problem, graph: ir.Model, facts: GraphFacts, options: BuildOptions) -> list[str]:
    """A wide band could hide what is left of a fault that showed in plain FP32."""
    plain = problem.evidence.plain_fp32
    if not plain or plain.state != "outside":
        return []
    is_narrow = facts.precision != "fp32" or options.numerics.int8
    if is_narrow and problem.evidence.target.is_plain_fp32:
        options, how = options.plain(), "Built in plain FP32"
        graph = converted(graph, options.numerics)
        facts = GraphFacts(graph)
    elif options.numerics.tf32 and facts.precision == "fp32":
        options, how = options.without_tf32(), "Without TF32"
    else:
        return []
    band = problem.reference.band_of(facts, problem.feeds, options.numerics)
    with closing(problem.engine_of(graph, options)) as engine:
        if not band.judge(engine.run(problem.feeds)).inside:
            raise Rejected("in plain FP32 the engine is still wrong")
    return [f"{how} it is inside FP32's much narrower band."]


def _check_rebuilds(problem: Problem, graph: ir.Model, facts: GraphFacts, options: BuildOptions) -> list[str]:
    """Where some builds of the unchanged model are right too, one right build may be luck."""
    if problem.cause != "nondeterminism" or not problem.build.traits.times_kernels:
        return []
    for _ in range(thresholds.FIX_REBUILDS):
        with closing(problem.engine_of(graph, options.timed_anew())) as engine:
            if not holds(problem, facts, engine.run, [problem.feeds]):
                raise Rejected("only some builds of it are right")
    return [f"{thresholds.FIX_REBUILDS} more builds, which chose their kernels anew, are right too."]


def _describe_int8(problem: Problem, engine: Engine) -> list[str]:
    if problem.quantization is None:
        return []
    return [f"In the rebuilt engine, {problem.quantization.evaluator.describe(engine.run)}."]


def holds(problem: Problem, facts: GraphFacts, run: Run, inputs: Iterable[Tensors]) -> bool:
    """Returns whether a changed model meets the user's goal or, with none, is in its band and does no harm."""
    goal = problem.goal
    numerics = problem.build.numerics
    if goal and problem.dataset.has_metric_goal:
        dataset = problem.quantization.evaluator.dataset if problem.quantization else problem.dataset
        return dataset.reaches(run)

    def band_for(feeds: Tensors) -> Band:
        if facts is problem.build.facts:  # the draws of the latest input are shared
            return problem.reference.band(feeds, numerics)
        return problem.reference.band_of(facts, feeds, numerics)

    changed = Function(run, numerics, band_for=band_for)
    for _, trials in run_trials([changed], problem.reference, inputs):
        trial = trials[changed]
        if trial.failure:
            raise trial.failure
        if not (goal or trial.is_right):
            return False
        is_judged_by_harm = goal or not problem.reference.tolerance
        if is_judged_by_harm and harm_of(trial.outputs, trial.band.expected, problem.dataset.reading, goal):
            return False
    return True
