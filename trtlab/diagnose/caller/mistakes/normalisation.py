"""The means and deviations that pictures are normalised with, and which of them a tensor shows."""

from __future__ import annotations

import functools
import itertools
from dataclasses import dataclass, field

import numpy as np

from trtlab.case import Case

_LOOKED_AT = 4096
# How far a value may lie beside a whole grey level, and beyond black or white, in grey levels.
_OFF_GRID, _OVERSHOOT = 0.15, 3.0
_LEAST_SPAN = 100
_ALIKE = 0.004


@dataclass(frozen=True)
class Normalisation:
    """(pixel / 255 - mean) / std, with one number or one for each channel."""

    mean: tuple[float, ...]
    std: tuple[float, ...]
    name: str = field(default="", compare=False)

    @classmethod
    def of(cls, mean: np.ndarray, std: np.ndarray) -> Normalisation:
        """Returns the normalisation with these numbers, or a well-known one if they are nearly its."""
        found = cls(tuple(map(float, mean)), tuple(map(float, std)))
        return next((item for item in known(len(mean)) if item.is_like(found)), found)

    @classmethod
    def stated(cls, case: Case) -> Normalisation | None:
        """Returns the normalisation in the case's image settings, or None if they state none."""
        if not (case.image_mean or case.image_std or case.image_scale):
            return None
        unit = (case.image_scale or 255) / 255
        mean, std = np.broadcast_arrays(case.image_mean or (0.0,), case.image_std or (1.0,))
        return cls.of(mean * unit, std * unit)

    def arrays(self, channels: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns the mean and the deviation of each of that many channels."""
        mean, std = (v if len(v) == channels else [np.mean(v)] * channels for v in (self.mean, self.std))
        return np.array(mean), np.array(std)

    def apply(self, pixels: np.ndarray) -> np.ndarray:
        """Normalises pixels from 0 to 255, whose channels are last."""
        mean, std = self.arrays(pixels.shape[-1])
        return (pixels / np.float32(255) - mean.astype(np.float32)) / std.astype(np.float32)

    def undo(self, values: np.ndarray) -> np.ndarray:
        """Returns the pixels from 0 to 255 that `apply` turns into these values."""
        mean, std = self.arrays(values.shape[-1])
        return (values * std.astype(np.float32) + mean.astype(np.float32)) * np.float32(255)

    def is_like(self, other: Normalisation, within: float = _ALIKE) -> bool:
        """Returns whether both give the same black and white, to that share of the way between them."""
        sides = (self.mean, self.std, other.mean, other.std)
        channels = itertools.islice(zip(*map(itertools.cycle, sides), strict=False), max(map(len, sides)))
        return all(
            abs((end - mean) / std * other_std + other_mean - end) <= within
            for mean, std, other_mean, other_std in channels
            for end in (0, 1)
        )

    def span_in(self, values: np.ndarray) -> float:
        """Returns how many grey levels the values cover if they were made in this way, or 0 if they were not."""
        pixels = self.undo(values)
        low, high = float(pixels.min()), float(pixels.max())
        return high - low if low >= -_OVERSHOOT and high <= 255 + _OVERSHOOT else 0.0

    @property
    def words(self) -> str:
        """What it does to pixels, in words, on the scale that its numbers are usually given for."""
        unit, mean, std = self._usual_form()
        steps = [f"subtracts {_numbers(mean)}"] if any(mean) else []
        if set(std) != {1}:
            steps.append(f"divides by {_numbers(std)}")
        said = f"takes pixels from 0 to {unit}" + (f", {' and '.join(steps)}" if steps else " as they are")
        return f"{said} ({self.name})" if self.name else said

    def code(self, language: str) -> str:
        """Returns the code that applies it, in "Python" or "C++"."""
        unit, mean, std = self._usual_form()
        pixel = "pixel" if unit == 255 else "pixel / 255.0"
        if not any(mean) and set(std) == {1}:
            return f"x = {pixel}" + (";" if language == "C++" else "")
        if language == "Python":
            return f"x = ({pixel} - np.float32([{_numbers(mean)}])) / np.float32([{_numbers(std)}])  # channels last"
        index = "[c]" if len(set(mean)) > 1 or len(set(std)) > 1 else "[0]"
        lists = [", ".join(f"{value:g}" for value in values) for values in (mean, std)]
        return f"float mean[] = {{{lists[0]}}}, std[] = {{{lists[1]}}};\nx = ({pixel} - mean{index}) / std{index};"

    @property
    def flags(self) -> str:
        """The flags of trtlab that state it."""
        unit, mean, std = self._usual_form()
        flags = f"--image-mean {_numbers(mean)} --image-std {_numbers(std)}".replace(", ", ",")
        return f"--image-scale 1 {flags}" if unit == 255 else flags

    def _usual_form(self) -> tuple[int, list[float], list[float]]:
        """Returns the white, 1 or 255, that it is usually written for, and its mean and deviation there."""
        mean, std = self.arrays(max(len(self.mean), len(self.std)))
        unit = 255 if np.abs(std).max() < 0.02 else 1
        # Adding zero clears the sign of one.
        return unit, (np.round(mean * unit, 3) + 0.0).tolist(), [float(f"{value:.3g}") for value in std * unit]


UNIT, BYTES = Normalisation((0.0,), (1.0,)), Normalisation((0.0,), (1 / 255,))
HALF = Normalisation((0.5,), (0.5,), "to -1 to 1")
IMAGENET = Normalisation((0.485, 0.456, 0.406), (0.229, 0.224, 0.225), "ImageNet's")
CLIP = Normalisation((0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711), "CLIP's")
MNIST = Normalisation((0.1307,), (0.3081,), "MNIST's")
_CAFFE = Normalisation((123.68 / 255, 116.779 / 255, 103.939 / 255), (1 / 255,), "Caffe's")
_CAFFE_ROUNDED = Normalisation((123 / 255, 117 / 255, 104 / 255), (1 / 255,), "Caffe's")
_CIFAR = Normalisation((0.4914, 0.4822, 0.4465), (0.247, 0.2435, 0.2616), "CIFAR-10's")


@functools.cache
def known(channels: int) -> tuple[Normalisation, ...]:
    """Returns the well-known normalisations for that many channels, the commonest first."""
    coloured = [IMAGENET, _CAFFE, _CAFFE_ROUNDED, CLIP, _CIFAR] if channels == 3 else []
    in_bgr = [Normalisation(item.mean[::-1], item.std[::-1], f"{item.name}, in BGR order") for item in coloured]
    return (UNIT, BYTES, HALF, *coloured, *([MNIST] if channels == 1 else []), *in_bgr)


def shown_by(values: np.ndarray) -> tuple[Normalisation | None, bool]:
    """Returns the normalisation that a picture with its channels last seems to have, and whether that is certain.

    It is certain if undoing it gives whole grey levels.
    """
    flat = values.reshape(-1, values.shape[-1])
    some = flat[:: len(flat) // _LOOKED_AT | 1]
    ends = np.stack([flat.min(0), flat.max(0)])
    spans = {item: item.span_in(ends) for item in known(flat.shape[-1])}
    spans = {item: span for item, span in spans.items() if span > 2}
    off_grid = {item: np.abs((item.undo(some) + 0.5) % 1 - 0.5).max() for item in spans}
    whole = [item for item in spans if off_grid[item] < _OFF_GRID]
    if whole:
        return min(whole, key=lambda item: round(float(off_grid[item]), 2)), True
    # Few different values are whole grey levels too, under some normalisation of the user's own.
    if len(some) > 512 and all(len(np.unique(plane)) <= 256 for plane in some.T):
        return None, False
    likely = [item for item in spans if spans[item] > _LEAST_SPAN]
    return next(iter(likely), None), False


def _numbers(values: list[float]) -> str:
    return ", ".join(f"{value:g}" for value in (values[:1] if len(set(values)) == 1 else values))
