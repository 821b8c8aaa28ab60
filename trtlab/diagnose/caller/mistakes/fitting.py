"""Least squares for a few parameters, where each trial costs a run of the model."""

from __future__ import annotations

from collections.abc import Callable, Set
from dataclasses import dataclass

import numpy as np

from trtlab.base.tensors import Tensors, cast, is_float

_LOOKED_AT = 200_000
# Probabilities are compared as logits, down to what half precision and approximated activations still tell apart.
_LEAST_PROBABILITY, _LEAST_DOUBT = 1e-5, 1e-3
_MOST_ROUNDS, _LONGEST_MOVE = 25, 1.0
# The share of the residual that a round has to remove for another to follow, and a step for another on the same slopes.
_PROGRESS, _QUICK_PROGRESS = 0.08, 0.03
_DAMPINGS = (1e-6, 1e-2, 0.1, 1.0)
# The step by which slopes are measured.
_SHORTEST_PROBE, _LONGEST_PROBE = 0.005, 0.1
# A fit that leaves this share of the first residual is exact.
_DONE = 1e-5


class Residuals:
    """How far outputs are from `wrong`, as one vector on which the model is roughly linear.

    The rows of `listed` outputs change places, so only their sorted values are compared.
    """

    def __init__(self, wrong: Tensors, right: Tensors, listed: Set[str]) -> None:
        names = [name for name in wrong if name in right and is_float(right[name]) and wrong[name].size]
        fixed = [name for name in names if name not in listed and wrong[name].shape == right[name].shape]
        self._names = fixed or [name for name in names if name in listed]
        self._listed = listed
        self._sizes = {name: wrong[name].size for name in self._names}
        self._chances = {name for name in self._names if _is_probability(wrong[name]) and _is_probability(right[name])}
        self._wrong = {name: self._smooth(name, wrong[name]) for name in self._names}
        self._units = {name: _spread(values) for name, values in self._wrong.items()}

    @property
    def size(self) -> int:
        """The number of values that there are to fit."""
        return sum(values.size for values in self._wrong.values())

    def __call__(self, outputs: Tensors) -> np.ndarray:
        """Returns the vector for those outputs. Values that are not finite count as no difference."""
        with np.errstate(all="ignore"):
            parts = [(self._smooth(n, outputs[n]) - self._wrong[n]) / self._units[n] for n in self._names]
        return np.nan_to_num(np.concatenate(parts), posinf=0, neginf=0)

    def _smooth(self, name: str, array: np.ndarray) -> np.ndarray:
        """Returns a sample of the values: sorted if they are a list, and as logits if they are probabilities."""
        flat, size = array.reshape(-1), self._sizes[name]
        if name in self._listed:
            flat = np.pad(np.sort(flat)[::-1][:size], (0, max(0, size - flat.size)))
        stride = size * len(self._names) // _LOOKED_AT | 1
        values = cast(np.resize(flat, size)[::stride], np.float64)
        if name not in self._chances:
            return values
        values = np.clip(values, 0, 1)
        return np.log(values + _LEAST_PROBABILITY) - np.log(1 - values + _LEAST_DOUBT)


@dataclass(frozen=True)
class Fitted:
    """The best parameters that were found."""

    parameters: np.ndarray
    residuals: np.ndarray
    # How the residuals change with each parameter, near there.
    slopes: np.ndarray

    def leaves_of(self, change: np.ndarray) -> float:
        """Returns the share of some other change of the residuals that these parameters could not imitate."""
        imitated = self.slopes @ np.linalg.lstsq(self.slopes, change, rcond=None)[0]
        return _length(change - imitated) / (_length(change) or np.inf)


def fit(residuals_at: Callable[[np.ndarray], np.ndarray], start: np.ndarray) -> Fitted:
    """Returns the parameters near `start` with the smallest residuals. They should be of the order of one.

    It uses Levenberg and Marquardt's method with Broyden's updates. It gives up as soon as a round brings little,
    which is after the first for most outputs that it cannot explain.
    """
    parameters, residuals = start, residuals_at(start)
    first, probe = _length(residuals), _LONGEST_PROBE
    for _ in range(_MOST_ROUNDS):
        began, before = parameters, _length(residuals)
        moves = np.eye(len(start)) * probe
        slopes = np.stack([(residuals_at(parameters + move) - residuals) / probe for move in moves], 1)
        guessed, dampings = slopes, list(_DAMPINGS)
        while dampings:
            move = _move(guessed, residuals, dampings[0])
            if _length(residuals + guessed @ move) >= (1 - _QUICK_PROGRESS / 3) * _length(residuals):
                break  # even a linear model would gain nothing
            tried = residuals_at(parameters + move)
            gain = 1 - _length(tried) / _length(residuals)
            guessed = guessed + np.outer(tried - residuals - guessed @ move, move) / (move @ move)
            if gain > 0:
                parameters, residuals = parameters + move, tried
            if gain < _QUICK_PROGRESS:
                dampings.pop(0)
        if not _DONE * first < _length(residuals) < (1 - _PROGRESS) * before:
            break
        probe = float(np.clip(np.abs(parameters - began).max() / 10, _SHORTEST_PROBE, _LONGEST_PROBE))
    return Fitted(parameters, residuals, slopes)


def _move(slopes: np.ndarray, residuals: np.ndarray, damping: float) -> np.ndarray:
    """Returns the damped Gauss-Newton step, shortened to the longest that is trusted."""
    square = slopes.T @ slopes
    damped = square + np.eye(len(square)) * damping * np.trace(square) / len(square)
    move = -np.linalg.lstsq(damped, slopes.T @ residuals, rcond=None)[0]
    return move / max(1.0, np.abs(move).max() / _LONGEST_MOVE)


def _length(vector: np.ndarray) -> float:
    return float(np.linalg.norm(vector))


def _spread(values: np.ndarray) -> float:
    sound = values[np.isfinite(values)]
    return float(sound.std() or np.abs(sound).max() or 1.0) if sound.size else 1.0


def _is_probability(array: np.ndarray) -> bool:
    return bool(array.size and array.min() >= 0 and array.max() <= 1)
