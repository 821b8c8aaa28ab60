"""Tracing froze a branch, a value or a shape of the example input."""

from trtlab.diagnose.evidence import Diagnosis, Evidence
from trtlab.judge.retrace import is_right_when_traced_on
from trtlab.result import Cause, Finding


def explain(evidence: Evidence) -> Diagnosis:
    """Proved by tracing again on the input that goes wrong."""
    subject, trial = evidence.subject, evidence.trial
    is_proven = evidence.run.backend.kind == "torch-other"
    if trial.sample == 0 or not (is_proven or is_right_when_traced_on(subject, trial.feeds)):
        return Diagnosis()
    if all(array.shape == subject.samples.first[name].shape for name, array in trial.feeds.items()):
        frozen, culprit = "a branch or a value", "`if`, `.item()` or NumPy on a tensor"
        correction = "y = torch.where(condition, a, b)  # or torch.cond"
    else:
        frozen, culprit = "a shape", "arithmetic or loops on int(x.shape[i]) or len(x)"
        correction = "size = x.size(2)  # keep it symbolic"
    summary = f"The export froze {frozen} of its example input. Look for Python {culprit}."
    experiment = (
        "The export is right on the input it was traced with, and wrong on another; traced on that one, it is right."
    )
    return Diagnosis(Finding("export", Cause("baked-trace", "cured", summary, {"Python": correction})), [experiment])
