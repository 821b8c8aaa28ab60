"""trtexec's --exportOutput JSON, --dumpOutput log and --dumpRawBindingsToFile dumps."""

from __future__ import annotations

import math
import re
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from trtlab.base.tensors import dtype_named
from trtlab.errors import InputError
from trtlab.formats import vectorised
from trtlab.formats.loaded import Loaded, Record
from trtlab.formats.printed import parse_numbers, slack_at_usual_digits

_LOG_PREFIX = re.compile(r"^\s*(\[[\d/:. -]{8,}\]\s*)?\[([IVWE])\] ?")
_LOG_HEADER = re.compile(r"(.+): \(((?:-?\d+(?:x-?\d+)*)?|scalar)\)")
# Printed before the values of an output whose shape depends on the data, also in the middle of the JSON.
_FINAL_SHAPE = r"Final shape is (\S*) reported by the output allocator\."
_RAW_NAME = re.compile(r"(?i)(.+)\.(input|output)\.((?:\d+\.)*)\.?([a-z]+\d*)\.raw")
_RAW_TYPES = {"fp32": "float32", "float": "float32", "fp16": "float16", "half": "float16", "bf16": "bfloat16"}


class _Block(NamedTuple):
    """One tensor as it is printed."""

    name: str
    dims: str
    tokens: list[str]

    @property
    def is_full(self) -> bool:
        return len(self.tokens) >= math.prod(_dims(self.dims))


def without_remarks(text: str) -> str:
    """Returns the text of --exportOutput as valid JSON. Of two `dimensions` keys, the later one counts."""
    return re.sub(rf'("values"\s*:\s*\[)\s*{_FINAL_SHAPE}', r'"dimensions": "\2", \1', text)


def is_export(data: Any) -> bool:
    """Returns whether parsed JSON is that of --exportOutput."""
    return isinstance(data, list) and bool(data) and all(isinstance(e, dict) and "values" in e for e in data)


def from_export(data: list[dict[str, Any]], path: Path) -> list[Record]:
    """Returns the outputs in parsed JSON, whose numbers are still the text that was printed."""
    if not all(isinstance(entry["values"], list) and "name" in entry for entry in data):
        raise InputError(f"{path} lacks a tensor's name or values. Export it again with trtexec --exportOutput.")
    blocks = [_Block(str(e["name"]), str(e.get("dimensions", "")), list(map(str, e["values"]))) for e in data]
    return [[_tensor(block, path) for block in blocks]]


def is_log(text: str) -> bool:
    """Returns whether the text is a trtexec log, or an excerpt of one."""
    marks = ("Output Tensors:", "&&&& RUNNING", "&&&& PASSED", "=== Model Options ===")
    return any(mark in text for mark in marks) or prints_outputs(text[:100_000])


def prints_outputs(text: str) -> bool:
    """Returns whether a log holds what --dumpOutput writes."""
    return "Output Tensors:" in text or any(map(_LOG_HEADER.fullmatch, messages(text)))


def messages(text: str) -> list[str]:
    """Returns trtexec's own lines of information, without their prefixes. The library's lines are left out."""
    lines = []
    for line in text.split("\n"):
        prefix = _LOG_PREFIX.match(line)
        if prefix and prefix[2] == "I":
            lines.append(line[prefix.end() :].strip())
    return [line for line in lines if not line.startswith("[TRT]")]


def from_log(text: str, path: Path) -> list[Record]:
    """Returns the outputs of the log's last run. Raises InputError if it prints none."""
    last_run = text.rpartition("&&&& RUNNING")[2].rpartition("Output Tensors:")[2]
    blocks: list[_Block] = []
    # From 10.4 on, no heading separates the outputs from the library's verbose lines, of which some end in a shape too.
    is_librarys = False
    for raw_line in last_run.split("\n"):
        prefix = _LOG_PREFIX.match(raw_line)
        line = raw_line[prefix.end() if prefix else 0 :].strip()
        awaits_values = bool(blocks) and not blocks[-1].is_full
        if prefix:
            is_librarys = prefix[2] != "I" or line.startswith("[TRT]")
        elif awaits_values:
            is_librarys = False
        if is_librarys:
            continue
        header = _LOG_HEADER.fullmatch(line)
        final = re.match(_FINAL_SHAPE, line)
        if header:
            blocks.append(_Block(header[1], header[2], []))
        elif blocks and final:
            blocks[-1] = _Block(blocks[-1].name, final[1], line[final.end() :].split())
        elif awaits_values and not line.startswith("&&&&"):
            # PowerShell wraps long lines, so values run on until the tensor is full.
            blocks[-1].tokens.extend(line.split())
    if not blocks:
        raise InputError(f"{path} is a trtexec log without output values. Run trtexec again with --dumpOutput.")
    return [[_tensor(block, path) for block in blocks]]


def is_raw_dump(path: Path) -> bool:
    """Returns whether the file is named as trtexec names its dumps."""
    return bool(_RAW_NAME.fullmatch(path.name)) and not path.name.startswith("._")


def holds_raw_dumps(path: Path, role: str) -> bool:
    """Returns whether `path` is a dump of that role, "input" or "output", or a folder that holds one."""
    files = path.iterdir() if path.is_dir() else [path]
    names = (_RAW_NAME.fullmatch(file.name) for file in files)
    return any(name and name[2].lower() == role for name in names)


def from_raw(path: Path) -> list[Record] | None:
    """Returns the tensor in a raw dump, typed and shaped as its name says, or None for a file of another name."""
    found = _RAW_NAME.fullmatch(path.name)
    if not found:
        return None
    try:
        dtype = dtype_named(_RAW_TYPES.get(found[4].lower(), found[4].lower()))
    except TypeError:
        return None
    shape, size = _dims(found[3]), path.stat().st_size
    role: Literal["input", "output"] = "input" if found[2].lower() == "input" else "output"
    # The buffer is dumped as it lies in memory, so with the padding of a vectorised format.
    padded = [vectorised.room(shape, name) for name in vectorised.formats_of(shape)]
    if size in [count * dtype.itemsize for count in padded if count > math.prod(shape)]:
        return [[Loaded(found[1], np.fromfile(path, np.uint8), "bytes", role=role, is_dump=True)]]
    if size != math.prod(shape) * dtype.itemsize:
        raise InputError(
            f"{path} holds {size} bytes, but its name promises {math.prod(shape) * dtype.itemsize}. Copy it again."
        )
    return [[Loaded(found[1], np.fromfile(path, dtype).reshape(shape), role=role, is_dump=True)]]


def _dims(text: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d{1,18}", text)))


def _tensor(block: _Block, path: Path) -> Loaded:
    name, dims, tokens = block
    shape = _dims(dims) or (len(tokens),)
    if math.prod(shape) != len(tokens):
        raise InputError(
            f"{path} has {len(tokens)} values for {name}, whose shape {dims} needs {math.prod(shape)}. "
            "It is cut short or edited; export it again."
        )
    try:
        printed = parse_numbers(tokens)
        slack = slack_at_usual_digits(printed)
        return Loaded(name, printed.values.reshape(shape), "text", slack.reshape(shape), "output")
    except ValueError as error:
        raise InputError(
            f"{path}: {name} holds {error}, which is not a number. Older trtexec prints 8-bit values as characters; "
            "use --dumpRawBindingsToFile."
        ) from None
