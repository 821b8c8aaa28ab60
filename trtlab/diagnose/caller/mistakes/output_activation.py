"""A sigmoid or softmax in the calling code, on top of the model's own."""

from collections.abc import Iterator

import numpy as np

from trtlab.base.tensors import cast, is_float
from trtlab.diagnose.caller.mistakes.mistake import Mistake, ObservedRun, each

_PYTHON, _CPP = "scores = output  # as the engine gives it", "float score = output[i];"


def mistakes(run: ObservedRun) -> Iterator[Mistake]:
    """Yields the mistakes of a further sigmoid or softmax, for outputs that lie between 0 and 1."""

    def is_probability(name: str) -> bool:
        values = run.observed[name]
        is_comparable = values.shape == run.expected[name].shape and is_float(values)
        return is_comparable and bool(np.all((values > 0) & (values < 1)))

    names = run.misread(is_probability)
    if not names:
        return
    words = "the output went through a {} that the model does not have, or has already"
    yield Mistake("output-activation", words.format("sigmoid"), _PYTHON, _CPP, undo=each(names, _logit))
    for axis in (1, -1):
        undo = run.undoing(names, _before_softmax, axis)
        yield Mistake("output-activation", words.format("softmax"), _PYTHON, _CPP, undo=undo)


def _logit(values: np.ndarray) -> np.ndarray:
    wide = cast(values, np.float64)
    return cast(np.log(wide / (1 - wide)), np.float32)


def _before_softmax(values: np.ndarray, right: np.ndarray, axis: int) -> np.ndarray:
    """Returns the scores that softmax turns into `values`. Their common level is taken from `right`."""
    wide = cast(values, np.float64)
    if values.ndim <= max(axis, 0) or values.shape[axis] < 2 or not np.allclose(wide.sum(axis), 1, atol=1e-2):
        return values
    logs = np.log(wide)
    return cast(logs + (right - logs).mean(axis, keepdims=True), np.float32)
