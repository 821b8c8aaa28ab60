"""Whether a diagnosis may yet find that wrong outputs are no fault, so that the verdict has to wait for it."""

from __future__ import annotations

from trtlab.check.chain import Run, Trial
from trtlab.check.subject import Subject
from trtlab.feed.dumped import dumped_inputs
from trtlab.formats.loaded import Loaded


def may_be_doubted(subject: Subject, run: Run) -> bool:
    """Covers each cause that can give a `Diagnosis.doubt`."""
    if run.backend.kind != "observed":
        return False
    samples, trial = subject.samples, run.trial
    may_have_other_input = dumps_of(subject, trial) or not samples.exact or samples.from_images
    may_be_uncopied = not all(array.any() for array in trial.outputs.values())
    return bool(may_have_other_input or may_be_uncopied or (subject.calibration and subject.lack_of_reference))


def dumps_of(subject: Subject, trial: Trial) -> dict[str, Loaded]:
    """The inputs that the user dumped for that sample."""
    names, samples = trial.feeds.keys() - trial.outputs.keys(), subject.samples
    return dumped_inputs(subject.case.observed, names, trial.sample, len(samples), samples.files)
