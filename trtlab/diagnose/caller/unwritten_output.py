"""An output buffer that was read too early, or written or copied only in part."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from trtlab import thresholds
from trtlab.base.tensors import cast, is_float
from trtlab.check.trial import Trial
from trtlab.diagnose.caller import rerun
from trtlab.diagnose.caller.doubt import may_be_uncopied
from trtlab.diagnose.caller.stale_buffer import WAIT
from trtlab.diagnose.evidence import Diagnosis, Evidence
from trtlab.numerics import replay
from trtlab.numerics.measure import deviation
from trtlab.numerics.noise import is_whole
from trtlab.result import Cause, Finding

_WHOLE = {
    "Python": "context.set_input_shape(name, x.shape)  # and size every buffer and copy by it",
    "C++": "size_t bytes = volume(context->getTensorShape(name)) * sizeof(float);",
}
_UNCOPIED = (
    "trtexec's raw dump is all zeros, as it always is where trtexec does not copy the outputs back from the GPU. "
    "From TensorRT 11 on, add --includeDataTransfers; before that, leave out --noDataTransfers."
)


class _Gap(NamedTuple):
    """The part of one output that seems not to have been written."""

    # Where it begins: 0 if nothing at all was written.
    start: int
    words: str
    # The output with the right values in the gap.
    filled: np.ndarray
    # The model could have computed what stands there, so it is no proof.
    is_natural: bool


def explain(evidence: Evidence) -> Diagnosis:
    """Looks for filler at the outputs' end. It is proof if the rest is right and the model would not give it."""
    trial = evidence.trial
    gaps = {}
    for name in [item.output for item in trial.judgement.comparisons if item.level == "outside"]:
        has_shape = trial.outputs[name].shape == trial.band.expected[name].shape
        gap = _filler(trial, name) if has_shape else _missing_rows(trial, name)
        if gap is None:
            return Diagnosis()
        gaps[name] = gap
    filled_in = trial.outputs | {name: gap.filled for name, gap in gaps.items()}
    if not gaps or not trial.band.judge(filled_in, replay.slack_anywhere(trial.slack)).inside:
        return Diagnosis()
    start, words, *_ = next(iter(gaps.values()))
    natural = any(gap.is_natural for gap in gaps.values())
    if start == 0 and may_be_uncopied(evidence):
        return Diagnosis(Finding(None, Cause("stale-buffer", "suspected", _UNCOPIED)), doubt=_UNCOPIED)
    experiments = [f"Apart from this, your output is within the band: {words}."]
    if natural or (start == 0 and _follows_from_empty_inputs(evidence)):
        summary = f"Perhaps {words}. But the model can give such values itself, so another fault may have too."
        return Diagnosis(Finding(None, Cause("stale-buffer", "suspected", summary)), experiments)
    cause = Cause("stale-buffer", "reproduced", f"The calling code is wrong: {words}.", _WHOLE if start else WAIT)
    return Diagnosis(Finding("caller", cause), experiments)


def _missing_rows(trial: Trial, name: str) -> _Gap | None:
    """Returns the gap in an output that has the right shape but for its count of batch rows, or None."""
    values = trial.outputs[name]
    right = trial.band.expected[name]
    has_rows = values.ndim == right.ndim > 1 and values.shape[1:] == right.shape[1:] and len(values)
    if not (has_rows and _is_batch(trial, right)):
        return None
    filled = np.concatenate([values[: len(right)], cast(right[len(values) :], values.dtype)])
    words = f"the output has {len(values)} batch rows for an input of {len(right)}"
    return _Gap(len(values), words, filled, name in trial.band.facts.listed)


def _filler(trial: Trial, name: str) -> _Gap | None:
    """Returns the gap in an output that ends in one value or one row, repeated, or None."""
    values = trial.outputs[name]
    right = trial.band.expected[name]
    allowed = trial.band.allowed()[name]
    wrong = (deviation(values, right) > allowed + trial.slack.get(name, 0)).reshape(-1)
    if not wrong.any():
        return None
    found = _unwritten_tail(cast(values, np.float64), int(wrong.argmax()), _is_batch(trial, right))
    if not found:
        return None
    start, words = found
    filled = cast(values, right.dtype).flatten()
    filled[start:] = right.reshape(-1)[start:]
    is_natural = _could_be_computed(values.reshape(-1)[start:], right, allowed)
    return _Gap(start, words, filled.reshape(right.shape), is_natural)


def _is_batch(trial: Trial, output: np.ndarray) -> bool:
    """Returns whether the output's first axis is as long as that of an input."""
    return any(array.shape[:1] == output.shape[:1] for array in trial.feeds.values())


def _follows_from_empty_inputs(evidence: Evidence) -> bool:
    """Returns whether inputs of zeros give the outputs, as they do in a model without biases."""
    trial = evidence.trial
    empty = {name: np.zeros_like(array) for name, array in trial.feeds.items()}
    return rerun.gives(evidence, empty, trial.outputs, trial.slack)


def _could_be_computed(filler: np.ndarray, right: np.ndarray, allowed: np.ndarray) -> bool:
    """Returns whether the model might itself give the filler.

    Zeros are no sign of an unwritten buffer among labels or counts, in a mask, after a ReLU or from a sigmoid.
    """
    if not is_float(right) or is_whole(right) or filler.size < thresholds.UNWRITTEN_VALUES:
        return True
    if not np.isfinite(filler).any():  # an overflow spreads these over all that follows from it
        return True
    last = float(filler[-1])
    if not np.all(filler == last):  # a repeated row
        return False
    saturates = last in (0, 1) and right.min() >= 0 and right.max() <= 1
    return bool(saturates or np.mean(np.abs(right - last) <= allowed) > thresholds.NATURAL_FILLER_SHARE)


def _unwritten_tail(values: np.ndarray, first_wrong: int, is_batch: bool) -> tuple[int, str] | None:
    """Returns where the written part ends, and words for that, if filler or the first row's repeats follow it."""
    flat = values.reshape(-1)
    filler = (flat == flat[-1]) | (np.isnan(flat) & np.isnan(flat[-1]))
    start = 0 if filler.all() else flat.size - int(filler[::-1].argmin())
    row = flat.size // len(values) if values.ndim else flat.size
    is_long = flat.size - start >= min(
        row, max(thresholds.UNWRITTEN_VALUES, int(thresholds.UNWRITTEN_SHARE * flat.size))
    )
    if is_long and start <= first_wrong and (start > 0 or flat[-1] == 0):
        if start == 0:
            return 0, "the output buffer is all zeros: it was never written, or was read before the engine finished"
        if is_batch and start % row == 0:
            return start, f"only {start // row} of {len(values)} batch rows were computed or copied back"
        return start, f"only the first {start / flat.size:.0%} of the output buffer was written or copied back"
    if first_wrong >= row and all(np.array_equal(other, values[0], equal_nan=True) for other in values[1:]):
        return row, "every batch row holds the first row's result"
    return None
