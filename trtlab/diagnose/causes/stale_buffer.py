"""An output buffer that still holds the result of another sample."""

from __future__ import annotations

from trtlab.diagnose import replay
from trtlab.diagnose.evidence import Evidence
from trtlab.result import Cause, Finding

BACKENDS = ("observed",)
ORDER = 45
WAIT = {"Python": "stream.synchronize()  # after the copy, before reading", "C++": "cudaStreamSynchronize(stream);"}
_COPY = {"Python": "return host_output.copy()", "C++": "return std::vector<float>(host, host + count);"}
_NEIGHBOURS = (-1, -2, 1)


def explain(evidence: Evidence) -> Finding | None:
    subject, trial = evidence.subject, evidence.trial
    others = dict.fromkeys([*(trial.sample + step for step in _NEIGHBOURS), 0, len(subject.samples) - 1])
    for index in [i for i in others if 0 <= i < len(subject.samples) and i != trial.sample]:
        band = subject.band(subject.samples[index])
        if replay.recreates(band, trial.outputs, trial.band.expected, trial.tf32, trial.slack):
            words = f"output for sample {trial.sample} is the result of sample {index}"
            evidence.log(f"Within the band, your {words}.")
            lucky = replay.could_be_chance(trial.band, trial.outputs, trial.tf32, tries=1)
            # Only a buffer that is still shared can hold the result of a later call.
            kind, correction = ("shared", _COPY) if index > trial.sample else ("stale", WAIT)
            summary = f"The {words}, as from a {kind} buffer."
            return Finding("caller", Cause("stale-buffer", "suspected" if lucky else "reproduced", summary, correction))
    return None
