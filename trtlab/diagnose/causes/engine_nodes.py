"""Some nodes are wrong, crash, hang or are refused in TensorRT: searches the graph for them."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

from trtlab.diagnose import number_range, replay
from trtlab.diagnose.evidence import Evidence
from trtlab.diagnose.indict import indict
from trtlab.diagnose.probe import Prober
from trtlab.diagnose.search import Search
from trtlab.errors import NoReference
from trtlab.graph import cut
from trtlab.result import Cause, Finding
from trtlab.runners.contract import EngineFailure, run_once

BACKENDS = ("tensorrt", "strict")
ORDER = 40
_REPEATS = 3


def explain(evidence: Evidence) -> Finding | None:
    subject, trial, result = evidence.subject, evidence.trial, evidence.result
    unsteady = _is_unsteady(evidence)
    # Without TF32 the band is a thousand times narrower, so search there if the fault shows there.
    strict = result.link("strict")
    plain = evidence.link is strict or (strict and strict.state == "outside" and subject.facts.precision == "fp32")
    model = subject.wide_graph if plain else subject.engine_graph
    options = replace(subject.options, tf32=False) if plain else subject.options
    try:
        dynamic = subject.is_dynamic and _static_is_right(evidence)
        prober = evidence.prober = Prober(evidence.runner, model, trial.feeds, options, subject.case.budget, dynamic)
        search = Search(prober, _harmless(evidence) if not plain else ())
        evidence.faults = search.run(trial.failure, evidence.on_fault)
    except NoReference:
        return _without_reference(evidence)
    result.node_errors = search.survey.errors
    if search.survey.maps:
        result.tensors[trial.sample, "layer-error"] = search.survey.maps
    rest = " With the guilty nodes replaced by the reference's results, the rest is right." * search.rest_is_right
    evidence.log(f"The search took {prober.builds} builds.{rest}")
    finding = indict(evidence)
    if unsteady:
        summary = "The same engine gives different outputs for the same input: a race, or memory that is never set."
        return Finding("tensorrt", Cause("nondeterminism", "reproduced", summary), finding.culprits if finding else [])
    if dynamic:
        at = f" It enters at {finding.culprits[0].op}." if finding else ""
        summary = f"The engine with dynamic shapes goes wrong, and one built for this shape alone is right.{at}"
        return Finding("tensorrt", Cause("dynamic-shape", "cured", summary), finding.culprits if finding else [])
    return finding or _without_reference(evidence)


def _is_unsteady(evidence: Evidence) -> bool:
    trial = evidence.trial
    if trial.failure or evidence.engine is None or evidence.link.backend != "tensorrt":
        return False
    with suppress(EngineFailure):
        gap = replay.distance(trial.outputs, trial.band.expected)
        runs = [evidence.engine.run(trial.feeds) for _ in range(_REPEATS)]
        unsteady = any(replay.distance(trial.outputs, outputs) > replay.CLOSER * gap for outputs in runs)
        evidence.log(
            f"{_REPEATS} more runs of the engine gave {'other outputs' if unsteady else 'the same wrong output'}."
        )
        return unsteady
    return False


def _static_is_right(evidence: Evidence) -> bool:
    subject, trial = evidence.subject, evidence.trial
    graph = subject.wide_graph if evidence.link.backend == "strict" else subject.engine_graph
    try:
        options = replace(subject.options, tf32=trial.tf32)
        outputs = run_once(evidence.runner, cut.with_static_inputs(graph, trial.feeds), options, trial.feeds)
        right = trial.band.judge(outputs, trial.tf32).inside
    except EngineFailure:
        right = False
    evidence.log(f"An engine built for this shape alone is {'right' if right else 'no better'}.")
    return right


def _harmless(evidence: Evidence) -> list[str]:
    """Nodes that overflow without consequence, as an attention mask does."""
    facts, trial = evidence.subject.facts, evidence.trial
    if facts.precision == "fp32" or trial.failure:
        return []
    grave = [item.node for item in number_range.excursions(facts, trial.feeds) if item.grave]
    return [] if grave and number_range.matters(facts, trial.band, trial.feeds, grave) else [str(n.name) for n in grave]


def _without_reference(evidence: Evidence) -> Finding | None:
    """A failure is a fact, even where no piece of the graph could be made to show it."""
    if (failure := evidence.trial.failure) is None:
        return None
    named = [node for node in evidence.subject.engine_graph.graph.all_nodes() if node.name in failure.nodes][:3]
    ops = f" at {', '.join(dict.fromkeys(node.op_type for node in named))}" * bool(named)
    kind = failure.kind if failure.kind in ("crash", "hang") else "unsupported"
    verb = {"crash": "crashes", "hang": "hangs"}.get(kind, "refuses the model")
    summary = f"TensorRT {verb}{ops}."
    summary += " A custom operator needs its plugin: pass it with --plugin." * any(node.domain for node in named)
    return Finding(
        "tensorrt",
        Cause(kind, "reproduced" if named else "suspected", summary),
        [evidence.culprit(node, cause=kind) for node in named],
    )
