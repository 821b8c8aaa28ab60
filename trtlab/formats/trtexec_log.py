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
_FIRST_ALWAYS_STRONG, _FIRST_WITH_TF32 = 11, 8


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
    """What the log says. Of an excerpt, whatever is left out counts as not said."""
    runs = re.split(r"(?=&&&& RUNNING)", text)
    building = [run for run in runs if not re.search(r"--loadEngine|Load engine: *\S", run) and run.strip()]
    last, commands = runs[-1], " ".join(_BANNER.findall(runs[-1]))
    release, said = _release(text), _statements(text)
    is_rtx = any("rtx" in found[0].partition(" --")[0].lower() for found in _BANNER.finditer(text))
    environment = {
        "TensorRT": release and f"{'TensorRT-RTX' if is_rtx else 'TensorRT'} {release}",
        "GPU": said.get("Selected Device"),
        "compute capability": said.get("Compute Capability"),
    }
    is_recent = not is_rtx and int((release or "0").partition(".")[0]) >= _FIRST_ALWAYS_STRONG
    transfers = {"Enabled": True, "Disabled": False}.get(_statements(last).get("Data transfers", ""))
    if transfers is None and release and not is_rtx:
        transfers = "--includeDataTransfers" in commands if is_recent else "--noDataTransfers" not in commands
    return TrtexecLog(
        {name: value for name, value in environment.items() if value},
        any(command.strip() for command in _BANNER.findall(text)),
        _flags(_statements(building[-1]), is_recent or is_rtx) if building else (),
        bool(_RANDOM.search(last)),
        bool(_WRITES_OUTPUTS.search(commands)),
        prints_outputs(text),
        transfers,
    )


def _statements(text: str) -> dict[str, str]:
    pairs = (line.partition(":") for line in messages(text))
    return {key: value.strip()[:80] for key, colon, value in pairs if colon}


def _release(text: str) -> str | None:
    if stated := re.search(r"\] TensorRT(?:-RTX)? version: (\d{1,2}(?:\.\d{1,3}){1,3})", text):
        return stated[1]
    if not (found := _RELEASE_IN_BANNER.search(text)):
        return None
    number = int(found[1])
    # Up to TensorRT 9 the minor version has one digit: 8601 is 8.6.1, and 100800 is 10.8.0.
    major, rest = divmod(number, 1000 if number < 10_000 else 10_000)
    return f"{major}.{rest // 100}.{rest % 100}"


def _flags(said: dict[str, str], is_always_strong: bool) -> tuple[str, ...]:
    precision = "Strongly Typed" if is_always_strong else said.get("Precision", "")
    flags = [flag for mark, flag in _PRECISION_FLAGS.items() if mark in precision]
    generation = said.get("Compute Capability", "").partition(".")[0]
    return (*flags, "--noTF32") if generation.isdecimal() and int(generation) < _FIRST_WITH_TF32 else tuple(flags)
