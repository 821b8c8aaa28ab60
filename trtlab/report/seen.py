"""The input as it was meant and as the network got it, side by side, with where the two differ."""

from __future__ import annotations

from typing import Any

import numpy as np

from trtlab.base.tensors import cast, finite
from trtlab.report import pictures
from trtlab.report.regions import Region
from trtlab.result import Result

_SHOWN = 2
# An input that is no picture is shown by this many values around its first difference.
_VALUES = 6


def changed_inputs(result: Result) -> list[dict[str, Any]]:
    """Returns both sides of each input that the mistake changes, and a map of their difference."""
    meant, got = (result.tensors.get((result.focus, key), {}) for key in ("input", "seen"))
    names = [name for name in got if got[name].tobytes() != meant[name].tobytes()]
    return [_compared(name, cast(meant[name], np.float32), cast(got[name], np.float32)) for name in names[:_SHOWN]]


def _compared(name: str, meant: np.ndarray, got: np.ndarray) -> dict[str, Any]:
    error = np.abs(finite(got) - finite(meant)) if meant.shape == got.shape else np.zeros(1)
    row = int(error.reshape(len(error), -1).max(1).argmax()) if error.ndim > 1 else 0
    right, wrong, apart = (pictures.picture_in({name: array}, row) for array in (meant, got, error))
    # One scale for both. Each on its own would hide a missing division by 255.
    span = pictures.range_of(right) if right is not None else None
    first = max(0, int(np.argmax(error.reshape(-1) > 0)) - _VALUES // 2)
    sides = [
        _side("as you meant it", meant, right, span, first),
        _side("as the network got it", got, wrong, span, first),
    ]
    heat = None
    if apart is not None:
        heat = pictures.share_map(Region.whole(apart.shape).cut(apart.max(-1), keep_peaks=True), float(error.max()))
    return {"name": name, "sides": sides, "heat": heat, "largest": float(error.max())}


def _side(
    words: str, array: np.ndarray, values: np.ndarray | None, span: tuple[float, float] | None, first: int
) -> dict[str, Any]:
    image = None
    if values is not None and span is not None:
        image = pictures.photo(Region.whole(values.shape).cut(values), span)
    return {
        "words": words,
        "image": image,
        "ends": (np.fmin.reduce(array, None), np.fmax.reduce(array, None)) if array.size else None,
        "listed": array.flat[first : first + _VALUES].tolist(),
        "is_cut": (first > 0, first + _VALUES < array.size),
    }
