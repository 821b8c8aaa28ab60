"""Whether a diagnosis may yet find that wrong outputs are no fault, so that the verdict has to wait for it."""

from __future__ import annotations

from trtlab.diagnose.evidence import Evidence
from trtlab.feed.dumped import dumped_inputs
from trtlab.formats.loaded import Loaded


def may_be_doubted(evidence: Evidence) -> bool:
    """Returns whether any cause could give a `Diagnosis.doubt` for the run."""
    if evidence.run.stage != "caller" or evidence.run.harm:
        return False
    samples = evidence.samples
    may_have_other_input = dumps_of(evidence) or not samples.exact or samples.from_images
    may_be_uncopied = not all(array.any() for array in evidence.trial.outputs.values())
    return bool(may_have_other_input or may_be_uncopied or (evidence.calibration and evidence.reference.lack))


def dumps_of(evidence: Evidence) -> dict[str, Loaded]:
    """Returns the inputs that the user dumped for the run's worst sample."""
    trial = evidence.trial
    names = trial.feeds.keys() - trial.outputs.keys()
    return dumped_inputs(evidence.case.observed, names, trial.sample, evidence.samples.given, evidence.samples.files)
