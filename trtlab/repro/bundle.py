"""Writes repro/: the model, its data, a script and the commands."""

from __future__ import annotations

import json
import math
import shutil
import subprocess
import sys
from contextlib import closing, suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from trtlab.base.scrub import scrub
from trtlab.base.tensors import finite
from trtlab.compare.measure import deviation
from trtlab.diagnose.evidence import Evidence
from trtlab.diagnose.probe import Outcome, Piece, Prober
from trtlab.diagnose.search import Fault
from trtlab.formats import polygraphy
from trtlab.formats.onnx_model import write_model
from trtlab.graph.cut import declare_outputs
from trtlab.repro import commands, lowering
from trtlab.repro.smallest import smallest
from trtlab.result import Reproducer
from trtlab.runners.contract import EngineFailure

if TYPE_CHECKING:
    from trtlab.export.intermediates import Call

_SCRIPTS = Path(__file__).with_name("scripts")
_ADDRESSEES = {"tensorrt": "NVIDIA", "onnxruntime": "ONNX Runtime", "export": "PyTorch"}
_SCRIPT_SECONDS = 120


def write_call(evidence: Evidence, call: Call, folder: Path) -> Reproducer:
    """For a PyTorch call that the exporter lowers wrongly."""
    folder.mkdir()
    discloses = lowering.write_script(call, evidence.subject.summary().opset, folder / "repro.py")
    return Reproducer("PyTorch", 1, 0, None, discloses, {"Python": "python repro.py"})


def write_fault(evidence: Evidence, prober: Prober, fault: Fault, folder: Path) -> Reproducer | None:
    """None if no piece that may be shared shows the fault."""
    if (found := smallest(prober, fault.outcome, evidence.subject.case.private)) is None:
        return None
    outcome, discloses = found
    piece, stage = outcome.piece, evidence.run.backend.stage
    folder.mkdir()
    expected, atol = piece.band.expected, _tolerance(outcome)
    declare_outputs(piece.model, expected)
    write_model(piece.model, folder / "model.onnx")
    np.savez(folder / "inputs.npz", **piece.feeds)  # type: ignore[arg-type]
    np.savez(folder / "expected.npz", **expected)  # type: ignore[arg-type]
    rtx = "RTX" in evidence.build.runner.label
    settings = {
        **asdict(piece.options),
        "tf32": piece.options.tf32,
        "atol": atol,
        "stage": stage,
        "library": "tensorrt_rtx" if rtx else "tensorrt",
    }
    settings["timeout"] = (
        min(piece.options.timeout, _SCRIPT_SECONDS / 2) if outcome.symptom == "hang" else piece.options.timeout
    )
    (folder / "settings.json").write_text(json.dumps(settings, indent=1))
    shutil.copyfile(_SCRIPTS / ("engine.py" if stage == "tensorrt" else "optimizer.py"), folder / "repro.py")
    lines = {"Python": "python repro.py"}
    if stage == "tensorrt":
        shape_inputs = _write_engine_files(evidence, piece, folder)
        lines |= {
            "Polygraphy": commands.polygraphy_command(piece, shape_inputs, atol, rtx),
            "trtexec": commands.trtexec_command(piece, shape_inputs, rtx),
        }
    size = sum(file.stat().st_size for file in folder.glob("model.onnx*"))
    return Reproducer(_ADDRESSEES[stage], len(piece.model.graph), size, None, discloses, lines)


def _tolerance(outcome: Outcome) -> float:
    """One number for the script and Polygraphy: above the band, and below the fault."""
    band = outcome.piece.band
    allowed = max(float(finite(a).max(initial=0)) for a in band.allowed().values())
    alike = [
        name
        for name, array in band.expected.items()
        if name in outcome.outputs and outcome.outputs[name].shape == array.shape
    ]
    worst = max(
        (float(deviation(outcome.outputs[name], band.expected[name]).max(initial=0)) for name in alike), default=0.0
    )
    return float(f"{min(math.sqrt(allowed * worst), worst / 2) if 0 < worst < math.inf else allowed:.2g}")


def _write_engine_files(evidence: Evidence, piece: Piece, folder: Path) -> list[str]:
    """Returns the inputs that the engine takes as shapes."""
    polygraphy.write_inputs(folder / "inputs.json", [piece.feeds])
    polygraphy.write_outputs(folder / "expected.json", "reference", [piece.band.expected])
    for name, array in piece.feeds.items():
        # An engine takes FP64 as FP32, and trtexec would read half of the file without complaint.
        (array.astype(np.float32) if array.dtype == np.float64 else array).tofile(folder / f"{name}.raw")
    try:
        options = replace(piece.options, verbose=True, timeout=min(piece.options.timeout, _SCRIPT_SECONDS))
        with closing(evidence.build.runner.build(piece.model, options)) as engine:
            log, shape_inputs = engine.log, engine.summary.shape_inputs
    except EngineFailure as failure:
        log, shape_inputs = f"{failure.log}\n{failure.message}\n", []
    (folder / "verbose.log").write_text(scrub(log), encoding="utf-8")
    return shape_inputs


def shows_fault(folder: Path) -> bool | None:
    """Runs the bundle's script. None where it cannot run."""
    with suppress(subprocess.TimeoutExpired):
        done = subprocess.run(
            [sys.executable, "-B", str(folder / "repro.py")], capture_output=True, timeout=_SCRIPT_SECONDS
        )
        return {0: False, 1: b"FAULT" in done.stdout or None}.get(done.returncode)
    return None
