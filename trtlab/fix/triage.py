"""Decides what there is to cure, if anything."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from trtlab.diagnose.evidence import Diagnosis, Evidence
from trtlab.fix import quantization
from trtlab.fix.cure import Cure, cure
from trtlab.fix.problem import Problem
from trtlab.graph.hazards import hazards_in
from trtlab.judge.verdict import Ruling
from trtlab.result import Fix
from trtlab.runners.cpu.reference import Interpreter
from trtlab.tasks import target


def treat(evidence: Evidence, diagnosis: Diagnosis, ruling: Ruling, folder: Path) -> Cure:
    """Cures a fault, a missed target or a known hazard. For a Q/DQ model it also measures what quantising costs."""
    graph, trial = evidence.build.graph, evidence.trial
    loss = quantization.loss_of(graph, trial.feeds, trial.outputs) if quantization.pairs_in(graph) else None
    if ruling.cause and ruling.stage in ("caller", "engine-file"):
        return Cure(
            _left_to_the_user(ruling.stage == "engine-file" and ruling.cause.proof == "cured"), quantization=loss
        )
    problem = _problem(evidence, diagnosis, ruling)
    return replace(cure(problem, folder) if problem else Cure(), quantization=loss)


def _left_to_the_user(rebuilding_cures: bool) -> Fix:
    if rebuilding_cures:
        checks = ["A fresh engine is inside the band on every sample."]
        return Fix("Rebuild the engine from this model.", True, checks=checks)
    return Fix("Change your own code or engine as the cause says; trtlab cannot run that to prove it.", False)


def _problem(evidence: Evidence, diagnosis: Diagnosis, ruling: Ruling) -> Problem | None:
    if ruling.verdict in ("mismatch", "failure"):
        culprits = [culprit.node for culprit in ruling.culprits]
        return Problem(evidence, diagnosis, ruling.stage, ruling.cause.id if ruling.cause else None, culprits)
    case, graph, trial = evidence.subject.case, evidence.build.graph, evidence.trial
    if case.target and (pairs := quantization.pairs_in(graph)):
        plain = Interpreter(quantization.without_pairs(graph, pairs)).run(trial.feeds)
        if not target.meets(case.target, trial.outputs or trial.band.expected, plain, case.task):
            return Problem(evidence, diagnosis, "tensorrt", "quantization", [])
    elif case.target and not (
        trial.outputs and target.meets(case.target, trial.outputs, trial.band.expected, case.task)
    ):
        return Problem(evidence, diagnosis, "tensorrt", "rounding", [])
    if ruling.verdict == "incomplete" and (hazards := hazards_in(evidence.subject.graph)):
        return Problem(evidence, diagnosis, "tensorrt", "operator", [hazard.node for hazard in hazards])
    return None
