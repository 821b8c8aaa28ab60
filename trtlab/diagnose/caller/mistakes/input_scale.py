"""Values on another scale, or normalised differently, than the model was trained for."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from trtlab.base.tensors import cast, finite, is_float
from trtlab.diagnose.caller.mistakes.input_origin import picture_axis
from trtlab.diagnose.caller.mistakes.mistake import SCALE, Family, Mistake, ObservedRun, channel_axis, each, white_of
from trtlab.diagnose.caller.mistakes.normalisation import BYTES, CLIP, HALF, IMAGENET, MNIST, UNIT, Normalisation, known

# A fit is this exact, as a share of the way from black to white, or of the values' spread.
_FITTED = 0.012
_MOST_CHANNELS = 6


def mistakes(run: ObservedRun) -> Iterator[Mistake]:
    """Yields the mistakes of a common factor, and of a well-known normalisation swapped, repeated or done in part."""
    for which, names in run.targets(lambda array: is_float(array) or array.ndim >= 3):
        scaling, origin = _Scaling(run, which, names), run.origin(names[0])
        source = origin.normalisation
        if source:
            for other, common in _others(source, scaling.channels):
                yield scaling.between(source, other, common)
        for words, python, scale, offset, common in _factors(run.feeds[names[0]], source):
            yield scaling.mistake(np.array([scale]), np.array([offset]), words, python, f"{python};", common)
        if not origin.is_certain:
            yield from _if_misjudged(scaling, source, picture_axis(run.feeds[names[0]]) is not None)
        if is_float(run.feeds[names[0]]):
            yield from scaling.slight(source or UNIT)


def _if_misjudged(scaling: _Scaling, seeming: Normalisation | None, is_picture: bool) -> Iterator[Mistake]:
    """Yields the common mistakes once more, in case the right normalisation is not the `seeming` one."""
    for assumed in [item for item in (IMAGENET, HALF, UNIT, CLIP, MNIST) if item != seeming]:
        # With nothing to go by, a picture most likely has one of the first two.
        is_likely = seeming is None and is_picture and assumed in (IMAGENET, HALF)
        for other in [item for item, common in _others(assumed, scaling.channels) if common]:
            found = scaling.between(assumed, other, is_likely and other in (UNIT, BYTES))
            yield replace(found, rare=not found.is_common)


def unchanged(run: ObservedRun, swapped: bool) -> Iterator[Mistake]:
    """Yields the start for a fit of any scale and offset. With `swapped`, red and blue have changed places first."""
    for which, names in run.targets(is_float):
        if not swapped or channel_axis(run.feeds[names[0]]) is not None:
            yield _Scaling(run, which, names, swapped).fitted(np.ones(1), np.zeros(1))


def _factors(array: np.ndarray, source: Normalisation | None) -> Iterator[tuple[str, str, float, float, bool]]:
    """Yields each plain factor as its words, its correction, the factor, the offset, and whether it is common."""
    yield "was on a scale of 0 to 255, not 0 to 1", "x = x / 255.0", 255, 0, source in (None, UNIT)
    yield "was divided by 255 once too often", "x = x * 255.0", 1 / 255, 0, source in (None, UNIT, BYTES)
    yield "was inverted", "x = white - x", -1, white_of(array), False
    if picture_axis(array) is None:
        yield "was on the scale of 16-bit integers, not -1 to 1", "x = x / 32768.0", 32768, 0, False


def _others(source: Normalisation, channels: int) -> Iterator[tuple[Normalisation, bool]]:
    """Yields each normalisation that code may apply in the place of `source`, and whether that is common."""
    yield from ((other, True) for other in (UNIT, BYTES, IMAGENET, HALF))
    yield from ((other, False) for other in known(channels))
    mean, std = source.arrays(channels)
    # With no division by 255, with the means or everything in BGR order, and done twice.
    parts = [(mean / 255, std / 255), (mean[::-1], std), (mean[::-1], std[::-1]), (mean + mean * std, std * std)]
    # Only subtracted, only divided, subtracted and left from 0 to 255, and with the two lists swapped.
    ones = np.ones_like(std)
    rarer = [(mean, ones), (mean * 0, std), (mean, ones / 255), (std, mean)]
    if source in (UNIT, BYTES):  # another normalisation, with no division by 255 before it
        parts = [(m / 255, s / 255) for m, s in (other.arrays(channels) for other in (IMAGENET, HALF))]
    for index, (other_mean, other_std) in enumerate([*parts, *rarer]):
        if other_std.all():
            yield Normalisation.of(other_mean, other_std), index < len(parts)


@dataclass(frozen=True)
class _Scaling:
    """Mistakes that multiply each channel of the named inputs by one number, and add another."""

    run: ObservedRun
    which: str
    names: list[str]
    swapped: bool = False

    @property
    def channels(self) -> int:
        """The number of the input's channels, which is 1 if it has no axis for them."""
        first = self.run.feeds[self.names[0]]
        axis = _axis(first)
        return 1 if axis is None else first.shape[axis]

    def between(self, source: Normalisation, other: Normalisation, common: bool = False) -> Mistake:
        """Returns the mistake of normalising by `other` where `source` is right."""
        mean, std = source.arrays(self.channels)
        other_mean, other_std = other.arrays(self.channels)
        scale = std / other_std
        offset = (mean - other_mean) / other_std
        order = ""
        if np.ptp(mean) > 0.01 and any(other.is_like(Normalisation(tuple(mean[::-1]), s)) for s in _both_ways(std)):
            order = ", for the means are in BGR order (or the reverse)"
        words = f"was normalised differently{order}: your code {other.words}, where the right way {source.words}"
        found = self.mistake(scale, offset, words, source.code("Python"), source.code("C++"), common)
        is_guess = self.run.guessed_values and any(np.round(other_mean, 3))
        return replace(found, flags=other.flags if is_guess else None)

    def slight(self, source: Normalisation) -> Iterator[Mistake]:
        """Yields the mistakes of a number that is nearly right, where `source` is the right normalisation."""
        mean, std = source.arrays(self.channels)
        wrong = {"was divided by 256 in place of 255": (mean * 256 / 255, std * 256 / 255)}
        if source == HALF:
            wrong["was divided by 128 in place of 127.5"] = (mean, std * 128 / 127.5)
        if std.round(2).all():
            wrong["was normalised with a mean and a deviation that were rounded"] = (mean.round(2), std.round(2))
        for words, (other_mean, other_std) in wrong.items():
            scale = std / other_std
            offset = (mean - other_mean) / other_std
            yield self.mistake(scale, offset, words, source.code("Python"), source.code("C++"), common=True)

    def mistake(
        self, scale: np.ndarray, offset: np.ndarray, words: str, python: str, cpp: str, common: bool
    ) -> Mistake:
        """Returns the mistake of that scale and offset, from which a fit can go on to any other."""
        if self.run.case.private and "normalised" in words:  # a data set's statistics are the user's
            words, python = "was normalised differently", "x = (pixel / 255.0 - mean) / std"
            cpp = f"{python};"
        feed = each(self.names, _scaled, scale, offset)
        family = self._family(scale, offset) if is_float(self.run.feeds[self.names[0]]) and scale.min() > 0 else None
        return Mistake(
            "input-scale", f"{self.which} {words}", python, cpp, feed, step=SCALE, is_common=common, family=family
        )

    def fitted(self, scale: np.ndarray, offset: np.ndarray) -> Mistake:
        """Returns the mistake that a fit found, worded in pixels if either normalisation can be told."""
        scale, offset = (np.resize(values, self.channels) for values in (scale, offset))
        pair = self._in_pixels(scale, offset)
        if pair:
            found = self.between(*pair)
            if not self.run.origin(self.names[0]).is_certain and not self.run.case.private:
                found = replace(found, words=f"{found.words}, to judge by the input's range")
        else:
            factor, added = (", ".join(f"{value:.3g}" for value in values) for values in (scale, offset))
            words = f"was normalised differently: channel by channel, it is the right one times {factor}, plus {added}"
            python = f"x = (x - np.float32([{added}])) / np.float32([{factor}])  # channels last"
            cpp = f"float added[] = {{{added}}}, factor[] = {{{factor}}};\nx = (x - added[c]) / factor[c];"
            found = self.mistake(scale, offset, words, python, cpp, False)
        # Scaling a layer's weights does the same as a bare factor does.
        moved = np.abs(offset / scale).max() / self._spread[1].max()
        is_factor = max(np.ptp(scale) / scale.max(), moved) < _FITTED
        rival = "the weights of the engine's first layer are scaled" if is_factor and not self.swapped else None
        feed, family = each(self.names, _scaled, scale, offset), self._family(scale, offset)
        return replace(found, feed=feed, family=family, rival=rival, freedom=2 * self.channels)

    @functools.cached_property
    def _values(self) -> np.ndarray:
        """The input's values, with a column for each channel."""
        first = finite(cast(self.run.feeds[self.names[0]], np.float32))
        return np.moveaxis(first, _axis(first) or 0, -1).reshape(-1, self.channels)

    @functools.cached_property
    def _ends(self) -> np.ndarray:
        return np.stack([self._values.min(0), self._values.max(0)])

    @functools.cached_property
    def _spread(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the deviation of each channel."""
        mean, std = self._values.mean(0, np.float64), self._values.std(0, np.float64)
        return mean, np.where(std > 0, std, np.abs(mean) + 1)

    def _family(self, scale: np.ndarray, offset: np.ndarray) -> Family:
        """Returns the family that starts at this scale and offset.

        Each channel's parameters are the logarithm of its factor, and how many deviations its middle moves.
        """

        def start() -> np.ndarray:
            mean, std = self._spread
            return np.concatenate([np.log(np.resize(scale, len(mean))), (scale * mean + offset - mean) / (scale * std)])

        def numbers(parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            mean, std = self._spread
            logarithm, move = np.split(parameters, 2)
            return np.exp(logarithm), mean + np.exp(logarithm) * (move * std - mean)

        return Family(start, lambda at: self.fitted(*numbers(at)), lambda at: each(self.names, _scaled, *numbers(at)))

    def _in_pixels(self, scale: np.ndarray, offset: np.ndarray) -> tuple[Normalisation, Normalisation] | None:
        """Returns the right and the wrong normalisation that are this scale and offset apart, or None."""
        origin = self.run.origin(self.names[0])
        if picture_axis(self.run.feeds[self.names[0]]) is None:
            return None
        pair = None
        source = origin.normalisation
        if source:
            mean, std = source.arrays(self.channels)
            found = Normalisation(tuple(mean - offset * std / scale), tuple(std / scale))
            near = [item for item, _ in _others(source, self.channels) if item.is_like(found, _FITTED / 2)]
            pair = source, next(iter(near), found)
            if near or origin.is_certain:
                return pair
        # The right normalisation may be the user's own, and the wrong one well known.
        ends = (self._ends[:, ::-1] if self.swapped else self._ends) * scale + offset
        other = max(known(self.channels), key=lambda item: item.span_in(ends))
        if pair or other.span_in(ends) < 200:
            return pair
        other_mean, other_std = other.arrays(self.channels)
        order = slice(None, None, -1 if self.swapped else 1)
        return Normalisation(tuple((other_mean + offset * other_std)[order]), tuple((scale * other_std)[order])), other


def _both_ways(values: np.ndarray) -> list[tuple[float, ...]]:
    return [tuple(values), tuple(values[::-1])]


def _axis(array: np.ndarray) -> int | None:
    for axis in (picture_axis(array), channel_axis(array)):
        if axis is not None:
            return axis
    return 1 if array.ndim >= 3 and array.shape[1] <= _MOST_CHANNELS else None


def _scaled(array: np.ndarray, scale: np.ndarray, offset: np.ndarray) -> np.ndarray:
    axis = _axis(array)

    def spread(values: np.ndarray) -> np.ndarray:
        if axis is None or len(values) != array.shape[axis]:
            return np.asarray(values.mean(), np.float32)
        return values.astype(np.float32).reshape([-1 if other == axis else 1 for other in range(array.ndim)])

    return cast(cast(array, np.float32) * spread(scale) + spread(offset), array.dtype)
