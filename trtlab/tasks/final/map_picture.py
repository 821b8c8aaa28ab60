"""A depth map, a matte or an image that a program stretched to a picture's whole numbers."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from trtlab import thresholds
from trtlab.base.tensors import Tensors, cast, finite
from trtlab.feed.labels.placement import WHOLE, Place
from trtlab.feed.observed import Recorded
from trtlab.numerics.band import Band
from trtlab.tasks.final.result import LateMistake
from trtlab.tasks.final.sampling import Overlay


def planes_of(output: np.ndarray, channels: int) -> np.ndarray | None:
    """Returns a view of the output's first image as channel x height x width, or None if it is no such image."""
    if output.ndim == 2 or (output.ndim == 3 and channels == 1):
        output = output.reshape(-1, 1, *output.shape[-2:])
    if output.ndim != 4 or not output.size:
        return None
    image = output[0] if output.shape[1] == channels else np.moveaxis(output[0], -1, 0)
    return image if len(image) == channels and min(image.shape[1:]) >= thresholds.FEW_VALUES else None


@dataclass(frozen=True)
class MapPicture:
    """A picture of an output's values under an unknown scale and offset."""

    output: str
    # Channel x height x width.
    pixels: np.ndarray
    place: Place
    # How many levels saving may have moved a pixel.
    levels_lost: float = 1.0
    has_sigmoid: bool = False

    def misfit(self, outputs: Tensors) -> float:
        """Returns the sum of the squared differences that saving does not explain, in the output's variance."""
        planes = self._planes(outputs[self.output])
        return float(np.sum(self._excess(planes) ** 2) / (planes.var() or 1))

    def judged(self, band: Band) -> Recorded:
        """Returns the nearest output that gives this picture, held against the band."""
        expected = band.expected[self.output]
        output = cast(expected, np.float32).copy()
        excess = self._excess(self._planes(expected))
        planes = planes_of(output, len(self.pixels))
        assert planes is not None
        planes += cast(excess, np.float32)
        comparison = replace(band.judge({self.output: output}).comparisons[0], worst_error=0.0)
        if comparison.level == "outside":
            wrong = f"{np.count_nonzero(excess):,} of {excess.size:,} values"
            comparison = replace(comparison, problem=f"was saved as a picture that is wrong in {wrong}, at any scale")
        note = (
            "Your picture has lost the output's scale and offset, so they were not checked. "
            "The page shows the nearest output that would give it."
        )
        return Recorded({self.output: output}, notes=[note], comparisons=[comparison])

    def is_telling(self, expected: Tensors) -> bool:
        """Returns whether the picture has many levels, and many pixels are wrong."""
        wrong = int(np.count_nonzero(self._excess(self._planes(expected[self.output]))))
        return wrong >= thresholds.TELLING_PIXELS and len(np.unique(self.pixels)) >= thresholds.PICTURE_LEVELS

    def needs_photograph(self, expected: Tensors) -> bool:
        """Returns whether the picture has another size than the output."""
        return self.pixels.shape != self._planes(expected[self.output]).shape

    def placed(self, place: Place) -> Self:
        """Returns the picture of a program that put the photograph there."""
        return replace(self, place=place)

    def mistakes(self, expected: Tensors) -> Iterator[LateMistake]:
        """Yields a letterbox that was left on, a further sigmoid, an inverted scale, and swapped axes or colours."""
        if not np.allclose(self.place.scale, 1):
            yield LateMistake(
                "the map was stretched to the photograph's size, without undoing the letterbox's padding or the crop",
                self.placed(WHOLE),
                "depth = resize(depth[top : top + new_height, left : left + new_width], (width, height))",
                "cv::resize(depth(cv::Rect(left, top, newWidth, newHeight)), depth, photo.size());",
            )
        yield LateMistake(
            "the output went through a sigmoid that the model does not have, or has already",
            replace(self, has_sigmoid=True),
            "values = output  # as the engine gives it",
            "float value = output[i];",
            "output-activation",
        )
        yield LateMistake(
            "the picture is inverted, so that the largest values are the darkest",
            replace(self, pixels=self.pixels.max() - self.pixels),
            "picture = (output - output.min()) / np.ptp(output) * 255",
            "cv::normalize(output, picture, 0, 255, cv::NORM_MINMAX, CV_8U);",
        )
        yield LateMistake(
            "the picture's rows and columns have changed places",
            replace(self, pixels=self.pixels.swapaxes(1, 2)),
            "picture = output.reshape(height, width)",
            "cv::Mat picture(height, width, CV_32F, output);",
        )
        if len(self.pixels) == 3:
            yield LateMistake(
                "the picture was saved with red and blue swapped, as OpenCV does with RGB",
                replace(self, pixels=self.pixels[::-1]),
                "cv2.imwrite(path, picture[..., ::-1])",
                "cv::cvtColor(picture, picture, cv::COLOR_RGB2BGR);",
            )

    def _planes(self, output: np.ndarray) -> np.ndarray:
        planes = planes_of(finite(cast(output, np.float64)), len(self.pixels))
        assert planes is not None
        return (1 + np.tanh(planes / 2)) / 2 if self.has_sigmoid else planes

    def _excess(self, planes: np.ndarray) -> np.ndarray:
        """Returns how far each value would have to move for the planes to give the picture."""
        from scipy import ndimage

        overlay = Overlay((self.pixels.shape[1], self.pixels.shape[2]), (planes.shape[1], planes.shape[2]), self.place)
        levels = overlay.under_output(self.pixels).astype(np.float64)
        covered = np.broadcast_to(overlay.covered, planes.shape)
        # The darkest and the brightest pixels may have been clipped.
        is_darkest = levels == 0
        is_brightest = levels == (255 if self.pixels.max() <= 255 else 65535)
        fitted = covered & ~is_darkest & ~is_brightest
        if not fitted.any() or not np.ptp(levels[fitted]):
            return np.where(covered, planes.mean() - planes, 0)
        ways = np.stack(list(overlay.resampled(planes)))
        fits = [_fit(levels, way, fitted) for way in ways]
        errors = [np.mean((values - way)[fitted] ** 2) for (values, _), way in zip(fits, ways, strict=True)]
        values, step = fits[int(np.argmin(errors))]
        slack = min(self.levels_lost * step, float(np.ptp(planes)) / thresholds.PICTURE_LEVELS)
        if overlay.is_resized:
            around = ndimage.maximum_filter(planes, (1, 5, 5)) - ndimage.minimum_filter(planes, (1, 5, 5))
            slack = slack + thresholds.RESIZED_VALUE_SHARE * around
        lowest = np.where(is_darkest, -np.inf, values - slack)
        highest = np.where(is_brightest, np.inf, values + slack)
        excess = np.maximum(lowest - ways.max(0), 0) + np.minimum(highest - ways.min(0), 0)
        return np.where(covered, excess, 0)


def _fit(levels: np.ndarray, planes: np.ndarray, fitted: np.ndarray) -> tuple[np.ndarray, float]:
    """Returns the picture in the planes' units by least squares, and the size of one level, which is not negative."""
    ours = levels[fitted]
    theirs = planes[fitted].astype(np.float64)
    step = max(float(np.mean((ours - ours.mean()) * (theirs - theirs.mean())) / ours.var()), 0.0)
    return (levels - ours.mean()) * step + theirs.mean(), step
