"""An output buffer that still holds the result of another sample."""

from __future__ import annotations

from trtlab.compare import chance, replay
from trtlab.diagnose.evidence import Diagnosis, Evidence
from trtlab.result import Cause, Finding

WAIT = {"Python": "stream.synchronize()  # after the copy, before reading", "C++": "cudaStreamSynchronize(stream);"}
_COPY = {"Python": "return host_output.copy()", "C++": "return std::vector<float>(host, host + count);"}
_NEIGHBOURS = (-1, -2, 1)


def explain(evidence: Evidence) -> Diagnosis:
    """Holds the output against the results of the neighbouring, first and last samples."""
    subject, trial = evidence.subject, evidence.trial
    near = dict.fromkeys([*(trial.sample + step for step in _NEIGHBOURS), 0, len(subject.samples) - 1])
    others = [index for index in near if 0 <= index < len(subject.samples) and index != trial.sample]
    for index in others:
        band = subject.band(subject.samples[index], trial.band.numerics)
        if replay.recreates(band, trial.outputs, trial.band.expected, trial.slack):
            words = f"output for sample {trial.sample} is the result of sample {index}"
            lucky = chance.could_be_chance(trial.band, trial.outputs, len(others), trial.slack)
            # Only a buffer that is still shared can hold the result of a later call.
            kind, correction = ("shared", _COPY) if index > trial.sample else ("stale", WAIT)
            summary = f"The {words}, as from a {kind} buffer."
            cause = Cause("stale-buffer", "suspected" if lucky else "reproduced", summary, correction)
            return Diagnosis(Finding(None if lucky else "caller", cause), [f"Within the band, your {words}."])
    return Diagnosis()
