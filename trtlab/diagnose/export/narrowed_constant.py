"""PyTorch computes with a scalar in FP32, and the export stores it in half precision, where it does not fit."""

from __future__ import annotations

from trtlab import thresholds
from trtlab.diagnose.evidence import Diagnosis, Evidence
from trtlab.numerics import number_range, replay
from trtlab.numerics.emulation import GraphFacts
from trtlab.result import Cause, Finding


def explain(evidence: Evidence) -> Diagnosis:
    """Names a constant whose loss gives the exported graph's wrong output. The optimiser only makes that loss early."""
    assert evidence.model.torch is not None
    trial = evidence.trial
    unoptimized = evidence.model.torch.exported.unoptimized
    if unoptimized is None or trial.failure:
        return Diagnosis()
    facts = GraphFacts(unoptimized)
    if facts.precision == "fp32":
        return Diagnosis()
    found = number_range.excursions(facts, trial.feeds)
    constants = [item for item in found if item.loss == "overflow" and item.node.outputs[0].name in facts.folded]
    if not constants:
        return Diagnosis()
    band = number_range.Losses(facts, trial.feeds).band([item.node for item in constants])
    if not replay.recreates(band, trial.band.expected, trial.outputs):
        return Diagnosis()
    first = constants[0]
    summary = (
        f"A constant of {first.peak:.3g} becomes infinity in {facts.precision.upper()}. PyTorch computes with it in "
        "FP32, but the exported graph stores it in the model's type. Use one that fits."
    )
    correction = {"Python": f"fill = {thresholds.FILL_VALUE:g}  # enough for a mask"} if first.is_fill else {}
    culprit = evidence.culprit(first.node, cause="range", pattern=first.words)
    finding = Finding("export", Cause("range", "reproduced", summary, correction), [culprit])
    return Diagnosis(finding, ["With that constant as infinity, the graph gives the export's wrong output."])
