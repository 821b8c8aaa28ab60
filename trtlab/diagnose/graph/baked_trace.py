"""Tracing froze a branch, a value or a shape of the example input."""

import itertools
from collections.abc import Iterable
from dataclasses import replace

import onnx_ir as ir

from trtlab.base.tensors import Tensors
from trtlab.check.retrace import Tracer, gives
from trtlab.diagnose.evidence import Diagnosis, Evidence
from trtlab.diagnose.graph import graph_rewrite
from trtlab.diagnose.graph.trace_examples import likely_examples
from trtlab.feed.synthetic import relatives
from trtlab.result import Cause, Finding, Proof

_MOST_TRACES = 4


def explain(evidence: Evidence) -> Diagnosis:
    """Traces the model again on the input that goes wrong, and blames the old trace if the new one is right."""
    trial = evidence.trial
    if evidence.model.torch is None:
        return Diagnosis()
    tracer = Tracer(evidence.case, evidence.model, evidence.reference)
    # The chain holds a made-up input only if tracing was seen to be at fault.
    is_made_up = trial.sample >= len(evidence.samples)
    if evidence.model.source:
        return _of_deployed(evidence, tracer, is_made_up)
    if trial.sample == 0 or not (is_made_up or tracer.right_trace(trial.feeds)):
        return Diagnosis()
    experiment = (
        "The export is right on the input it was traced with, and wrong on another; traced on that one, it is right."
    )
    cause = _cause("The export", "cured", trial.feeds, evidence.samples.first)
    return Diagnosis(Finding("export", cause), [experiment])


def _of_deployed(evidence: Evidence, tracer: Tracer, is_made_up: bool) -> Diagnosis:
    """Diagnoses a deployed graph. Its example input is not known, so one is sought that gives the same fault."""
    trial = evidence.trial
    fresh = tracer.right_trace(trial.feeds)
    if fresh is None:
        return Diagnosis()
    examples: Iterable[tuple[str, Tensors]] = [("your input", evidence.samples.first)]
    if not is_made_up:
        examples = itertools.islice(likely_examples(tracer, trial.feeds), _MOST_TRACES)
    for label, example in examples:
        if tracer.recreates(example, trial):
            proof: Proof = "reproduced"
            experiment = f"Traced on {label}, PyTorch's model gives the deployed graph's wrong output."
            break
    else:
        example = relatives(trial.feeds, 1)[0]
        if not _freezes_there(evidence, tracer, fresh, example):
            return Diagnosis()
        proof = "cured"
        experiment = "Traced on this input the model is right. Traced on another, it goes wrong at the same place."
    cause = _cause("The trace that the deployed graph comes from", proof, trial.feeds, example)
    located = graph_rewrite.explain(evidence)
    culprits = [replace(item, cause=cause.id) for item in located.finding.culprits] if located.finding else []
    return Diagnosis(Finding("conversion", cause, culprits), [experiment, *located.experiments])


def _freezes_there(evidence: Evidence, tracer: Tracer, fresh: ir.Model, example: Tensors) -> bool:
    """Returns whether a trace on `example` goes wrong at the same place as the deployed graph.

    A frozen value, such as a mean, differs with every example, so only its place can be found again.
    """
    trial = evidence.trial
    other = tracer.trace(example)
    typed = tracer.typed(trial.feeds)
    if other is None or gives(other, typed, trial.outputs):
        return False
    in_trace = graph_rewrite.divergence_of(evidence.model, fresh, other, typed)[0]
    in_deployed = graph_rewrite.divergence_of(evidence.model, fresh, evidence.model.graph, trial.feeds)[0]
    return in_trace.source_tensor == in_deployed.source_tensor


def _cause(who: str, proof: Proof, feeds: Tensors, example: Tensors) -> Cause:
    """Returns the cause. It names a frozen shape if the `example` has other shapes than the `feeds` that go wrong."""
    if all(array.shape == example[name].shape for name, array in feeds.items()):
        frozen = "a branch or a value"
        code = "`if`, `.item()` or NumPy on a tensor"
        correction = "y = torch.where(condition, a, b)  # or torch.cond"
    else:
        frozen = "a shape"
        code = "branches, arithmetic or loops on int(x.shape[i]) or len(x)"
        correction = "size = x.size(2)  # keep it symbolic"
    summary = f"{who} froze {frozen} of its example input. Look for Python {code}."
    return Cause("baked-trace", proof, summary, {"Python": correction})
