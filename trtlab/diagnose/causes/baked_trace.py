"""Tracing froze a branch, a value or a shape of the example input."""

from trtlab.diagnose.evidence import Evidence
from trtlab.diagnose.retrace import is_right_when_traced_on
from trtlab.result import Cause, Finding

BACKENDS = ("torch", "torch-other")
ORDER = 20


def explain(evidence: Evidence) -> Finding | None:
    subject, trial = evidence.subject, evidence.trial
    if trial.sample == 0 or (evidence.link.backend == "torch" and not is_right_when_traced_on(subject, trial.feeds)):
        return None
    evidence.log(
        "The export is right on the input it was traced with, and wrong on another; traced on that one, it is right."
    )
    shapes = [array.shape for array in trial.feeds.values()] != [
        array.shape for array in subject.samples.first.values()
    ]
    summary = (
        f"The export froze {'a shape' if shapes else 'a branch or a value'} of its example input. Look for Python "
        + ("arithmetic or loops on int(x.shape[i]) or len(x)." if shapes else "`if`, `.item()` or NumPy on a tensor.")
    )
    correction = (
        "size = x.size(2)  # keep it symbolic" if shapes else "y = torch.where(condition, a, b)  # or torch.cond"
    )
    return Finding("export", Cause("baked-trace", "cured", summary, {"Python": correction}))
