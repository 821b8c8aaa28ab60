"""Builds the same graph another way."""

from collections.abc import Iterator
from dataclasses import replace

from trtlab.fix.patient import Candidate, Patient
from trtlab.graph.cut import with_static_inputs

ORDER = 60
_WORKSPACES_MIB = (16384, 16)


def propose(patient: Patient) -> Iterator[Candidate]:
    subject = patient.subject
    if patient.stage != "tensorrt" or not patient.live:
        return
    options = subject.options
    for level in {0, 5} - {options.optimization_level}:
        words = f"Build at optimisation level {level}."
        yield Candidate(
            words, options=replace(options, optimization_level=level), settings={"optimization_level": level}
        )
    for size in _WORKSPACES_MIB:
        words = f"Build with a workspace of {size} MiB."
        yield Candidate(words, options=replace(options, workspace=size), settings={"workspace": size})
    if subject.is_dynamic:
        static = with_static_inputs(subject.engine_graph, patient.feeds)
        yield Candidate("Build an engine for this one shape, with no dynamic axes.", static, static=True)
