"""How long trtlab takes to name mistakes in the preprocessing of a pretrained text detector, and to give up on noise.

pip install --no-deps rapidocr-onnxruntime
python benchmarks/pipeline_mistakes.py [MISTAKE ...]
"""

import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnxruntime
from PIL import Image, ImageDraw

SIDE = 320
PHOTOGRAPH = Path(__file__).parent.parent / "data" / "images" / "coins.png"
WORDS = {"Right in PyTorch": "gold", "wrong in TensorRT": "cyan", "24 old coins": "white"}


def prepare(path, method=Image.Resampling.BILINEAR, mean=0.5, std=0.5):
    """With its defaults, what the detector was trained for."""
    pixels = np.asarray(Image.open(path).convert("RGB").resize((SIDE, SIDE), method), np.float32)
    return np.ascontiguousarray(((pixels / 255 - np.float32(mean)) / np.float32(std)).transpose(2, 0, 1)[None])


MISTAKES = {
    "imagenet": {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)},
    "own-statistics": {"mean": (0.41, 0.37, 0.55), "std": (0.31, 0.22, 0.36)},
    "nearest": {"method": Image.Resampling.NEAREST},
    "noise": {},
}


def write_page(path):
    page = Image.open(PHOTOGRAPH).convert("RGB").resize((800, 600))
    for row, (words, colour) in enumerate(WORDS.items()):
        ImageDraw.Draw(page).text((40, 70 + 170 * row), words, colour, font_size=70, stroke_width=6, stroke_fill="navy")
    page.save(path)


def measure(folder, name):
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    (output,) = session.run(None, {"x": prepare(folder / "page.png", **MISTAKES[name])})
    noise = np.random.default_rng(0).normal(0, 0.05, output.shape) * (name == "noise")
    np.save(folder / "observed.npy", (output + noise).astype(np.float32))
    command = [sys.executable, "-m", "trtlab", "run", "model.onnx", "--input", "page.png", "--observed", "observed.npy"]
    command += ["--preprocess", f"{Path(__file__).resolve()}:prepare", "--no-report", "--out", name]
    started, spent = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run(command, cwd=folder, capture_output=True, check=False)
    seconds, cpu = time.perf_counter() - started, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - spent
    cause = json.loads((folder / name / "result.json").read_text())["cause"]
    print(f"{name}: {seconds:.0f} s ({cpu:.0f} s of CPU), {cause['id']}, {cause['proof']}\n  {cause['summary']}")


if __name__ == "__main__":
    # trtlab loads this file for `prepare`, and must not be timed on importing PyTorch.
    from timed_models import detector

    with tempfile.TemporaryDirectory() as scratch:
        detector(Path(scratch))
        write_page(Path(scratch, "page.png"))
        for mistake in sys.argv[1:] or MISTAKES:
            measure(Path(scratch), mistake)
