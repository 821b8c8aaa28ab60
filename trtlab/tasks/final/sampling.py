"""Lays a picture of the photograph's size over an output, in the ways that programs resize one to the other."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from trtlab.feed.labels.placement import Place

# Height and width.
Size = tuple[int, int]


class Overlay:
    """Pairs each pixel of an output with the picture's pixel under its centre.

    Args:
        picture: The picture's size.
        output: The output's size.
        place: Where the picture lies in the output.
    """

    def __init__(self, picture: Size, output: Size, place: Place) -> None:
        self._is_cut = not np.allclose(place.scale, 1)
        self.is_resized = picture != output or self._is_cut
        self._pixels = []
        self._covered = []
        # For each axis and each convention, where in the output the picture's pixels were taken from.
        self._sources = []
        for own, size, scale, shift in zip(picture, output, place.scale[::-1], place.shift[::-1], strict=True):
            centres = ((np.arange(size) + 0.5) / size - shift) / scale
            pixels = np.floor(centres * own).clip(0, own - 1)
            length = scale * size
            half_pixel = (pixels + 0.5) * length / own - 0.5
            corners = pixels * (length - 1) / max(own - 1, 1)
            floor = np.floor(pixels * length / own + 1e-6)
            sources = [half_pixel, corners, floor, np.floor(half_pixel + 0.5)]
            if self._is_cut:  # programs round the margin to whole pixels of the output
                sources += [half_pixel - 0.5, half_pixel + 0.5]
            self._pixels.append(pixels.astype(int))
            self._covered.append((centres >= 0) & (centres < 1))
            self._sources.append([(source + shift * size).clip(0, size - 1) for source in sources])

    @property
    def covered(self) -> np.ndarray:
        """Where the picture covers the output. The rest is a letterbox's padding."""
        return np.outer(*self._covered)

    def under_output(self, picture: np.ndarray) -> np.ndarray:
        """Returns the picture's last two axes at the output's size."""
        rows, columns = self._pixels
        return picture[..., rows[:, None], columns]

    def resampled(self, planes: np.ndarray, blends: bool = True) -> Iterator[np.ndarray]:
        """Yields the output's planes, and what each way of resizing would have put at `under_output`'s pixels."""
        yield planes
        if not self.is_resized:
            return
        for rows, columns in zip(*self._sources, strict=True):
            if not blends:
                rows = np.floor(rows + 0.5)
                columns = np.floor(columns + 0.5)
            yield _interpolated(_interpolated(planes, rows, -2), columns, -1)


def _interpolated(planes: np.ndarray, places: np.ndarray, axis: int) -> np.ndarray:
    before = np.floor(places).astype(int)
    after = np.ceil(places).astype(int)
    weights = (places - before).astype(np.float32).reshape(-1, *[1] * (-1 - axis))
    first = planes.take(before, axis)
    return first + (planes.take(after, axis) - first) * weights
