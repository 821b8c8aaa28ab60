"""Builds model.onnx with TensorRT, runs it on inputs.npz and compares with expected.npz.

Exits 1 while the fault is there, 0 once it is gone, and 2 where it cannot run. It needs Python 3.6, numpy, and
tensorrt 8.2 or later or tensorrt_rtx. settings.json has the builder's settings, and agent.py makes the calls to
TensorRT, in a second process so that a crash or a hang is reported too. The libraries in plugins/, and any that
are named as arguments, are loaded first.
"""

import importlib.util
import json
import sys
import traceback
from pathlib import Path
from typing import Any, Dict, Optional

HERE = Path(__file__).resolve().parent
RIGHT, FAULT, CANNOT_RUN = 0, 1, 2


def difference(name: str, got: Any, want: Any, atol: float) -> Optional[str]:
    """Returns how an output is wrong, in words, or None if it is right."""
    import numpy as np

    if got.shape != want.shape:
        return f"{name} has the shape {got.shape}, not {want.shape}"
    wrong = ~np.isclose(got, want, rtol=0, atol=atol, equal_nan=True)
    if not wrong.any():
        return None
    at = tuple(int(index) for index in np.unravel_index(wrong.argmax(), wrong.shape))
    return (
        f"{wrong.sum()} of {wrong.size} values of {name} are off by more than {atol}. "
        f"At {at} TensorRT gives {float(got[at]):.6g}, and {float(want[at]):.6g} is right."
    )


def check(agent: Any, worker: Any, settings: Dict[str, Any]) -> Optional[str]:
    """Builds and runs the engine. Returns the fault in words, or None. Raises the agent's Failure."""
    import numpy as np

    options, hello = settings["options"], worker.call("hello", 0)[0]
    print(", ".join(hello["environment"].get(key, "no GPU") for key in ("TensorRT", "GPU")), flush=True)
    numerics = options["numerics"]
    if numerics["typing"] not in hello["typings"]:
        if numerics["typing"] == "weak" and numerics["format"] != "fp32":
            raise agent.Failure("unavailable", f"This release has no {numerics['format'].upper()} flag.")
        if numerics["typing"] == "weak" and numerics["int8"]:
            raise agent.Failure("unavailable", "This release has no INT8 calibration.")
        numerics["typing"] = hello["typings"][0]
    built, log = worker.call("build", options["timeout"], model=(HERE / "model.onnx").read_bytes(), options=options)
    print(log, end="")
    feeds = dict(np.load(str(HERE / "inputs.npz")))
    outputs = worker.call("run", options["timeout"], handle=built["handle"], feeds=feeds)[0]
    for name, want in np.load(str(HERE / "expected.npz")).items():
        fault = difference(name, agent.as_numbers(outputs[name], built["tensors"][name]), want, settings["atol"])
        if fault:
            return fault
    return None


def main() -> int:
    """Returns the exit status."""
    sys.path.insert(0, str(HERE))
    agent, settings = importlib.import_module("agent"), json.loads((HERE / "settings.json").read_text())
    library = settings["library"] if importlib.util.find_spec(settings["library"]) else None
    named = [str(Path(path).resolve()) if Path(path).exists() else path for path in sys.argv[1:]]
    plugins = [str(HERE / path) for path in settings["plugins"]] + named
    opening = {"library": library, "memory": None, "plugins": plugins, "host_code": False}
    worker = agent.Worker((HERE / "agent.py").read_bytes(), opening, str(HERE), settings["options"]["numerics"]["tf32"])
    try:
        fault = check(agent, worker, settings)
    except agent.Failure as failure:
        print(failure.log, end="")
        if failure.kind == "unavailable":
            print(f"The check cannot run here. {failure.message}")
            return CANNOT_RUN
        fault = failure.message
    finally:
        worker.stop()
    print(f"FAULT: {fault}" if fault else "TensorRT is right.")
    return FAULT if fault else RIGHT


if __name__ == "__main__":
    try:
        sys.exit(main())
    except Exception:  # Python's own status, 1, would say that the fault is there
        traceback.print_exc()
        print("The check cannot run here; the top of this file says what it needs.")
        sys.exit(CANNOT_RUN)
