"""Settles how each of a case's TensorRTs builds the model, and what it cannot do as the user does."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from trtlab.base.tensors import digest_of
from trtlab.check.builds import Build
from trtlab.check.subject import Subject
from trtlab.graph import walk
from trtlab.result import Note
from trtlab.targets.runner import EngineFailure, Runner, traits_of
from trtlab.targets.tensorrt.recording import Recording


def builds_for(subject: Subject, runners: Sequence[Runner]) -> list[Build]:
    """A release that lacks the user's typing builds with the one that it has."""
    builds, labels = [], [runner.label for runner in runners]
    # What cannot be emulated is not built, since nothing could be said of its outputs.
    shipped = subject.shipped.without_int8() if subject.calibration and subject.lack_of_reference else subject.shipped
    if subject.calibration and shipped.int8:
        subject.calibration.settle(runners[0])
    for number, runner in enumerate(runners, 1):
        typings = traits_of(runner).typings
        numerics = shipped if shipped.typing in typings else replace(shipped, typing=typings[0])
        is_clear = len(runners) == 1 or (labels.count(runner.label) == 1 and runner.environment())
        builds.append(
            Build(subject, runner, numerics, number, runner.label if is_clear else f"{runner.label} #{number}")
        )
        if isinstance(runner, Recording):
            samples = [digest_of(feeds) for feeds in subject.samples]
            runner.check_origin(subject.graph, samples, [builds[-1].graph, builds[-1].plain.graph], builds[-1].options)
    return builds


def departures(subject: Subject, builds: Sequence[Build]) -> list[Note]:
    """Each way in which an engine is not built as the user asked."""
    notes = subject.calibration.notes if subject.calibration and builds[0].numerics.int8 else []
    if ignored := subject.ignored_flags:
        notes.append(Note(f"These trtexec flags may change the engine, and were not honoured: {', '.join(ignored)}."))
    for build in builds:
        name, outcome, highest = build.numerics.format.upper(), build.outcome, traits_of(build.runner).highest_opset
        if subject.case.via and (subject.case.observed or subject.case.engine) and not build.runner.environment():
            notes.append(Note(f"{build.label} was not reached.", str(build.runner.lack)))
        if build.was_urged:
            why = "It chooses by timing, so another build may not. It was built again with INT8 preferred for each."
            notes.append(Note(f"{build.label} kept most layers in float. {why}"))
        if build.stands_in and build.numerics.int8:
            notes.append(Note(f"{build.label} has no calibrator, so it was given the scales as Q/DQ nodes instead."))
        elif build.stands_in:
            notes.append(
                Note(f"{build.label} has no {name} flag, so it was given the graph converted to {name} instead.")
            )
        elif subject.case.typing == "strong" and build.numerics.typing == "weak":
            notes.append(Note(f"{build.label} has no strong typing, so its builder chose each layer's type."))
        if build.numerics.narrows_by_flag and not subject.case.precision:
            notes.append(Note(f"The graph holds {name} tensors, so {build.label} was given the {name} flag."))
        if not isinstance(outcome, EngineFailure) and outcome.summary.ignored:
            notes.append(Note(f"{build.label} could not honour {', '.join(outcome.summary.ignored)}."))
        if highest and (opset := walk.opset(subject.graph)) > highest:
            advice = f"It may refuse or misread newer operators: export at opset {highest}."
            notes.append(
                Note(f"The model is at opset {opset}, and the parser of {build.label} ends at {highest}. {advice}")
            )
    return notes
