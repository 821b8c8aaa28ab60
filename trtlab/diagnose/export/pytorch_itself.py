"""PyTorch's own output is random, or spoilt by its half precision."""

from trtlab.diagnose.evidence import Diagnosis, Evidence
from trtlab.numerics.number_range import excursions
from trtlab.result import Cause, Finding


def explain(evidence: Evidence) -> Diagnosis:
    """Runs PyTorch again with another seed. If it is steady and yet wrong, blames its half precision."""
    trial = evidence.trial
    # A made-up input has been run twice already.
    is_made_up = trial.sample >= len(evidence.samples)
    if evidence.model.torch is None or is_made_up:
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
    facts = evidence.reference.facts(evidence.model.native)
    grave = [item for item in excursions(facts, trial.feeds) if item.grave]
    culprits = [evidence.culprit(item.node, cause="range", pattern=item.words) for item in grave[:1]]
    summary = "The model is already wrong in PyTorch, because its half precision cannot hold some values."
    finding = Finding("pytorch", Cause("range", "cured", summary), culprits)
    return Diagnosis(finding, ["In FP64, PyTorch equals the export."])
