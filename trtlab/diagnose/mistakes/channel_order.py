"""Red and blue changed places."""

from collections.abc import Iterator, Sequence

import numpy as np

from trtlab.base.tensors import cast, is_float
from trtlab.diagnose.mistake import Mistake, ObservedRun, channel_axis, each, stated_normalisation
from trtlab.diagnose.mistakes.input_scale import IMAGENET, per_channel

_PYTHON, _CPP = "image = cv2.cvtColor(image, cv2.COLOR_BGR2RGB)", "cv::cvtColor(image, image, cv::COLOR_BGR2RGB);"


def mistakes(run: ObservedRun) -> Iterator[Mistake]:
    """The swap, after normalising or before it."""
    mean, std = stated_normalisation(run.case) or IMAGENET
    for which, names in run.targets(lambda array: channel_axis(array) is not None):
        words = f"{which} had red and blue swapped (BGR for RGB, or the reverse)"
        yield Mistake("channel-order", words, _PYTHON, _CPP, each(names, _swapped), step=1, look_alike=True)
        feed = each(names, _swapped_before_normalising, mean, std)
        yield Mistake("channel-order", f"{words} before any normalising", _PYTHON, _CPP, feed, step=1)


def _swapped_before_normalising(array: np.ndarray, mean: Sequence[float], std: Sequence[float]) -> np.ndarray:
    shift, scale = per_channel(array, mean), per_channel(array, std)
    return cast((_swapped(array * scale + shift) - shift) / scale, array.dtype) if is_float(array) else array


def _swapped(array: np.ndarray) -> np.ndarray:
    axis = channel_axis(array) or 0
    return np.take(array, [2, 1, 0, 3][: array.shape[axis]], axis)
