"""Decides what there is to cure, if anything."""

from __future__ import annotations

from pathlib import Path

from trtlab.compare import target
from trtlab.diagnose.evidence import Evidence
from trtlab.fix import quantization
from trtlab.fix.cure import cure
from trtlab.fix.patient import Patient
from trtlab.result import Fix
from trtlab.runners.reference import Interpreter


def treat(evidence: Evidence, folder: Path) -> Fix | None:
    result, subject, trial = evidence.result, evidence.subject, evidence.trial
    case, graph, cause = subject.case, subject.engine_graph, result.cause
    if pairs := quantization.pairs_in(graph):
        result.quantization = quantization.loss_of(graph, trial.feeds, trial.outputs)
    if cause and result.stage in ("caller", "engine-file"):
        verified = result.stage == "engine-file" and cause.proof == "cured"
        if verified:
            return Fix(
                "Rebuild the engine from this model.",
                True,
                checks=["A fresh engine is inside the band on every sample."],
            )
        return Fix("Change your own code or engine as the cause says; trtlab cannot run that to prove it.", False)
    if result.verdict in ("mismatch", "failure"):
        culprits = [culprit.node for culprit in result.culprits]
        return cure(Patient(evidence, result.stage, cause.id if cause else None, culprits), folder)
    if case.target and pairs:
        plain = Interpreter(quantization.without_pairs(graph, pairs)).run(trial.feeds)
        if not target.meets(case.target, trial.outputs or trial.band.expected, plain, case.task):
            return cure(Patient(evidence, "tensorrt", "quantization", []), folder)
    elif case.target and (
        not trial.outputs or not target.meets(case.target, trial.outputs, trial.band.expected, case.task)
    ):
        return cure(Patient(evidence, "tensorrt", "rounding", []), folder)
    if result.verdict == "incomplete" and result.hazards:
        return cure(Patient(evidence, "tensorrt", "operator", [hazard.node for hazard in result.hazards]), folder)
    return None
