"""What a trtexec log says of the run that wrote it."""

from __future__ import annotations

import re
from dataclasses import dataclass

from trtlab.formats.trtexec import messages, prints_outputs

_BANNER = re.compile(r"&&&& (?:RUNNING|PASSED|FAILED) [^#\n]*(?:#(.*))?")
_RELEASE_IN_BANNER = re.compile(r"\[TensorRT(?:-RTX)? v(\d{4,7})\]")
_WRITES_OUTPUTS = re.compile(r"--(dumpOutput|exportOutput|dumpRawBindingsToFile)")
# PowerShell wraps long lines at any space.
_RANDOM = re.compile(r"Using\s+random\s+values\s+for\s+input\s")
_PRECISION_FLAGS = {"+FP16": "--fp16", "+BF16": "--bf16", "+INT8": "--int8", "Strongly Typed": "--stronglyTyped"}
_LOADS_ENGINE = re.compile(r"--loadEngine|Load engine: *\S")
_FIRST_ALWAYS_STRONG = _FIRST_WITHOUT_TRANSFERS = (11,)
_FIRST_GPU_WITH_TF32 = 8


@dataclass(frozen=True)
class TrtexecLog:
    """The facts in a log. Where it holds several runs, those about inputs and outputs are the last one's."""

    # By the names that a result has for them.
    environment: dict[str, str]
    has_command: bool
    # What the log's account of the build shows, whether or not the command spells it out.
    flags: tuple[str, ...]
    has_random_inputs: bool
    # Whether the run was told to put its outputs anywhere, and whether they stand in the log itself.
    writes_outputs: bool
    prints_outputs: bool
    # Whether it copies outputs back to the host after each run. None if the log does not tell.
    transfers: bool | None


def read_log(text: str) -> TrtexecLog:
    """Returns the facts in a log, which may be an excerpt."""
    runs = re.split(r"(?=&&&& RUNNING)", text)
    building = [run for run in runs if run.strip() and not _LOADS_ENGINE.search(run)]
    commands = " ".join(_BANNER.findall(runs[-1]))
    is_always_strong = _is_rtx(text) or release_in(text) >= _FIRST_ALWAYS_STRONG
    return TrtexecLog(
        environment=_environment(text),
        has_command=any(command.strip() for command in _BANNER.findall(text)),
        flags=_flags(_statements(building[-1]), is_always_strong) if building else (),
        has_random_inputs=bool(_RANDOM.search(runs[-1])),
        writes_outputs=bool(_WRITES_OUTPUTS.search(commands)),
        prints_outputs=prints_outputs(text),
        transfers=_transfers(runs[-1], commands, release_in(text)),
    )


def release_in(text: str) -> tuple[int, ...]:
    """Returns the release of TensorRT that wrote the log. It is empty if the log names none, or is TensorRT-RTX's."""
    version = _version(text)
    if not version or _is_rtx(text):
        return ()
    return tuple(map(int, version.split(".")))


def _is_rtx(text: str) -> bool:
    return any("rtx" in banner[0].partition(" --")[0].lower() for banner in _BANNER.finditer(text))


def _environment(text: str) -> dict[str, str]:
    said, version = _statements(text), _version(text)
    product = "TensorRT-RTX" if _is_rtx(text) else "TensorRT"
    found = {
        "TensorRT": version and f"{product} {version}",
        "GPU": said.get("Selected Device"),
        "compute capability": said.get("Compute Capability"),
    }
    return {name: value for name, value in found.items() if value}


def _transfers(run: str, commands: str, release: tuple[int, ...]) -> bool | None:
    """Returns whether the run copied its outputs to the host, or None if the log does not tell."""
    stated = _statements(run).get("Data transfers")
    if stated in ("Enabled", "Disabled"):
        return stated == "Enabled"
    if not release:
        return None
    if release >= _FIRST_WITHOUT_TRANSFERS:
        return "--includeDataTransfers" in commands
    return "--noDataTransfers" not in commands


def _statements(text: str) -> dict[str, str]:
    """Returns the log's lines of the form `key: value`."""
    pairs = (line.partition(":") for line in messages(text))
    return {key: value.strip()[:80] for key, colon, value in pairs if colon}


def _version(text: str) -> str | None:
    stated = re.search(r"\] TensorRT(?:-RTX)? version: (\d{1,2}(?:\.\d{1,3}){1,3})", text)
    if stated:
        return stated[1]
    in_banner = _RELEASE_IN_BANNER.search(text)
    if not in_banner:
        return None
    number = int(in_banner[1])
    # Up to TensorRT 9 the minor version has one digit: 8601 is 8.6.1, and 100800 is 10.8.0.
    major, rest = divmod(number, 1000 if number < 10_000 else 10_000)
    return f"{major}.{rest // 100}.{rest % 100}"


def _flags(said: dict[str, str], is_always_strong: bool) -> tuple[str, ...]:
    """Returns the flags that the log's account of the build amounts to."""
    precision = "Strongly Typed" if is_always_strong else said.get("Precision", "")
    flags = [flag for mark, flag in _PRECISION_FLAGS.items() if mark in precision]
    generation = said.get("Compute Capability", "").partition(".")[0]
    if generation.isdecimal() and int(generation) < _FIRST_GPU_WITH_TF32:
        flags.append("--noTF32")
    return tuple(flags)
