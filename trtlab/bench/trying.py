"""Puts the user's edited graph through the checks that trtlab's own cures have to pass."""

from __future__ import annotations

from trtlab.bench.results import Attempt
from trtlab.bench.rig import Rig
from trtlab.check.examine import examine
from trtlab.diagnose.evidence import Diagnosis, Evidence
from trtlab.fix.problem import Candidate, Problem
from trtlab.fix.verify import Rejected, verify

_NOTHING_TO_CURE = "A fresh engine of the graph as it was is right here too, so this does not show that the edit cures."


def try_cure(rig: Rig, edited: Rig) -> Attempt:
    """Whether the `edited` graph cures the first fault that `rig` has."""
    chain = examine(rig.subject, rig.builds)
    run = [*chain.broken, *chain.of_kind("tensorrt")][0]
    stage, build, graph = run.backend.stage, run.backend.build or rig.builds[0], edited.subject.graph
    as_built, checks = edited.subject.graph_for(build.numerics), []
    if stage in ("conversion", "onnxruntime"):
        if any(again.backend.stage == stage for again in examine(edited.subject, edited.builds).broken):
            return Attempt(False, rejected=f"it still differs from {run.backend.label}")
        checks.append(f"It agrees with {run.backend.label} on every sample.")
    is_export = stage in ("pytorch", "export")
    candidate = Candidate("", graph if is_export else as_built, reference=graph if stage == "conversion" else None)
    evidence = Evidence(rig.subject, chain, run, build)
    try:
        passed = verify(Problem(evidence, Diagnosis(), stage if is_export else "tensorrt", None, []), candidate)
    except Rejected as reason:
        return Attempt(False, checks, str(reason))
    fresh = [item for item in chain.broken if item.backend.kind not in ("observed", "engine-file")]
    if passed.verified and not fresh and not rig.subject.case.target:
        return Attempt(False, [*checks, *passed.checks, _NOTHING_TO_CURE])
    return Attempt(passed.verified, checks + passed.checks)
