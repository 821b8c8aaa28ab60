"""What a trtexec command says about the engine that it builds."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath
from typing import Any

from trtlab.base import parsers
from trtlab.base.builder_flags import BuilderFlags, Wording
from trtlab.base.files import is_file
from trtlab.base.tensors import Shapes
from trtlab.errors import InputError
from trtlab.formats.command_line import CommandLine, read_command_line
from trtlab.result import Note

# They steer timing, files or printing, and leave the engine as it is.
_HARMLESS = set(
    """
    onnx saveEngine loadEngine buildOnly skipInference verbose explicitBatch device profilingVerbosity nvtxMode
    iterations warmUp duration sleepTime idleTime streams infStreams threads exposeDMA noDataTransfers
    includeDataTransfers useManagedMemory useSpinWait noSpinWait useCudaGraph noCudaGraph timeDeserialize timeRefit
    separateProfileRun avgRuns percentile persistentCacheRatio loadInputs dumpRefit dumpOutput dumpProfile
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
# These matter only in a build that quantises, which `Command.quantizes` stands for.
_QUANTIZING = {"int8", "best", "calib"}
_FLOATS = ("fp32", "fp16", "bf16")
_TYPES = "fp32|fp16|bf16|int8|uint8|int32|int64|bool|fp8"
_UNITS_MIB = {"B": 2.0**-20, "K": 2.0**-10, "M": 1.0, "G": 2.0**10, "": 1.0}
_ENDS = ("minShapes", "optShapes", "maxShapes")

# The smallest, usual and largest shapes of an optimisation profile.
Profile = tuple[Shapes, Shapes, Shapes]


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
    # Its --profile blocks, if it has several. The shapes among `settings` then span them all.
    profiles: tuple[Profile, ...] = ()
    # Where the command does not do what it seems to say, in any release.
    notes: tuple[Note, ...] = ()


def read_command(given: str) -> Command:
    """Reads flags, a whole command, or a file that holds a command or its log.

    Raises:
        InputError: if there is no command, or a flag's value cannot be read.
    """
    line = read_command_line(given)
    flags = _Flags(line, given)
    try:
        profiles = _profiles(flags)
        workspace, size_with_unit = _workspace(flags)
        settings = {**_numerics(flags, line), **_shapes(flags, profiles), **_effort(flags), "workspace": workspace}
        wording = Wording(
            release=line.release,
            best=flags.has("best") and not flags.has("stronglyTyped"),
            workspace=size_with_unit,
            workspace_meant=workspace if workspace and size_with_unit else 0,
        )
        builder = _builder_flags(flags, wording)
        inputs = _formats(flags, "inputIOFormats")
        outputs = _formats(flags, "outputIOFormats")
    except ValueError as error:
        raise InputError(f"trtexec's {flags.latest} cannot be read: {error}.") from None
    quantizes = (flags.has("int8") or flags.has("best")) and not flags.has("stronglyTyped")
    cache = _located(flags.take("calib"), given) if quantizes else None
    return Command(
        settings={name: value for name, value in settings.items() if value is not None},
        flags=builder,
        input_formats=inputs,
        output_formats=outputs,
        quantizes=quantizes,
        ignored=tuple(flags.left()),
        cache=cache,
        profiles=tuple(profiles) if len(profiles) > 1 else (),
        notes=tuple(flags.notes),
    )


def _located(path: str | None, given: str) -> str | None:
    """Returns where the cache is. A script or a log may have come from another machine, with the cache beside it."""
    if not path or not is_file(given):
        return path or None
    home = Path(given).parent
    places = [home / path, Path(path), home / PureWindowsPath(path).name]
    return next(filter(is_file, map(str, places)), path)


class _Flags:
    """A command's flags by name. One that nothing has taken in the end is not honoured."""

    def __init__(self, line: CommandLine, given: str) -> None:
        self.in_order = _names_and_values(line.words)
        if not self.in_order and not line.is_whole:
            raise InputError(
                f"trtexec cannot be {given[:80]!r}: it holds no flag, and is no file that does. "
                'Give the flags as in --trtexec="--fp16 --noTF32", the whole command, or its log.'
            )
        self._values: dict[str, list[str]] = {}
        for name, value in self.in_order:
            self._values.setdefault(name, []).append(value)
        self._taken = _HARMLESS | _QUANTIZING
        self._declined: list[str] = []
        self.notes: list[Note] = []
        # The flag that was taken last, for an error message.
        self.latest = ""

    def has(self, name: str) -> bool:
        return name in self._values

    def take(self, name: str) -> str | None:
        """Returns the flag's value, joined by commas to those of its repeats, or None if the flag is absent."""
        self._taken.add(name)
        if name not in self._values:
            return None
        value = ",".join(dict.fromkeys(self._values[name]))
        self.latest = f"--{name}={value}"
        return value

    def items(self, name: str, pattern: str = ".+", example: str = "") -> list[str]:
        """Returns the items of a flag's list. Raises ValueError, with the example, if one does not fit the pattern."""
        found = [item for item in (self.take(name) or "").split(",") if item]
        if not all(re.fullmatch(pattern, item) for item in found):
            raise ValueError(f"write it as in --{name}={example}")
        return found

    def decline(self, spelling: str) -> None:
        """Lists a part of a flag that was taken as not honoured."""
        self._declined.append(spelling)

    def left(self) -> list[str]:
        """Returns the flags that are not honoured."""
        untaken = [f"--{name}" for name in self._values if name not in self._taken]
        return untaken + self._declined


def _names_and_values(words: list[str]) -> list[tuple[str, str]]:
    """Returns each flag's name and value, in order. Raises InputError for a word that belongs to no flag."""
    found: list[tuple[str, str]] = []
    for word in words:
        if word.startswith("--"):
            name, _, value = word[2:].partition("=")
            found.append((name, value))
        elif found and not re.match(r"-[a-z]", word) and _awaits_more(*found[-1]):
            # A value after a space, or the rest of a path with spaces in a log.
            found[-1] = (found[-1][0], word)
        elif found or word.startswith("-"):
            raise InputError(
                f"The trtexec command has {word[:60]!r} where a flag belongs. Write flags as --name=value."
            )
    return found


def _awaits_more(name: str, value: str) -> bool:
    return name not in _WITHOUT_VALUE and (name in _PATHS or not value)


def _numerics(flags: _Flags, line: CommandLine) -> dict[str, Any]:
    """Returns the settings tf32, typing and precision. Up to TensorRT 10, trtexec types weakly by default."""
    found: dict[str, Any] = {}
    if flags.take("noTF32") is not None or line.overrides_tf32:
        found["tf32"] = False
    asked = [name for name in ("bf16", "fp16") if flags.take(name) is not None]
    # A DLA has no FP32, so trtexec sets FP16 for it.
    on_dla = flags.take("useDLACore") not in (None, "-1")
    if flags.has("best") or (on_dla and not flags.has("int8")):
        asked.append("fp16")
    if flags.take("stronglyTyped") is not None:
        return {**found, "typing": "strong"}
    if asked:
        found["precision"] = asked[0]
    if asked or line.is_whole or any(map(flags.has, ("onnx", "int8", "layerPrecisions", "layerOutputTypes"))):
        found["typing"] = "weak"
    return found


def _profiles(flags: _Flags) -> list[Profile]:
    """Returns the profiles by their numbers. Each --profile has the shapes that follow it."""
    if not flags.has("profile"):
        return [_filled({end: _shapes_of(flags, end) for end in _ENDS})]
    for name in ("profile", *_ENDS):
        flags.take(name)
    blocks: dict[int, dict[str, Shapes]] = {}
    block = None
    for name, value in flags.in_order:
        flags.latest = f"--{name}={value}"
        if name == "profile":
            number = int(parsers.number(0, whole=True)(value))
            if number in blocks:
                raise ValueError("give each profile a number of its own")
            block = blocks[number] = {}
        elif name in _ENDS:
            if block is None:
                raise ValueError("put each profile's shapes after its --profile")
            block[name] = parsers.shapes(value)
    for number in range(len(blocks)):
        if not blocks.get(number):
            flags.latest = "--profile"
            raise ValueError(f"profile {number} has no shapes; number the profiles from 0, and give each its shapes")
    return [_filled(blocks[number]) for number in range(len(blocks))]


def _shapes_of(flags: _Flags, name: str) -> Shapes:
    text = flags.take(name)
    return parsers.shapes(text) if text else {}


def _filled(ends: dict[str, Shapes]) -> Profile:
    """Returns a whole profile. As in trtexec, an end that is left out is the same as the shapes that are given."""
    low, usual, high = (ends.get(end, {}) for end in _ENDS)
    usual = low | high | usual
    return usual | low, usual, usual | high


def _shapes(flags: _Flags, profiles: list[Profile]) -> dict[str, Shapes | None]:
    """Returns the four settings of shapes: a range that spans all profiles, tuned as the one that trtexec runs."""
    used = _shapes_of(flags, "shapes")
    chosen = parsers.number(0, whole=True)(flags.take("useProfile") or 0)
    # A command that only runs an engine chooses among profiles that it does not state.
    running = profiles[min(int(chosen), len(profiles) - 1)]
    low, usual, high = (used | end for end in running)
    for smallest, _, largest in profiles:
        for name in smallest.keys() & usual.keys():
            low[name] = tuple(map(min, low[name], smallest[name]))
            high[name] = tuple(map(max, high[name], largest[name]))
    found = {"min_shapes": low, "opt_shapes": usual, "max_shapes": high, "shapes": used}
    return {name: shapes or None for name, shapes in found.items()}


def _effort(flags: _Flags) -> dict[str, Any]:
    """Returns the settings optimization_level and plugins."""
    found: dict[str, Any] = {}
    level = flags.take("builderOptimizationLevel")
    if level is not None:
        found["optimization_level"] = parsers.number(0, 5, whole=True)(level)
    found["plugins"] = tuple(path for name in _PLUGINS for path in flags.items(name)) or None
    return found


def _workspace(flags: _Flags) -> tuple[int | None, str]:
    """Returns the workspace in MiB and, if releases differ in how they read its unit, the size as it is written."""
    mebibytes, size_with_unit = None, ""
    size = flags.take("workspace")
    if size:  # no release that has this flag reads a unit
        number, unit = _number_and_unit(size)
        mebibytes = max(1, math.ceil(number))
        if _UNITS_MIB[unit] != 1:
            advice = f"Write --workspace={math.ceil(number * _UNITS_MIB[unit])}."
            flags.notes.append(
                Note(f"trtexec ignores the unit of --workspace={size}: that is {number:g} MiB. {advice}")
            )
    for entry in flags.items("memPoolSize", r"\w+:.+", "workspace:1024"):
        pool, _, size = entry.partition(":")
        if pool != "workspace":
            flags.decline(f"--memPoolSize={pool}")
            continue
        number, unit = _number_and_unit(size)
        mebibytes = max(1, math.ceil(number * _UNITS_MIB[unit]))
        size_with_unit = size if unit else ""
    return mebibytes, size_with_unit


def _number_and_unit(size: str) -> tuple[float, str]:
    found = re.fullmatch(r"(\d+\.?\d*) ?(?:([KMG])(?:I?B)?|(B))?", size.upper())
    if not found:
        raise ValueError("give a size in MiB, as in 2048")
    return float(found[1]), found[2] or found[3] or ""


def _builder_flags(flags: _Flags, wording: Wording) -> BuilderFlags:
    switches = {member: f"--{name}" for name, member in _SWITCHES.items() if flags.take(name) is not None}
    if flags.has("bf16") and (flags.has("fp16") or flags.has("best")) and not flags.has("stronglyTyped"):
        switches["FP16"] = "--fp16"
    sparsity = parsers.choice("disable", "enable", "force")(flags.take("sparsity") or "disable")
    if sparsity != "disable":
        switches["SPARSE_WEIGHTS"] = "--sparsity=enable"
    if sparsity == "force":  # it overwrites weights with zeros
        flags.decline("--sparsity=force")
    stated = parsers.choice("none", "prefer", "obey")(flags.take("precisionConstraints") or "none")
    constraints = None if stated == "none" else stated
    precisions = _layer_types(flags, "layerPrecisions", constraints)
    output_types = _layer_types(flags, "layerOutputTypes", constraints)
    core = int(parsers.number(-1, whole=True)(flags.take("useDLACore") or -1))
    if core >= 0:  # trtexec sets these for a DLA
        constraints = constraints or "prefer"
        if "GPU_FALLBACK" not in switches:
            switches["DIRECT_IO"] = "--directIO"
    devices = _by_layer(flags.items("layerDeviceTypes", r"(?i).+:(GPU|DLA)", "conv1:GPU"))
    return BuilderFlags(
        switches=switches,
        tactic_sources=tuple(flags.items("tacticSources", r"[+-]\w+", "-CUDNN,+CUBLAS")),
        previews=tuple(flags.items("preview", r"[+-]\w+", "+profileSharing0806")),
        precision_constraints=constraints,
        layer_precisions=precisions,
        layer_output_types=output_types,
        layer_devices=devices,
        dla_core=core if core >= 0 else None,
        wording=wording,
    )


def _layer_types(flags: _Flags, name: str, constraints: str | None) -> dict[str, str]:
    """Returns the types that trtexec sets for --layerPrecisions or --layerOutputTypes, by layer."""
    layers = _by_layer(flags.items(name, rf".+:({_TYPES})(\+({_TYPES}))*", "conv1:fp32,*:fp16"))
    if layers and not constraints:
        text = f"trtexec ignores --{name} without --precisionConstraints, so that flag had no effect here either."
        flags.notes.append(Note(f"{text} Add --precisionConstraints=obey."))
        return {}
    allowed = set(_FLOATS)
    if flags.has("int8") or flags.has("best"):
        allowed.add("int8")
    honoured = {layer: types for layer, types in layers.items() if set(types.split("+")) <= allowed}
    if honoured != layers:
        flags.decline(f"--{name} of types that are not floats")
    return honoured


def _by_layer(entries: list[str]) -> dict[str, str]:
    found = {}
    for entry in entries:
        layer, _, value = entry.rpartition(":")
        found[layer.strip("'\"")] = value
    return found


def _formats(flags: _Flags, name: str) -> tuple[str, ...]:
    """Returns the entries of --inputIOFormats or --outputIOFormats, one for each tensor or one for all."""
    entries = flags.items(name, rf"(({_TYPES}):)?\w+(\+\w+)*", "fp16:chw4")
    if any(entry.startswith(("int8:", "fp8:")) for entry in entries):
        flags.decline(f"--{name} of 8-bit types")
        return ()
    return tuple(entries)
