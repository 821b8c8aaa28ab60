"""The user's outputs are what an earlier, broken link gives, so they add no fault of their own."""

from trtlab.diagnose import replay
from trtlab.diagnose.evidence import Evidence
from trtlab.result import Cause, Finding

BACKENDS = ("engine-file", "observed")
ORDER = 5
INHERITED = "inherited"


def explain(evidence: Evidence) -> Finding | None:
    trial, result = evidence.trial, evidence.result
    gap = replay.distance(trial.outputs, trial.band.expected) if trial.outputs else 0.0
    for link in result.links[: result.links.index(evidence.link)]:
        earlier = trial.siblings.get(link.backend)
        if gap and link.broken and earlier and replay.distance(trial.outputs, earlier) <= replay.CLOSER * gap:
            summary = f"This is the same wrong output as that of {result.labels[link.backend]}."
            return Finding(link.stage, Cause(INHERITED, "reproduced", summary))
    return None
