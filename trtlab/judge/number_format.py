"""Finds what really rounded the user's outputs: a deployment may run in half precision although no one says so."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from trtlab.base.tensors import Tensors, cast, is_float
from trtlab.graph.retype import PRECISIONS
from trtlab.judge.chain import Chain, Run
from trtlab.judge.subject import Subject

PRINTED = "printed-digits"


def identify_formats(subject: Subject, chain: Chain) -> Chain:
    """Sets `rounded_by` where it is not what the case states."""
    for run in chain.of_kind("engine-file", "observed"):
        if run.state in ("rounding", "outside") and not subject.tolerance:
            chain = _identify(subject, chain, run)
    return chain


def _identify(subject: Subject, chain: Chain, run: Run) -> Chain:
    trial, label = run.trial, run.backend.label
    if run.state == "rounding" and trial.slack and not trial.band.judge(trial.outputs).inside:
        return chain.updated(replace(run, rounded_by=PRINTED))
    if trial.band.facts.precision != "fp32":
        return chain
    if run.state == "rounding":
        # BF16 first, since most of its numbers are FP16's too.
        narrow = next((name for name in ("bf16", "fp16") if _all_representable(trial.outputs, name)), None)
        return chain.updated(replace(run, rounded_by=narrow))
    for precision in ("fp16", "bf16"):
        band = subject.band(trial.feeds, replace(run.backend.numerics, format=precision))
        judgement = band.judge(trial.outputs, trial.slack)
        if not judgement.inside:
            continue
        name = precision.upper()
        if len(subject.samples) == 1 and _all_representable(trial.outputs, precision):
            judged = replace(run, trial=replace(trial, band=band, judgement=judgement), rounded_by=precision)
            return chain.updated(judged).noted(f"Every value of {label} fits in {name}, so they were judged as {name}.")
        return chain.noted(
            f"The error of {label} is no larger than {name} rounding. "
            f"If that engine was built in {name}, run again with --precision {precision}."
        )
    return chain


def _all_representable(outputs: Tensors, precision: str) -> bool:
    dtype = PRECISIONS[precision].numpy()
    floats = [cast(array, np.float32) for array in outputs.values() if is_float(array)]
    varied = sum(len(np.unique(array.flat[:4096])) for array in floats) >= 3
    return varied and all(np.array_equal(cast(cast(array, dtype), np.float32), array) for array in floats)
