"""How a photograph is brought to a model's size: stretched, letterboxed or cropped."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from trtlab.base.filters import FILTERS
from trtlab.case import Case
from trtlab.feed.resample import resized

# Height and width.
Size = tuple[int, int]
# Scaled sizes and half margins are seldom whole. Libraries round each of them down (False), or to the nearest (True).
ROUNDINGS = ((True, False), (False, False), (False, True), (True, True))


@dataclass(frozen=True)
class Geometry:
    """One way to bring a picture of height x width x channels to a size."""

    # stretch, letterbox, letterbox-corner or crop.
    fit: str = "stretch"
    filter: str = "torch-antialias"
    # A letterbox's colour, from 0 to 255, in the order of the picture's channels.
    pad: tuple[float, ...] = (114.0,)
    # How much of the shorter side a crop keeps.
    share: float = 1.0
    # Whether the scaled size, and the margin, are rounded to the nearest.
    rounding: tuple[bool, bool] = ROUNDINGS[0]

    @classmethod
    def of(cls, case: Case) -> Geometry:
        """Returns the geometry that the case's image settings describe."""
        fit = case.image_fit or ("letterbox" if case.image_pad else "crop" if case.image_crop else cls.fit)
        # Crops are rounded as torchvision's Resize and CenterCrop do.
        rounding = (False, True) if fit == "crop" else cls.rounding
        return cls(fit, case.image_resize or cls.filter, case.image_pad or cls.pad, case.image_crop or 1.0, rounding)

    @property
    def pads(self) -> bool:
        """Whether it is a letterbox."""
        return self.fit.startswith("letterbox")

    @property
    def words(self) -> str:
        """What is done to the picture, less the filter."""
        if self.pads:
            place = "centred" if self.fit == "letterbox" else "in the top left corner"
            return f"letterboxed ({place}, padded with {self.colour})"
        if self.fit == "crop":
            return "cropped to its centre" + (f" ({self.share:.1%} of the shorter side)" if self.share != 1 else "")
        return "stretched"

    @property
    def filter_words(self) -> str:
        """The resizing filter, in words."""
        return FILTERS[self.filter].words

    @property
    def flags(self) -> str:
        """The command-line flags that ask for this geometry."""
        more = f" --image-pad {self.colour.replace(' ', '')}" if self.pads else ""
        more += f" --image-crop {self.share:.4g}" if self.fit == "crop" and self.share != 1 else ""
        return f"--image-fit {self.fit}{more} --image-resize {self.filter}"

    def frame(self, own: Size, size: Size) -> tuple[Size, Size]:
        """Returns the size that a picture is scaled to, and where its corner then lies. A crop's lies outside."""
        if self.fit == "stretch":
            return size, (0, 0)
        scales = [want / have for want, have in zip(size, own, strict=True)]
        scale = min(scales) if self.pads else max(scales) / self.share
        height, width = (max(1, _whole(side * scale, self.rounding[0])) for side in own)
        return (height, width), self._corner((height, width), size)

    def apply(self, pixels: np.ndarray, size: Size, own: Size | None = None) -> np.ndarray:
        """Brings a picture to `size`. `own` is the photograph's size, if `pixels` were stretched from that."""
        inner, _ = self.frame(own or (pixels.shape[0], pixels.shape[1]), size)
        return self.place(resized(pixels, inner, self.filter), size)

    def place(self, pixels: np.ndarray, size: Size) -> np.ndarray:
        """Pads or crops a picture to `size`, without scaling it."""
        top, left = self._corner((pixels.shape[0], pixels.shape[1]), size)
        pad = np.resize(np.array(self.pad, np.float32), pixels.shape[-1])
        canvas = np.full((*size, pixels.shape[-1]), pad, np.float32)
        kept = pixels[max(0, -top) : size[0] - top, max(0, -left) : size[1] - left]
        canvas[max(0, top) :, max(0, left) :][: kept.shape[0], : kept.shape[1]] = kept
        return canvas

    @property
    def colour(self) -> str:
        """The padding's grey level, or its level in each channel, with commas."""
        levels = [f"{round(level)}" for level in self.pad]
        return ", ".join(levels[:1] if len(set(levels)) == 1 else levels)

    def _corner(self, inner: Size, size: Size) -> Size:
        if self.fit == "letterbox-corner":
            return 0, 0
        margins = [(want - have) / 2 for want, have in zip(size, inner, strict=True)]
        top, left = (round(margin) if self.rounding[1] else int(margin) for margin in margins)
        return top, left


def _whole(value: float, nearest: bool) -> int:
    return round(value) if nearest else math.floor(value + 1e-6)
