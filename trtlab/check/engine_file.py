"""The user's saved engine as a backend."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from trtlab.base.tensors import Spec, Tensors, shape_text
from trtlab.check.builds import Build
from trtlab.check.chain import Backend, Compute, failing
from trtlab.check.subject import Subject
from trtlab.errors import InputError
from trtlab.feed.observed import Recorded
from trtlab.formats.plan import Plan, read_plan
from trtlab.numerics.band import Band
from trtlab.result import EngineSummary
from trtlab.targets.profile import check_within
from trtlab.targets.runner import Engine, EngineFailure, Runner, traits_of


class OtherModel(EngineFailure):
    """The engine file was built from a model with other inputs or outputs."""


def engine_file_backend(subject: Subject, builds: Sequence[Build]) -> Backend:
    """The file is loaded by the installation of the release that built it or, with none, by the first."""
    plan = read_plan(Path(str(subject.case.engine)))
    build = next((build for build in builds if _built(plan, build.runner)), builds[0])
    summary = None
    try:
        engine = build.runner.load(plan.data, build.options)
        summary, compute = engine.summary, _compute(subject, engine)
    except EngineFailure as failure:
        compute = failing(EngineFailure(failure.kind, _explained(failure, plan, build.runner), log=failure.log))
    label = f"your engine ({plan.describe()})"
    return Backend("engine-file", "engine-file", label, compute, subject.shipped, build, summary=summary)


def _built(plan: Plan, runner: Runner) -> bool:
    traits = traits_of(runner)
    return plan.is_from("TensorRT-RTX" if traits.is_rtx else "TensorRT", traits.release)


def _explained(failure: EngineFailure, plan: Plan, runner: Runner) -> str:
    if "stripped" in failure.message:
        return failure.message
    if not _built(plan, runner):
        why = f"It was built by {plan.describe()}, and loads only in that release; this is {runner.label}. "
    elif runner.can_run:
        why = (
            "An engine loads only on the kind of GPU it was built for, whole, and with its plugins (--plugin) "
            "and any host code (--allow-host-code). "
        )
    else:
        why = ""
    return f"{failure.message} {why}Reach the Python that runs it with --via, or pass its outputs as --observed."


def _compute(subject: Subject, engine: Engine) -> Compute:
    theirs, ours = engine.summary, subject.summary()
    for side, difference in (
        ("inputs", _difference(theirs.inputs, ours.inputs)),
        ("outputs", _difference(theirs.outputs, ours.outputs)),
    ):
        if difference:
            return failing(OtherModel("run", f"The engine's {side} are not the model's: {difference}."))
    inputs, outputs = _paired(theirs.inputs, ours.inputs), _paired(theirs.outputs, ours.outputs)
    notes = _buffer_notes(theirs, inputs + outputs)

    def compute(index: int, feeds: Tensors, band: Band) -> Recorded:
        given = {spec.name: feeds[own.name] for spec, own in inputs}
        runs = {
            profile: engine.run(given, profile) if profile else engine.run(given)
            for profile in _profiles_for(theirs, given)
        }
        renamed = {key: {own.name: run[spec.name] for spec, own in outputs} for key, run in runs.items()}
        if len(theirs.profiles) < 2:
            return Recorded(renamed[0], notes=notes)
        # Each profile has its own kernels, so the worst of them speaks for the engine.
        judged = {profile: band.judge(run) for profile, run in renamed.items()}
        worst = max(judged, key=lambda profile: (not judged[profile].inside, judged[profile].ratio))
        remark = f"Your engine has {len(theirs.profiles)} profiles, and each sample ran under all that admit it."
        wrong = [f"It is wrong under profile {profile}." for profile, item in judged.items() if not item.inside]
        return Recorded(renamed[worst], notes=[*notes, remark, *wrong])

    return compute


def _buffer_notes(summary: EngineSummary, pairs: list[tuple[Spec, Spec]]) -> list[str]:
    notes = []
    if retyped := [f"{spec.dtype} for {own.dtype}" for spec, own in pairs if own.dtype not in (None, spec.dtype)]:
        bound = ", ".join(dict.fromkeys(retyped))
        notes.append(f"Your engine binds {bound}. Your buffers must have the engine's types.")
    if summary.formats:
        layouts = " and ".join(dict.fromkeys(summary.formats.values()))
        notes.append(f"Your engine lays tensors out as {layouts}. Your buffers must have that order, and its padding.")
    return notes


def _profiles_for(summary: EngineSummary, feeds: Tensors) -> list[int]:
    """Those that admit the input. Raises InputError, in the terms of the first, if none does."""
    admitting, refusals = [], []
    for number, profile in enumerate(summary.profiles or [summary.profile]):
        try:
            for spec in summary.inputs:
                span = profile[spec.name] if spec.is_dynamic else [list(map(int, spec.shape or ()))] * 3
                check_within(spec.name, feeds[spec.name].shape, span)
            admitting.append(number)
        except InputError as refusal:
            refusals.append(refusal)
    if not admitting:
        others = f" None of its other {len(refusals) - 1} profiles admits it either." if len(refusals) > 1 else ""
        raise InputError(f"{refusals[0]}{others}")
    return admitting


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
