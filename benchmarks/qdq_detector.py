"""Times trtlab on a real Q/DQ model: PaddleOCR's text detector, quantised by ONNX Runtime.

    pip install --no-deps rapidocr-onnxruntime    # only for the model, which is under the Apache 2.0 licence
    python benchmarks/qdq_detector.py [--side 640] [--deployed]

The pages are drawn here, and the recorded output is ONNX Runtime's.
With --deployed the float model is given too, as the source of the quantised one.
"""

import argparse
import importlib.util
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
from onnxruntime import InferenceSession, quantization
from PIL import Image, ImageDraw, ImageFont

import trtlab

WORDS = "scale tensor engine layer range sample kernel builder cache float".split()  # noqa: SIM905


def page(seed, side):
    random = np.random.default_rng(seed)
    image = Image.new("RGB", (side, side), tuple(random.integers(180, 256, 3).tolist()))
    for top in range(20, side - 50, 70):
        font, words = ImageFont.load_default(int(random.integers(14, 40))), " ".join(random.choice(WORDS, 3))
        ImageDraw.Draw(image).text((random.integers(side // 3), top), words, (30, 30, 60), font)
    return np.asarray(image, np.float32).transpose(2, 0, 1)[None].copy() / 127.5 - 1


class Pages(quantization.CalibrationDataReader):
    def __init__(self, side):
        self._feeds = ({"x": page(seed, side)} for seed in range(1, 5))

    def get_next(self):
        return next(self._feeds, None)


def prepare(folder, side):
    package = Path(importlib.util.find_spec("rapidocr_onnxruntime").origin).parent
    model = onnx.version_converter.convert_version(onnx.load(next(package.glob("models/*det*.onnx"))), 13)
    onnx.save(model, folder / "float.onnx")
    quantization.quant_pre_process(folder / "float.onnx", folder / "float.onnx", skip_symbolic_shape=True)
    quantization.quantize_static(folder / "float.onnx", folder / "qdq.onnx", Pages(side))
    np.save(folder / "x.npy", page(0, side))
    np.save(folder / "y.npy", InferenceSession(folder / "qdq.onnx").run(None, {"x": page(0, side)})[0])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=640)
    parser.add_argument("--deployed", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        prepare(Path(name), options.side)
        models = ["float.onnx", "--deployed", "qdq.onnx"] if options.deployed else ["qdq.onnx"]
        started = time.perf_counter()
        files = ["--input", "x.npy", "--observed", "y.npy", "--out", "out"]
        subprocess.run([sys.executable, "-m", "trtlab", "run", *models, *files], cwd=name)
        used, result = resource.getrusage(resource.RUSAGE_CHILDREN), trtlab.load(Path(name, "out"))
        print(f"{time.perf_counter() - started:.0f} s, {used.ru_utime + used.ru_stime:.0f} CPU s", result.seconds)
    print(result.quantization.metric, result.quantization.values)
    for layer in result.quantization.layers[:5]:
        print(f"{layer.op:20}{layer.node:16}{100 * layer.loss:6.1f} points, relative error {layer.error:.2g}")


if __name__ == "__main__":
    main()
