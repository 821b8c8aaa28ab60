"""Time, memory and page size at the usual size and at about ten times that.

    python benchmarks/scale.py [nodes search image volume samples weights]

Each run is a process of its own. Memory is that process's peak, without the TensorRT worker's, beside the peak of
one plain ONNX Runtime run. Without a GPU, ONNX Runtime's outputs are given as the observed ones.
"""

import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import onnx_ir as ir

from trtlab.formats.onnx_model import write_model
from trtlab.targets.tensorrt import TensorRT

MEASURED = """
import json, resource, time
started = time.monotonic()
{}
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
print(json.dumps([time.monotonic() - started, peak, verdict]))
"""
PLAIN = """
import numpy, onnxruntime, pathlib
session = onnxruntime.InferenceSession("model.onnx")
for file in pathlib.Path("inputs").iterdir():
    numpy.save("observed/" + file.name, session.run(None, {"x": numpy.load(file)})[0])
verdict = None
"""
TRTLAB = """
import trtlab
result = trtlab.investigate("model.onnx", "inputs", observed={!r}, out="out", report=False)
verdict = " ".join([result.verdict, *(culprit.op for culprit in result.culprits)])
"""


def network(shape, blocks, classes, faulty=False, width=8):
    """With `faulty`, one node halfway is of a kind that TensorRT-RTX 1.6.1 gets wrong."""
    random, rank, tape = np.random.default_rng(0), len(shape) - 2, ir.tape.Tape()

    def conv(value, inputs, outputs, gain=1.0):
        weights = random.standard_normal((outputs, inputs, *[3] * rank), np.float32) * np.float32(
            gain / (inputs * 3**rank) ** 0.5
        )
        return tape.op(
            "Conv",
            [value, tape.initializer(ir.tensor(weights, name=f"w{len(tape.initializers)}"))],
            {"pads": [1] * 2 * rank},
        )

    x = ir.val("x", ir.DataType.FLOAT, shape)
    value = conv(x, shape[1], width)
    for block in range(blocks):
        if faulty and block == blocks // 2:
            affine = [tape.initializer(ir.tensor(np.full(width, n, np.float32), name=f"g{n}")) for n in (1, 0)]
            value = tape.op("GroupNormalization", [value, *affine], {"num_groups": 1})
        # Each block adds little, so that a fault is still there after hundreds of them.
        value = tape.op("Add", [value, conv(tape.op("Relu", [tape.op("Tanh", [value])]), width, width, 0.03)])
    return finished(tape, x, conv(value, width, classes)), shape


def heavy(layers, side=8192):
    random, tape = np.random.default_rng(0), ir.tape.Tape()
    value = x = ir.val("x", ir.DataType.FLOAT, (8, side))
    for index in range(layers):
        weights = (random.random((side, side), np.float32) - np.float32(0.5)) * np.float32(0.04)
        value = tape.op("Tanh", [tape.op("MatMul", [value, tape.initializer(ir.tensor(weights, name=f"w{index}"))])])
    return finished(tape, x, value), (8, side)


def finished(tape, x, y):
    y.name, y.type = "y", x.type
    return ir.Model(
        ir.Graph([x], [y], nodes=tape.nodes, initializers=tape.initializers, opset_imports={"": 21}, name="scale"),
        ir_version=10,
    )


CASES = {
    "nodes": {f"{4 * n + 2} nodes": (network, ((1, 3, 32, 32), n, 3), 1) for n in (50, 500)},
    "search": {f"{4 * n + 3} nodes, one wrong": (network, ((1, 3, 32, 32), n, 3, True), 1) for n in (50, 500)},
    "image": {f"{n}x{n}, 20 classes": (network, ((1, 3, n, n), 2, 20), 1) for n in (648, 2048)},
    "volume": {f"{n}^3 volume": (network, ((1, 1, n, n, n), 2, 3), 1) for n in (60, 128)},
    "samples": {f"{n} samples": (network, ((1, 3, 128, 128), 4, 3), n) for n in (20, 200)},
    "weights": {f"{n / 4:g} GiB of weights": (heavy, (n,), 1) for n in (9,)},
}


def measure(code, folder):
    done = subprocess.run([sys.executable, "-c", MEASURED.format(code)], cwd=folder, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr[-2000:])
    return json.loads(done.stdout.splitlines()[-1])


def prepare(folder, make, arguments, count):
    model, shape = make(*arguments)
    write_model(model, folder / "model.onnx")
    for name in ("inputs", "observed"):
        (folder / name).mkdir()
    for index in range(count):
        np.save(folder / f"inputs/{index}.npy", np.random.default_rng(index).random(shape, np.float32))


def main():
    os.environ["TRTLAB_QUIET"] = "1"
    with closing(TensorRT()) as runner:
        live = runner.can_run
    for kind in sys.argv[1:] or CASES:
        for label, rewrite in CASES[kind].items():
            with tempfile.TemporaryDirectory() as name:
                # In another process, since a child inherits this one's peak.
                with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                    pool.submit(prepare, Path(name), *rewrite).result()
                plain, ours = measure(PLAIN, name), measure(TRTLAB.format(None if live else "observed"), name)
                subprocess.run(
                    [sys.executable, "-m", "trtlab", "render", "out"], cwd=name, check=True, capture_output=True
                )
                page = Path(name, "out/report.html").stat().st_size / 1e6
            print(
                (
                    f"{label:24}{ours[2]:30}{ours[0]:7.1f} s {ours[1]:6.0f} MiB "
                    f"(reference {plain[1]:.0f} MiB), page {page:.2f} MB"
                ),
                flush=True,
            )


if __name__ == "__main__":
    main()
