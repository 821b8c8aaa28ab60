"""Red and blue changed places."""

from collections.abc import Iterator

import numpy as np

from trtlab.diagnose.mistake import Mistake, Scene, channel_axis, each
from trtlab.diagnose.mistakes.input_scale import IMAGENET, per_channel
from trtlab.tensors import cast, is_float

ORDER = 20
_PYTHON, _CPP = "image = cv2.cvtColor(image, cv2.COLOR_BGR2RGB)", "cv::cvtColor(image, image, cv::COLOR_BGR2RGB);"


def mistakes(scene: Scene) -> Iterator[Mistake]:
    for which, names in scene.targets(lambda array: channel_axis(array) is not None):
        words = f"{which} had red and blue swapped (BGR for RGB, or the reverse)"
        yield Mistake("channel-order", words, _PYTHON, _CPP, each(names, _swapped), step=1)
        stated = (scene.case.image_mean or (0.0,), scene.case.image_std or (1.0,))
        for mean, std in [stated] if scene.case.image_mean or scene.case.image_std else [IMAGENET]:

            def before_normalising(array: np.ndarray, mean: tuple = mean, std: tuple = std) -> np.ndarray:
                shift, scale = per_channel(array, mean), per_channel(array, std)
                return (
                    cast((_swapped(array * scale + shift) - shift) / scale, array.dtype) if is_float(array) else array
                )

            feed = each(names, before_normalising)
            yield Mistake("channel-order", f"{words} before any normalising", _PYTHON, _CPP, feed, step=1)


def _swapped(array: np.ndarray) -> np.ndarray:
    axis = channel_axis(array) or 0
    return np.take(array, [2, 1, 0, 3][: array.shape[axis]], axis)
