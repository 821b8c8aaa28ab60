"""Numbers as programs print them, and the precision that printing or rounding lost."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from trtlab.base.tensors import cast

_NUMBER = re.compile(r"[+-]?(?:([0-9]+)\.?([0-9]*)|\.([0-9]+))(?:[eE]([+-]?[0-9]{1,4}))?")
# glibc, MSVC and JavaScript spell these differently.
_NAN = re.compile(r"(?i)[+-]?(nan(\(\w*\))?|1\.#(qnan|snan|ind)0*)")
_INFINITY = re.compile(r"(?i)([+-]?)(inf(inity)?|1\.#inf0*)")
# What C and C++ print unless they are told otherwise.
_USUAL_DIGITS = 6
# Rounding is looked for up to this many decimals, first in this many values.
_MOST_DECIMALS, _LOOKED_AT = 6, 4096
# Values count as rounded if they are less likely than this to be round by chance.
_BELIEVED_LUCK = 1e-3


@dataclass(frozen=True)
class Printed:
    """One tensor's values, with the most significant digits and the most decimals that any was printed with."""

    values: np.ndarray
    digits: int
    decimals: int
    # Some value has zeros at its end, as in 0.500, so the writer shows all the digits that it keeps.
    padded: bool


def is_number(token: str) -> bool:
    """Returns whether the text is one number. NaN and infinity count, however they are spelt."""
    return bool(_NUMBER.fullmatch(token) or _NAN.fullmatch(token) or _INFINITY.fullmatch(token))


def parse_numbers(tokens: Sequence[str]) -> Printed:
    """Returns the values and how finely they were printed. Raises ValueError with a token that is no number."""
    values = np.empty(len(tokens))
    digits, decimals, padded = 1, 0, False
    for index, token in enumerate(tokens):
        number = _NUMBER.fullmatch(token)
        if not number:
            values[index] = _not_finite(token)
            continue
        whole, fraction, exponent = number[1] or "", number[2] or number[3] or "", number[4]
        values[index] = value = float(token)
        digits = max(digits, len((whole + fraction).lstrip("0")))
        if value or not exponent:  # 0.00e+00 is zero exactly
            decimals = max(decimals, len(fraction) - int(exponent or 0))
            padded = padded or (len(fraction) > 1 and fraction.endswith("0"))
    return Printed(values, digits, decimals, padded)


def slack_at_usual_digits(tensor: Printed) -> np.ndarray:
    """Returns half a unit of each value's sixth digit, or of a later one if the tensor shows more."""
    return _half_unit(tensor.values, max(tensor.digits, _USUAL_DIGITS))


def slack_in_file(tensors: Sequence[Printed]) -> list[np.ndarray]:
    """Returns how far printing may have moved each value of each tensor in one file.

    Writers drop trailing zeros, so "0.5" among six-digit values is good to six digits. A tensor is taken to be
    coarser than the rest of its file only if several of its values show that.
    """
    if not tensors:
        return []
    whole_file = Printed(
        np.concatenate([tensor.values for tensor in tensors]),
        max(tensor.digits for tensor in tensors),
        max(tensor.decimals for tensor in tensors),
        any(tensor.padded for tensor in tensors),
    )
    return [_slack(item.values, item if len(_telling(item.values)) > 1 else whole_file) for item in tensors]


def slack_of_rounding(values: np.ndarray, printed: np.ndarray | float = 0.0) -> float:
    """Returns half a unit of the last decimal if the values were rounded as by numpy.round, or else 0.

    Such values have long tails in binary, as in 0.0010000000474974513, so their digits do not show it. `printed` is
    how far printing may have moved them afterwards.
    """
    flat = values.reshape(-1)
    printed = np.broadcast_to(printed, values.shape).reshape(-1)
    # Nearly every tensor is ruled out by its first values, which spares a pass over the rest.
    head = slice(_LOOKED_AT)
    for decimals in range(1, _MOST_DECIMALS + 1):
        if _is_on_grid(flat[head], printed[head], decimals) and _is_on_grid(flat, printed, decimals):
            telling = _telling(cast(flat, np.float64))
            odds = np.minimum(1, 2 * (_last_bit(telling) + printed.max(initial=0)) * 10.0**decimals)
            was_rounded = not _is_constant(flat) and odds.prod() < _BELIEVED_LUCK
            return 0.5 * 10.0**-decimals if was_rounded else 0.0
    return 0.0


def _not_finite(token: str) -> float:
    """Returns the NaN or the infinity that the token spells. Raises ValueError if it is neither."""
    if _NAN.fullmatch(token):
        return np.nan
    infinity = _INFINITY.fullmatch(token)
    if not infinity:
        raise ValueError(token[:40])
    return float(f"{infinity[1]}inf")


def _slack(values: np.ndarray, shown: Printed) -> np.ndarray:
    """Returns how far printing may have moved each value, if it was as fine as in `shown`."""
    seen = shown.values[np.isfinite(shown.values)]
    # A mask, or a buffer that was never filled, is short because its values are, and not because digits were cut.
    if not shown.padded and (np.array_equal(seen, np.rint(seen)) or _is_constant(seen)):
        return _half_unit(values, max(shown.digits, _USUAL_DIGITS))
    return np.maximum(_half_unit(values, shown.digits), 0.5 * 10.0**-shown.decimals)


def _half_unit(values: np.ndarray, digits: int) -> np.ndarray:
    """Returns half a unit of each value's last digit, if it has that many significant ones."""
    with np.errstate(all="ignore"):
        slack = 0.5 * 10.0 ** (np.floor(np.log10(np.abs(values))) + 1 - digits)
    return np.where(np.isfinite(slack), slack, 0.0)


def _telling(values: np.ndarray) -> np.ndarray:
    """Returns the distinct values, without those such as 3 and 0.25 that are short in binary too."""
    small = values[np.abs(values) < 2**24]
    return np.unique(small[small * 64 % 1 != 0])


def _is_constant(values: np.ndarray) -> bool:
    return values.size > 2 and bool(np.all(values == values[0]))


def _is_on_grid(values: np.ndarray, printed: np.ndarray, decimals: int) -> bool:
    wide = cast(values, np.float64)
    with np.errstate(all="ignore"):
        return not np.any(np.abs(wide - np.round(wide, decimals)) > _last_bit(wide) + printed)


def _last_bit(values: np.ndarray) -> np.ndarray:
    """Returns the size of each value's last bit: in FP16 if that holds them all, or else in FP32."""
    dtype = np.float16 if np.array_equal(cast(values, np.float16), values, equal_nan=True) else np.float32
    return np.abs(values) * float(np.finfo(dtype).eps)
