"""Runs TensorRT again in plain FP32. Rounding must vanish there, and a fault hidden beneath it shows."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from trtlab.base.progress import say
from trtlab.base.tensors import Tensors, cast
from trtlab.check.builds import Build
from trtlab.check.chain import Backend, Chain, Run, Trial, attempt, computing
from trtlab.check.subject import Subject
from trtlab.graph import cut
from trtlab.numerics import decisions
from trtlab.numerics.band import Band, Judgement
from trtlab.numerics.emulation import GraphFacts
from trtlab.result import Level
from trtlab.targets.runner import EngineFailure, run_once

# An error this close to the band's edge is settled by the second run, whichever way that points.
_MARGIN = 3.0


def check_in_plain_fp32(subject: Subject, chain: Chain) -> Chain:
    """Adds a `strict` run after each engine that rounds."""
    for run in chain.of_kind("tensorrt"):
        if (
            run.backend.build is None
            or run.backend.advisory
            or run.trial.failure
            or run.state == "match"
            or subject.tolerance
        ):
            continue
        if run.trial.band.arithmetic.tf32 or run.trial.band.arithmetic.halves or run.backend.numerics.int8:
            say("running TensorRT again in plain FP32")
            strict = _strict_run(subject, run, run.backend.build)
            chain = _weigh(subject, chain.inserted(strict, after=run), run, strict)
    return chain


def _strict_run(subject: Subject, run: Run, build: Build) -> Run:
    plain, trial = build.plain, run.trial
    label, compute = f"{run.backend.label}, plain FP32", computing(lambda feeds: plain.engine.run(feeds))
    backend = Backend("strict", "tensorrt", label, compute, plain.numerics, build, advisory=True)
    same_graph = plain.facts is build.facts
    band = trial.band.under(plain.numerics) if same_graph else subject.band(trial.feeds, plain.numerics)
    strict, _ = attempt(backend, trial.sample, trial.feeds, band, trial.siblings, subject.dataset.reading)
    if not strict.failure:
        strict = replace(strict, siblings={**trial.siblings, backend.id: strict.outputs})
    return Run(backend, strict)


def _weigh(subject: Subject, chain: Chain, run: Run, strict: Run) -> Chain:
    trial, halves = run.trial, run.trial.band.arithmetic.halves or run.backend.numerics.int8
    if strict.trial.failure:
        return chain
    if run.state != "outside" and strict.trial.judgement.ratio > _MARGIN:
        if halves and not _shares_error(trial, strict.trial):
            return chain.noted(
                "An FP32 build of this model is wrong, although this engine is not. Run it with --precision fp32."
            )
        return chain.updated(strict.as_advice(False)).noted(
            "The fault is smaller than this engine's rounding, and shows once the rounding is removed."
        )
    if run.state == "outside" and strict.is_right:
        if not halves and trial.judgement.ratio < _MARGIN:
            return chain.updated(_excused(run, "rounding")).noted(
                "The error is a little beyond the emulated band, but it vanishes without TF32."
            )
        if run.backend.build and not subject.torch_is_reference and _only_ties(trial, run.backend.build):
            return chain.updated(_excused(run, "tie"))
    return chain


def _shares_error(trial: Trial, strict: Trial) -> bool:
    """Whether the narrow engine lies closer to the wrong FP32 engine than to the reference."""

    def distance(other: Tensors) -> float:
        pairs = [(cast(array, np.float64), other[name]) for name, array in trial.outputs.items() if name in other]
        return sum(float(np.linalg.norm(a - cast(b, np.float64))) if a.shape == b.shape else np.inf for a, b in pairs)

    return distance(strict.outputs) < distance(trial.band.expected)


def _only_ties(trial: Trial, build: Build) -> bool:
    """Whether the scores that enter each choice are right, and the outputs follow from the engine's own scores."""
    facts = GraphFacts(build.graph)
    entering = [name for node in facts.decisions for name in decisions.score_names(node)]
    scores = [name for name in entering if name not in facts.decided and name not in facts.folded | trial.feeds.keys()]
    if not scores:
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
