"""Removes the Q/DQ pairs that cost most, until the model meets the user's target against its float self."""

from collections.abc import Iterator

from trtlab.compare import target
from trtlab.fix.patient import Candidate, Patient
from trtlab.fix.quantization import pair_costs, without_pairs
from trtlab.runners.reference import Interpreter

ORDER = 25
_MOST_CANDIDATES = 4


def propose(patient: Patient) -> Iterator[Candidate]:
    graph, case = patient.subject.engine_graph, patient.subject.case
    if patient.cause != "quantization" or not case.target:
        return
    costliest = list(pair_costs(graph, patient.feeds))
    plain = without_pairs(graph, costliest)
    expected, offered = Interpreter(plain).run(patient.feeds), 0
    for count in range(1, len(costliest) + 1):
        changed = without_pairs(graph, costliest[:count])
        if target.meets(case.target, Interpreter(changed).run(patient.feeds), expected, case.task):
            words = f"Remove the {count} costliest of {len(costliest)} Q/DQ pairs."
            yield Candidate(words, changed, reference=plain, fp32_nodes=costliest[:count])
            if (offered := offered + 1) == _MOST_CANDIDATES:
                return
