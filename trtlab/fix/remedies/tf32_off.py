"""Switches TF32 off, first of all where the run in plain FP32 was already seen to be right."""

from collections.abc import Iterator
from dataclasses import replace

from trtlab.fix.patient import Candidate, Patient

ORDER = 20


def propose(patient: Patient) -> Iterator[Candidate]:
    subject, strict = patient.subject, patient.evidence.result.link("strict")
    still_wrong = strict is not None and strict.state in ("outside", "failed")
    if patient.stage == "tensorrt" and strict and not still_wrong and subject.facts.precision == "fp32":
        words = "Build and run without TF32: set NVIDIA_TF32_OVERRIDE=0."
        yield Candidate(words, options=replace(subject.options, tf32=False), settings={"tf32": False})
