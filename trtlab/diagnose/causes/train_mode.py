"""The model was never put in eval mode."""

from trtlab.diagnose.evidence import Evidence
from trtlab.result import Cause, Culprit, Finding

BACKENDS = ("torch-train",)
ORDER = 10


def explain(evidence: Evidence) -> Finding | None:
    assert evidence.subject.torch is not None
    modules = evidence.subject.torch.as_given.training_modules()
    kinds = " and ".join(dict.fromkeys("batch normalisation" if "Norm" in kind else "dropout" for _, kind in modules))
    summary = (
        f"The model is in train mode, which changes what its {kinds or 'dropout or normalisation'} layers compute. "
        "An engine always computes as in eval mode."
    )
    if not modules:
        summary += " Look for F.dropout without training=self.training, or a program exported before eval()."
    calm = evidence.result.link("torch")
    evidence.log(
        f"With training switched off, PyTorch {'differs from' if calm and calm.broken else 'equals'} the export."
    )
    culprits = [Culprit(name, kind, name, cause="train-mode") for name, kind in modules[:3]]
    return Finding("pytorch", Cause("train-mode", "cured", summary, {"Python": "model.eval()"}), culprits)
