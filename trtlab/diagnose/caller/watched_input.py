"""A watched call did not get the right input. The mistake is fitted on the input itself, which was recorded."""

from __future__ import annotations

import numpy as np

from trtlab import thresholds
from trtlab.base.tensors import Tensors
from trtlab.diagnose.caller import rerun, stale_buffer
from trtlab.diagnose.caller.mistakes.input_difference import difference_of
from trtlab.diagnose.evidence import Diagnosis, Evidence
from trtlab.feed.watched.pairing import is_same, same_values
from trtlab.feed.watched.samples import CallSamples
from trtlab.result import Cause, Finding, Proof

_ONE_STREAM = {
    "Python": "cuda.memcpy_htod_async(device, host, stream)  # all of it, on the stream that the engine runs on",
    "C++": "cudaMemcpyAsync(device, host, count * sizeof(float), cudaMemcpyHostToDevice, stream);",
}
_NO_CALL = (
    "No call got your input, or anything like it. Check that --input names what the program reads, and raise --calls "
    "if it reads that late."
)
_OWN_PIXELS = (
    "trtlab resized or decoded the image itself. Give the code that the model was trained with as --preprocess."
)


def explain(evidence: Evidence) -> Diagnosis:
    """Names the difference between what the first wrong call got and what --input gives."""
    samples = evidence.samples
    sample = evidence.trial.sample
    assert isinstance(samples, CallSamples)
    if not samples.meant or samples.break_at(sample) or not samples.wrong_inputs(sample):
        return Diagnosis()
    got = samples.got(sample)
    call = samples.indices[sample] + 1
    experiments = []
    is_engine_right = rerun.gives(evidence, got, evidence.trial.outputs, {})
    if is_engine_right:
        experiments.append(f"Run on what call {call} got, the reference gives its output within the band.")
    opening = "The engine is right and its input is wrong" if is_engine_right else "The input is wrong"

    words = _left_from_before(samples, sample)
    if words:
        cause = Cause("stale-buffer", "reproduced", f"{opening}: {words}.", _ONE_STREAM)
        return Diagnosis(Finding("caller", cause), experiments, tensors={"seen": got})
    if not any(np.any(got[name]) for name in samples.wrong_inputs(sample)):
        return _zeros(samples, sample, experiments)
    found = difference_of(rerun.observed_run(evidence), got)
    experiments.append(f"The input of call {call} differs from the right one: {found.words}.")
    doubt = rerun.doubt_of(found.words, found.mistakes)
    if not found.mistakes and not samples.is_paired_for_certain(sample):
        doubt = _NO_CALL
    elif (
        not found.mistakes
        and samples.meant.from_images
        and (not samples.meant.exact or _has_other_shape(evidence, got))
    ):
        doubt = f"In call {call}, {found.words}. But {_OWN_PIXELS}"
    proof: Proof = "reproduced" if found.mistakes or is_engine_right else "suspected"
    summary = doubt or f"{opening}: in call {call}, {found.words}."
    cause = Cause(found.id, proof, summary, {} if doubt else rerun.correction_of(found.mistakes))
    return Diagnosis(Finding(None if doubt else "caller", cause), experiments, tensors={"seen": got}, doubt=doubt)


def _zeros(samples: CallSamples, sample: int, experiments: list[str]) -> Diagnosis:
    """Zeros fit several mistakes, and are also what a program warms its engine up with."""
    if not samples.is_paired_for_certain(sample):
        return Diagnosis(Finding(None, Cause("unknown", "suspected", _NO_CALL)), experiments, doubt=_NO_CALL)
    summary = (
        f"The input of call {samples.indices[sample] + 1} is all zeros. Its buffer was never filled, or values "
        "below 1 were converted to integers."
    )
    cause = Cause("stale-buffer", "suspected", summary, _ONE_STREAM)
    return Diagnosis(Finding("caller", cause), experiments, tensors={"seen": samples.got(sample)})


def explain_race(evidence: Evidence) -> Diagnosis:
    """Blames a missing synchronisation, if the input of the wrong call changed while the engine ran."""
    samples = evidence.samples
    assert isinstance(samples, CallSamples)
    index = samples.indices[evidence.trial.sample]
    if not any(tensor.changed for tensor in samples.calls.records[index].tensors):
        return Diagnosis()
    summary = f"The input of call {index + 1} was still being written while the engine ran. Wait for the copy first."
    experiment = f"The input's buffer held other values after call {index + 1} than before it."
    return Diagnosis(Finding("caller", Cause("stale-buffer", "reproduced", summary, stale_buffer.WAIT)), [experiment])


def _has_other_shape(evidence: Evidence, got: Tensors) -> bool:
    return any(array.shape != got[name].shape for name, array in evidence.trial.feeds.items())


def _left_from_before(samples: CallSamples, sample: int) -> str | None:
    """Returns words for an input whose wrong values are all those of the frame before, or None."""
    index = samples.indices[sample]
    name = samples.wrong_inputs(sample)[0]
    got = samples.got(sample)[name]
    right = samples[sample][name]
    following = index + 1
    is_late = bool(samples.places.get(following)) and is_same(samples.calls.inputs(following)[name], right)
    if is_late and not is_same(samples.right_inputs(following)[name], right):
        return f"the input of call {index + 1} arrives only in call {index + 2}, as when its copy is not waited for"
    if index == 0 or got.shape != right.shape:
        return None
    wrong = ~same_values(got, right)
    for earlier in (samples.calls.inputs(index - 1)[name], samples.right_inputs(index - 1)[name]):
        # Padding that is wrong in every call is equal too, and is no stale frame.
        is_varied = len(np.unique(got[wrong])) >= thresholds.STALE_VALUES
        if earlier.shape != got.shape or not is_varied or not same_values(got, earlier)[wrong].all():
            continue
        if is_same(got, earlier):
            return f"call {index + 1} got the input of call {index} again"
        return f"{wrong.mean():.0%} of the input of call {index + 1} is left from call {index}"
    return None
