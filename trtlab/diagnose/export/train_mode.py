"""The model was never put in eval mode."""

from trtlab.diagnose.evidence import Diagnosis, Evidence
from trtlab.result import Cause, Culprit, Finding, Proof
from trtlab.targets.sources import TORCH, TORCH_TRAIN


def explain(evidence: Evidence) -> Diagnosis:
    """Names the layers that are in train mode. The chain has already run the module both ways."""
    pytorch = evidence.model.torch
    if pytorch is None or evidence.target.id != TORCH_TRAIN:
        return Diagnosis()
    modules = pytorch.as_given.training_modules()
    kinds = " and ".join(dict.fromkeys("batch normalisation" if "Norm" in kind else "dropout" for _, kind in modules))
    summary = (
        f"The model is in train mode, which changes what its {kinds or 'dropout or normalisation'} layers compute. "
        "An engine always computes as in eval mode."
    )
    if not modules:
        summary += " Look for F.dropout without training=self.training, or a program exported before eval()."
    in_eval = evidence.chain.find(TORCH)
    proof: Proof
    if in_eval and in_eval.broken:
        proof = "reproduced"
        experiment = "With training switched off, PyTorch still differs from the export."
    else:
        proof = "cured"
        experiment = "With training switched off, PyTorch equals the export."
    culprits = [Culprit(name, kind, name, cause="train-mode") for name, kind in modules[:3]]
    cause = Cause("train-mode", proof, summary, {"Python": "model.eval()"})
    return Diagnosis(Finding("pytorch", cause, culprits), [experiment])
