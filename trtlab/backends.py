"""The links of the chain that a case has, in order."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from trtlab.chain import Backend, unavailable_on_bad_input
from trtlab.compare.band import Band
from trtlab.feed.observed import Observed, Recorded
from trtlab.formats.plan import read_plan
from trtlab.result import Result
from trtlab.runners import ort
from trtlab.runners.contract import Engine, EngineFailure, Runner
from trtlab.runners.profile import check_within
from trtlab.subject import Subject
from trtlab.tensors import Spec, Tensors, shape_text

Run = Callable[[int, Tensors, Band], Recorded]


def backends_of(subject: Subject, runner: Runner, engine: Engine | EngineFailure, result: Result) -> list[Backend]:
    case, found = subject.case, []
    if subject.torch and not subject.torch_is_reference:
        found += _torch_backends(subject)
    if not subject.torch_is_reference:
        found.append(_ort_backend(subject, result))
    run = _failing(engine) if isinstance(engine, EngineFailure) else _plain(engine.run)
    found.append(Backend("tensorrt", "tensorrt", runner.label, run, is_engine=True, tf32=case.tf32))
    if case.engine:
        found.append(engine_file_backend(subject, runner, Path(case.engine)))
    if case.observed:
        observed = Observed(case, len(subject.graph.graph.outputs), len(subject.samples))

        def read(index: int, feeds: Tensors, band: Band) -> Recorded:
            return observed.read(index, band.expected, band.facts.dtypes)

        found.append(Backend("observed", "caller", "your outputs (recorded)", read, is_engine=True, tf32=case.tf32))
    return found


def io_difference(theirs: list[Spec], ours: list[Spec]) -> str | None:
    """How an engine's inputs or outputs fail to be the model's."""
    if len(theirs) != len(ours):
        return f"it has {len(theirs)} where the model has {len(ours)}"
    for spec, own in pair_specs(theirs, ours):
        fixed = zip(spec.shape or (), own.shape or (), strict=False)
        if own.shape is not None and (
            len(spec.shape or ()) != len(own.shape)
            or any(a != b and isinstance(a, int) and isinstance(b, int) for a, b in fixed)
        ):
            return f"one has the shape {shape_text(spec.shape)} where the model has {shape_text(own.shape)}"
    return None


def pair_specs(theirs: list[Spec], ours: list[Spec]) -> list[tuple[Spec, Spec]]:
    """By name, or in order where another export gave other names."""
    named = {spec.name: spec for spec in ours}
    if all(spec.name in named for spec in theirs):
        return [(spec, named[spec.name]) for spec in theirs]
    return list(zip(theirs, ours, strict=True))


def _torch_backends(subject: Subject) -> list[Backend]:
    import torch

    assert subject.torch is not None
    model, as_given = subject.torch.model, subject.torch.as_given
    wide = unavailable_on_bad_input(lambda feeds: model.run(feeds, torch.float64))
    found = [Backend("torch64", "pytorch", "PyTorch, FP64", wide, advisory=True)]
    if model is as_given:
        return [*found, Backend("torch", "export", "PyTorch", _plain(model.run))]
    return [
        *found,
        Backend("torch-train", "pytorch", "PyTorch, as given", _plain(as_given.run)),
        Backend("torch", "export", "PyTorch, eval mode", _plain(model.run)),
    ]


def _ort_backend(subject: Subject, result: Result) -> Backend:
    try:
        session = ort.Session(subject.graph)
    except EngineFailure as failure:
        return Backend("ort", "onnxruntime", "ONNX Runtime, optimised", _failing(failure))
    if session.fell_back:
        result.note("ONNX Runtime lists its CUDA provider but silently ran on the CPU. Check its CUDA and cuDNN.")

    def run(index: int, feeds: Tensors, band: Band) -> Recorded:
        try:
            return Recorded(session.run(feeds))
        except EngineFailure as failure:  # its gaps are no fault of the model's way to TensorRT
            raise EngineFailure("unavailable", failure.message) from None

    label = f"ONNX Runtime, optimised ({'CUDA' if session.on_cuda else 'CPU'})"
    return Backend("ort", "onnxruntime", label, run, tf32=session.on_cuda)


def engine_file_backend(subject: Subject, runner: Runner, path: Path) -> Backend:
    plan = read_plan(path)
    try:
        run = _engine_file_run(subject, runner.load(plan.data, subject.options))
    except EngineFailure as failure:
        same = runner.label == f"{plan.product} {plan.version}"
        why = (
            f"It was built by {plan.describe()}, and {runner.label} is installed here; an engine loads only in the "
            "release that built it."
            if not same
            else "An engine loads only on the kind of GPU it was built for, whole, and with its plugins (--plugin) "
            "and any host code (--allow-host-code)."
        )
        message = (
            f"{failure.message} {why if runner.can_run or not same else ''} Run "
            "it where it works and pass its outputs as --observed."
        )
        run = _failing(EngineFailure(failure.kind, " ".join(message.split()), log=failure.log))
    return Backend("engine-file", "engine-file", f"your engine ({plan.describe()})", run, True, subject.case.tf32)


def _engine_file_run(subject: Subject, engine: Engine) -> Run:
    theirs, ours = engine.summary, subject.summary()
    for side, difference in (
        ("inputs", io_difference(theirs.inputs, ours.inputs)),
        ("outputs", io_difference(theirs.outputs, ours.outputs)),
    ):
        if difference:
            return _failing(OtherModel("run", f"The engine's {side} are not the model's: {difference}."))
    inputs, outputs = pair_specs(theirs.inputs, ours.inputs), pair_specs(theirs.outputs, ours.outputs)

    def run(index: int, feeds: Tensors, band: Band) -> Recorded:
        for spec, own in inputs:
            static = [list(map(int, spec.shape or ()))] * 3 if not spec.is_dynamic else None
            check_within(own.name, feeds[own.name].shape, static or theirs.profile[spec.name])
        produced = engine.run({spec.name: feeds[own.name] for spec, own in inputs})
        retyped = [
            f"{spec.dtype} for {own.dtype}" for spec, own in inputs + outputs if own.dtype not in (None, spec.dtype)
        ]
        notes = [f"Your engine binds {', '.join(dict.fromkeys(retyped))}. Your buffers must have the engine's types."]
        return Recorded({own.name: produced[spec.name] for spec, own in outputs}, notes=notes * bool(retyped))

    return run


class OtherModel(EngineFailure):
    """The engine file was built from a model with other inputs or outputs."""


def _plain(run: Callable[[Tensors], Tensors]) -> Run:
    return lambda index, feeds, band: Recorded(run(feeds))


def _failing(failure: EngineFailure) -> Run:
    def run(index: int, feeds: Tensors, band: Band) -> Recorded:
        raise failure

    return run
