"""Counts the verdicts on small seeded networks that ONNX Runtime quantises, well and badly. It needs no GPU.

python benchmarks/int8_verdicts.py [SEEDS]
"""

import itertools
import logging
import os
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path

import onnx
import onnxruntime
import torch
from onnxruntime import quantization
from torch import nn

import trtlab
from trtlab.formats.calibration_cache import Cache

HEADS = {
    "logits": lambda: [nn.Upsample(scale_factor=2), nn.Conv2d(16, 4, 1)],
    "sigmoid": lambda: [nn.Conv2d(16, 1, 1), nn.BatchNorm2d(1, momentum=None), Gain(), nn.Sigmoid()],
    "softmax": lambda: [nn.AdaptiveAvgPool2d(4), nn.Flatten(), nn.Linear(256, 10), Gain(), nn.Softmax(1)],
}
# The gain of the calibration images, and whether the scales are as TensorRT's, and are given as a cache.
WAYS = {"healthy, with a cache": (1, True), "healthy, no cache": (1, False), "dark": (0.2, True), "0-255": (255, True)}


class Gain(nn.Module):
    def forward(self, x):
        return 4 * x


class Block(nn.Sequential):
    def __init__(self, activation):
        super().__init__(nn.Conv2d(16, 16, 3, padding=1), nn.BatchNorm2d(16, momentum=None), activation())

    def forward(self, x):
        return x + super().forward(x)


class Reader(quantization.CalibrationDataReader):
    def __init__(self, samples):
        self._samples = iter(samples)

    def get_next(self):
        return next(self._samples, None)


def images(count, gain=1):
    smooth = nn.functional.interpolate(torch.rand(count, 3, 8, 8), size=32, mode="bilinear")
    return [{"x": gain * image[None].numpy()} for image in smooth]


def export(head, seed, path):
    torch.manual_seed(seed)
    activation = (nn.ReLU, nn.SiLU, nn.LeakyReLU)[seed % 3]
    stem = [nn.Conv2d(3, 16, 3, padding=1), nn.BatchNorm2d(16, momentum=None), activation()]
    model = nn.Sequential(*stem, Block(activation), nn.MaxPool2d(2), Block(activation), *HEADS[head]())
    model(torch.cat([torch.tensor(feeds["x"]) for feeds in images(8)]))  # sets the norms' statistics
    torch.onnx.export(model.eval(), (torch.zeros(1, 3, 32, 32),), path, input_names=["x"], dynamo=False)


def verdict(folder, gain, has_cache):
    like_tensorrt = {"per_channel": True, "extra_options": {"ActivationSymmetric": True}} if has_cache else {}
    quantization.quantize_static(folder / "m.onnx", folder / "q.onnx", Reader(images(32, gain)), **like_tensorrt)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session, samples = onnxruntime.InferenceSession(folder / "q.onnx", options), images(2)
    observed = [{session.get_outputs()[0].name: session.run(None, feeds)[0]} for feeds in samples]
    graph = onnx.load(folder / "q.onnx").graph
    weights = {item.name: onnx.numpy_helper.to_array(item) for item in graph.initializer}
    pairs = [node.input for node in graph.node if node.op_type == "QuantizeLinear"]
    scales = {tensor.removesuffix("_QuantizeLinear_Input"): float(weights[scale]) for tensor, scale, _ in pairs}
    (folder / "cache").write_text(Cache(scales).text())
    settings = {"observed": observed, "precision": "int8", "calibration": folder / "cache" if has_cache else None}
    result = trtlab.investigate(folder / "m.onnx", samples, **settings)
    return " ".join([result.verdict, *([result.cause.id, result.cause.proof] if result.cause else [])])


def main():
    os.environ["TRTLAB_QUIET"] = "1"
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore", DeprecationWarning)
    counts = Counter()
    for head, seed in itertools.product(HEADS, range(int(sys.argv[1]) if sys.argv[1:] else 6)):
        with tempfile.TemporaryDirectory() as name:
            export(head, seed, Path(name, "m.onnx"))
            counts.update((way, verdict(Path(name), *how), head) for way, how in WAYS.items())
    for key, count in sorted(counts.items()):
        print(f"{count:3}", *key, sep="  ")


if __name__ == "__main__":
    main()
