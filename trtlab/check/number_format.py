"""Finds what really rounded the user's outputs: a deployment may run in half precision although no one says so."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from trtlab import thresholds
from trtlab.base.number_formats import FORMATS, HALVES
from trtlab.base.tensors import Tensors, cast, dtype_named, finite, is_float
from trtlab.check.chain import Chain, Run
from trtlab.check.trial import Trial
from trtlab.numerics.band import Band, Judgement
from trtlab.subject.reference import Reference

PRINTED = "printed-digits"


def identify_formats(chain: Chain, reference: Reference, sample_count: int) -> Chain:
    """Sets `rounded_by` for each run of the user's own engine that was not rounded as the case states."""
    for run in chain.runs:
        # A list of boxes that a program wrote has no values to hold against another band.
        if not (run.is_users and run.trial.outputs.keys() <= run.trial.band.facts.dtypes.keys()):
            continue
        if run.state == "match" and run.trial.slack:
            chain = _of_exact_digits(chain, run)
        elif run.state in ("rounding", "outside"):
            chain = _identify(chain, run, reference, sample_count)
    return chain


def _of_exact_digits(chain: Chain, run: Run) -> Chain:
    """Outputs whose digits are all right do not equal the reference if too few digits were saved."""
    comparisons = run.trial.judgement.comparisons
    coarse = [item for item in comparisons if item.relative_error > thresholds.PRINTED_AS_EQUAL]
    if not coarse or run.trial.band.judge(run.trial.outputs).level == "match":
        return chain
    rounded = [replace(item, level="rounding") if item in coarse else item for item in comparisons]
    return chain.updated(replace(run, trial=replace(run.trial, judgement=Judgement(rounded)), rounded_by=PRINTED))


def _identify(chain: Chain, run: Run, reference: Reference, sample_count: int) -> Chain:
    trial, label = run.trial, run.target.label
    if run.state == "rounding" and trial.slack and not trial.band.judge(trial.outputs).inside:
        return chain.updated(replace(run, rounded_by=PRINTED))
    if trial.band.facts.precision != "fp32" or run.target.numerics.int8:
        return chain
    if run.state == "rounding":
        # BF16 first, since most of its numbers are FP16's too.
        narrow = next((row.name for row in reversed(HALVES) if _was_stored_in(trial, row.name)), None)
        return chain.updated(replace(run, rounded_by=narrow))
    # The last digit that would explain the error, going by the formats that were tried.
    needed_digit = 0.0
    for row in HALVES:
        precision = row.name
        is_stored = _was_stored_in(trial, precision)
        if not is_stored and thresholds.HINTED_FORMAT_RATIO < needed_digit / row.epsilon < math.inf:
            continue
        band = reference.band(trial.feeds, replace(run.target.numerics, format=precision))
        judgement = _judged(band, trial, is_stored)
        if not judgement.inside:
            needed_digit = 0.0 if band.facts.decided else judgement.ratio * row.epsilon
            continue
        name = row.label
        if sample_count == 1 and is_stored:
            judged = replace(run, trial=replace(trial, band=band, judgement=judgement), rounded_by=precision)
            return chain.updated(judged).noted(f"Every value of {label} fits in {name}, so they were judged as {name}.")
        # BF16's band is so wide that most small faults fit in it, so fitting says nothing by itself.
        if precision == "bf16" and not (is_stored or _errs_alike(band, trial.outputs)):
            continue
        return chain.noted(
            f"The error of {label} is no larger than {name} rounding. "
            f"If that engine was built in {name}, run again with --precision {precision}."
        )
    return chain


def _judged(band: Band, trial: Trial, is_stored: bool) -> Judgement:
    """Judges the outputs. Values that the format cannot hold earn a hint at most, which is not worth many draws."""
    first = band.judge(trial.outputs, trial.slack, slight=math.inf)
    if first.inside or (not is_stored and first.ratio > thresholds.HINTED_FORMAT_RATIO):
        return first
    return band.judge(trial.outputs, trial.slack)


def _was_stored_in(trial: Trial, precision: str) -> bool:
    """Returns whether every value fits the format, also in places where the right one does not, as a label's would."""
    dtype = dtype_named(FORMATS[precision].numpy)
    telling = 0
    for name, array in trial.outputs.items():
        if not is_float(array):
            continue
        values, right = cast(array, np.float32), trial.band.expected[name]
        if not np.array_equal(cast(cast(values, dtype), np.float32), values):
            return False
        if values.shape == right.shape:
            values = values[cast(cast(right, dtype), np.float32) != right]
        telling += len(np.unique(values.flat[:4096]))
    return telling >= 3


def _errs_alike(band: Band, outputs: Tensors) -> bool:
    """Returns whether the errors rise and fall with the first draw's, which rounds the weights as any engine does."""
    drawn, allowed, right = band.emulation.draw(band.arithmetic, 0), band.allowed(), band.expected
    names = [
        n for n in outputs if n in drawn and is_float(right[n]) and outputs[n].shape == drawn[n].shape == right[n].shape
    ]
    if not names:
        return False
    with np.errstate(all="ignore"):
        seen, emulated = (
            np.concatenate([finite((cast(side[n], np.float64) - right[n]) / allowed[n]).reshape(-1) for n in names])
            for side in (outputs, drawn)
        )
    if not (seen.size and seen.std() and emulated.std()):
        return False
    return bool(
        np.corrcoef(seen, emulated)[0, 1]
        > max(thresholds.ALIKE_CORRELATION, thresholds.CORRELATION_BEYOND_CHANCE / math.sqrt(seen.size))
    )
