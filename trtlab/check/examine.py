"""From a model and its targets to a cross-checked chain."""

from __future__ import annotations

from collections.abc import Sequence

from trtlab.base.progress import say
from trtlab.check import crosschecks
from trtlab.check.box_coding import wrong_box_codings
from trtlab.check.chain import Chain, Run, run_chain
from trtlab.check.harm import weigh_harm
from trtlab.check.number_format import identify_formats
from trtlab.check.onnxruntime_fault import set_onnxruntime_aside
from trtlab.check.plain_fp32 import check_in_plain_fp32
from trtlab.check.program import check_corrections, set_fresh_engines_aside
from trtlab.check.retrace import Tracer, check_other_inputs
from trtlab.check.trial import Trial
from trtlab.subject.subject import Subject
from trtlab.targets.runner import EngineFailure
from trtlab.targets.target import Target
from trtlab.tasks.reading import Reading


def examine(subject: Subject, targets: Sequence[Target]) -> Chain:
    """Runs the targets on the case's samples, and makes the second experiments that the results call for."""
    model = subject.model
    reference = subject.reference
    if reference.is_all_random or reference.is_missing:
        runs = tuple(_without_reference(subject, target) for target in targets)
        return Chain(runs, tuple(subject.samples.labels), Reading(subject.case.task))
    check_corrections(subject.samples, reference)
    say("running each backend against the reference")
    chain = run_chain(targets, reference, subject.dataset)

    # Bad input is refused before any further engine is built.
    if subject.samples.first and not (subject.case.inputs or subject.deployment.capture):
        crosschecks.refuse_outputs_of_unknown_input(chain)
    # Runs that are off for reasons of their own are set aside before anything is concluded from them.
    chain = crosschecks.excuse_train_mode(chain)
    chain = crosschecks.excuse_pytorch_rounding(chain, model.native)
    chain = crosschecks.excuse_onnxruntime_overflow(chain, reference.facts(model.native))
    # These two may add a run that is broken, or excuse one.
    if model.torch:
        chain = check_other_inputs(chain, Tracer(subject.case, model, reference), subject.samples.first)
    if reference.tolerance:
        chain = crosschecks.question_tolerance(chain)
    else:
        chain = check_in_plain_fp32(chain, reference)
        chain = identify_formats(chain, reference, subject.samples.given)
    chain = weigh_harm(chain, subject.dataset, has_tolerance=reference.tolerance is not None)
    chain = set_onnxruntime_aside(chain, model.graph)
    chain = set_fresh_engines_aside(chain)

    if reference.lack:
        note = "PyTorch is the reference, so the export is not checked apart from the engine."
        return chain.noted(note, reference.lack)
    for sentence in wrong_box_codings(model.graph, reference, subject.samples.first):
        chain = chain.noted(sentence)
    interpreter = reference.facts(reference.shipped).reference
    if ops := sorted({node.op_type for node in interpreter.model.graph if interpreter.fell_back(node)}):
        return chain.noted(f"ONNX Runtime has no kernel for this {', '.join(ops)}, so the onnx package's own stood in.")
    return chain


def _without_reference(subject: Subject, target: Target) -> Run:
    """Runs an engine only to see whether it fails, since there is nothing to compare its outputs with."""
    feeds = subject.samples.first
    try:
        target.run(feeds)
        failure = EngineFailure("unavailable", "It runs, but there is nothing to compare it with.")
    except EngineFailure as error:
        failure = error
    band = target.band(subject.reference, feeds)
    return Run.of(target, Trial(0, feeds, band, failure=failure, tensors={"input": feeds}))
