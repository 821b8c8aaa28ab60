"""Rounds FP32 arrays to the mantissa of a narrower format, leaving the exponent's range alone."""

import numpy as np

from trtlab.base.background import CORES, side_by_side
from trtlab.base.number_formats import FP32

# The many passes over a block stay in the processor's cache. With smaller blocks, threads queue for the interpreter.
_BLOCK = 2**18
# Other draws and a builder want cores too.
_THREADS = min(4, CORES // 4)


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
    flat = array.reshape(-1)
    rounded = np.empty(array.size, np.float32)

    def round_block(start: int) -> None:
        given = flat[start : start + _BLOCK]
        block = rounded[start : start + _BLOCK]
        with np.errstate(all="ignore"):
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

    starts = range(0, array.size, _BLOCK)
    list(side_by_side(round_block, starts, min(_THREADS, len(starts) // 2)))
    return rounded.reshape(array.shape).astype(array.dtype, copy=False)


def _drop_bits(block: np.ndarray, dropped: int, truncate: bool) -> None:
    if truncate:
        word = block.view(np.uint32)
        word &= np.uint32(0xFFFFFFFF >> dropped << dropped)
    else:  # Veltkamp's splitting, which rounds to nearest even in three passes
        scratch = block * np.float32(2**dropped + 1)
        np.subtract(scratch, block, out=block)
        np.subtract(scratch, block, out=block)
