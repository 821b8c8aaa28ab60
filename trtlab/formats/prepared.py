"""Writes a sample as trtexec and Polygraphy load it, so that they can be run on the very same input."""

from __future__ import annotations

import re
import shlex
from pathlib import Path

import numpy as np

from trtlab.base.tensors import Tensors, widen
from trtlab.case import Case
from trtlab.formats import polygraphy
from trtlab.result import Result

FOLDER = "prepared"
COMMANDS = "commands.txt"


def is_worth_preparing(case: Case, from_images: bool, result: Result) -> bool:
    """Returns whether trtlab made the input itself, or the user's next step may be a run elsewhere."""
    return bool(from_images or case.preprocess or not case.inputs or case.observed or result.verdict == "incomplete")


def write_prepared(home: Path, feeds: Tensors) -> None:
    """Writes a raw file for each input, Polygraphy's JSON, and the commands that load them."""
    folder = home / FOLDER
    folder.mkdir(exist_ok=True)
    files: dict[str, str] = {}
    narrow_files: dict[str, str] = {}
    for number, (name, array) in enumerate(feeds.items(), 1):
        stem = f"{number}-{re.sub(r'[^A-Za-z0-9_]', '_', name)[:60]}"
        files[name] = f"{stem}.raw"
        array.tofile(folder / files[name])
        if array.dtype == np.int64:
            narrow_files[name] = f"{stem}.int32.raw"
            array.astype(np.int32).tofile(folder / narrow_files[name])
    # NumPy's files have no BF16.
    storable = {name: widen(array) if array.dtype.name == "bfloat16" else array for name, array in feeds.items()}
    polygraphy.write_inputs(folder / "inputs.json", [storable])
    lines = [
        "# Run these in this folder, with your own engine and model. Give outputs.json to trtlab as --observed.",
        "# The raw files have the model's own types, in plain order. A dynamic engine also needs --shapes.",
        _trtexec(files),
    ]
    if narrow_files:
        lines += ["# TensorRT 8 and 9 bind int64 as int32:", _trtexec(files | narrow_files)]
    lines.append("polygraphy run model.onnx --trt --load-inputs inputs.json --save-outputs outputs.json")
    (folder / COMMANDS).write_text("\n".join(lines) + "\n", encoding="utf-8")


def _trtexec(files: dict[str, str]) -> str:
    # It splits each entry at its last colon, so a name may hold others.
    load = shlex.quote("--loadInputs=" + ",".join(f"{name}:{file}" for name, file in files.items()))
    return f"trtexec --loadEngine=model.engine {load} --exportOutput=outputs.json"
