"""Rounds FP32 arrays to a narrower format: to its mantissa alone, or to its range as well."""

from collections.abc import Callable

import numpy as np

from trtlab.base.background import CORES, side_by_side
from trtlab.base.number_formats import FP16, FP32

# The many passes over a block stay in the processor's cache. With smaller blocks, threads queue for the interpreter.
_BLOCK = 2**18
# Other draws and a builder want cores too.
_THREADS = min(4, CORES // 4)
_EXPONENT = np.uint32(0x7F800000)
_BEYOND_FP16 = 2.0**16
_TO_END_OF_FP32 = np.float32(2.0**128 / _BEYOND_FP16)


def round_mantissa(
    array: np.ndarray, bits: int, truncate: bool = False, scale: float = 1.0, gain: float = 1.0
) -> np.ndarray:
    """Returns the array with its values rounded to fewer mantissa bits.

    Args:
        array: The values.
        bits: The mantissa bits to keep.
        truncate: Whether to round towards zero, and not to the nearest value.
        scale: Shifts the grid, and lies between 0.5 and 1. Each gives other errors of the same size, and equal
            values keep equal errors, as they do in hardware.
        gain: Multiplies the error.
    """

    def round_block(given: np.ndarray, block: np.ndarray) -> None:
        np.multiply(given, np.float32(scale), dtype=np.float32, out=block)
        _drop_bits(block, FP32.bits - bits, truncate)
        if scale != 1:
            block /= np.float32(scale)
        if gain != 1:
            block -= given
            block *= np.float32(gain)
            block += given
        finite = np.isfinite(block)
        if not finite.all():
            np.copyto(block, given, where=~finite, casting="unsafe")

    return _by_blocks(round_block, array).astype(array.dtype, copy=False)


def round_to_fp16(array: np.ndarray) -> np.ndarray:
    """Returns an FP32 array as FP16 would hold it. NumPy's casts there and back give the same, several times slower."""

    def round_block(given: np.ndarray, block: np.ndarray) -> None:
        # Adding a number whose last digit is FP16's at that magnitude rounds to the nearest even.
        offset = (given.view(np.uint32) & _EXPONENT).view(np.float32)
        np.clip(offset, FP16.smallest_normal, _BEYOND_FP16, out=offset)
        offset *= np.float32(1.5 * 2 ** (FP32.bits - FP16.bits))
        np.add(given, offset, out=block)
        block -= offset
        np.copysign(block, given, out=block)
        # What is too large for FP16 overflows FP32 on the way.
        block *= _TO_END_OF_FP32
        block /= _TO_END_OF_FP32

    return _by_blocks(round_block, array)


def _by_blocks(compute: Callable[[np.ndarray, np.ndarray], None], array: np.ndarray) -> np.ndarray:
    """Returns an FP32 array of the same shape. `compute` gets each block of `array`, and the block to fill."""
    flat = array.reshape(-1)
    result = np.empty(array.size, np.float32)

    def fill(start: int) -> None:
        with np.errstate(all="ignore"):
            compute(flat[start : start + _BLOCK], result[start : start + _BLOCK])

    starts = range(0, array.size, _BLOCK)
    list(side_by_side(fill, starts, min(_THREADS, len(starts) // 2)))
    return result.reshape(array.shape)


def _drop_bits(block: np.ndarray, dropped: int, truncate: bool) -> None:
    if truncate:
        word = block.view(np.uint32)
        word &= np.uint32(0xFFFFFFFF >> dropped << dropped)
    else:  # Veltkamp's splitting, which rounds to nearest even in three passes
        scratch = block * np.float32(2**dropped + 1)
        np.subtract(scratch, block, out=block)
        np.subtract(scratch, block, out=block)
