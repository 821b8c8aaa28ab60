"""Runs model.onnx with and without an optimiser, and compares with expected.npz.

Exits 1 while the fault is there and 0 once it is gone. Needs numpy, onnx and onnxruntime, and onnxscript
where the fault is in PyTorch's exporter.
"""

import json
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

HERE = Path(__file__).resolve().parent
SETTINGS = json.loads((HERE / "settings.json").read_text())
# Those that the fault was seen with. The GPU package lists TensorRT's provider first, which would take the graph over.
PROVIDERS = [name for name in onnxruntime.get_available_providers() if name.startswith(("CUDA", "CPU"))]


def is_right(label: str, model: onnx.ModelProto, optimize: bool) -> bool:
    """Runs the model, and prints how that went."""
    options = onnxruntime.SessionOptions()
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, PROVIDERS)
    inputs, expected = (dict(np.load(HERE / name)) for name in ("inputs.npz", "expected.npz"))
    outputs = session.run(list(expected), {item.name: inputs[item.name] for item in session.get_inputs()})
    right = all(
        got.shape == want.shape and np.allclose(got, want, rtol=0, atol=SETTINGS["atol"], equal_nan=True)
        for got, want in zip(outputs, expected.values(), strict=True)
    )
    print(f"{'right' if right else 'FAULT'}: {label}")
    return right


def main() -> int:
    """Returns the exit status."""
    model = onnx.load(HERE / "model.onnx")
    is_right("no optimiser", model, optimize=False)
    if SETTINGS["stage"] == "export":
        from onnxscript import optimizer

        return int(not is_right("after onnxscript.optimizer.optimize", optimizer.optimize(model), optimize=False))
    return int(not is_right("with ONNX Runtime's optimiser", model, optimize=True))


if __name__ == "__main__":
    sys.exit(main())
