"""An output that the calling code rescaled for a picture, and then gave as the engine's."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from trtlab import thresholds
from trtlab.base.tensors import cast, finite, is_float
from trtlab.diagnose.evidence import Diagnosis, Evidence
from trtlab.result import Cause, Finding
from trtlab.tasks.task import is_whole

_CORRECTION = {
    "Python": "np.save('output.npy', output)  # before it is scaled for display",
    "C++": "file.write(reinterpret_cast<char const*>(output), bytes);  // before cv::normalize",
}


def explain(evidence: Evidence) -> Diagnosis:
    """Undoes each usual way of scaling to 0 to 255, or to 0 to 1, on the outputs that are wrong."""
    trial = evidence.trial
    expected = trial.band.expected
    wrong = [item.output for item in trial.judgement.comparisons if item.level == "outside"]
    found = []
    for name in wrong:
        values = trial.outputs[name]
        if values.shape != expected[name].shape or not is_float(expected[name]):
            return Diagnosis()
        if not np.isfinite(cast(values, np.float32)).all():
            return Diagnosis()
        if len(np.unique(values.reshape(-1)[:: values.size // 10_000 | 1])) < thresholds.PICTURE_LEVELS:
            return Diagnosis()
        fits = (words for words, *scaling in _scalings(values, expected[name]) if _fits(evidence, name, *scaling))
        found.append(next(fits, None))
    if not found or None in found:
        return Diagnosis()
    summary = (
        f"The output was {found[0]}, after the engine. Its pattern is right. If that is meant, give the picture "
        "itself, or the output from before that step."
    )
    cause = Cause("postprocessing", "reproduced", summary, _CORRECTION)
    return Diagnosis(Finding("caller", cause), [f"The reference's output is yours once it is {found[0]}."])


def _scalings(values: np.ndarray, expected: np.ndarray) -> Iterator[tuple[str, float, float]]:
    """Yields words for each scaling that may have given the values, and the factor and offset that undo it."""
    right = finite(cast(expected, np.float64))
    lowest = float(right.min())
    highest = float(right.max())
    for top in (1, 255, 65535):
        # Rounding down may leave the largest value one level short.
        if not top - max(top > 1, 1e-3) <= float(values.max()) <= top * 1.001:
            continue
        if values.min() == 0:
            yield f"stretched from its minimum and maximum to 0 to {top}", (highest - lowest) / top, lowest
        yield f"stretched so that its maximum is {top}", highest / top, 0.0
    yield "multiplied by 255", 1 / 255, 0.0


def _fits(evidence: Evidence, name: str, factor: float, offset: float) -> bool:
    trial = evidence.trial
    values = cast(trial.outputs[name], np.float64)
    lost = 1.0 if is_whole(values) else trial.slack.get(name, 0.0) + 1e-6 * np.abs(values)
    # The engine's own minimum and maximum were rounded too.
    slack = lost * abs(factor) + float(trial.band.allowed()[name].max())
    if np.max(slack) * thresholds.PICTURE_LEVELS > np.ptp(finite(trial.band.expected[name])):
        return False
    undone = cast(values * factor + offset, np.float32)
    return trial.band.judge({name: undone}, {name: np.broadcast_to(np.float32(slack), values.shape)}).inside
