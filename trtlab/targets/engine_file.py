"""The user's saved engine as a target."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from trtlab.base.numerics import Numerics
from trtlab.base.tensors import Spec, Tensors, shape_text
from trtlab.errors import InputError
from trtlab.feed.observed import Recorded
from trtlab.formats.plan import Plan, read_plan
from trtlab.graph import walk
from trtlab.numerics.band import Band
from trtlab.result import EngineSummary, Layer
from trtlab.subject.model import Model
from trtlab.targets.build import Build
from trtlab.targets.profile import check_within
from trtlab.targets.runner import Engine, EngineFailure, Runner
from trtlab.targets.target import Capability, Target


class OtherModel(EngineFailure):
    """The engine file was built from a model with other inputs or outputs."""


class EngineFile(Target):
    """An engine file. It is loaded by the TensorRT of the release that built it or, with none, by the first."""

    build: Build

    def __init__(self, path: str, model: Model, numerics: Numerics, builds: Sequence[Build]) -> None:
        plan = read_plan(Path(path))
        build = next((build for build in builds if _built(plan, build.runner)), builds[0])
        numerics = replace(numerics, format=build.numerics.format)  # what --best means in that release
        super().__init__("engine-file", "engine-file", f"your engine ({plan.describe()})", numerics, build)
        self._inputs = model.inputs
        self._outputs = walk.output_specs(model.graph)
        self._engine: Engine | EngineFailure
        try:
            self._engine = build.runner.load(plan.data, build.options)
        except EngineFailure as failure:
            self._engine = EngineFailure(failure.kind, _explained(failure, plan, build.runner), log=failure.log)

    @property
    def name(self) -> str:
        """What a sentence calls it."""
        return "Your engine"

    @property
    def capabilities(self) -> Capability:
        """With a GPU it runs any input and lists its layers. It cannot be cut or built again."""
        return Capability.RUN_AGAIN | Capability.SHOW_LAYERS if self.build.runner.can_run else Capability.NONE

    @property
    def layers(self) -> Sequence[Layer]:
        """The engine's layers. There are none if it did not load."""
        return () if isinstance(self._engine, EngineFailure) else self._engine.summary.layers

    def run(self, feeds: Tensors) -> Tensors:
        """Returns the outputs under the first profile that admits the input. Raises EngineFailure."""
        return next(iter(self._run_profiles(feeds).values()))

    def read(self, sample: int, feeds: Tensors, band: Band) -> Recorded:
        """Returns the worst outputs of any profile that admits the input, since each has its own kernels."""
        runs = self._run_profiles(feeds)
        theirs = self._checked().summary
        notes = _buffer_notes(theirs, _paired(theirs.inputs, self._inputs) + _paired(theirs.outputs, self._outputs))
        if len(theirs.profiles) < 2:
            return Recorded(runs[0], notes=notes)
        judged = {profile: band.judge(outputs) for profile, outputs in runs.items()}
        worst = max(judged, key=lambda profile: (not judged[profile].inside, judged[profile].ratio))
        notes.append(f"Your engine has {len(theirs.profiles)} profiles, and each sample ran under all that admit it.")
        notes += [f"It is wrong under profile {profile}." for profile, item in judged.items() if not item.inside]
        return Recorded(runs[worst], notes=notes)

    def _checked(self) -> Engine:
        """Returns the engine. Raises EngineFailure if it did not load, or is of another model."""
        if isinstance(self._engine, EngineFailure):
            raise self._engine
        theirs = self._engine.summary
        sides = {"inputs": (theirs.inputs, self._inputs), "outputs": (theirs.outputs, self._outputs)}
        for side, specs in sides.items():
            if difference := _difference(*specs):
                raise OtherModel("run", f"The engine's {side} are not the model's: {difference}.")
        return self._engine

    def _run_profiles(self, feeds: Tensors) -> dict[int, Tensors]:
        """Returns the outputs, by the model's names, under each profile that admits the input."""
        engine = self._checked()
        theirs = engine.summary
        given = {spec.name: feeds[own.name] for spec, own in _paired(theirs.inputs, self._inputs)}
        runs = {}
        for profile in _profiles_for(theirs, given):
            outputs = engine.run(given, profile)
            runs[profile] = {own.name: outputs[spec.name] for spec, own in _paired(theirs.outputs, self._outputs)}
        return runs


def _built(plan: Plan, runner: Runner) -> bool:
    traits = runner.traits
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
    """Returns the profiles that admit the input. Raises InputError, in the terms of the first, if none does."""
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
    """Returns how an engine's inputs or outputs differ from the model's, or None."""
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
    """Pairs an engine's tensors with the model's: by name, or in order where another export gave other names."""
    named = {spec.name: spec for spec in ours}
    if all(spec.name in named for spec in theirs):
        return [(spec, named[spec.name]) for spec in theirs]
    return list(zip(theirs, ours, strict=True))
