"""The model was never put in eval mode."""

from trtlab.diagnose.evidence import Diagnosis, Evidence
from trtlab.result import Cause, Culprit, Finding
from trtlab.targets.sources import TORCH, TORCH_TRAIN


def explain(evidence: Evidence) -> Diagnosis:
    """Names the layers that are in train mode. The chain has already run the module both ways."""
    side = evidence.model.torch
    if side is None or evidence.target.id != TORCH_TRAIN:
        return Diagnosis()
    modules = side.as_given.training_modules()
    kinds = " and ".join(dict.fromkeys("batch normalisation" if "Norm" in kind else "dropout" for _, kind in modules))
    summary = (
        f"The model is in train mode, which changes what its {kinds or 'dropout or normalisation'} layers compute. "
        "An engine always computes as in eval mode."
    )
    if not modules:
        summary += " Look for F.dropout without training=self.training, or a program exported before eval()."
    in_eval = evidence.chain.find(TORCH)
    is_cured = not (in_eval and in_eval.broken)
    experiment = f"With training switched off, PyTorch {'equals' if is_cured else 'still differs from'} the export."
    culprits = [Culprit(name, kind, name, cause="train-mode") for name, kind in modules[:3]]
    cause = Cause("train-mode", "cured" if is_cured else "reproduced", summary, {"Python": "model.eval()"})
    return Diagnosis(Finding("pytorch", cause, culprits), [experiment])
