"""Whether a diagnosis may yet find that wrong outputs are no fault, so that the verdict has to wait for it."""

from __future__ import annotations

from pathlib import Path

from trtlab.diagnose.evidence import Evidence
from trtlab.feed.dumped import dumped_inputs
from trtlab.formats import trtexec
from trtlab.formats.loaded import Loaded


def may_be_doubted(evidence: Evidence) -> bool:
    """Returns whether any cause could give a `Diagnosis.doubt` for the run."""
    if evidence.run.stage != "caller" or evidence.run.harm:
        return False
    if evidence.target.is_final:
        return True
    samples = evidence.samples
    may_have_other_input = dumps_of(evidence) or not samples.exact or samples.from_images
    has_zeroed_output = not all(array.any() for array in evidence.trial.outputs.values())
    cannot_emulate_int8 = evidence.calibration and evidence.reference.lack
    return bool(may_have_other_input or (has_zeroed_output and may_be_uncopied(evidence)) or cannot_emulate_int8)


def may_be_uncopied(evidence: Evidence) -> bool:
    """Returns whether the outputs are trtexec's raw dumps, and no log says that it copied them back from the GPU."""
    paths = [Path(source.value) for source in evidence.case.observed if isinstance(source.value, str)]
    return not evidence.deployment.run.transfers and any(trtexec.holds_raw_dumps(path, "output") for path in paths)


def dumps_of(evidence: Evidence) -> dict[str, Loaded]:
    """Returns the inputs that the user dumped for the run's worst sample."""
    trial = evidence.trial
    names = trial.feeds.keys() - trial.outputs.keys()
    return dumped_inputs(evidence.case.observed, names, trial.sample, evidence.samples.given, evidence.samples.files)
