"""The file that a kit brings back from the device: an .npz in which one array is JSON that describes the others."""

from __future__ import annotations

import json
import zipfile
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from trtlab.base.builder_flags import BuilderFlags
from trtlab.base.numerics import Numerics
from trtlab.base.tensors import Tensors, dtype_named
from trtlab.errors import InputError, first_line
from trtlab.formats.npy import read_npz

FORMAT = 1
_CONTENTS = "trtlab-kit"


@dataclass(frozen=True)
class Origin:
    """What the kit was made from. It holds no setting that could run code."""

    model_digest: str
    sample_digests: list[str]
    settings: dict[str, Any]
    flags: BuilderFlags
    ignored: list[str]
    quantizes: bool
    export_opset: int


@dataclass(frozen=True)
class Stored:
    """One array of the file."""

    member: str
    dtype: str


@dataclass(frozen=True)
class RecordedBuild:
    """One engine that the kit built, and its outputs for each sample that it ran."""

    numerics: Numerics
    # The agent's answer to the build, or its failure.
    built: dict[str, Any] | None
    failure: dict[str, Any] | None
    log: str
    outputs: list[dict[str, Stored]]


@dataclass(frozen=True)
class Contents:
    """The JSON that describes the file's arrays."""

    origin: Origin
    # The agent's description of the device.
    hello: dict[str, Any]
    engines: list[RecordedBuild]
    # The sample that inner tensors were taken on, and for each build that exposed some, all that it gave.
    probed_sample: int = 0
    probes: list[dict[str, Stored]] = field(default_factory=list)
    # A tensor whose exposure makes a wrong engine right.
    curing_tensor: str | None = None


@dataclass(frozen=True)
class KitResult:
    """A kit's result file, with its description and its arrays."""

    path: Path
    contents: Contents
    arrays: dict[str, np.ndarray]

    def tensors(self, stored: dict[str, Stored]) -> Tensors:
        """Returns the arrays that one entry of `contents` refers to, by the model's names."""
        return {name: self.arrays[item.member].view(dtype_named(item.dtype)) for name, item in stored.items()}


def is_kit_result(path: Path) -> bool:
    """Returns whether a kit wrote the file, going by its contents and not by its name."""
    with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return f"{_CONTENTS}.npy" in archive.namelist()
    return False


def read_kit_result(path: Path) -> KitResult:
    """Reads the whole file. Raises InputError if it is damaged."""
    arrays = {str(item.name): item.array for item in read_npz(path)[0]}
    try:
        data = json.loads(arrays[_CONTENTS].tobytes())
        if data["format"] > FORMAT:
            raise InputError(f"{path} is from the kit of a newer trtlab. Upgrade trtlab.")
        result = KitResult(path, msgspec.convert(data, Contents), arrays)
        for stored in [*result.contents.probes, *(row for item in result.contents.engines for row in item.outputs)]:
            result.tensors(stored)
    except (ValueError, KeyError, TypeError, msgspec.ValidationError) as error:
        raise InputError(f"{path} is damaged ({first_line(error, 120)}). Copy it from the device again.") from None
    return result
