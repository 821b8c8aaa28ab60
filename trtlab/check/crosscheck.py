"""Second experiments that confirm or overturn what the band alone says of a run."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from trtlab.base.tensors import digest_of
from trtlab.check.chain import Chain
from trtlab.check.number_format import identify_formats
from trtlab.check.onnxruntime_fault import set_onnxruntime_aside
from trtlab.check.plain_fp32 import check_in_plain_fp32
from trtlab.check.retrace import check_other_inputs
from trtlab.check.subject import Subject
from trtlab.errors import InputError
from trtlab.numerics import number_range
from trtlab.numerics.band import Band


def crosscheck(subject: Subject, chain: Chain) -> Chain:
    """The chain after every cross-check."""
    checks: tuple[Callable[[Subject, Chain], Chain], ...] = (
        # First, since bad input should be refused before any engine is built for the others.
        _refuse_unpaired_outputs,
        # These set aside runs that are off for reasons of their own, before anything is concluded from them.
        _settle_training,
        _settle_pytorch,
        _settle_onnxruntime,
        # These two may add a run that is broken, or excuse one.
        check_other_inputs,
        check_in_plain_fp32,
        # The rest speak of the runs as they then stand.
        _question_tolerance,
        identify_formats,
        set_onnxruntime_aside,
    )
    for check in checks:
        chain = check(subject, chain)
    return chain


def _refuse_unpaired_outputs(subject: Subject, chain: Chain) -> Chain:
    """Outputs can be judged on random data only if they were recorded on the same."""
    run = chain.find("observed")
    if run and run.broken and subject.samples.first and not subject.case.inputs:
        raise InputError("--observed needs the input that gave those outputs, and none was given. Add --input FILE.")
    return chain


def _settle_training(subject: Subject, chain: Chain) -> Chain:
    """Train mode is not to blame for an output that eval mode gives too."""
    run = chain.find("torch-train")
    if not (run and run.broken and {"torch", "torch-train"} <= run.trial.siblings.keys()):
        return chain
    is_same = digest_of(run.trial.siblings["torch-train"]) == digest_of(run.trial.siblings["torch"])
    return chain.updated(run.as_advice()) if is_same else chain


def _settle_pytorch(subject: Subject, chain: Chain) -> Chain:
    """Where FP64 agrees with the export, the odd one out is PyTorch's own arithmetic."""
    wide, own = chain.find("torch64"), chain.find("torch")
    if not (wide and own and own.state == "outside" and wide.is_right):
        return chain
    if subject.native.format != "fp32":
        return chain.updated(replace(own, backend=replace(own.backend, stage="pytorch")))
    return chain.updated(own.as_advice()).noted(
        "PyTorch in FP32 differs from PyTorch in FP64, which the export agrees with."
    )


def _settle_onnxruntime(subject: Subject, chain: Chain) -> Chain:
    """What a half-precision graph loses to its range, it loses in any runtime."""
    run, facts = chain.find("ort"), subject.facts(subject.native)
    if not run or run.state != "outside" or facts.precision == "fp32":
        return chain
    nodes = [item.node for item in number_range.excursions(facts, run.trial.feeds)]
    if not nodes or not number_range.matters(facts, run.trial.band, run.trial.feeds, nodes):
        return chain
    return chain.updated(run.as_advice()).noted(
        "Values leave the range of half precision, which also spoils ONNX Runtime's output."
    )


def _question_tolerance(subject: Subject, chain: Chain) -> Chain:
    """A tolerance that was guessed is often tighter than the number format allows."""
    trials = [run.trial for run in chain.runs if run.state == "outside" and subject.tolerance]
    if trials and all(Band(t.band.emulation, t.band.numerics).judge(t.outputs, t.slack).inside for t in trials):
        return chain.noted(
            "Rounding explains this difference: your tolerance is tighter than the number format allows."
        )
    return chain
