"""Numbers as programs print them, and the precision that printing lost."""

import re
from collections.abc import Sequence

import numpy as np

_NUMBER = re.compile(r"[+-]?(?:([0-9]+)\.?([0-9]*)|\.([0-9]+))(?:[eE]([+-]?[0-9]{1,4}))?")
# glibc, MSVC and JavaScript spell these differently.
_NAN = re.compile(r"(?i)[+-]?(nan(\(\w*\))?|1\.#(qnan|snan|ind)0*)")
_INFINITY = re.compile(r"(?i)([+-]?)(inf(inity)?|1\.#inf0*)")


def is_number(token: str) -> bool:
    """NaN and infinity count, however they are spelt."""
    return bool(_NUMBER.fullmatch(token) or _NAN.fullmatch(token) or _INFINITY.fullmatch(token))


def parse_numbers(tokens: Sequence[str], digits: int | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Values, and half a unit of each one's last digit. Raises ValueError with the token that is no number.

    Writers drop trailing zeros, so "0.5" among six-digit values is good to six digits: precision is taken
    from the whole list unless the format's `digits` are known.
    """
    values = np.empty(len(tokens))
    most_digits, most_decimals = 1, 0
    for index, token in enumerate(tokens):
        if found := _NUMBER.fullmatch(token):
            whole, fraction = found[1] or "", found[2] or found[3] or ""
            values[index] = float(token)
            most_digits = max(most_digits, len((whole + fraction).lstrip("0")))
            most_decimals = max(most_decimals, len(fraction) - int(found[4] or 0))
        elif _NAN.fullmatch(token):
            values[index] = np.nan
        elif found := _INFINITY.fullmatch(token):
            values[index] = float(f"{found[1]}inf")
        else:
            raise ValueError(token[:40])
    with np.errstate(all="ignore"):
        magnitude = np.floor(np.log10(np.abs(values)))
        slack = 0.5 * 10.0 ** (magnitude + 1 - (digits or most_digits))
    slack[~np.isfinite(slack)] = 0
    if digits:
        return values, slack
    # Whole numbers throughout are taken as exact, or a mask of 0 and 1 would be allowed any error.
    return values, np.maximum(slack, 0.5 * 10.0**-most_decimals) if most_decimals else np.zeros_like(slack)
