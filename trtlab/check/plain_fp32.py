"""Runs TensorRT again in plain FP32. Rounding must vanish there, and a fault hidden beneath it shows."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from trtlab import thresholds
from trtlab.base.progress import say
from trtlab.base.tensors import Tensors, cast
from trtlab.check.chain import Chain, Run
from trtlab.check.trial import Trial, run_trial
from trtlab.graph import cut
from trtlab.numerics import decisions, number_range
from trtlab.numerics.band import Band, Judgement
from trtlab.numerics.emulation import GraphFacts
from trtlab.result import Level
from trtlab.subject.reference import Reference
from trtlab.targets.build import Build
from trtlab.targets.fresh_engine import PlainFp32
from trtlab.targets.runner import EngineFailure, run_once
from trtlab.tasks.reading import Reading


def check_in_plain_fp32(chain: Chain, reference: Reference) -> Chain:
    """Adds a run in plain FP32 after each fresh engine that rounds, and lets it confirm or overturn the band."""
    for run in chain.at("tensorrt"):
        build = run.target.build
        if build is None or run.advisory or run.trial.failure or run.state == "match":
            continue
        if run.trial.band.arithmetic.tf32 or _is_narrow(run):
            say(f"running {run.target.name} again in plain FP32")
            plain = _plain_run(PlainFp32(build), run.trial, reference, chain.reading)
            chain = _weigh(chain.inserted(plain, after=run), run, plain, reference)
    return chain


def _is_narrow(run: Run) -> bool:
    return run.trial.band.arithmetic.halves or run.target.numerics.int8


def _plain_run(target: PlainFp32, earlier: Trial, reference: Reference, reading: Reading) -> Run:
    """Runs the engine in plain FP32 on the sample of an earlier trial."""
    is_same_graph = target.build.plain.facts is target.build.facts
    band = earlier.band.under(target.numerics) if is_same_graph else None
    trial = run_trial(target, reference, earlier.feeds, earlier.sample, reading, band)
    own = {} if trial.failure else {target.id: trial.outputs}
    return Run.of(target, replace(trial, tensors={**earlier.tensors, **own}))


def _weigh(chain: Chain, run: Run, plain: Run, reference: Reference) -> Chain:
    trial = run.trial
    halves = _is_narrow(run)
    if plain.trial.failure:
        return chain
    if run.state != "outside" and plain.trial.judgement.ratio > thresholds.PLAIN_FP32_MARGIN:
        if halves and not _shares_error(trial, plain.trial):
            return chain.noted(
                "An FP32 build of this model is wrong, although this engine is not. Run it with --precision fp32."
            )
        return chain.updated(replace(plain, advisory=False)).noted(
            "The fault is smaller than this engine's rounding, and shows once the rounding is removed."
        )
    if run.state == "outside" and plain.is_right:
        if not halves and trial.judgement.ratio < thresholds.PLAIN_FP32_MARGIN:
            return chain.updated(_excused(run, "rounding")).noted(
                "The error is a little beyond the emulated band, but it vanishes without TF32."
            )
        if run.target.build and not reference.is_torch and _only_ties(trial, run.target.build):
            return chain.updated(_excused(run, "tie"))
    return chain


def _shares_error(trial: Trial, plain: Trial) -> bool:
    """Returns whether the narrow engine lies closer to the wrong FP32 engine than to the reference."""

    def distance(other: Tensors) -> float:
        pairs = [(cast(array, np.float64), other[name]) for name, array in trial.outputs.items() if name in other]
        return sum(float(np.linalg.norm(a - cast(b, np.float64))) if a.shape == b.shape else np.inf for a, b in pairs)

    return distance(plain.outputs) < distance(trial.band.expected)


def _only_ties(trial: Trial, build: Build) -> bool:
    """Returns whether the scores that enter each choice are right, and the outputs follow from those scores."""
    facts = GraphFacts(build.graph)
    entering = [name for node in facts.decisions for name in decisions.score_names(node)]
    scores = [name for name in entering if name not in facts.decided and name not in facts.folded | trial.feeds.keys()]
    # An index that the format cannot hold was no close call.
    if not scores or any(item.loss == "whole numbers" for item in number_range.excursions(facts, trial.feeds)):
        return False
    exposed = cut.with_outputs(build.graph, scores)
    try:
        outputs = run_once(build.runner, exposed, build.options, trial.feeds)
    except EngineFailure:
        return False
    if trial.band.judge(outputs).inside:  # exposing them hid the difference, so this proves nothing
        return False
    theirs = {name: outputs[name] for name in scores}
    following = Band.of(build.graph, {**trial.feeds, **theirs}, build.numerics)
    return Band.of(exposed, trial.feeds, build.numerics).judge(theirs).inside and following.judge(outputs).inside


def _excused(run: Run, level: Level) -> Run:
    items = [
        replace(item, level=level) if item.level == "outside" else item for item in run.trial.judgement.comparisons
    ]
    return replace(run, trial=replace(run.trial, judgement=Judgement(items)))
