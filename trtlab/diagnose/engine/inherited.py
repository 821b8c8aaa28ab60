"""The user's outputs are what an earlier, broken link gives, so they add no fault of their own."""

import itertools

from trtlab import thresholds
from trtlab.diagnose.evidence import Diagnosis, Evidence
from trtlab.numerics import replay
from trtlab.result import Cause, Finding


def explain(evidence: Evidence) -> Diagnosis:
    """Compares the user's outputs with those of each earlier broken run, and names the first that gives them."""
    trial = evidence.trial
    gap = replay.distance(trial.outputs, trial.band.expected) if trial.outputs else 0.0
    for run in itertools.takewhile(lambda run: run is not evidence.run, evidence.chain.broken):
        earlier = run.trial.outputs if run.trial.sample == trial.sample else trial.tensors.get(run.target.id)
        if gap and earlier and replay.distance(trial.outputs, earlier) <= thresholds.REPLAY_CLOSER * gap:
            cause = Cause("inherited", "reproduced", f"This is the same wrong output as that of {run.target.label}.")
            return Diagnosis(Finding(run.stage, cause), inherited=True)
    return Diagnosis()
