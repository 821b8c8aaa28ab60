"""A watched call does not follow from the one before it: its state, position ids or attention mask are wrong."""

from __future__ import annotations

import numpy as np

from trtlab.diagnose.caller import rerun
from trtlab.diagnose.evidence import Diagnosis, Evidence
from trtlab.feed.watched.samples import CallSamples
from trtlab.feed.watched.state import Step
from trtlab.result import Cause, Finding

_CORRECTIONS = {
    "position-ids": {"Python": "position_ids = position_ids[:, -1:] + 1", "C++": "positionIds[0] = pastLength++;"},
    "attention-mask": {
        "Python": "attention_mask[:, length] = 1  # or append a column of ones, for each new token",
        "C++": "attentionMask[length++] = 1;",
    },
    "state": {
        "Python": "feeds[state_input] = outputs[state_output]  # for each state, after every call",
        "C++": "std::swap(stateIn, stateOut);  // for each state, then set both addresses again",
    },
}


def explain(evidence: Evidence) -> Diagnosis:
    """Names what the first wrong call lost, and the first token that this changes."""
    samples = evidence.samples
    sample = evidence.trial.sample
    assert isinstance(samples, CallSamples)
    found = samples.break_at(sample)
    if found is None:
        return Diagnosis()
    call = samples.indices[sample]
    got = samples.got(sample)
    summary = f"In call {call + 1}, {found.words}."
    experiments = [
        f"With the inputs that follow from call {call}, the reference gives another output for call {call + 1}."
    ]
    if rerun.gives(evidence, got, evidence.trial.outputs, {}):
        experiments.append(f"Run on what call {call + 1} got, the reference gives its output within the band.")
    if not found.is_certain:
        doubt = f"{summary} That is the fault, unless it is meant: then give the calls' whole inputs as --input."
        return Diagnosis(Finding(None, Cause(found.id, "suspected", doubt)), experiments, doubt=doubt)
    summary = f"{summary} {_first_other_token(evidence, samples, call)}".strip()
    cause = Cause(found.id, "reproduced", summary, _CORRECTIONS[found.id])
    return Diagnosis(Finding("caller", cause), experiments, tensors={"seen": got})


def _first_other_token(evidence: Evidence, samples: CallSamples, call: int) -> str:
    """Replays the rest of the sequence on the program's tokens, with the right inputs and the reference's own state."""
    sequence = samples.sequence
    following = {previous: index for index, previous in sequence.previous.items()}
    inputs = samples.right_inputs(call)
    while outputs := rerun.plain(evidence, inputs):
        right = sequence.decoder.chosen_tokens(Step(inputs, outputs))
        chosen = sequence.decoder.chosen_tokens(Step(inputs, samples.calls.outputs(call)))
        if right is None or chosen is None or right.shape != chosen.shape:
            break
        if not np.array_equal(right, chosen):
            row = int((right != chosen).argmax())
            tokens = "" if evidence.case.private else f": the best is {chosen[row]}, and should be {right[row]}"
            return f"The first token that differs is that of call {call + 1}{tokens}."
        if call not in following:
            return "In the recorded calls, that changes the scores and not yet the best token."
        call = following[call]
        inputs = samples.right_inputs(call)
        for name, output in sequence.pairs.items():
            if output in outputs and outputs[output].shape == inputs[name].shape:
                inputs[name] = outputs[output].astype(inputs[name].dtype)
    return ""
