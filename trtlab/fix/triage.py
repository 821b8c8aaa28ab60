"""Decides what there is to cure, if anything."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from trtlab.check.quantization import ByPairs, ByScales, Quantization
from trtlab.check.verdict import Ruling
from trtlab.diagnose.evidence import Diagnosis, Evidence
from trtlab.fix.problem import Problem
from trtlab.fix.search import Cure, cure
from trtlab.graph.hazards import hazards_in
from trtlab.result import Fix

_NO_REFERENCE = (
    "No cure was sought, since the CPU cannot compute this graph and so cannot check a change to it. "
    "Give the PyTorch model, which then serves as the reference."
)


def treat(
    evidence: Evidence, diagnosis: Diagnosis, ruling: Ruling, folder: Path, quantization: Quantization | None = None
) -> Cure:
    """Cures a fault, a missed target or a known hazard."""
    if evidence.subject.is_all_random:
        return Cure(Fix("No cure was sought, since every output is random and so cannot show that one works.", False))
    if ruling.cause and ruling.stage in ("caller", "engine-file"):
        return Cure(_left_to_the_user(ruling.stage == "engine-file" and ruling.cause.proof == "cured"))
    problem = _problem(Problem(evidence, diagnosis, "tensorrt", None, [], quantization=quantization), ruling)
    if problem is None:
        return Cure()
    if evidence.subject.lack_of_reference and not evidence.subject.torch:
        return Cure(Fix(_NO_REFERENCE, False))
    return cure(problem, folder)


def _left_to_the_user(rebuilding_cures: bool) -> Fix:
    if rebuilding_cures:
        checks = ["A fresh engine is inside the band on every sample."]
        return Fix("Rebuild the engine from this model.", True, checks=checks)
    return Fix("Change your own code or engine as the cause says; trtlab cannot run that to prove it.", False)


def _problem(blank: Problem, ruling: Ruling) -> Problem | None:
    """`blank` with what there is to cure filled in, or None if there is nothing."""
    if ruling.verdict in ("mismatch", "failure"):
        cause, culprits = ruling.cause.id if ruling.cause else None, [culprit.node for culprit in ruling.culprits]
        # Had a fresh engine been wrong, it would come first in the chain. New scales are checked by emulation too.
        is_elsewhere = blank.evidence.run.backend.kind in ("observed", "engine-file") and cause != "calibration"
        return replace(blank, stage=ruling.stage, cause=cause, culprits=culprits, is_elsewhere=is_elsewhere)
    if isinstance(blank.quantization, ByScales) and not blank.quantization.is_sound:
        return replace(blank, cause="calibration")
    if isinstance(blank.quantization, ByPairs):
        if not blank.quantization.meets_target():
            return replace(blank, cause="quantization")
    elif blank.misses_target:
        return replace(blank, cause="rounding")
    if ruling.verdict == "incomplete" and (hazards := hazards_in(blank.subject.graph)):
        return replace(blank, cause="operator", culprits=[hazard.node for hazard in hazards])
    return None
