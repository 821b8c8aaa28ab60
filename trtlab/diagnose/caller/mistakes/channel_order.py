"""Red and blue changed places."""

from collections.abc import Iterator

import numpy as np

from trtlab.base.tensors import cast, is_float
from trtlab.diagnose.caller.mistakes.mistake import CHANNELS, Mistake, ObservedRun, channel_axis, each
from trtlab.diagnose.caller.mistakes.normalisation import IMAGENET, UNIT, Normalisation

_PYTHON, _CPP = "image = cv2.cvtColor(image, cv2.COLOR_BGR2RGB)", "cv::cvtColor(image, image, cv::COLOR_BGR2RGB);"


def mistakes(run: ObservedRun) -> Iterator[Mistake]:
    """Yields the mistakes of swapping red and blue, before normalising or after it."""
    for which, names in _targets(run):
        yield _swap(which, names, UNIT, "")
        origin = run.origin(names[0])
        for normalisation in [origin.normalisation, None if origin.is_certain else IMAGENET]:
            # When it happened matters only if the channels are normalised differently.
            if normalisation and len({*zip(*normalisation.arrays(3), strict=True)}) > 1:
                yield _swap(which, names, normalisation, " before any normalising")


def of_pixels(run: ObservedRun, names: tuple[str, ...]) -> Mistake | None:
    """Returns the swap of red and blue in those inputs before they are normalised, or None if they have no colours."""
    for which, found in _targets(run):
        if tuple(found) == names:
            return _swap(which, found, run.origin(found[0]).normalisation or UNIT, "")
    return None


def _targets(run: ObservedRun) -> Iterator[tuple[str, list[str]]]:
    return run.targets(lambda array: channel_axis(array) is not None)


def _swap(which: str, names: list[str], normalisation: Normalisation, when: str) -> Mistake:
    words = f"{which} had red and blue swapped (BGR for RGB, or the reverse){when}"
    feed = each(names, _swapped, normalisation)
    return Mistake("channel-order", words, _PYTHON, _CPP, feed, step=CHANNELS, is_common=True, look_alike=not when)


def _swapped(array: np.ndarray, normalisation: Normalisation) -> np.ndarray:
    axis = channel_axis(array) or 0
    values, order = np.moveaxis(array, axis, -1), [2, 1, 0, 3][: array.shape[axis]]
    if is_float(array) and normalisation != UNIT:
        values = cast(normalisation.apply(normalisation.undo(cast(values, np.float32))[..., order]), array.dtype)
    else:
        values = values[..., order]
    return np.ascontiguousarray(np.moveaxis(values, -1, axis))
