"""Writes repro/: the model, its data, a script and the commands."""

from __future__ import annotations

import json
import math
import shlex
import shutil
import subprocess
import sys
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from trtlab.base.files import is_file
from trtlab.base.scrub import folders_in, scrub
from trtlab.base.tensors import cast, dtype_named, finite
from trtlab.diagnose.evidence import Evidence
from trtlab.diagnose.search.narrowing import Fault
from trtlab.diagnose.search.probe import Outcome, Piece, Prober
from trtlab.formats import polygraphy
from trtlab.formats.onnx_model import write_model
from trtlab.graph import walk
from trtlab.numerics.measure import deviation
from trtlab.repro import lowering
from trtlab.repro.commands import CACHE, Commands
from trtlab.repro.plugins import copy_plugin
from trtlab.repro.smallest import smallest
from trtlab.result import EngineSummary, Reproducer
from trtlab.targets.runner import EngineFailure
from trtlab.targets.tensorrt import TensorRT, agent
from trtlab.targets.tensorrt.client import agent_options, as_bits

if TYPE_CHECKING:
    from trtlab.export.intermediates import Call

_SCRIPTS = Path(__file__).with_name("scripts")
_ADDRESSEES = {"tensorrt": "NVIDIA", "onnxruntime": "ONNX Runtime", "export": "PyTorch"}
_SCRIPT_SECONDS, _HANG_SECONDS = 120, 60


def write_call(evidence: Evidence, call: Call, folder: Path) -> Reproducer:
    """Writes the reproducer of a PyTorch call that the exporter lowers wrongly."""
    folder.mkdir()
    discloses = lowering.write_script(call, walk.opset(evidence.model.graph), folder / "repro.py")
    return Reproducer("PyTorch", 1, 0, None, discloses, {"Python": "python repro.py"})


def write_fault(evidence: Evidence, prober: Prober, fault: Fault, folder: Path) -> Reproducer | None:
    """Writes the smallest piece that shows the fault, with its data and script.

    Returns its description, or None if no piece that may be shared shows the fault.
    """
    found = smallest(prober, fault.outcome, evidence.case.private)
    if found is None:
        return None
    outcome, discloses = found
    piece, stage = outcome.piece, evidence.run.stage
    folder.mkdir()
    expected, atol = piece.band.expected, _tolerance(outcome)
    piece.declare_outputs()
    write_model(piece.model, folder / "model.onnx")
    feeds = {name: as_bits(array) for name, array in piece.feeds.items()}
    np.savez(folder / "inputs.npz", **feeds)  # type: ignore[arg-type]
    np.savez(folder / "expected.npz", **expected)  # type: ignore[arg-type]
    if stage == "tensorrt":
        lines = _write_for_tensorrt(evidence, outcome, atol, folder)
        plugins = _shared_plugins(evidence)
        if plugins:
            discloses = [*discloses, f"your {len(plugins)} plugin libraries, under their own names"]
    else:
        (folder / "settings.json").write_text(json.dumps({"atol": atol, "stage": stage}, indent=1))
        shutil.copyfile(_SCRIPTS / "optimizer.py", folder / "repro.py")
        lines = {"Python": "python repro.py"}
    size = sum(file.stat().st_size for file in folder.glob("model.onnx*"))
    return Reproducer(_ADDRESSEES[stage], len(piece.model.graph), size, None, discloses, lines)


def _tolerance(outcome: Outcome) -> float:
    """Returns one absolute tolerance for the script and Polygraphy: above the band, and below the fault."""
    band = outcome.piece.band
    allowed = max((float(finite(a).max(initial=0)) for a in band.allowed().values()), default=0.0)
    worst = 0.0
    for name, expected in band.expected.items():
        if name in outcome.outputs and outcome.outputs[name].shape == expected.shape:
            worst = max(worst, float(deviation(outcome.outputs[name], expected).max(initial=0)))
    # A crash, a wrong shape or a NaN shows at any tolerance.
    between = min(math.sqrt(allowed * worst), worst / 2) if 0 < worst < math.inf else allowed
    return float(f"{between:.2g}")


def _write_for_tensorrt(evidence: Evidence, outcome: Outcome, atol: float, folder: Path) -> dict[str, str]:
    """Writes the script and what the other tools read, and returns each one's command."""
    piece, traits = outcome.piece, evidence.build.traits
    plugins = [copy_plugin(path, folder) for path in _shared_plugins(evidence)]
    patience = min(piece.options.timeout, _HANG_SECONDS) if outcome.symptom == "hang" else piece.options.timeout
    options = agent_options(replace(piece.options, timeout=patience), piece.model)
    settings = {"library": traits.library, "plugins": plugins, "atol": atol, "options": options}
    (folder / "settings.json").write_text(json.dumps(settings, indent=1))
    shutil.copyfile(_SCRIPTS / "engine.py", folder / "repro.py")
    shutil.copyfile(agent.__file__, folder / "agent.py")
    if piece.options.flags.calibration:
        (folder / CACHE).write_bytes(piece.options.flags.calibration.encode())
    polygraphy.write_inputs(folder / "inputs.json", [piece.feeds])
    polygraphy.write_outputs(folder / "expected.json", "reference", [piece.band.expected])
    engine = _write_verbose_log(evidence, piece, folder)
    bound = {spec.name: spec.dtype for spec in engine.inputs}
    for name, array in piece.feeds.items():
        # trtexec copies a file's bytes as they are, and an engine may take FP64 as FP32, or INT64 as INT32.
        dtype = bound.get(name) or array.dtype.name.replace("float64", "float32")
        cast(array, dtype_named(dtype)).tofile(folder / f"{name}.raw")
    commands = Commands(piece, traits, engine.shape_inputs, [shlex.quote(path) for path in plugins])
    script = "python repro.py" if traits.on_windows else "python3 repro.py"
    lines = {"Python": f"{script} YOUR_PLUGINS" if _other_plugins(evidence) else script}
    # Neither tool would lay such an input out as the engine reads it.
    if not engine.formats.keys() & piece.feeds.keys():
        lines["Polygraphy"] = commands.polygraphy(atol)
        trtexec = commands.trtexec()
        if trtexec:
            lines["trtexec"] = trtexec
    return lines


def _write_verbose_log(evidence: Evidence, piece: Piece, folder: Path) -> EngineSummary:
    """Builds the piece once more, for its log. Returns that engine's summary, which is empty if the build fails."""
    options = replace(piece.options, verbose=True, timeout=min(piece.options.timeout, _SCRIPT_SECONDS))
    try:
        with closing(evidence.build.runner.build(piece.model, options)) as engine:
            log, summary = engine.log, engine.summary
    except EngineFailure as failure:
        log, summary = f"{failure.log}\n{failure.message}\n", EngineSummary()
    (folder / "verbose.log").write_text(scrub(log, folders_in(evidence.case.to_dict())), encoding="utf-8")
    return summary


def _shared_plugins(evidence: Evidence) -> list[str]:
    case = evidence.case
    return [] if case.private else [path for path in case.plugins if is_file(path)]


def _other_plugins(evidence: Evidence) -> list[str]:
    """Returns the plugins that the reproducer lacks: private ones, and those that lie only where TensorRT runs."""
    return [path for path in evidence.case.plugins if path not in _shared_plugins(evidence)]


def shows_fault(evidence: Evidence, folder: Path) -> bool | None:
    """Returns whether the reproducer's script shows the fault where that was seen, or None if it cannot run."""
    runner, script = evidence.build.runner, folder / "repro.py"
    status, output = None, ""
    if evidence.run.stage == "tensorrt" and isinstance(runner, TensorRT):
        seconds = evidence.case.timeout + _SCRIPT_SECONDS
        status, output = runner.run_script(script, _other_plugins(evidence), seconds)
    else:
        with suppress(subprocess.TimeoutExpired):
            done = subprocess.run([sys.executable, "-B", script], capture_output=True, timeout=_SCRIPT_SECONDS)
            status, output = done.returncode, done.stdout.decode(errors="replace")
    if status == 1 and "FAULT" in output:
        return True
    return False if status == 0 else None
