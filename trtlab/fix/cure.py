"""Tries each remedy's candidates in turn, and keeps the first that passes."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

from trtlab.diagnose.probe import BudgetSpent
from trtlab.discover import modules_of
from trtlab.fix.patient import Candidate, Patient
from trtlab.fix.verify import Proof, Rejected, verify
from trtlab.formats.onnx_model import write_model
from trtlab.progress import say
from trtlab.result import Fix
from trtlab.runners.contract import EngineFailure

FIXED_MODEL = "fixed.onnx"


def cure(patient: Patient, folder: Path) -> Fix:
    before = None
    if patient.evidence.engine is not None and patient.live and not patient.evidence.trial.failure:
        with suppress(EngineFailure):
            before = patient.evidence.engine.latency_ms(patient.feeds)
    try:
        for remedy in modules_of("trtlab.fix.remedies"):
            for candidate in remedy.propose(patient):
                say(f"trying: {candidate.summary}")
                try:
                    return _accepted(patient, candidate, verify(patient, candidate), folder, before)
                except Rejected as reason:
                    patient.tried.append(f"{candidate.summary} Rejected: {reason}.")
    except BudgetSpent:
        return Fix("The budget ran out before a cure was found. Raise --budget.", False, tried=patient.tried)
    return Fix("No cure was found.", False, tried=patient.tried)


def _accepted(patient: Patient, candidate: Candidate, proof: Proof, folder: Path, before: float | None) -> Fix:
    if candidate.graph:
        write_model(candidate.graph, folder / FIXED_MODEL)
    result = patient.evidence.result
    if proof.outputs:
        result.tensors[patient.evidence.trial.sample, "fixed"] = proof.outputs
        result.labels["fixed"] = proof.label
    return Fix(
        candidate.summary,
        proof.verified,
        FIXED_MODEL if candidate.graph else None,
        candidate.settings,
        candidate.pytorch,
        candidate.fp32_nodes,
        proof.checks,
        patient.tried,
        before if proof.latency_ms else None,
        proof.latency_ms,
    )
