"""Tracing froze a branch, a value or a shape of the example input."""

import itertools
from collections.abc import Iterable
from dataclasses import replace

import onnx_ir as ir

from trtlab.base.tensors import Tensors
from trtlab.check import retrace
from trtlab.diagnose.evidence import Diagnosis, Evidence
from trtlab.diagnose.graph import graph_rewrite
from trtlab.feed.synthetic import relatives
from trtlab.result import Cause, Finding, Proof

_MOST_TRACES = 4


def explain(evidence: Evidence) -> Diagnosis:
    """Proved by tracing again on the input that goes wrong."""
    subject, trial = evidence.subject, evidence.trial
    if subject.source:
        return _of_deployed(evidence)
    is_proven = evidence.run.backend.kind == "torch-other"
    if trial.sample == 0 or not (is_proven or retrace.is_right_when_traced_on(subject, trial.feeds)):
        return Diagnosis()
    experiment = (
        "The export is right on the input it was traced with, and wrong on another; traced on that one, it is right."
    )
    cause = _cause("The export", "cured", trial.feeds, subject.samples.first)
    return Diagnosis(Finding("export", cause), [experiment])


def _of_deployed(evidence: Evidence) -> Diagnosis:
    """The input that a deployed graph was traced with is not known, so one is sought that gives the same fault."""
    subject, trial = evidence.subject, evidence.trial
    if (fresh := retrace.right_trace(subject, trial)) is None:
        return Diagnosis()
    examples: Iterable[tuple[str, Tensors]] = [("your input", subject.samples.first)]
    if evidence.run.backend.kind != "torch-other":
        examples = itertools.islice(retrace.likely_examples(subject, trial.feeds), _MOST_TRACES)
    if found := next((item for item in examples if retrace.trace_recreates(subject, item[1], trial)), None):
        label, example = found
        proof: Proof = "reproduced"
        experiment = f"Traced on {label}, PyTorch's model gives the deployed graph's wrong output."
    elif _freezes_there(evidence, fresh, example := relatives(trial.feeds, 1)[0]):
        proof = "cured"
        experiment = "Traced on this input the model is right. Traced on another, it goes wrong at the same place."
    else:
        return Diagnosis()
    cause = _cause("The trace that the deployed graph comes from", proof, trial.feeds, example)
    located = graph_rewrite.explain(evidence)
    culprits = [replace(item, cause=cause.id) for item in located.finding.culprits] if located.finding else []
    return Diagnosis(Finding("conversion", cause, culprits), [experiment, *located.experiments])


def _freezes_there(evidence: Evidence, fresh: ir.Model, example: Tensors) -> bool:
    """Whether a trace on `example` goes wrong at the same place as the deployed graph.

    A frozen value, such as a mean, differs with every example, so only its place can be found again.
    """
    subject, trial = evidence.subject, evidence.trial
    assert subject.source is not None
    other, typed = retrace.traced_on(subject, example), subject.source.typed(trial.feeds)
    if other is None or retrace.equals(other, typed, trial.outputs):
        return False
    ours = graph_rewrite.divergence_of(subject, fresh, other, typed)[0]
    theirs = graph_rewrite.divergence_of(subject, fresh, subject.graph, trial.feeds)[0]
    return ours.source_tensor == theirs.source_tensor


def _cause(who: str, proof: Proof, feeds: Tensors, example: Tensors) -> Cause:
    if all(array.shape == example[name].shape for name, array in feeds.items()):
        frozen, culprit = "a branch or a value", "`if`, `.item()` or NumPy on a tensor"
        correction = "y = torch.where(condition, a, b)  # or torch.cond"
    else:
        frozen, culprit = "a shape", "branches, arithmetic or loops on int(x.shape[i]) or len(x)"
        correction = "size = x.size(2)  # keep it symbolic"
    summary = f"{who} froze {frozen} of its example input. Look for Python {culprit}."
    return Cause("baked-trace", proof, summary, {"Python": correction})
