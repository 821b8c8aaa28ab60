"""Puts the user's edited graph through the checks that trtlab's own fixes have to pass."""

from __future__ import annotations

from trtlab.bench.loaded_case import LoadedCase
from trtlab.bench.results import Attempt
from trtlab.check.examine import examine
from trtlab.diagnose.evidence import Diagnosis, Evidence
from trtlab.fix.problem import Candidate, Problem
from trtlab.fix.verify import Rejected, verify
from trtlab.result import Stage

_NOTHING_TO_FIX = (
    "A fresh engine of the graph as it was is right here too, so this does not show that the edit is a fix."
)


def try_fix(original: LoadedCase, edited: LoadedCase) -> Attempt:
    """Checks whether the `edited` graph fixes the first fault of the `original`, and returns the outcome."""
    chain = examine(original.subject, list(original.targets.values()))
    run = [*chain.broken, *chain.at("tensorrt")][0]
    build = run.target.build or original.builds[0]
    graph = edited.subject.model.graph
    as_built = edited.builds[0].settings.graph_for(build.numerics)
    checks = []
    if run.stage in ("conversion", "onnxruntime"):
        after = examine(edited.subject, list(edited.targets.values()))
        if any(again.stage == run.stage for again in after.broken):
            return Attempt(False, rejected=f"it still differs from {run.target.label}")
        checks.append(f"It agrees with {run.target.label} on every sample.")

    stage: Stage
    if run.stage in ("pytorch", "export"):
        stage = run.stage
        candidate = Candidate("", graph)
    else:
        stage = "tensorrt"
        candidate = Candidate("", as_built, reference=graph if run.stage == "conversion" else None)
    evidence = Evidence(original.subject, chain, run, build)
    problem = Problem(evidence, original.subject.dataset, Diagnosis(), stage, None, [])
    try:
        passed = verify(problem, candidate)
    except Rejected as reason:
        return Attempt(False, checks, str(reason))
    fresh = [item for item in chain.broken if not item.is_users]
    if passed.verified and not fresh and not original.subject.case.target:
        return Attempt(False, [*checks, *passed.checks, _NOTHING_TO_FIX])
    return Attempt(passed.verified, checks + passed.checks)
