"""Rounds FP32 arrays to the mantissa of a narrower format, leaving the exponent's range alone."""

import numpy as np

MANTISSA_BITS = {"fp32": 23, "tf32": 10, "fp16": 10, "bf16": 7}
# The many passes over a block of this size stay in the processor's cache.
_BLOCK = 2**16


def round_mantissa(
    array: np.ndarray, bits: int, truncate: bool = False, scale: float = 1.0, gain: float = 1.0
) -> np.ndarray:
    """`scale`, between 0.5 and 1, shifts the grid: each gives other errors of the same size, and equal
    values keep equal errors, as they do in hardware. `gain` multiplies the error.
    """
    flat, rounded = array.reshape(-1), np.empty(array.size, np.float32)
    for start in range(0, array.size, _BLOCK):
        block = slice(start, start + _BLOCK)
        _round_into(rounded[block], flat[block], 23 - bits, truncate, scale, gain)
    return rounded.reshape(array.shape).astype(array.dtype, copy=False)


def _round_into(
    rounded: np.ndarray, array: np.ndarray, dropped: int, truncate: bool, scale: float, gain: float
) -> None:
    np.multiply(array, np.float32(scale), dtype=np.float32, out=rounded)
    word = rounded.view(np.uint32)
    if not truncate:
        word += ((word >> dropped) & np.uint32(1)) + np.uint32((1 << (dropped - 1)) - 1)
    word &= np.uint32(0xFFFFFFFF >> dropped << dropped)
    if scale != 1:
        rounded /= np.float32(scale)
    if gain != 1:
        rounded -= array
        rounded *= np.float32(gain)
        rounded += array
    if not (finite := np.isfinite(rounded)).all():
        np.copyto(rounded, array, where=~finite, casting="unsafe")
