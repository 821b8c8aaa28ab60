"""The input as it was meant and as the network got it, side by side, with where the two differ."""

from __future__ import annotations

from typing import Any

import numpy as np

from trtlab.base.tensors import cast, finite
from trtlab.report import pictures
from trtlab.result import Result

_SHOWN = 2
# Within this many times the right input's range, both pictures have one scale, so that a wrong brightness shows.
_SHARED_SCALE = 4


def changed_inputs(result: Result) -> list[dict[str, Any]]:
    """For each input that the mistake changes, its two sides and a map of their difference."""
    meant, got = (result.tensors.get((result.focus, key), {}) for key in ("input", "seen"))
    names = [name for name in got if got[name].tobytes() != meant[name].tobytes()]
    return [_compared(name, cast(meant[name], np.float32), cast(got[name], np.float32)) for name in names[:_SHOWN]]


def _compared(name: str, meant: np.ndarray, got: np.ndarray) -> dict[str, Any]:
    both = [finite(meant), finite(got)]
    error = np.abs(both[1] - both[0]) if meant.shape == got.shape else None
    row = int(error.reshape(len(error), -1).max(1).argmax()) if error is not None and error.ndim > 1 else 0
    shown = [pictures.image_in({name: array}, row) for array in both]
    heat = None
    if error is not None and shown[0] is not None and error.ndim == 4:
        channels_last = error.shape[-1] <= 4 < error.shape[1]
        heat = pictures.share_map(error[row].max(-1 if channels_last else 0))
        heat.thumbnail((pictures.LONGEST_SIDE,) * 2)
        if error.max() <= _SHARED_SCALE * np.ptp(both[0]):
            side_by_side = np.concatenate([side[row : row + 1] for side in both], 2 if channels_last else 3)
            if (pixels := pictures.image_in({name: side_by_side})) is not None:
                shown = list(np.array_split(pixels, 2, 1))
    sides = [_side("as you meant it", meant, shown[0]), _side("as the network got it", got, shown[1])]
    return {"name": name, "sides": sides, "heat": heat, "largest": 0 if error is None else float(error.max())}


def _side(words: str, array: np.ndarray, pixels: np.ndarray | None) -> dict[str, Any]:
    return {
        "words": words,
        "image": None if pixels is None else pictures.photo(pixels, pixels.shape[:2]),
        "low": np.fmin.reduce(array, None),
        "high": np.fmax.reduce(array, None),
        "head": array.flat[:6],
    }
