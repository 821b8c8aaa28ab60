"""The right values in the wrong order in memory."""

import itertools
from collections.abc import Iterator

import numpy as np

from trtlab.base.tensors import cast
from trtlab.diagnose.caller.mistakes.mistake import (
    LAYOUT,
    Mistake,
    ObservedRun,
    channel_axis,
    each,
    into_buffer,
    white_of,
)
from trtlab.formats import vectorised

_CONTIGUOUS = "x = np.ascontiguousarray(x)  # after every transpose, slice or flip"
_PLANAR = "buffer[(c * H + y) * W + x] = pixel(y, x, c);"
_INTERLEAVED = "buffer[(y * W + x) * C + c] = pixel(y, x, c);"
_ROW_MAJOR = "*buffer++ = value(i, j, k);  // loops in the model's order of axes, the last innermost"
_LOOPS: dict[tuple[int, ...], str] = {(0, 2, 3, 1): _PLANAR, (0, 3, 1, 2): _INTERLEAVED}
ASK_FORMAT = (
    "assert engine.get_tensor_format(name) == trt.TensorFormat.LINEAR  # or build without the I/O format",
    "buffer[((c / V) * H * W + y * W + x) * V + c % V]  // in CHW<V>; in HWC8: [(y * W + x) * ceil8(C) + c]",
)
_PITCH_BYTES = (64, 256, 512)
_ID = "input-layout"


def mistakes(run: ObservedRun) -> Iterator[Mistake]:
    """Yields the mistakes of another order of the axes, of flips and turns, of strides, and of vectorised formats."""
    for rank in sorted({array.ndim for array in run.feeds.values()} & {2, 3, 4, 5}):
        for which, names in run.targets(rank=rank):
            yield from _orders(which, names, rank)
            first = run.feeds[names[0]]
            if rank >= 3:
                yield from _turned(which, names, first)
                yield from _strided(which, names, first)
            yield from _vectorised(which, names, first)


def axis_orders(rank: int) -> dict[tuple[int, ...], str]:
    """Returns the wrong orders of a tensor's axes in memory, each with words for it, the usual ones first."""
    axes = tuple(range(rank))
    orders = {order: f"with its axes in the order {order}" for order in itertools.permutations(axes) if order != axes}
    usual = {axes[::-1]: "in Fortran (column-major) order"}
    if rank >= 3:
        usual = {
            (0, *axes[2:], 1): "channels-last (HWC) where the model has channels first",
            (0, rank - 1, *axes[1:-1]): "channels-first (CHW) where the model has channels last",
            (*axes[:-2], rank - 1, rank - 2): "with height and width transposed",
            **usual,
        }
    # Five axes have too many orders, so there the batch stays first.
    others = {order: words for order, words in orders.items() if order not in usual and (rank < 5 or order[0] == 0)}
    return usual | others


def _orders(which: str, names: list[str], rank: int) -> Iterator[Mistake]:
    for index, (order, words) in enumerate(axis_orders(rank).items()):
        feed = each(names, lambda array, order: into_buffer(array.transpose(order), array), order)
        back = tuple(np.argsort(order).tolist())
        python = f"x = np.ascontiguousarray(x.transpose{back})  # or, if x is transposed already, without that"
        if order == tuple(reversed(range(rank))):  # such an array has the right shape
            python = "x = np.ascontiguousarray(x)"
        cpp = _LOOPS.get(order, _ROW_MAJOR)
        said = f"{which} lay in memory {words}"
        yield Mistake(_ID, said, python, cpp, feed, step=LAYOUT, is_common=index < 2, look_alike=not index)


def _vectorised(which: str, names: list[str], first: np.ndarray) -> Iterator[Mistake]:
    def misread(array: np.ndarray, name: str) -> np.ndarray:
        if name not in vectorised.formats_of(array.shape):
            return array
        buffer = into_buffer(array, np.empty(vectorised.room(array.shape, name), array.dtype))
        return np.ascontiguousarray(vectorised.unpacked(buffer, array.shape, name))

    for name in vectorised.formats_of(first.shape):
        words = f"{which} was written in plain order, but the engine takes it in the {name.upper()} format"
        yield Mistake(_ID, words, *ASK_FORMAT, each(names, misread, name), step=LAYOUT)


def _sides(picture: np.ndarray) -> tuple[int, int]:
    """Returns the axes of the picture's rows and of its columns."""
    return (-3, -2) if channel_axis(picture) == picture.ndim - 1 else (-2, -1)


def _turned(which: str, names: list[str], first: np.ndarray) -> Iterator[Mistake]:
    """Yields the mistakes of flipping, of a quarter turn, and of taking height for width."""
    rows, columns = _sides(first)
    # With the axes that each flips, and OpenCV's code for it.
    flips = {"upside down": ((rows,), 0), "mirrored": ((columns,), 1), "turned by 180 degrees": ((rows, columns), -1)}
    for how, (axes, code) in flips.items():
        feed = each(names, lambda array, axes: np.flip(array, axes).copy(), axes)
        correction = f"x = np.flip(x, {axes}).copy()", f"cv::flip(image, image, {code});"
        yield Mistake(
            _ID, f"{which} was {how}", *correction, feed, step=LAYOUT, is_common=code == 0, look_alike=code >= 0
        )
    correction = "image = ImageOps.exif_transpose(image)", "cv::rotate(image, image, code);"
    for turns in (1, -1):
        feed = each(names, lambda array, turns: into_buffer(np.rot90(array, turns, (rows, columns)), array), turns)
        yield Mistake(_ID, f"{which} was turned by 90 degrees", *correction, feed)
    feed = each(names, lambda array: into_buffer(np.swapaxes(array, rows, columns), array))
    yield Mistake(_ID, f"{which} had height and width transposed", _CONTIGUOUS, _ROW_MAJOR, feed)


def _strided(which: str, names: list[str], first: np.ndarray) -> Iterator[Mistake]:
    """Yields the mistakes of copying a view into a larger image as if it were contiguous."""
    for pitch in _PITCH_BYTES:
        words = f"{which} was a strided view whose rows are padded to {pitch} bytes"
        cpp = "cudaMemcpy2D(dst, rowBytes, src, pitch, rowBytes, rows, kind);"
        yield Mistake(_ID, words, _CONTIGUOUS, cpp, each(names, _with_padded_rows, _sides(first)[1], pitch))
    colours = channel_axis(first)
    if colours is not None and first.shape[colours] == 3:
        words = f"{which} was a view of three channels of an RGBA image"
        cpp = "cv::cvtColor(image, image, cv::COLOR_RGBA2RGB);"
        yield Mistake(_ID, words, _CONTIGUOUS, cpp, each(names, _with_alpha))


def _with_padded_rows(array: np.ndarray, columns: int, pitch: int) -> np.ndarray:
    rows = array.reshape(-1, int(np.prod(array.shape[columns:])))
    padding = -rows.shape[1] % (pitch // array.itemsize)
    return into_buffer(np.pad(rows, ((0, 0), (0, padding))), array)


def _with_alpha(array: np.ndarray) -> np.ndarray:
    pixels = np.moveaxis(array, channel_axis(array) or 0, -1)
    opaque = cast(np.full(pixels[..., :1].shape, white_of(array)), array.dtype)
    return into_buffer(np.concatenate([pixels, opaque], -1), array)
