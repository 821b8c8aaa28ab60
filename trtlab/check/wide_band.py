"""A band can be so wide that a wrong result fits in it too. Being inside it is then no pass."""

from __future__ import annotations

import math

from trtlab import thresholds
from trtlab.check.chain import Chain, Run
from trtlab.check.number_format import PRINTED
from trtlab.numerics import replay
from trtlab.result import Comparison, Note

_SAVE_WHOLE = "Save the outputs with numpy.save, without rounding them."
_SCORES = "make the scores before the choice an output of the model"


def doubt_of(chain: Chain, run: Run) -> Note | None:
    """Returns what to do if the run is inside a band too wide to tell, or else None."""
    if run.is_too_coarse:
        return Note(f"Your outputs have so few digits that they change the answer. {_SAVE_WHOLE}")
    # Where choices flip, the error says nothing of the band's width, and plain FP32 shows whether the engine is right.
    if not _is_doubtful(run) or (run.state == "tie" and _is_settled(chain, run)):
        return None
    return _advice(run)


def _is_doubtful(run: Run) -> bool:
    return run.is_right and _doubtful_error(run) > 0


def _doubtful_error(run: Run) -> float:
    """Returns the largest relative error that passed only because the band is wide, or zero."""
    comparisons = run.trial.judgement.comparisons
    if run.trial.band.arithmetic.steps:  # INT8 is expected to cost what was emulated, and only more is in doubt
        comparisons = [
            item for item in comparisons if item.relative_error * thresholds.WHOLE_FACTOR > item.relative_band
        ]
    errors = [item.relative_error for item in comparisons if _cannot_tell(item)]
    # Only the sample that is nearest to its band's edge is kept. Another's band is at least as wide as its error.
    if run.state == "rounding":
        errors += [error for error in run.errors if math.sqrt(thresholds.TOO_WIDE) < error < math.inf]
    return max(errors, default=0.0)


def _cannot_tell(item: Comparison) -> bool:
    if item.level == "match" and item.worst_error < thresholds.FP32_RESIDUE:
        return False
    return (
        item.relative_error > thresholds.SMALL_ERROR and item.relative_error * item.relative_band > thresholds.TOO_WIDE
    )


def _is_settled(chain: Chain, run: Run) -> bool:
    """Returns whether these are the outputs of a fresh engine, which is clearly right in plain FP32."""
    for fresh in chain.at("tensorrt"):
        plain = chain.plain_fp32_of(fresh.target.build)
        if plain is None or not plain.is_right or _is_doubtful(plain):
            continue
        if fresh.target is run.target:
            return True
        outputs, theirs = run.trial.outputs, run.trial.tensors.get(fresh.target.id)
        gap = replay.distance(outputs, run.trial.band.expected)
        if run.is_users and theirs and replay.distance(outputs, theirs) <= thresholds.REPLAY_CLOSER * gap:
            return True
    return False


def _advice(run: Run) -> Note:
    arithmetic = run.trial.band.arithmetic
    if run.rounded_by == PRINTED:
        advice = f"Too few digits were kept. {_SAVE_WHOLE}"
    elif arithmetic.steps:
        advice = "This model suffers much from INT8: keep its costliest layers in float, and examine that engine."
    elif arithmetic.halves or arithmetic.tf32:
        other = f", or {_SCORES}" if run.state == "tie" else ""
        advice = f"Build the engine in FP32 without TF32 and examine that with --precision fp32 --no-tf32{other}."
    elif run.state == "tie":
        advice = f"To settle it, {_SCORES}."
    else:
        advice = "Try a real input, or make a tensor from earlier in the model an output."
    return Note(
        f"The relative error of {run.target.label} is {_doubtful_error(run):.2g}. Rounding could cause that here, "
        f"but the band is too wide to tell it from a fault. {advice}"
    )
