"""From a model and its engines to a cross-checked chain."""

from __future__ import annotations

from collections.abc import Sequence

from trtlab.base.progress import say
from trtlab.check.backends import backends_of, tensorrt_backend
from trtlab.check.builds import Build
from trtlab.check.chain import Chain, Run, Trial, run_chain
from trtlab.check.crosscheck import crosscheck
from trtlab.check.subject import Subject
from trtlab.targets.runner import EngineFailure


def examine(subject: Subject, builds: Sequence[Build]) -> Chain:
    """Runs all that can be run."""
    if subject.is_all_random or (subject.lack_of_reference and not subject.torch):
        runs = tuple(_without_reference(subject, build) for build in builds)
        return Chain(runs, tuple(subject.samples.labels), subject.case.task)
    say("running each backend against the reference")
    chain = crosscheck(subject, run_chain(subject, backends_of(subject, builds)))
    if subject.lack_of_reference:
        note = "PyTorch is the reference, so the export is not checked apart from the engine."
        return chain.noted(note, subject.lack_of_reference)
    interpreter = subject.facts(subject.shipped).reference
    if ops := sorted({node.op_type for node in interpreter.model.graph if interpreter.fell_back(node)}):
        return chain.noted(f"ONNX Runtime has no kernel for this {', '.join(ops)}, so the onnx package's own stood in.")
    return chain


def _without_reference(subject: Subject, build: Build) -> Run:
    """With nothing to compare its outputs with, an engine can still be seen to fail."""
    feeds = subject.samples.first
    try:
        build.engine.run(feeds)
        failure = EngineFailure("unavailable", "It runs, but there is nothing to compare it with.")
    except EngineFailure as error:
        failure = error
    trial = Trial(0, feeds, subject.band(feeds, build.numerics), failure=failure, siblings={"input": feeds})
    return Run(tensorrt_backend(build), trial)
