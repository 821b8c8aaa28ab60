"""Decides what there is to fix, if anything."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from trtlab.check.verdict import Ruling
from trtlab.diagnose.evidence import Diagnosis, Evidence
from trtlab.fix.problem import Problem
from trtlab.fix.search import FoundFix, search
from trtlab.graph.hazards import hazards_in
from trtlab.result import Fix
from trtlab.subject.quantization import ByPairs, ByScales, Quantization
from trtlab.subject.subject import Subject

_NO_REFERENCE = (
    "No fix was sought, since the CPU cannot compute this graph and so cannot check a change to it. "
    "Give the PyTorch model, which then serves as the reference."
)


def find_fix(
    subject: Subject,
    evidence: Evidence,
    diagnosis: Diagnosis,
    ruling: Ruling,
    folder: Path,
    quantization: Quantization | None = None,
) -> FoundFix:
    """Searches for a fix of a fault, a missed goal or a known hazard, and writes its files into `folder`."""
    if evidence.reference.is_all_random:
        return _not_sought("No fix was sought, since every output is random and so cannot show that one works.")
    if ruling.cause and ruling.stage in ("caller", "engine-file"):
        return FoundFix(_left_to_the_user(ruling.stage == "engine-file" and ruling.cause.proof == "cured"))
    if evidence.reference.is_missing:
        is_wanted = ruling.verdict != "incomplete" or evidence.case.target or hazards_in(evidence.model.graph)
        return _not_sought(_NO_REFERENCE) if is_wanted else FoundFix()
    blank = Problem(evidence, subject.dataset, diagnosis, "tensorrt", None, [], quantization=quantization)
    problem = _problem(blank, ruling)
    return search(problem, folder) if problem else FoundFix()


def _not_sought(why: str) -> FoundFix:
    return FoundFix(Fix(why, False))


def _left_to_the_user(rebuilding_fixes: bool) -> Fix:
    if rebuilding_fixes:
        checks = ["A fresh engine is inside the band on every sample."]
        return Fix("Rebuild the engine from this model.", True, checks=checks)
    return Fix("Change your own code or engine as the cause says; trtlab cannot run that to prove it.", False)


def _problem(blank: Problem, ruling: Ruling) -> Problem | None:
    """Returns `blank` with what there is to fix filled in, or None if there is nothing."""
    if ruling.verdict in ("mismatch", "failure"):
        cause, culprits = ruling.cause.id if ruling.cause else None, [culprit.node for culprit in ruling.culprits]
        # Had a fresh engine been wrong, it would come first in the chain. New scales are checked by emulation too.
        is_elsewhere = blank.evidence.run.is_users and cause != "calibration"
        return replace(blank, stage=ruling.stage, cause=cause, culprits=culprits, is_elsewhere=is_elsewhere)
    if isinstance(blank.quantization, ByScales) and not blank.quantization.is_sound:
        return replace(blank, cause="calibration")
    if isinstance(blank.quantization, ByPairs):
        if not blank.quantization.meets_goal():
            return replace(blank, cause="quantization")
    elif blank.misses_goal:
        return replace(blank, cause="rounding")
    if ruling.verdict == "incomplete" and (hazards := hazards_in(blank.model.graph)):
        return replace(blank, cause="operator", culprits=[hazard.node for hazard in hazards])
    return None
