"""TensorRT's calibration cache: a header, and then a line for each tensor with its scale as the bits of a float."""

from __future__ import annotations

import math
import re
import struct
from dataclasses import dataclass
from pathlib import Path

from trtlab.errors import InputError
from trtlab.formats.text import read_text

MIN_MAX, ENTROPY = "MinMaxCalibration", "EntropyCalibration2"
_HEADER = re.compile(r"TRT-(\d{1,9})-(MinMaxCalibration|EntropyCalibration2?|LegacyCalibration)")
_ENTRY = re.compile(r"(.+):\s*([0-9a-fA-F]{8}|0)")


@dataclass(frozen=True)
class Cache:
    """Scales by tensor name, and the algorithm and release that the header names."""

    scales: dict[str, float]
    algorithm: str = MIN_MAX
    # A builder takes the caches of earlier releases too.
    release: int = 8200

    @property
    def method(self) -> str:
        """The algorithm's common name, such as "entropy"."""
        return {MIN_MAX: "min-max", "LegacyCalibration": "legacy"}.get(self.algorithm, "entropy")

    def text(self) -> str:
        """Returns the cache as TensorRT writes it."""
        lines = [f"{name}: {struct.pack('>f', scale).hex()}\n" for name, scale in self.scales.items()]
        return f"TRT-{self.release}-{self.algorithm}\n{''.join(lines)}"


def read_cache(path: Path) -> Cache:
    """Returns the cache in a file. Raises InputError if the file holds none."""
    return parse_cache(read_text(path), str(path))


def parse_cache(text: str, origin: str = "The calibration cache") -> Cache:
    """Returns the cache in a text, without the scales that are zero or not finite, which INT8 cannot use.

    Raises InputError, which names `origin`, if the text is no whole cache.
    """
    lines = [(number, line.strip()) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    header = _HEADER.fullmatch(lines[0][1]) if lines else None
    if not header:
        raise InputError(
            f"{origin} is no calibration cache, whose first line is like TRT-8601-EntropyCalibration2. "
            "Give the file that TensorRT's calibrator wrote, or a folder of calibration samples."
        )
    scales: dict[str, float] = {}
    for number, line in lines[1:]:
        entry = _ENTRY.fullmatch(line)
        if not entry:
            raise InputError(
                f"Line {number} of {origin} is {line[:80]!r}, and no tensor's name with a colon and eight hexadecimal "
                "digits. The file is cut short or was edited: give it as TensorRT wrote it."
            )
        (scale,) = struct.unpack(">f", bytes.fromhex(entry[2].zfill(8)))
        if entry[1] in scales and scales[entry[1]] != scale:
            raise InputError(f"Line {number} of {origin} gives {entry[1][:80]} a second scale. Remove one of the two.")
        scales[entry[1]] = scale
    usable = {name: scale for name, scale in scales.items() if 0 < scale < math.inf}
    if not usable:
        raise InputError(f"{origin} holds no scale. Delete it, and calibrate again.")
    return Cache(usable, header[2], int(header[1]))
