"""Which targets a case has, in the order of the way from PyTorch to the deployment."""

from __future__ import annotations

from collections.abc import Sequence

from trtlab.feed.watched.samples import CallSamples
from trtlab.numerics.quantize.qdq import pairs_in
from trtlab.subject.subject import Subject
from trtlab.targets.build import Build
from trtlab.targets.emulated import Forecast, emulated_build
from trtlab.targets.engine_file import EngineFile
from trtlab.targets.final_results import FinalResults
from trtlab.targets.fresh_engine import FreshEngine
from trtlab.targets.ort import OnnxRuntime
from trtlab.targets.saved_outputs import SavedOutputs
from trtlab.targets.sources import WithoutPairs, sources_of
from trtlab.targets.target import Target
from trtlab.targets.watched.target import WatchedCalls


def targets_of(
    subject: Subject, builds: Sequence[Build], onnxruntime: OnnxRuntime | None = None, more: Sequence[Target] = ()
) -> list[Target]:
    """Returns the case's targets. Where no engine in half precision can run, a forecast follows the fresh engines.

    Args:
        subject: The model and its samples.
        builds: One for each TensorRT.
        onnxruntime: That target, if it was made ahead of time.
        more: Further targets, which follow the fresh engines.
    """
    case = subject.case
    reference = subject.reference
    engines: list[Target] = [FreshEngine(build) for build in builds]
    if reference.is_all_random or reference.is_missing:  # an engine can still be seen to fail
        return engines
    has_users_outputs = bool(case.observed or subject.deployment.capture)
    for engine, build in zip(engines, builds, strict=True):
        # Beside the user's own outputs, an engine that is not built as theirs is has no say.
        engine.advisory = has_users_outputs and build.is_substitute
    targets: list[Target] = []
    if not reference.is_torch:
        targets += [*_sources(subject), onnxruntime or OnnxRuntime(subject.model)]
        has_real_outputs = has_users_outputs or any(build.runner.can_run or build.runner.kit for build in builds)
        if not has_real_outputs and reference.shipped.format != "fp32" and not reference.shipped.int8:
            engines.append(Forecast(emulated_build(subject)))
    targets += [*engines, *more]
    if case.engine:
        engine_file = EngineFile(case.engine, subject.model, reference.shipped, builds)
        # Its profile need not admit a sample that the sweep of shapes added.
        engine_file.sample_count = subject.samples.given
        targets.append(engine_file)
    if isinstance(subject.samples, CallSamples):
        targets.append(WatchedCalls(subject.samples, reference.shipped))
    if case.observed:
        targets.append(FinalResults.of(subject) or SavedOutputs(subject))
    return targets


def forecast_targets(subject: Subject, build: Build, more: Sequence[Target] = ()) -> list[Target]:
    """Returns the targets of a forecast: what the graph was made from, and its emulated engine."""
    has_reference = not (subject.reference.is_all_random or subject.reference.lack)
    return [*(_sources(subject) if has_reference else ()), Forecast(build), *more]


def _sources(subject: Subject) -> list[Target]:
    model = subject.model
    sources: list[Target] = list(sources_of(model))
    if pairs_in(model.graph) and not model.adds_quantizer:
        sources.append(WithoutPairs(model))
    return sources
