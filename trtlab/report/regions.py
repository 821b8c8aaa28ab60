"""The parts of a picture that are worth showing at full resolution."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

# The longest side of a picture on the page, in pixels, unless the reader can zoom into it.
LONGEST_SIDE = 512
_SMALLEST_CROP = 48
# A crop is shown only if it magnifies at least this much.
_LEAST_ZOOM = 3
_SEARCHED_PATCHES = 24


@dataclass(frozen=True)
class Region:
    """A rectangle of a plane. If a side is longer than `longest`, it is pictured with fewer pixels."""

    top: int
    left: int
    height: int
    width: int
    longest: int = LONGEST_SIDE

    @classmethod
    def whole(cls, size: tuple[int, ...], longest: int = LONGEST_SIDE) -> Region:
        """Returns the region that covers a plane of that height and width."""
        return cls(0, 0, size[0], size[1], longest)

    @classmethod
    def around(cls, row: int, column: int, height: int, width: int, size: tuple[int, ...]) -> Region:
        """Returns a region that is centred on the pixel, and then moved and clipped to fit a plane of `size`."""
        height, width = min(height, size[0]), min(width, size[1])
        top = min(max(row - height // 2, 0), size[0] - height)
        left = min(max(column - width // 2, 0), size[1] - width)
        return cls(top, left, height, width)

    @property
    def step(self) -> int:
        """How many of the plane's pixels, along each side, become one pixel of the picture."""
        return math.ceil(max(self.height, self.width) / self.longest)

    def holds(self, row: int, column: int) -> bool:
        """Returns whether the pixel lies in the region."""
        return 0 <= row - self.top < self.height and 0 <= column - self.left < self.width

    def cut(self, plane: np.ndarray, keep_peaks: bool = False) -> np.ndarray:
        """Returns the region's pixels. With `keep_peaks`, a single high value survives the thinning."""
        pixels = plane[self.top : self.top + self.height, self.left : self.left + self.width]
        if self.step == 1 or not keep_peaks:
            return pixels[:: self.step, :: self.step]
        for axis in (0, 1):
            pixels = np.maximum.reduceat(pixels, np.arange(0, pixels.shape[axis], self.step), axis)
        return pixels


def worst_regions(changed: np.ndarray, most: int) -> list[Region]:
    """Returns squares around the largest connected patches of `changed`, the largest first.

    There are none if the whole picture already shows the largest patch well.
    """
    widest = max(changed.shape) // _LEAST_ZOOM
    if widest < _SMALLEST_CROP or not changed.any():
        return []
    from scipy import ndimage

    patches, _ = ndimage.label(changed, np.ones((3, 3)))
    places = np.argwhere(changed)
    owners = patches[changed]
    sizes = np.bincount(owners)
    regions: list[Region] = []
    for patch in np.argsort(-sizes, kind="stable")[:_SEARCHED_PATCHES]:
        if not sizes[patch] or len(regions) == most:
            break
        row, column, side = _centre_and_side(places[owners == patch])
        if side > widest:
            break
        if not any(region.holds(row, column) for region in regions):
            regions.append(Region.around(row, column, side, side, changed.shape))
    return regions


def _centre_and_side(patch: np.ndarray) -> tuple[int, int, int]:
    """Returns the patch's pixel that is nearest to its middle, and the side of a square that shows the patch."""
    row, column = patch[np.abs(patch - patch.mean(0)).sum(1).argmin()]
    extent = int(np.ptp(patch, axis=0).max()) + 1
    # A long thin line is better shown in part than shrunk.
    side = min(2 * extent, 4 * math.isqrt(len(patch)))
    return int(row), int(column), max(side, _SMALLEST_CROP)
