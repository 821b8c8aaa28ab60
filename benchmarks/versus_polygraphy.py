"""Times trtlab and Polygraphy on the same models, in turns, with trtlab's cache and CUDA's empty each time.

python benchmarks/versus_polygraphy.py deeplab unet    # needs a GPU, and torchvision
python benchmarks/versus_polygraphy.py t5              # needs a GPU, and transformers
python benchmarks/versus_polygraphy.py detector deep   # pip install --no-deps rapidocr-onnxruntime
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
import onnxruntime
import timed_models

from trtlab.formats.polygraphy import write_inputs
from trtlab.targets.tensorrt import TensorRT

TRTLAB = [sys.executable, "-m", "trtlab", "run", "model.onnx", "--input", "inputs.npz", "--out", "out"]
POLYGRAPHY = [sys.executable, shutil.which("polygraphy")]
RUN = [*POLYGRAPHY, "run", "model.onnx", "--onnxrt", "--load-inputs", "inputs.json"]
# Polygraphy's has to be chosen by hand.
TOLERANCE = ["--atol", "0.1", "--rtol", "0.1"]


def timed(command, folder, status=0, cold=True):
    if cold:
        shutil.rmtree(folder / "cache", ignore_errors=True)
    shutil.rmtree(folder / "out", ignore_errors=True)
    environment = {**os.environ, "TRTLAB_CACHE": f"{folder}/cache/trtlab", "CUDA_CACHE_PATH": f"{folder}/cache/cuda"}
    started = time.monotonic()
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode != status:
        sys.exit(f"{command} exited with {done.returncode}:\n{(done.stdout + done.stderr)[-2000:]}")
    return time.monotonic() - started


def in_turns(rounds, runs):
    """Prints each run's times, and then their median. The first is Polygraphy's, which the others are measured in."""
    times = {name: [] for name in runs}
    for _ in range(rounds):
        for name, run in runs.items():
            times[name].append(timed(*run))
            print(f"  {name}: {times[name][-1]:.1f} s", flush=True)
    medians = [statistics.median(own) for own in times.values()]
    for name, median in zip(runs, medians, strict=True):
        print(f"{name:44}{median:6.1f} s {median / medians[0]:5.2f} times", flush=True)


def made(folder, make, *arguments):
    if not (folder / "inputs.npz").exists():
        folder.mkdir(parents=True, exist_ok=True)
        make(folder, *arguments)
    write_inputs(folder / "inputs.json", [dict(np.load(folder / "inputs.npz"))])
    return folder


def show_finding(folder):
    result = json.loads((folder / "out/result.json").read_text())
    culprits, confirmed = [item["op"] for item in result["culprits"]], (result["reproducer"] or {}).get("confirmed")
    print(f"  {result['cause']['id']} {culprits}, reproducer confirmed: {confirmed}, {result['seconds']}", flush=True)


def deeplab(home, rounds):
    healthy, faulty = made(home / "healthy", timed_models.deeplab), made(home / "faulty", timed_models.deeplab, True)
    runs = {
        "polygraphy run --trt --onnxrt": ([*RUN, "--trt", *TOLERANCE], healthy),
        "DeepLab, healthy": ([*TRTLAB, "--no-report"], healthy),
        "DeepLab, culprit and reproducer": ([*TRTLAB, "--no-report"], faulty, 1),
    }
    in_turns(rounds, runs)
    show_finding(faulty)
    print(f"  healthy again, with the cache filled: {timed([*TRTLAB, '--no-report'], healthy, cold=False):.1f} s")


def t5(home, rounds):
    folder = made(home / "flan-t5-small-encoder", timed_models.flan_t5)
    runs = {
        "polygraphy run --trt --onnxrt": ([*RUN, "--trt", *TOLERANCE], folder),
        "flan-t5 in FP16, origin and verified fix": ([*TRTLAB, "--no-report", "--precision=fp16", "--fix"], folder, 1),
    }
    in_turns(rounds, runs)
    show_finding(folder)


def detector(home, rounds):
    recorded("detector", made(home / "detector", timed_models.detector), rounds)


def deep(home, rounds):
    recorded("2,002 nodes", made(home / "deep", timed_models.deep), rounds)


def recorded(name, folder, rounds):
    """Times right outputs, and outputs with a patch of noise in their middle."""
    right = onnxruntime.InferenceSession(folder / "model.onnx").run(None, dict(np.load(folder / "inputs.npz")))[0]
    odd = right.copy()
    third = right.shape[-1] // 3
    odd[..., third : 2 * third, third : 2 * third] = np.random.default_rng(0).random((third, third))
    np.save(folder / "right.npy", right)
    np.save(folder / "odd.npy", odd)
    runs = {
        "polygraphy run --onnxrt": (RUN, folder),
        f"{name}, right outputs": ([*TRTLAB, "--no-report", "--observed", "right.npy"], folder),
        f"{name}, outputs that nothing explains": ([*TRTLAB, "--no-report", "--observed", "odd.npy"], folder, 1),
    }
    in_turns(rounds, runs)
    show_finding(folder)


def unet(home, rounds):
    folder = made(home / "unet", timed_models.unet)
    # As in Polygraphy's own example of reducing an accuracy fault. These two steps are not counted.
    timed([*RUN, "--onnx-outputs", "mark", "all", "--save-outputs", "layers.json"], folder)
    timed([*POLYGRAPHY, "data", "merge", "inputs.json", "layers.json", "-o", "all.json"], folder)
    check = ["run", "polygraphy_debug.onnx", "--trt", "--load-inputs", "all.json", "--load-outputs", "layers.json"]
    reduce = ["debug", "reduce", "model.onnx", "-o", "reduced.onnx", "--mode=bisect", "--load-inputs", "all.json"]
    runs = {
        "polygraphy debug reduce": ([*POLYGRAPHY, *reduce, "--check", *POLYGRAPHY, *check, *TOLERANCE], folder),
        "UNet, culprit, reproducer and page": (TRTLAB, folder, 1),
    }
    in_turns(rounds, runs)
    show_finding(folder)
    print("  Polygraphy left", [node.op_type for node in onnx.load(folder / "reduced.onnx").graph.node][:8])


def main():
    benchmarks = {function.__name__: function for function in (deeplab, t5, detector, deep, unet)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="+", choices=benchmarks)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--models", type=Path, help="a folder that keeps the models from run to run")
    options = parser.parse_args()
    with closing(TensorRT()) as runner:
        print(runner.environment(), f"{os.cpu_count()} cores", flush=True)
        os.environ["POLYGRAPHY_USE_TENSORRT_RTX"] = str(int("RTX" in runner.label))
    with tempfile.TemporaryDirectory() as folder:
        for name in options.names:
            benchmarks[name]((options.models or Path(folder)).absolute(), options.rounds)


if __name__ == "__main__":
    main()
