"""Decides whether a difference that rounding explains still ruins the user's answer."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from trtlab import thresholds
from trtlab.base.tensors import Tensors, cast
from trtlab.check.chain import Chain, Run
from trtlab.check.trial import harm_in
from trtlab.result import ENGINE_STAGES
from trtlab.subject.dataset import Dataset
from trtlab.tasks import goals


def weigh_harm(chain: Chain, dataset: Dataset, has_tolerance: bool) -> Chain:
    """Sets `Run.harm`, and so breaks the run, wherever an engine's or a converter's rounding changes the answer.

    A tolerance that the user states says what is acceptable, and takes the place of the limits of harm.
    """
    for run in chain.at("conversion", *ENGINE_STAGES):
        is_in_question = run.target.counts_only_harm or (run.is_right and not has_tolerance)
        if run.advisory or not is_in_question:
            continue
        harm = _harm_of(run, chain, dataset)
        if harm and _is_lost_in_printing(run, dataset):
            chain = chain.updated(replace(run, is_too_coarse=True))
        elif harm:
            chain = chain.updated(replace(run, harm=harm))
        elif run.state == "outside":
            note = "The Q/DQ scales cost more than well-fitted ones would, but not enough to change the answer."
            chain = chain.updated(replace(run, advisory=True)).noted(note)
        elif run.harmed and not dataset.goal:
            count = f"{run.harmed:,} of {len(run.ratios):,} samples"
            chain = chain.noted(f"Rounding changes the answer for {count}, which is too few to fail.")
    return _excuse_fresh_engines(chain)


def _harm_of(run: Run, chain: Chain, dataset: Dataset) -> str | None:
    """Returns a sentence on the harm over all samples, or None if there is too little."""
    if run.trial.failure:
        return None
    scores = chain.survey.scores
    if dataset.goal and dataset.has_metric_goal and scores and run.target.id in scores.values:
        values = [scores.values["reference"], scores.values[run.target.id]]
        right, got = reversed(values) if run.stage == "conversion" and scores.labelled else values
        # A goal that the model misses in any precision says nothing of rounding.
        if right >= goals.value_in(dataset.goal):
            is_missed = got < goals.value_in(dataset.goal)
            return (
                f"The {scores.words} is {scores.shown(got)}, and your target is {dataset.goal}." if is_missed else None
            )
    harm = harm_in(run.trial, run.stage, dataset)
    samples = len(run.ratios)
    if harm is None or samples < 2:
        return harm
    harmed = max(1, run.harmed)
    if harmed <= thresholds.HARMED_SAMPLES_SHARE * samples and not dataset.sample_goal:
        return None
    return f"That is so for {harmed:,} of the {samples:,} samples. In sample {run.trial.sample}: {harm}"


def _is_lost_in_printing(run: Run, dataset: Dataset) -> bool:
    """Returns whether the harm could come from the digits that were dropped when the outputs were saved."""
    trial = run.trial
    if not trial.slack:
        return False
    restored: Tensors = dict(trial.outputs)
    for name, slack in trial.slack.items():
        saved = trial.outputs[name]
        right = trial.band.expected[name]
        if saved.shape == right.shape:
            restored[name] = cast(np.clip(right, saved - slack, saved + slack), right.dtype)
    was_harmed = harm_in(trial, run.stage, dataset) is not None
    return was_harmed and harm_in(replace(trial, outputs=restored), run.stage, dataset) is None


def _excuse_fresh_engines(chain: Chain) -> Chain:
    """The user's own engine decides, if it is unharmed: a builder may keep more layers in FP32 than this one did."""
    own = [run for run in chain.runs if run.is_users and not run.trial.failure]
    if not own or any(run.broken or run.is_too_coarse for run in own):
        return chain
    for run in chain.at("tensorrt"):
        if run.harm:
            note = f"Rounding changes the answer in {run.target.label}, though not in your own outputs. {run.harm}"
            chain = chain.updated(replace(run, advisory=True)).noted(note)
    return chain
