"""An input that has no effect, as when a converter drops an attention mask."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from trtlab import thresholds
from trtlab.base.tensors import is_float
from trtlab.diagnose.caller import rerun
from trtlab.diagnose.evidence import Diagnosis, Evidence
from trtlab.numerics import chance, replay
from trtlab.result import Cause, Finding

# An additive mask hides a position with a value below this.
_HIDING = -1000


def explain(evidence: Evidence) -> Diagnosis:
    """Runs the reference with each mask, list of types or list of positions at its default value."""
    trial = evidence.trial
    if len(trial.feeds) < 2 or not trial.outputs:
        return Diagnosis()
    expected = trial.band.expected
    close = thresholds.REPLAY_CLOSER * replay.distance(trial.outputs, expected)
    tried = [
        (number, trial.feeds | {name: default}, words)
        for number, (name, array) in enumerate(trial.feeds.items(), 1)
        for default, words in _defaults(array)
        if not np.array_equal(default, array)
    ]
    for number, feeds, words in tried:
        outputs = rerun.plain(evidence, feeds)
        if outputs is None or replay.distance(trial.outputs, outputs) > close:
            continue
        if not rerun.gives(evidence, feeds, trial.outputs, trial.slack):
            continue
        summary = (
            f"The engine ignores input {number}: your output is the model's if that input is {words}. Either a "
            "converter dropped it, or its buffer is not filled. Check that the engine has this input, and that "
            "another value changes the output."
        )
        is_lucky = chance.could_be_chance(trial.band, trial.outputs, len(tried), trial.slack)
        cause = Cause("ignored-input", "suspected" if is_lucky else "reproduced", summary)
        stage = None if evidence.run.stage == "caller" else evidence.run.stage
        experiment = f"With input {number} {words}, the reference gives your output within the band."
        return Diagnosis(Finding(stage, cause), [experiment])
    return Diagnosis(experiments=["Ignoring a mask or a list of positions does not give your output."] if tried else [])


def padded_positions(feeds: dict[str, np.ndarray]) -> Iterator[np.ndarray]:
    """Yields, for each input that looks like an attention mask with padding, where that padding is."""
    for array in feeds.values():
        if array.ndim == 2 and _is_binary(array) and array.any() and not array.all():
            yield array == 0


def _is_binary(array: np.ndarray) -> bool:
    return array.size > 1 and bool(np.all((array == 0) | (array == 1)))


def _defaults(array: np.ndarray) -> Iterator[tuple[np.ndarray, str]]:
    """Yields what a model takes in place of such an input when it is left out, with words for it."""
    if _is_binary(array):
        yield np.ones_like(array), "all ones"
        yield np.zeros_like(array), "all zeros"
    elif is_float(array) and array.size > 1 and np.all((array == 0) | (array <= _HIDING)):
        yield np.zeros_like(array), "all zeros"
    elif array.dtype.kind in "iu" and array.ndim == 2 and array.size and np.all(np.isin(np.diff(array), (-1, 0, 1))):
        positions = np.broadcast_to(np.arange(array.shape[1], dtype=array.dtype), array.shape)
        yield positions.copy(), "0, 1, 2 and so on"
