"""The picture was brought to the model's size in another way: another frame, or another filter."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from trtlab.base.filters import FILTERS
from trtlab.base.tensors import cast, is_float
from trtlab.diagnose.caller.mistakes.input_origin import FRAMES, as_tensor, picture_axis, pictures_in
from trtlab.diagnose.caller.mistakes.mistake import GEOMETRY, Family, Mistake, ObservedRun, each
from trtlab.diagnose.caller.mistakes.normalisation import Normalisation
from trtlab.diagnose.caller.mistakes.resize_code import cpp_code, python_code
from trtlab.feed.geometry import ROUNDINGS, Geometry, Size

_ID = "input-geometry"
_COLOURS = (114.0, 0.0, 255.0, 128.0, 127.0)
_USUAL_FILTER = "opencv-bilinear"
# The shapes of most photographs, as height and width, for a tensor that does not show its own.
_SHAPES = ((300, 400), (360, 640), (400, 300))
# A grey level is this small a step for a fit, whose parameters are of the order of one.
_LEVELS = 64.0


def mistakes(run: ObservedRun) -> Iterator[Mistake]:
    """Yields other frames and filters, replayed from the photograph or, without one, imitated on the tensor."""
    for which, names in run.targets(lambda array: picture_axis(array) is not None):
        origin, pictures = run.origin(names[0]), pictures_in(run.feeds[names[0]])
        if len(names) > 1 or not np.isfinite(pictures).all():
            continue
        if origin.photo is not None and origin.geometry and origin.normalisation:
            framing = _Framing(run, which, names[0], origin.photo[None], origin.geometry, origin.normalisation, True)
            yield from framing.from_photo()
        else:
            yield from _Framing.of_tensor(run, which, names[0]).from_tensor()


def unchanged(run: ObservedRun) -> Iterator[Mistake]:
    """Yields the start for a fit of a small shift and of sharpening, for each tensor without its photograph."""
    for which, names in run.targets(lambda array: picture_axis(array) is not None and is_float(array)):
        if run.origin(names[0]).photo is None:
            yield _resampled(which, names, np.zeros(3))


@dataclass(frozen=True)
class _Framing:
    """One input, with the pixels that it is made of and the geometry that is right."""

    run: ObservedRun
    which: str
    name: str
    # Batch x height x width x channels, from 0 to 255.
    pixels: np.ndarray
    right: Geometry
    normalisation: Normalisation
    is_photo: bool

    @classmethod
    def of_tensor(cls, run: ObservedRun, which: str, name: str) -> _Framing:
        """Returns the framing of an input without its photograph. What lies between any bars stands in for that."""
        pictures = pictures_in(run.feeds[name])
        low, spread = float(pictures.min()), float(np.ptp(pictures)) or 1.0
        normalisation = run.origin(name).normalisation or Normalisation((-low / spread,), (1 / spread,))
        pixels, right = normalisation.undo(pictures), Geometry(filter="torch-bilinear")
        colour = pixels[0, -1, -1]
        filled = np.abs(pixels - colour).max((0, 3)) > 0.01
        rows, columns = (np.flatnonzero(filled.any(axis)) for axis in (1, 0))
        if rows.size and (rows[-1] + 1 < len(filled)) != (columns[-1] + 1 < filled.shape[1]):
            fit = "letterbox" if rows[0] or columns[0] else "letterbox-corner"
            right = replace(right, fit=fit, pad=tuple(colour.tolist()))
            pixels = pixels[:, rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
        return cls(run, which, name, pixels, right, normalisation, False)

    def from_photo(self) -> Iterator[Mistake]:
        """Yields the mistakes of another filter in the right frame, and of another frame."""
        filters = [replace(self.right, filter=name) for name, item in FILTERS.items() if item.rounds]
        frames = [replace(frame, filter=_USUAL_FILTER) for frame in self._frames(_COLOURS[:2])]
        yield from (self._mistake(geometry) for geometry in [*filters, *frames] if geometry != self.right)

    def from_tensor(self) -> Iterator[Mistake]:
        """Yields the mistakes of another frame. With no bars to show the photograph's shape, usual ones are tried."""
        if self.right.pads:
            yield from (self._mistake(frame) for frame in self._frames(_COLOURS[:2]))
            return
        _, letterbox, in_corner, crop, tighter_crop = (replace(frame, filter=self.right.filter) for frame in FRAMES[:5])
        yield from (self._mistake(frame, own) for own in _SHAPES for frame in (letterbox, in_corner, crop))
        yield self._mistake(tighter_crop)

    def _frames(self, colours: tuple[float, ...]) -> Iterator[Geometry]:
        for frame in FRAMES[:5]:
            for pad in [(level,) for level in colours] if frame.pads else [frame.pad]:
                yield replace(frame, filter=self.right.filter, pad=pad)

    def _mistake(self, geometry: Geometry, own: Size | None = None, freedom: int = 0) -> Mistake:
        """Returns the mistake of using `geometry`. `own` is the photograph's size, where that is only guessed."""

        def feed(array: np.ndarray) -> np.ndarray:
            _, height, width, _ = pictures_in(array).shape
            made = np.stack([geometry.apply(photo, (height, width), own) for photo in self.pixels])
            return as_tensor(self.normalisation.apply(made), array)

        def coloured(parameters: np.ndarray) -> Mistake:
            return self._mistake(replace(geometry, pad=tuple((parameters * _LEVELS).tolist())), own, len(parameters))

        colour = Family(lambda: np.resize(geometry.pad, self.pixels.shape[-1]) / _LEVELS, coloured)
        return Mistake(
            _ID,
            f"{self.which} {self._words(geometry)}",
            *self._correction(),
            each([self.name], feed),
            step=GEOMETRY,
            is_common=True,
            flags=geometry.flags if self._is_guessed(geometry) else None,
            nearby=lambda: self._nearby(geometry, own),
            frame=geometry.fit,
            family=colour if geometry.pads else None,
            freedom=freedom,
            is_imitation=not self.is_photo,
        )

    def _nearby(self, geometry: Geometry, own: Size | None) -> Iterator[Mistake]:
        """Yields the mistakes that differ from `geometry` in one detail."""
        others = [replace(geometry, filter=name) for name in FILTERS if self.is_photo]
        if geometry.pads:
            grey = tuple(self.normalisation.undo(np.zeros(self.pixels.shape[-1])).tolist())  # zero in the tensor
            others += [replace(geometry, pad=pad) for pad in [*((level,) for level in _COLOURS), grey]]
        if geometry.fit == "crop":
            others += [replace(geometry, share=frame.share) for frame in FRAMES if frame.fit == "crop"]
            # One pixel more or less on the shorter side.
            side = min(pictures_in(self.run.feeds[self.name]).shape[1:3])
            sides = [round(side / geometry.share) + more for more in (0, -1, 1, -2, 2, -4, 4)]
            others += [replace(geometry, share=side / longer) for longer in sides if longer >= side]
        others += [replace(geometry, rounding=rounding) for rounding in ROUNDINGS if geometry.fit != "stretch"]
        yield from (self._mistake(other, own) for other in others if other != self.right)
        if own:
            factors = (0.85, 0.92, 0.97, 1.03, 1.08, 1.18)
            yield from (self._mistake(geometry, (own[0], round(own[1] * factor))) for factor in factors)

    def _words(self, geometry: Geometry) -> str:
        right = self.right
        if not self.is_photo:
            return f"was {geometry.words}, where the one that you gave is {right.words if right.pads else 'not'}"
        if geometry.words != right.words:
            return f"was {geometry.words} with {geometry.filter_words}, where it should be {right.words}"
        if geometry.filter_words != right.filter_words:
            return f"was resized with {geometry.filter_words}, where it should be with {right.filter_words}"
        return f"was {geometry.words}, as it should be, but the sizes or the margins were rounded the other way"

    def _is_guessed(self, geometry: Geometry) -> bool:
        """Returns whether `geometry` differs only in something that the case leaves to trtlab to choose."""
        case = self.run.case
        if not self.is_photo or case.preprocess:
            return False
        if geometry.words == self.right.words:
            return not case.image_resize
        return not (case.image_fit or case.image_pad or case.image_crop)

    def _correction(self) -> tuple[str, str]:
        """Returns the code that gives the right geometry, in Python and in C++."""
        if self.is_photo:
            return python_code(self.right), cpp_code(self.right)
        usual = replace(self.right, filter=_USUAL_FILTER)
        remark = "the tensor does not show its filter: take the one that the model was trained with"
        return f"# {remark}\n{python_code(usual)}", f"// {remark}\n{cpp_code(usual)}"


def _resampled(which: str, names: list[str], parameters: np.ndarray) -> Mistake:
    """Returns an imitation of another filter, from its shift down, its shift to the right and its sharpening.

    The aliasing that a filter adds cannot be imitated.
    """
    down, right, sharper = parameters.tolist()

    def feed(array: np.ndarray) -> np.ndarray:
        x = pictures_in(array)
        for axis, shift in ((1, down), (2, right)):
            places = np.arange(x.shape[axis])
            before, after = (np.take(x, places + step, axis, mode="clip") for step in (-1, 1))
            x = x + shift * (before - after) / 2 + (abs(shift) / 2 - sharper / 4) * (before + after - 2 * x)
        return as_tensor(cast(x, np.float32), array)

    signs = []
    if max(abs(down), abs(right)) >= 0.1:
        signs.append(f"shifted by {down:.1f} of a pixel down and {right:.1f} right")
    if abs(sharper) >= 0.1 or not signs:
        signs.append(f"{'sharper' if sharper > 0 else 'softer'} than yours")
    remark = "resize with the library, the filter and the antialiasing that the model was trained with"
    return Mistake(
        _ID,
        f"{which} was {' and '.join(signs)}, as another resize filter makes it",
        f"# {remark}",
        f"// {remark}",
        each(names, feed),
        step=GEOMETRY,
        family=Family(lambda: parameters, lambda others: _resampled(which, names, others)),
        freedom=len(parameters),
        is_imitation=True,
    )
