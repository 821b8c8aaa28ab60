"""Finds a small set of nodes to keep in FP32, so that a half-precision model is right or meets a target."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing, suppress

import onnx_ir as ir

from trtlab.compare.emulation import GraphFacts
from trtlab.compare.noise import Arithmetic
from trtlab.diagnose import number_range
from trtlab.diagnose.minimize import minimize
from trtlab.errors import InputError
from trtlab.fix.patient import Candidate, Patient
from trtlab.fix.verify import is_right
from trtlab.graph import provenance, walk
from trtlab.graph.retype import is_half, retype
from trtlab.runners.contract import EngineFailure
from trtlab.tensors import Tensors

ORDER = 30
# Builds that are held back from the search, to verify with.
_RESERVE = 8


def propose(patient: Patient) -> Iterator[Candidate]:
    subject = patient.subject
    if patient.stage != "tensorrt" or subject.facts.precision == "fp32" or subject.torch_is_reference:
        return
    everything = [
        walk.name_of(node) for node in subject.engine_graph.graph if is_half(node) and node.op_type != "Constant"
    ]
    # An operator that is wrong in FP32 too needs a rewrite, and no choice of precision helps.
    strict = patient.evidence.result.link("strict")
    guessing = patient.cause == "operator" and not patient.live
    if guessing or (strict and strict.state in ("outside", "failed")):
        return
    region = _range_region(patient, subject.facts)
    for seed in [region] * bool(region) + [everything] * (patient.cause not in ("operator", "fusion")):
        if not _works(patient, seed):
            patient.tried.append(f"Keep {len(seed)} nodes in FP32. Rejected: the result is still not right.")
            continue
        small = minimize(seed, lambda names: patient.builds < subject.case.budget - _RESERVE and _works(patient, names))
        # The smallest set for one input may be too tight for the next, so wider ones follow.
        for names in {
            len(names): names for names in (small, _with_neighbours(subject.engine_graph, small, seed), seed)
        }.values():
            yield _candidate(patient, names)


def with_range_cured(patient: Patient, graph: ir.Model) -> tuple[ir.Model, list[str]]:
    """For a model that has a range fault besides another."""
    if not any(culprit.cause == "range" for culprit in patient.evidence.result.culprits):
        return graph, []
    names = _range_region(patient, GraphFacts(graph))
    return (retype(graph, "fp32", names) if names else graph), names


def _range_region(patient: Patient, facts: GraphFacts) -> list[str]:
    found = number_range.excursions(facts, patient.feeds)
    sources = [node for node in facts.engine.model.graph if node.name in patient.culprits and is_half(node)]
    return number_range.region(facts, sources, found)


def _mixed(patient: Patient, names: list[str]) -> ir.Model:
    subject = patient.subject
    if subject.native_facts.precision != "fp32":
        return retype(subject.engine_graph, "fp32", names)
    # Converted from the FP32 model, so that the kept nodes keep their FP32 weights too.
    return retype(
        subject.graph, subject.facts.precision, {walk.name_of(node) for node in subject.graph.graph} - set(names)
    )


def _works(patient: Patient, names: list[str]) -> bool:
    facts = GraphFacts(_mixed(patient, names), patient.subject.graph)
    with suppress(EngineFailure, InputError):
        if not patient.live:
            return is_right(patient, facts, patient.feeds, _emulated(facts, patient.feeds))
        with closing(patient.build(facts.engine.model, patient.subject.options)) as engine:
            return is_right(patient, facts, patient.feeds, engine.run(patient.feeds))
    return False


def _emulated(facts: GraphFacts, feeds: Tensors) -> Tensors:
    narrow = [item.node for item in number_range.excursions(facts, feeds)]
    outputs = number_range.band_with(facts, feeds, narrow).emulation.draw(Arithmetic(halves=True), 0)
    if not outputs:
        raise InputError("The emulated engine fails.")
    return outputs


def _with_neighbours(graph: ir.Model, names: list[str], among: list[str]) -> list[str]:
    near = {
        other.name for node in graph.graph if node.name in names for other in [*node.predecessors(), *node.successors()]
    }
    return [name for name in among if name in near or name in names]


def _candidate(patient: Patient, names: list[str]) -> Candidate:
    nodes = [node for node in patient.subject.graph.graph if node.name in names]
    ops = ", ".join(list(dict.fromkeys(node.op_type for node in nodes))[:6])
    modules = list(dict.fromkeys(filter(None, map(provenance.module_of, nodes))))
    where = f"  # in {', '.join(modules[:4])}" * bool(modules)
    return Candidate(
        f"Keep {len(nodes)} of {len(patient.subject.graph.graph)} nodes in FP32 ({ops}).",
        _mixed(patient, names),
        pytorch=f"y = step(x.float()).to(x.dtype){where}",
        fp32_nodes=[walk.name_of(node) for node in nodes],
    )
