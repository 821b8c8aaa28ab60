"""Puts the user's edited graph through the checks that trtlab's own fixes have to pass."""

from __future__ import annotations

from trtlab.bench.results import Attempt
from trtlab.bench.rig import Rig
from trtlab.check.examine import examine
from trtlab.diagnose.evidence import Diagnosis, Evidence
from trtlab.fix.problem import Candidate, Problem
from trtlab.fix.verify import Rejected, verify

_NOTHING_TO_FIX = (
    "A fresh engine of the graph as it was is right here too, so this does not show that the edit is a fix."
)


def try_cure(rig: Rig, edited: Rig) -> Attempt:
    """Whether the `edited` graph fixes the first fault that `rig` has."""
    chain = examine(rig.subject, list(rig.targets.values()))
    run = [*chain.broken, *chain.at("tensorrt")][0]
    stage, build, graph = run.stage, run.target.build or rig.builds[0], edited.subject.model.graph
    as_built, checks = edited.builds[0].settings.graph_for(build.numerics), []
    if stage in ("conversion", "onnxruntime"):
        if any(again.stage == stage for again in examine(edited.subject, list(edited.targets.values())).broken):
            return Attempt(False, rejected=f"it still differs from {run.target.label}")
        checks.append(f"It agrees with {run.target.label} on every sample.")
    is_export = stage in ("pytorch", "export")
    candidate = Candidate("", graph if is_export else as_built, reference=graph if stage == "conversion" else None)
    evidence = Evidence(rig.subject, chain, run, build)
    try:
        passed = verify(
            Problem(evidence, rig.subject.dataset, Diagnosis(), stage if is_export else "tensorrt", None, []), candidate
        )
    except Rejected as reason:
        return Attempt(False, checks, str(reason))
    fresh = [item for item in chain.broken if not item.is_users]
    if passed.verified and not fresh and not rig.subject.case.target:
        return Attempt(False, [*checks, *passed.checks, _NOTHING_TO_FIX])
    return Attempt(passed.verified, checks + passed.checks)
