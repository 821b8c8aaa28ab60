"""A last resort for a TensorRT fault: another export may spell the operator another way."""

from collections.abc import Iterator
from dataclasses import replace

from trtlab.fix.patient import Candidate, Patient
from trtlab.fix.remedies.export_settings import other_exports

ORDER = 70


def propose(patient: Patient) -> Iterator[Candidate]:
    if patient.stage == "tensorrt" and patient.subject.torch and patient.live:
        for candidate in other_exports(patient):
            assert candidate.graph is not None
            yield replace(candidate, graph=patient.subject.in_precision(candidate.graph))
