"""An output buffer read with its axes in another order, or as if it were not vectorised."""

from collections.abc import Iterator

import numpy as np

from trtlab import thresholds
from trtlab.base.tensors import cast, finite
from trtlab.diagnose.caller.mistakes.input_layout import ASK_FORMAT, axis_orders
from trtlab.diagnose.caller.mistakes.mistake import READING, Mistake, ObservedRun
from trtlab.formats import vectorised

_ID = "output-layout"
_CORRECTION = (
    "y = buffer.reshape(context.get_tensor_shape(name))  # and only then transpose",
    "float value = buffer[(c * H + y) * W + x];",
)


def mistakes(run: ObservedRun) -> Iterator[Mistake]:
    """Yields the misreadings by another order of the axes, a flip, a wrong shape, or a vectorised format."""
    whole = run.misread(lambda name: run.observed[name].size == run.expected[name].size)
    for rank in sorted({run.expected[name].ndim for name in whole} & {2, 3, 4, 5}):
        yield from _of_rank(run, [name for name in whole if run.expected[name].ndim == rank], rank)


def _of_rank(run: ObservedRun, names: list[str], rank: int) -> Iterator[Mistake]:
    for index, (order, words) in enumerate(axis_orders(rank).items()):
        for how, change in (("read as if it lay", _misread), ("saved", _stored)):
            said, undo = f"the output was {how} {words}", run.undoing(names, change, order)
            yield Mistake(_ID, said, *_CORRECTION, undo=undo, step=READING, is_common=not index)
    for axis in range(rank):
        words, python = f"the output was flipped along axis {axis}", f"y = np.flip(y, {axis})"
        rival = "the engine puts its list together in that order" if run.listed & set(names) else None
        yield Mistake(_ID, words, python, _CORRECTION[1], undo=run.undoing(names, _flipped, axis), rival=rival)
    reshaped = run.undoing(names, lambda values, right: values.reshape(right.shape))
    yield Mistake(_ID, "the output buffer was given the wrong shape", *_CORRECTION, undo=reshaped)
    for name in vectorised.formats_of(run.expected[names[0]].shape):
        words = f"the engine wrote the output in the {name.upper()} format, and it was read in plain order"
        yield Mistake(_ID, words, *ASK_FORMAT, undo=run.undoing(names, _unpacked, name))


def _flipped(values: np.ndarray, right: np.ndarray, axis: int) -> np.ndarray:
    return np.flip(values.reshape(right.shape), axis)


def _stored(values: np.ndarray, right: np.ndarray, order: tuple[int, ...]) -> np.ndarray:
    return values.reshape([right.shape[axis] for axis in order]).transpose(np.argsort(order))


def _misread(values: np.ndarray, right: np.ndarray, order: tuple[int, ...]) -> np.ndarray:
    return values.reshape(right.shape).transpose(order).reshape(right.shape)


def _unpacked(values: np.ndarray, right: np.ndarray, name: str) -> np.ndarray:
    """Returns the output that a buffer in the named format holds.

    With padding, a plain read sees only the start of the buffer. The rest is taken as right, if that start has
    enough different values to tell.
    """
    if name not in vectorised.formats_of(right.shape):
        return values
    places = vectorised.places(right.shape, name)
    was_read = places < values.size
    known = finite(cast(right[was_read], np.float32))
    levels = np.unique(np.rint(known[:: known.size // 4096 | 1] * (256 / (np.abs(finite(right)).max() or 1))))
    if len(levels) < thresholds.LAYOUT_LEVELS and not was_read.all():
        return values
    whole = cast(right, values.dtype).copy()
    whole[was_read] = values.reshape(-1)[places[was_read]]
    return whole
