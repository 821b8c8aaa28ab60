"""Proves a candidate: equal on the CPU, and right in a rebuilt engine, also on inputs that the search never saw."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace

import onnx_ir as ir

from trtlab.compare import target
from trtlab.compare.band import Band
from trtlab.compare.emulation import GraphEmulation, GraphFacts
from trtlab.errors import InputError, NoReference
from trtlab.feed.synthetic import relatives
from trtlab.fix.patient import Candidate, Patient
from trtlab.runners.contract import BuildOptions, EngineFailure
from trtlab.runners.ort import Session
from trtlab.runners.reference import Interpreter
from trtlab.tensors import Tensors

_UNSEEN, _UNSEEN_SEED = 3, 7


class Rejected(Exception):
    pass


@dataclass
class Proof:
    verified: bool = False
    checks: list[str] = field(default_factory=list)
    # On the input that the report shows, and from where.
    outputs: Tensors = field(default_factory=dict)
    label: str = ""
    latency_ms: float | None = None


def verify(patient: Patient, candidate: Candidate) -> Proof:
    """Raises Rejected with the check that failed."""
    subject, proof = patient.subject, Proof()
    upstream = patient.stage in ("pytorch", "export")
    graph = candidate.graph or (subject.graph if patient.stage == "onnxruntime" else subject.engine_graph)
    inputs = _Inputs(patient, candidate.static)
    try:
        if patient.stage == "onnxruntime":
            _check_session(patient, candidate, inputs, proof)
        elif upstream:
            _check_export(patient, graph, inputs, proof)
        elif candidate.graph and not candidate.reference:
            _check_equal(patient, graph, inputs, proof)
        if patient.live and patient.stage != "onnxruntime":
            reference = graph if upstream else candidate.reference or subject.graph
            engine_graph = subject.in_precision(graph) if upstream else graph
            _check_engine(
                patient, GraphFacts(engine_graph, reference), candidate.options or subject.options, inputs, proof
            )
    except EngineFailure as failure:
        raise Rejected(f"it does not build or run ({failure.kind})") from None
    except (InputError, NoReference):
        raise Rejected("the changed graph does not run on the CPU") from None
    proof.verified = patient.live or upstream or patient.stage == "onnxruntime"
    if not patient.live:
        proof.checks.append(
            "No engine was run, since there is no GPU here." + " Run --fix again on one." * (not proof.verified)
        )
    return proof


class _Inputs:
    """The input that was searched on, the user's other samples, and new ones."""

    def __init__(self, patient: Patient, static: bool) -> None:
        self._patient, self._static = patient, static
        self._unseen = [feeds for feeds in relatives(patient.feeds, _UNSEEN, _UNSEEN_SEED) if self._is_valid(feeds)]
        self.words = (
            f"the given input{'s' * (len(patient.subject.samples) > 1)} "
            f"and {len(self._unseen)} that the search did not use"
        )

    def __iter__(self) -> Iterator[Tensors]:
        first, subject = self._patient.feeds, self._patient.subject
        yield first
        for index, feeds in enumerate(subject.samples):
            alike = all(feeds[name].shape == array.shape for name, array in first.items())
            if index != self._patient.evidence.trial.sample and (alike or not self._static):
                yield feeds
        yield from self._unseen

    def _is_valid(self, feeds: Tensors) -> bool:
        subject = self._patient.subject
        with suppress(InputError):
            return bool(subject.torch.model.run(feeds) if subject.torch else subject.band(feeds).expected)
        return False


def _check_session(patient: Patient, candidate: Candidate, inputs: _Inputs, proof: Proof) -> None:
    subject, session = patient.subject, Session(patient.subject.graph, **candidate.session)
    if not all(subject.band(f, subject.native_facts).judge(session.run(f), session.on_cuda).inside for f in inputs):
        raise Rejected("ONNX Runtime is still wrong on some input")
    proof.outputs, proof.label = session.run(patient.feeds), "ONNX Runtime, fixed"
    proof.checks.append(f"ONNX Runtime is inside the band on {inputs.words}.")


def _check_export(patient: Patient, graph: ir.Model, inputs: _Inputs, proof: Proof) -> None:
    assert patient.subject.torch is not None
    model, facts = patient.subject.torch.model, GraphFacts(graph)
    if facts.random or not all(Band(GraphEmulation(facts, f)).judge(model.run(f), tf32=False).inside for f in inputs):
        raise Rejected("the export still differs from PyTorch")
    proof.outputs, proof.label = facts.engine.run(patient.feeds), "fixed graph, on the CPU"
    proof.checks.append(f"The new export equals PyTorch on {inputs.words}.")


def _check_equal(patient: Patient, graph: ir.Model, inputs: _Inputs, proof: Proof) -> None:
    changed = Interpreter(graph)
    if not all(patient.subject.band(feeds).judge(changed.run(feeds), tf32=False).inside for feeds in inputs):
        raise Rejected("it does not equal the original on the CPU")
    proof.outputs, proof.label = changed.run(patient.feeds), "fixed graph, on the CPU"
    proof.checks.append(f"On the CPU, the changed model equals the original on {inputs.words}.")


def _check_engine(patient: Patient, facts: GraphFacts, options: BuildOptions, inputs: _Inputs, proof: Proof) -> None:
    goal = patient.subject.case.target
    with closing(patient.build(facts.engine.model, options)) as engine:
        if not all(is_right(patient, facts, feeds, engine.run(feeds)) for feeds in inputs):
            raise Rejected("the engine misses the target" if goal else "the engine is still wrong")
        proof.outputs, proof.label = engine.run(patient.feeds), f"{patient.evidence.runner.label}, fixed"
        proof.latency_ms = engine.latency_ms(patient.feeds)
    proof.checks.append(f"The rebuilt engine {f'meets {goal}' if goal else 'is inside the band'} on {inputs.words}.")
    strict = patient.evidence.result.link("strict")
    if strict and strict.state == "outside" and options.tf32 and facts.precision == "fp32":
        # TF32's wide band could hide what is left of the fault.
        with closing(patient.build(facts.engine.model, replace(options, tf32=False))) as engine:
            if not patient.subject.band(patient.feeds, facts).judge(engine.run(patient.feeds), tf32=False).inside:
                raise Rejected("without TF32 the engine is still wrong")
        proof.checks.append("Without TF32 it is inside FP32's much narrower band.")


def is_right(patient: Patient, facts: GraphFacts, feeds: Tensors, outputs: Tensors) -> bool:
    case, band = patient.subject.case, patient.subject.band(feeds, facts)
    if case.target:
        return target.meets(case.target, outputs, band.expected, case.task)
    return band.judge(outputs, case.tf32).inside
