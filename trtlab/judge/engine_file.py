"""The user's saved engine as a backend."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from trtlab.base.tensors import Spec, Tensors, shape_text
from trtlab.compare.band import Band
from trtlab.feed.observed import Recorded
from trtlab.formats.plan import read_plan
from trtlab.judge.builds import Build
from trtlab.judge.chain import Backend, Compute, failing
from trtlab.judge.subject import Subject
from trtlab.runners.contract import Engine, EngineFailure
from trtlab.runners.profile import check_within


class OtherModel(EngineFailure):
    """The engine file was built from a model with other inputs or outputs."""


def engine_file_backend(subject: Subject, builds: Sequence[Build]) -> Backend:
    """The file is loaded by the first installation."""
    plan, build = read_plan(Path(str(subject.case.engine))), builds[0]
    runner = build.runner
    try:
        compute = _compute(subject, runner.load(plan.data, build.options))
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
        compute = failing(EngineFailure(failure.kind, " ".join(message.split()), log=failure.log))
    return Backend("engine-file", "engine-file", f"your engine ({plan.describe()})", compute, subject.shipped, build)


def _compute(subject: Subject, engine: Engine) -> Compute:
    theirs, ours = engine.summary, subject.summary()
    for side, difference in (
        ("inputs", _difference(theirs.inputs, ours.inputs)),
        ("outputs", _difference(theirs.outputs, ours.outputs)),
    ):
        if difference:
            return failing(OtherModel("run", f"The engine's {side} are not the model's: {difference}."))
    inputs, outputs = _paired(theirs.inputs, ours.inputs), _paired(theirs.outputs, ours.outputs)
    retyped = [f"{spec.dtype} for {own.dtype}" for spec, own in inputs + outputs if own.dtype not in (None, spec.dtype)]
    warning = f"Your engine binds {', '.join(dict.fromkeys(retyped))}. Your buffers must have the engine's types."

    def compute(index: int, feeds: Tensors, band: Band) -> Recorded:
        for spec, own in inputs:
            static = [list(map(int, spec.shape or ()))] * 3 if not spec.is_dynamic else None
            check_within(own.name, feeds[own.name].shape, static or theirs.profile[spec.name])
        produced = engine.run({spec.name: feeds[own.name] for spec, own in inputs})
        return Recorded({own.name: produced[spec.name] for spec, own in outputs}, notes=[warning] if retyped else [])

    return compute


def _difference(theirs: list[Spec], ours: list[Spec]) -> str | None:
    """How an engine's inputs or outputs fail to be the model's."""
    if len(theirs) != len(ours):
        return f"it has {len(theirs)} where the model has {len(ours)}"
    for spec, own in _paired(theirs, ours):
        fixed = zip(spec.shape or (), own.shape or (), strict=False)
        if own.shape is not None and (
            len(spec.shape or ()) != len(own.shape)
            or any(a != b and isinstance(a, int) and isinstance(b, int) for a, b in fixed)
        ):
            return f"one has the shape {shape_text(spec.shape)} where the model has {shape_text(own.shape)}"
    return None


def _paired(theirs: list[Spec], ours: list[Spec]) -> list[tuple[Spec, Spec]]:
    """By name, or in order where another export gave other names."""
    named = {spec.name: spec for spec in ours}
    if all(spec.name in named for spec in theirs):
        return [(spec, named[spec.name]) for spec in theirs]
    return list(zip(theirs, ours, strict=True))
