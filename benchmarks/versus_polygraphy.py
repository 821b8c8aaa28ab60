"""Times trtlab and Polygraphy on the same models, one after the other. Needs a GPU.

    python benchmarks/versus_polygraphy.py HEALTHY_DIR FAULTY_DIR

Each folder holds model.onnx and inputs.npz.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import onnx

from trtlab.formats.polygraphy import write_inputs
from trtlab.runners.tensorrt import TensorRT

TRTLAB = [sys.executable, "-m", "trtlab", "run", "model.onnx", "--input", "inputs.npz", "--out", "out"]
POLYGRAPHY = [sys.executable, shutil.which("polygraphy")]
COMPARE = ["--trt", "--onnxrt", "--load-inputs", "inputs.json"]


def timed(command, folder, statuses):
    started = time.monotonic()
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode not in statuses:
        sys.exit(f"{command} exited with {done.returncode}:\n{(done.stdout + done.stderr)[-2000:]}")
    return time.monotonic() - started


def staged(source, folder):
    for name in ("model.onnx", "inputs.npz"):
        shutil.copyfile(source / name, Path(folder, name))
    write_inputs(Path(folder, "inputs.json"), [dict(np.load(source / "inputs.npz"))])


def healthy(folder):
    commands = {
        "trtlab run --no-report": [*TRTLAB, "--no-report"],
        "polygraphy run": [*POLYGRAPHY, "run", "model.onnx", *COMPARE, "--atol", "0.1"],
    }
    # In turns, and the first round only warms the caches.
    rounds = [[timed(command, folder, {0}) for command in commands.values()] for _ in range(4)][1:]
    for name, times in zip(commands, zip(*rounds, strict=True), strict=True):
        print(f"healthy: {name}: median {statistics.median(times):.2f} s of", *(f"{t:.2f}" for t in times))


def faulty(folder, tolerance, reduce):
    times = [timed(TRTLAB, folder, {1}) for _ in range(3)]
    result, ours = json.loads(Path(folder, "out/result.json").read_text()), statistics.median(times)
    print(f"faulty: trtlab run, with report: median {ours:.1f} s of", *(f"{t:.1f}" for t in times), result["seconds"])
    print(
        "  culprits",
        [item["op"] for item in result["culprits"]],
        {k: result["reproducer"][k] for k in ("nodes", "model_bytes", "confirmed")},
    )
    if not reduce:
        return
    layerwise = ["run", "model.onnx", "--onnxrt", "--load-inputs", "inputs.json", "--onnx-outputs", "mark", "all"]
    timed([*POLYGRAPHY, *layerwise, "--save-outputs", "layers.json"], folder, {0})
    timed([*POLYGRAPHY, "data", "merge", "inputs.json", "layers.json", "-o", "all.json"], folder, {0})
    # As in Polygraphy's own example of reducing an accuracy fault.
    check = ["run", "polygraphy_debug.onnx", "--trt", "--load-inputs", "all.json", "--load-outputs", "layers.json"]
    check += ["--atol", tolerance, "--rtol", tolerance]
    reduction = ["debug", "reduce", "model.onnx", "-o", "reduced.onnx", "--mode=bisect", "--load-inputs", "all.json"]
    command = [*POLYGRAPHY, *reduction, "--check", *POLYGRAPHY, *check]
    theirs = timed(command, folder, {0})
    left = [node.op_type for node in onnx.load(Path(folder, "reduced.onnx")).graph.node]
    print(
        f"faulty: polygraphy debug reduce alone: {theirs:.1f} s, {theirs / ours:.1f} "
        f"times trtlab's; left {left[:8]} ({len(left)} nodes)"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("healthy", type=Path)
    parser.add_argument("faulty", type=Path)
    parser.add_argument("--tolerance", default="1e-1", help="Polygraphy's, which has to be chosen by hand")
    parser.add_argument("--no-reduce", action="store_true", help="leave out Polygraphy's slow reduction")
    options = parser.parse_args()
    with closing(TensorRT()) as runner:
        print(runner.environment())
        os.environ["POLYGRAPHY_USE_TENSORRT_RTX"] = str(int("RTX" in runner.label))
    with tempfile.TemporaryDirectory() as folder:
        staged(options.healthy, folder)
        healthy(folder)
        staged(options.faulty, folder)
        faulty(folder, options.tolerance, not options.no_reduce)


if __name__ == "__main__":
    main()
