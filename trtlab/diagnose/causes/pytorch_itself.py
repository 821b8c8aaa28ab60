"""PyTorch's own output is random, or spoilt by its half precision."""

from trtlab.diagnose.evidence import Evidence
from trtlab.diagnose.number_range import excursions
from trtlab.result import Cause, Finding

BACKENDS = ("torch",)
ORDER = 10


def explain(evidence: Evidence) -> Finding | None:
    subject, trial = evidence.subject, evidence.trial
    assert subject.torch is not None
    again = subject.torch.model.run(trial.feeds, seed=1)
    if any(again[name].tobytes() != array.tobytes() for name, array in trial.outputs.items()):
        evidence.log("A second PyTorch run on the same input gave another output.")
        if subject.torch.model.is_script and "dropout" in str(subject.torch.model.module.inlined_graph):
            summary = "The model was traced in train mode, so its dropout stays on. Call eval() and trace it again."
            return Finding("pytorch", Cause("train-mode", "reproduced", summary, {"Python": "model.eval()"}))
        summary = "PyTorch gives another output on each run: the model draws random numbers or keeps state."
        return Finding("pytorch", Cause("nondeterminism", "reproduced", summary))
    if evidence.link.stage != "pytorch":
        return None
    evidence.log("In FP64, PyTorch equals the export.")
    grave = [item for item in excursions(subject.native_facts, trial.feeds) if item.grave][:1]
    culprits = [evidence.culprit(item.node, cause="range", pattern=item.words) for item in grave]
    summary = "The model is already wrong in PyTorch, because its half precision cannot hold some values."
    return Finding("pytorch", Cause("range", "cured", summary), culprits)
