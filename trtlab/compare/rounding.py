"""Rounds FP32 arrays to the mantissa of a narrower format, leaving the exponent's range alone."""

import numpy as np

MANTISSA_BITS = {"fp32": 23, "tf32": 10, "fp16": 10, "bf16": 7}


def round_mantissa(
    array: np.ndarray, bits: int, truncate: bool = False, scale: float = 1.0, gain: float = 1.0
) -> np.ndarray:
    """`scale`, between 0.5 and 1, shifts the grid: each gives other errors of the same size, and equal
    values keep equal errors, as they do in hardware. `gain` multiplies the error.
    """
    dropped = 23 - bits
    rounded = np.multiply(array, np.float32(scale), dtype=np.float32, out=np.empty(array.shape, np.float32))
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
    return rounded.astype(array.dtype, copy=False)
