"""What a trtexec command says about the engine that it builds."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath
from typing import Any

from trtlab.base import parsers
from trtlab.base.builder_flags import BuilderFlags
from trtlab.base.files import is_file
from trtlab.errors import InputError
from trtlab.formats.command_line import CommandLine, read_command_line

# They steer timing, files or printing, and leave the engine as it is.
_HARMLESS = set(
    """
    onnx saveEngine loadEngine buildOnly skipInference verbose explicitBatch device profilingVerbosity nvtxMode
    iterations warmUp duration sleepTime idleTime streams infStreams threads exposeDMA noDataTransfers
    includeDataTransfers useManagedMemory useSpinWait noSpinWait useCudaGraph noCudaGraph timeDeserialize timeRefit
    separateProfileRun avgRuns percentile persistentCacheRatio loadInputs useProfile dumpRefit dumpOutput dumpProfile
    dumpLayerInfo dumpRawBindingsToFile dumpOptimizationProfile exportTimes exportOutput exportProfile exportLayerInfo
    tempdir tempfileControls allocationStrategy asyncFileReader monitorMemory noCompilationCache consistency
    """.split()  # noqa: SIM905
)
_SWITCHES = {
    "allowGPUFallback": "GPU_FALLBACK",
    "directIO": "DIRECT_IO",
    "refit": "REFIT",
    "noBuilderCache": "DISABLE_TIMING_CACHE",
    "heuristic": "ENABLE_TACTIC_HEURISTIC",
}
_WITHOUT_VALUE = {"fp16", "bf16", "int8", "fp8", "int4", "best", "noTF32", "stronglyTyped", *_SWITCHES}
_PATHS = {"onnx", "saveEngine", "loadEngine", "loadInputs", "calib", "tempdir"}
_PATHS |= {name for name in _HARMLESS if name.startswith("export")}
_PLUGINS = ("plugins", "staticPlugins", "dynamicPlugins")
# Each tells only in a build that quantises, and that is dealt with as a whole.
_QUANTIZING = {"int8", "best", "calib"}
_FLOATS = ("fp32", "fp16", "bf16")
_TYPES = "fp32|fp16|bf16|int8|uint8|int32|int64|bool|fp8"
_UNITS_MIB = {"B": 2.0**-20, "K": 2.0**-10, "M": 1.0, "G": 2.0**10, "": 1.0}


@dataclass(frozen=True)
class Command:
    """A trtexec command, sorted by what trtlab does with each flag."""

    # Settings of a case, by their names.
    settings: dict[str, Any] = field(default_factory=dict)
    flags: BuilderFlags = BuilderFlags()
    # One for each tensor in turn, or one for all.
    input_formats: tuple[str, ...] = ()
    output_formats: tuple[str, ...] = ()
    # It asks for INT8, which means calibration unless the model has Q/DQ nodes.
    quantizes: bool = False
    # Flags that may change the engine, and that trtlab does not carry out.
    ignored: tuple[str, ...] = ()
    # The calibration cache that it names.
    cache: str | None = None


def read_command(given: str) -> Command:
    """From flags, a whole command, or a file that holds one or its log. Raises InputError."""
    line = read_command_line(given)
    flags = _Flags(line, given)
    try:
        settings = {**_numerics(flags, line.is_whole), **_shapes(flags), **_effort(flags)}
        if line.overrides_tf32:
            settings["tf32"] = False
        quantizes = (flags.has("int8") or flags.has("best")) and not flags.has("stronglyTyped")
        builder = _builder_flags(flags)
        inputs, outputs = (_formats(flags, name) for name in ("inputIOFormats", "outputIOFormats"))
    except ValueError as error:
        raise InputError(f"trtexec's {flags.latest} cannot be read: {error}.") from None
    settings = {name: value for name, value in settings.items() if value is not None}
    cache = _located(flags.take("calib"), given) if quantizes else None
    return Command(settings, builder, inputs, outputs, quantizes, tuple(flags.left()), cache)


def _located(path: str | None, given: str) -> str | None:
    """A script or a log may have been brought from another machine, with the cache beside it."""
    if not path or not is_file(given):
        return path or None
    beside = [Path(given).parent / path, Path(path), Path(given).parent / PureWindowsPath(path).name]
    return next(filter(is_file, map(str, beside)), path)


class _Flags:
    """The flags by name. Whatever nothing has taken in the end is not honoured."""

    def __init__(self, line: CommandLine, given: str) -> None:
        self._values: dict[str, list[str]] = {}
        self._taken = _HARMLESS | _QUANTIZING
        self._declined: list[str] = []
        # The flag that was taken last, for an error message.
        self.latest = ""
        name = ""
        for word in line.words:
            if word.startswith("--"):
                name, _, value = word[2:].partition("=")
                self._values.setdefault(name, []).append(value)
            elif name and not re.match(r"-[a-z]", word) and self._awaits_more(name):
                self._values[name][-1] = word  # a value after a space, or the rest of a path with spaces in a log
            elif name or word.startswith("-"):
                raise InputError(
                    f"The trtexec command has {word[:60]!r} where a flag belongs. Write flags as --name=value."
                )
        if not self._values and not line.is_whole:
            raise InputError(
                f"trtexec cannot be {given[:80]!r}: it holds no flag, and is no file that does. "
                'Give the flags as in --trtexec="--fp16 --noTF32", the whole command, or its log.'
            )

    def _awaits_more(self, name: str) -> bool:
        return name not in _WITHOUT_VALUE and (name in _PATHS or not self._values[name][-1])

    def has(self, name: str) -> bool:
        return name in self._values

    def take(self, name: str) -> str | None:
        """Its value, with those of its repeats. None if it is absent."""
        self._taken.add(name)
        if name not in self._values:
            return None
        value = ",".join(dict.fromkeys(self._values[name]))
        self.latest = f"--{name}={value}"
        return value

    def items(self, name: str, pattern: str = ".+", example: str = "") -> list[str]:
        """Takes a list with commas. Raises ValueError, with the example, if an item is not of the pattern."""
        found = [item for item in (self.take(name) or "").split(",") if item]
        if not all(re.fullmatch(pattern, item) for item in found):
            raise ValueError(f"write it as in --{name}={example}")
        return found

    def decline(self, spelling: str) -> None:
        """Lists a part of a flag that was taken as not honoured."""
        self._declined.append(spelling)

    def left(self) -> list[str]:
        return [*(f"--{name}" for name in self._values if name not in self._taken), *self._declined]


def _numerics(flags: _Flags, is_whole: bool) -> dict[str, Any]:
    """Up to TensorRT 10, trtexec types weakly unless it is told otherwise."""
    asked = [name for name in ("bf16", "fp16") if flags.take(name) is not None]
    # A DLA has no FP32, so trtexec sets FP16 for it.
    on_dla = flags.take("useDLACore") not in (None, "-1")
    if flags.has("best") or (on_dla and not flags.has("int8")):
        asked.append("fp16")
    found = {"tf32": False} if flags.take("noTF32") is not None else {}
    if flags.take("stronglyTyped") is not None:
        return {**found, "typing": "strong"}
    weak = asked or is_whole or any(map(flags.has, ("onnx", "int8", "layerPrecisions", "layerOutputTypes")))
    return {**found, "typing": "weak" if weak else None, "precision": next(iter(asked), None)}


def _shapes(flags: _Flags) -> dict[str, Any]:
    """As in trtexec, an end that is left out is the same as the shapes that are given."""
    names = ("minShapes", "optShapes", "maxShapes", "shapes")
    low, usual, high, used = (parsers.shapes(text) if (text := flags.take(name)) else {} for name in names)
    usual = used | low | high | usual
    found = {"min_shapes": usual | low, "opt_shapes": usual, "max_shapes": usual | high, "shapes": used}
    return {name: shapes or None for name, shapes in found.items()}


def _effort(flags: _Flags) -> dict[str, Any]:
    workspace = _mebibytes(size) if (size := flags.take("workspace")) else None
    for entry in flags.items("memPoolSize", r"\w+:.+", "workspace:1024"):
        pool, _, size = entry.partition(":")
        if pool == "workspace":
            workspace = _mebibytes(size)
        else:
            flags.decline(f"--memPoolSize={pool}")
    level = flags.take("builderOptimizationLevel")
    return {
        "workspace": workspace,
        "optimization_level": None if level is None else parsers.number(0, 5, whole=True)(level),
        "plugins": tuple(path for name in _PLUGINS for path in flags.items(name)) or None,
    }


def _mebibytes(size: str) -> int:
    if not (found := re.fullmatch(r"(\d+\.?\d*) ?([BKMG]?)(I?B)?", size.upper())):
        raise ValueError("give a size in MiB, or one with a unit, as in 2G")
    return max(1, math.ceil(float(found[1]) * _UNITS_MIB[found[2]]))


def _builder_flags(flags: _Flags) -> BuilderFlags:
    switches = {member: f"--{name}" for name, member in _SWITCHES.items() if flags.take(name) is not None}
    if flags.has("bf16") and flags.has("fp16") and not flags.has("stronglyTyped"):
        switches["FP16"] = "--fp16"
    sparsity = parsers.choice("disable", "enable", "force")(flags.take("sparsity") or "disable")
    if sparsity != "disable":
        switches["SPARSE_WEIGHTS"] = "--sparsity=enable"
    if sparsity == "force":  # it overwrites weights with zeros
        flags.decline("--sparsity=force")
    constraints = parsers.choice("none", "prefer", "obey")(flags.take("precisionConstraints") or "none")
    core = parsers.number(-1, whole=True)(flags.take("useDLACore") or -1)
    if core >= 0:  # trtexec sets these for a DLA
        constraints = "prefer" if constraints == "none" else constraints
        if "GPU_FALLBACK" not in switches:
            switches["DIRECT_IO"] = "--directIO"
    devices = flags.items("layerDeviceTypes", r"(?i).+:(GPU|DLA)", "conv1:GPU")
    return BuilderFlags(
        switches,
        tuple(flags.items("tacticSources", r"[+-]\w+", "-CUDNN,+CUBLAS")),
        tuple(flags.items("preview", r"[+-]\w+", "+profileSharing0806")),
        None if constraints == "none" else constraints,
        _layer_types(flags, "layerPrecisions"),
        _layer_types(flags, "layerOutputTypes"),
        dict(entry.rpartition(":")[::2] for entry in devices),
        dla_core=int(core) if core >= 0 else None,
    )


def _layer_types(flags: _Flags, name: str) -> dict[str, str]:
    entries = flags.items(name, rf".+:({_TYPES})(\+({_TYPES}))*", "conv1:fp32,*:fp16")
    layers = {layer.strip("'\""): types for layer, _, types in (entry.rpartition(":") for entry in entries)}
    allowed = {*_FLOATS, "int8"} if flags.has("int8") or flags.has("best") else set(_FLOATS)
    honoured = {layer: types for layer, types in layers.items() if set(types.split("+")) <= allowed}
    if honoured != layers:
        flags.decline(f"--{name} of types that are not floats")
    return honoured


def _formats(flags: _Flags, name: str) -> tuple[str, ...]:
    # Repeats are kept: there is one entry for each tensor.
    entries = flags.items(name, rf"(({_TYPES}):)?\w+(\+\w+)*", "fp16:chw4")
    if any(entry.startswith(("int8:", "fp8:")) for entry in entries):
        flags.decline(f"--{name} of 8-bit types")
        return ()
    return tuple(entries)
