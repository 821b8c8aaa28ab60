"""Some nodes are wrong, crash, hang or are refused in the target: searches the graph for them."""

from __future__ import annotations

from dataclasses import replace

from trtlab import thresholds
from trtlab.base.tensors import Tensors
from trtlab.check.trial import Trial
from trtlab.diagnose.engine.blame import blame, blame_so_far
from trtlab.diagnose.evidence import Diagnosis, Evidence
from trtlab.diagnose.search.narrowing import Search, clear_ratio
from trtlab.diagnose.search.probe import Prober
from trtlab.errors import NoReference
from trtlab.graph import cut
from trtlab.numerics import number_range, replay
from trtlab.result import Cause, Finding
from trtlab.targets.build import Build
from trtlab.targets.runner import EngineFailure, run_once
from trtlab.targets.target import Capability


def explain(evidence: Evidence) -> Diagnosis:
    """Searches for the culprits. Tells a nondeterministic engine and a fault of dynamic shapes from the rest."""
    trial = evidence.trial
    build = evidence.searched_build
    experiments = []
    runs = _repeated(evidence)
    unsteady = bool(runs) and _differ(trial, runs)
    is_always_wrong = not any(trial.band.judge(outputs).inside for outputs in runs)
    if runs:
        gave = "other outputs" if unsteady else "the same wrong output"
        experiments.append(f"{thresholds.STEADY_RUNS} more runs of the engine gave {gave}.")
    try:
        dynamic = evidence.model.is_dynamic and _static_is_right(evidence)
        if evidence.model.is_dynamic:
            experiments.append(f"An engine built for this shape alone is {'right' if dynamic else 'no better'}.")
        prober = Prober(build.runner, build.graph, trial.feeds, build.options, evidence.case.budget, dynamic)
        searched = trial
        if evidence.plain_fp32 and build is not evidence.build:
            searched = evidence.plain_fp32.trial
        search = Search(
            prober,
            _harmless(build, trial),
            ratio=clear_ratio(searched.band, searched.judgement),
            on_progress=lambda faults: evidence.on_finding(blame_so_far(evidence, faults)),
        )
        faults = search.run(trial.failure, evidence.on_fault)
    except NoReference:
        return Diagnosis(experiments=experiments)
    rest = " With the culprits replaced by the reference's results, the rest is right."
    builds = "one build" if prober.builds == 1 else f"{prober.builds} builds"
    experiments.append(f"The search took {builds}.{rest if search.rest_is_right else ''}")
    finding = blame(evidence, prober, faults)
    culprits = finding.culprits if finding else []
    if unsteady and is_always_wrong and finding and finding.cause.id in ("operator", "fusion"):
        summary = f"{finding.cause.summary} It is wrong in every run, and its error changes from run to run."
        finding = replace(finding, cause=replace(finding.cause, summary=summary))
    elif unsteady:
        summary = "The same engine gives different outputs for the same input: a race, or memory that is never set."
        finding = Finding("tensorrt", Cause("nondeterminism", "reproduced", summary), culprits)
    elif dynamic:
        at = f" It enters at {culprits[0].op}." if culprits else ""
        summary = f"The engine with dynamic shapes goes wrong, and one built for this shape alone is right.{at}"
        finding = Finding("tensorrt", Cause("dynamic-shape", "cured", summary), culprits)
    maps = {"layer-error": search.survey.maps} if search.survey.maps else {}
    return Diagnosis(finding, experiments, prober, faults, search.survey.errors, maps)


def _repeated(evidence: Evidence) -> list[Tensors]:
    """Returns the outputs of further runs on the same input. There are none if the target cannot run again."""
    trial = evidence.trial
    if trial.failure or evidence.target.is_plain_fp32 or not evidence.target.can(Capability.RUN_AGAIN):
        return []
    try:
        return [evidence.target.run(trial.feeds) for _ in range(thresholds.STEADY_RUNS)]
    except EngineFailure:
        return []


def _differ(trial: Trial, runs: list[Tensors]) -> bool:
    """Returns whether any of the runs gave other outputs than the trial's."""
    gap = replay.distance(trial.outputs, trial.band.expected)
    return any(replay.distance(trial.outputs, outputs) > thresholds.REPLAY_CLOSER * gap for outputs in runs)


def _static_is_right(evidence: Evidence) -> bool:
    """Returns whether an engine that is built for this input's shape alone is right."""
    build = evidence.build.plain if evidence.target.is_plain_fp32 else evidence.build
    trial = evidence.trial
    try:
        outputs = run_once(build.runner, cut.with_static_inputs(build.graph, trial.feeds), build.options, trial.feeds)
    except EngineFailure:
        return False
    return trial.band.judge(outputs).inside


def _harmless(build: Build, trial: Trial) -> list[str]:
    """Returns the names of nodes that overflow without consequence, as an attention mask does."""
    facts = build.facts
    if facts.precision == "fp32" or trial.failure:
        return []
    grave = [item.node for item in number_range.excursions(facts, trial.feeds) if item.grave]
    if grave and number_range.Losses(facts, trial.feeds).matter(grave, trial.band):
        return []
    return [str(node.name) for node in grave]
