"""Settles how each of a case's TensorRTs builds the model, and what it cannot do as the user does."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from trtlab.base.tensors import digest_of
from trtlab.feed.deployment import Deployment
from trtlab.graph import walk
from trtlab.result import Note
from trtlab.subject.subject import Subject
from trtlab.targets.build import Build
from trtlab.targets.calibrator import calibrate_with
from trtlab.targets.runner import EngineFailure, Runner
from trtlab.targets.settings import BuildSettings
from trtlab.targets.tensorrt.recording import Recording


def builds_for(subject: Subject, runners: Sequence[Runner]) -> list[Build]:
    """Returns a build for each runner. A release that lacks the user's typing builds with the one that it has."""
    if not runners:
        return []
    settings = BuildSettings(subject)
    shipped = subject.reference.shipped
    if subject.calibration and subject.reference.lack:  # nothing could be said of outputs that cannot be emulated
        shipped = shipped.without_int8()
    if shipped.int8:
        _choose_scales(settings, runners[0])
    labels = [runner.label for runner in runners]
    builds = []
    for number, runner in enumerate(runners, 1):
        typings = runner.traits.typings
        numerics = shipped if shipped.typing in typings else replace(shipped, typing=typings[0])
        is_distinct = len(runners) == 1 or (labels.count(runner.label) == 1 and runner.environment())
        label = runner.label if is_distinct else f"{runner.label} #{number}"
        build = Build(settings, runner, numerics, "tensorrt" if number == 1 else f"tensorrt-{number}", label)
        if isinstance(runner, Recording):
            samples = [digest_of(feeds) for feeds in subject.samples]
            runner.check_origin(subject.model.graph, samples, [build.graph, build.plain.graph], build.options)
        builds.append(build)
    return builds


def _choose_scales(settings: BuildSettings, runner: Runner) -> None:
    """Without a cache of the user's, TensorRT's own calibrator makes one where it can."""
    calibration = settings.calibration
    assert calibration is not None
    if not calibration.given and not calibration.by_tensorrt:
        calibration.by_tensorrt = calibrate_with(runner, settings, calibration.possible[0].algorithm)
    _ = calibration.scale_sets  # now, and not in one of the threads that make a band


def departures(deployment: Deployment, builds: Sequence[Build]) -> list[Note]:
    """Returns a note for each way in which an engine is not built as the user asked."""
    calibration = builds[0].settings.calibration
    notes = calibration.notes if calibration and builds[0].numerics.int8 else []
    if ignored := deployment.command.ignored:
        notes.append(Note(f"These trtexec flags may change the engine, and were not honoured: {', '.join(ignored)}."))
    for build in builds:
        notes += _departures_of(build)
    return notes


def _departures_of(build: Build) -> Iterator[Note]:
    case = build.settings.case
    label = build.label
    name = build.numerics.format.upper()
    if case.via and (case.observed or case.engine) and not build.runner.environment():
        yield Note(f"{label} was not reached.", str(build.runner.lack))
    yield from map(Note, build.remarks)
    outcome = build.outcome
    if build.prefers_int8:
        why = "It chooses by timing, so another build may not. It was built again with INT8 preferred for each."
        yield Note(f"{label} kept most layers in float. {why}")
    if build.is_substitute and build.numerics.int8:
        yield Note(f"{label} has no calibrator, so it was given the scales as Q/DQ nodes instead.")
    elif build.is_substitute:
        yield Note(f"{label} has no {name} flag, so it was given the graph converted to {name} instead.")
    elif case.typing == "strong" and build.numerics.typing == "weak":
        yield Note(f"{label} has no strong typing, so its builder chose each layer's type.")
    if build.numerics.narrows_by_flag and not case.precision:
        yield Note(f"The graph holds {name} tensors, so {label} was given the {name} flag.")
    if not isinstance(outcome, EngineFailure) and outcome.summary.ignored:
        yield Note(f"{label} could not honour {', '.join(outcome.summary.ignored)}.")
    opset = walk.opset(build.settings.model.graph)
    highest = build.traits.highest_opset
    if highest and opset > highest:
        advice = f"It may refuse or misread newer operators: export at opset {highest}."
        yield Note(f"The model is at opset {opset}, and the parser of {label} ends at {highest}. {advice}")
