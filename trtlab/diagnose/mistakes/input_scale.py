"""Pixels on another scale, or normalised otherwise, than the model was trained for."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from trtlab.base.tensors import cast, is_float
from trtlab.diagnose.mistake import Mistake, ObservedRun, channel_axis, each, stated_normalisation

IMAGENET = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
_CLIP = ((0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711))
_HALF, _MNIST = ((0.5,), (0.5,)), ((0.1307,), (0.3081,))
_KNOWN = {
    "ImageNet's mean and deviation": IMAGENET,
    "0.5 and 0.5, to -1 to 1": _HALF,
    "CLIP's mean and deviation": _CLIP,
    "MNIST's mean and deviation": _MNIST,
}
_ONCE_TOO_OFTEN = "was normalised once too often, with {}"
_FLAGS = {
    _ONCE_TOO_OFTEN.format(name): f"--image-mean {','.join(map(str, mean))} --image-std {','.join(map(str, std))}"
    for name, (mean, std) in _KNOWN.items()
}
_Change = Callable[[np.ndarray], np.ndarray]


def mistakes(run: ObservedRun) -> Iterator[Mistake]:
    """Common factors, and well-known normalisations left out, repeated or done in part."""
    for which, names in run.targets(lambda array: is_float(array) or array.ndim >= 3):
        for words, correction, change, common in _changes(run):
            feed = each(names, lambda array, change: cast(change(cast(array, np.float32)), array.dtype), change)
            step, flags = 2 if common else None, _FLAGS.get(words)
            yield Mistake("input-scale", f"{which} {words}", correction, f"{correction};", feed, step=step, flags=flags)


def per_channel(array: np.ndarray, values: Sequence[float]) -> np.ndarray:
    """`values`, shaped to broadcast over the array's colours."""
    axis = channel_axis(array)
    if axis is None or len(values) != array.shape[axis]:
        return np.asarray(np.mean(values), np.float32)
    return np.array(values, np.float32).reshape([-1 if other == axis else 1 for other in range(array.ndim)])


def _changes(run: ObservedRun) -> Iterator[tuple[str, str, _Change, bool]]:
    yield "was on a scale of 0 to 255, not 0 to 1", "x = x / 255.0", lambda x: x * 255, True
    yield "was divided by 255 once too often", "x = x * 255.0", lambda x: x / 255, True
    yield "was on the scale of 16-bit integers, not -1 to 1", "x = x / 32768.0", lambda x: x * 32768, False
    yield "was inverted", "x = white - x", lambda x: (255 if x.max() > 16 else 1) - x, False
    if stated := stated_normalisation(run.case):
        yield from _normalisations("the stated mean and deviation", *stated)
    for name, (mean, std) in _KNOWN.items():
        yield from _normalisations(name, mean, std)


def _normalisations(name: str, mean: Sequence[float], std: Sequence[float]) -> Iterator[tuple[str, str, _Change, bool]]:
    def apply(x: np.ndarray) -> np.ndarray:
        return (x - per_channel(x, mean)) / per_channel(x, std)

    def undo(x: np.ndarray) -> np.ndarray:
        return x * per_channel(x, std) + per_channel(x, mean)

    common = (mean, std) not in (_CLIP, _MNIST)
    full = "x = (pixel / 255.0 - mean) / std"
    yield f"was not normalised with {name}", "x = (x - mean) / std", undo, common
    yield _ONCE_TOO_OFTEN.format(name), "x = x * std + mean", apply, common
    yield f"held pixels of 0 to 255, not normalised with {name}", full, lambda x: undo(x) * 255, common
    yield f"was normalised with {name} but not divided by 255 first", full, lambda x: apply(undo(x) * 255), common
    if not common:  # its parts are mere factors and shifts, which many other faults resemble
        return
    yield f"was 0 to 255 and normalised with {name}", "x = pixel / 255.0", lambda x: apply(x * 255), False
    yield f"lacked the division of {name}", "x = x / std", lambda x: x * per_channel(x, std), False
    yield (
        f"lacked the subtraction of {name}",
        "x = x - mean / std",
        lambda x: x + per_channel(x, mean) / per_channel(x, std),
        False,
    )
    yield f"had the mean of {name} taken off", "x = x + mean", lambda x: x - per_channel(x, mean), False
    yield f"was -1 to 1, not normalised with {name}", full, lambda x: undo(x) * 2 - 1, False
