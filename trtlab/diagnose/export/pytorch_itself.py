"""PyTorch's own output is random, or spoilt by its half precision."""

from trtlab.diagnose.evidence import Diagnosis, Evidence
from trtlab.numerics.number_range import excursions
from trtlab.result import Cause, Finding


def explain(evidence: Evidence) -> Diagnosis:
    """Runs PyTorch a second time, with another seed."""
    trial = evidence.trial
    if evidence.model.torch is None or trial.sample >= len(
        evidence.samples
    ):  # a made-up input has been run twice already
        return Diagnosis()
    model = evidence.model.torch.model
    again = model.run(trial.feeds, seed=1)
    if any(again[name].tobytes() != array.tobytes() for name, array in trial.outputs.items()):
        if model.is_script and "dropout" in str(model.module.inlined_graph):
            summary = "The model was traced in train mode, so its dropout stays on. Call eval() and trace it again."
            cause = Cause("train-mode", "reproduced", summary, {"Python": "model.eval()"})
        else:
            summary = "PyTorch gives another output on each run: the model draws random numbers or keeps state."
            cause = Cause("nondeterminism", "reproduced", summary)
        return Diagnosis(Finding("pytorch", cause), ["A second PyTorch run on the same input gave another output."])
    if evidence.run.stage != "pytorch":
        return Diagnosis()
    grave = [item for item in excursions(evidence.reference.facts(evidence.model.native), trial.feeds) if item.grave][
        :1
    ]
    culprits = [evidence.culprit(item.node, cause="range", pattern=item.words) for item in grave]
    summary = "The model is already wrong in PyTorch, because its half precision cannot hold some values."
    finding = Finding("pytorch", Cause("range", "cured", summary), culprits)
    return Diagnosis(finding, ["In FP64, PyTorch equals the export."])
