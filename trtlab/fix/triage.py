"""Decides what there is to cure, if anything."""

from __future__ import annotations

import math
from dataclasses import replace
from pathlib import Path

from trtlab.diagnose.evidence import Diagnosis, Evidence
from trtlab.fix.cure import Cure, cure
from trtlab.fix.problem import Problem
from trtlab.graph.hazards import hazards_in
from trtlab.judge.quantization import ByPairs, ByScales, Quantization
from trtlab.judge.verdict import Ruling
from trtlab.result import Fix
from trtlab.tasks import target


def treat(
    evidence: Evidence, diagnosis: Diagnosis, ruling: Ruling, folder: Path, quantization: Quantization | None = None
) -> Cure:
    """Cures a fault, a missed target or a known hazard."""
    if ruling.cause and ruling.stage in ("caller", "engine-file"):
        return Cure(_left_to_the_user(ruling.stage == "engine-file" and ruling.cause.proof == "cured"))
    problem = _problem(Problem(evidence, diagnosis, "tensorrt", None, [], quantization=quantization), ruling)
    return cure(problem, folder) if problem else Cure()


def _left_to_the_user(rebuilding_cures: bool) -> Fix:
    if rebuilding_cures:
        checks = ["A fresh engine is inside the band on every sample."]
        return Fix("Rebuild the engine from this model.", True, checks=checks)
    return Fix("Change your own code or engine as the cause says; trtlab cannot run that to prove it.", False)


def _problem(blank: Problem, ruling: Ruling) -> Problem | None:
    if ruling.verdict in ("mismatch", "failure"):
        culprits = [culprit.node for culprit in ruling.culprits]
        return replace(blank, stage=ruling.stage, cause=ruling.cause.id if ruling.cause else None, culprits=culprits)
    if isinstance(blank.quantization, ByScales) and not blank.quantization.is_sound:
        return replace(blank, cause="calibration")
    if isinstance(blank.quantization, ByPairs):
        if not blank.quantization.meets_target():
            return replace(blank, cause="quantization")
    elif _misses_target(blank.evidence):
        return replace(blank, cause="rounding")
    if ruling.verdict == "incomplete" and (hazards := hazards_in(blank.subject.graph)):
        return replace(blank, cause="operator", culprits=[hazard.node for hazard in hazards])
    return None


def _misses_target(evidence: Evidence) -> bool:
    if not (goal := evidence.subject.case.target):
        return False
    dataset, trial = evidence.subject.dataset, evidence.trial
    if dataset.has_target:
        scores = evidence.chain.findings.scores
        return not scores or scores.values.get(evidence.run.backend.id, -math.inf) < float(goal.partition("=")[2])
    return not (trial.outputs and target.meets(goal, trial.outputs, trial.band.expected, dataset.reading))
