"""Counts alarms on small everyday networks and heads, on live engines in three precisions. Needs a GPU.

    python benchmarks/everyday_models.py [HEAD ...] [--jobs 6] [--keep DIR] [--precisions fp16]
        [--via COMMAND] [--trtexec=FLAGS]

Nothing is planted, so each alarm is a real fault or a false one. --keep stores their result folders.
"""

import argparse
import functools
import os
import shutil
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional

from trtlab import Case, Investigation
from trtlab.targets.tensorrt import TensorRT

PRECISIONS = ("fp32", "fp16", "bf16")


def detections(y):
    rows = y.flatten(2).transpose(1, 2)
    return torch.cat([rows[..., :4].sigmoid() * 640, (rows[..., 4:] - 4).sigmoid()], -1)


def best_boxes(y):
    rows = detections(y)
    scores, order = rows[..., 4].topk(20)
    return scores, rows[..., :4].gather(1, order[..., None].expand(-1, -1, 4))


def attention(y):
    tokens = functional.avg_pool2d(y, 4).flatten(2).transpose(1, 2)[:, None]
    return functional.scaled_dot_product_attention(tokens, tokens, tokens, is_causal=True)


HEADS = {
    "logits": lambda y: y,
    "sigmoid tails": lambda y: (6 * y).sigmoid(),
    "softmax": lambda y: (4 * y).softmax(1),
    "log softmax": lambda y: y.log_softmax(1),
    "tanh": lambda y: (3 * y).tanh(),
    "gelu": lambda y: functional.gelu(3 * y),
    "silu": lambda y: functional.silu(5 * y),
    "mish": lambda y: functional.mish(3 * y),
    "elu": functional.elu,
    "softplus": lambda y: functional.softplus(4 * y),
    "hardswish": lambda y: functional.hardswish(3 * y),
    "sparse relu": lambda y: (y - 2).relu(),
    "clamp": lambda y: y.clamp(0, 1) * 255,
    "threshold": lambda y: y.relu() > 0,
    "rounded": lambda y: (y.sigmoid() * 255).round(),
    "argmax": lambda y: functional.interpolate(y, scale_factor=2, mode="bilinear").argmax(1),
    "masked": lambda y: y.masked_fill(y < 0.5, -1e4),
    "depth": lambda y: 1 / (functional.softplus(y) + 0.01),
    "embedding": lambda y: functional.normalize(y.mean((2, 3))),
    "variance": lambda y: y.var((2, 3)),
    "instance norm": functional.instance_norm,
    "layer norm": lambda y: functional.layer_norm(y, y.shape[-1:]),
    "pixel shuffle": lambda y: functional.pixel_shuffle(y, 2),
    "warp": lambda y: functional.grid_sample(y, y[:, :2].permute(0, 2, 3, 1).tanh(), align_corners=False),
    "peaks": lambda y: y * (functional.max_pool2d(y, 3, 1, 1) == y),
    "top classes": lambda y: y.amax((2, 3)).softmax(1).topk(5),
    "boxes beside scores": detections,
    "best boxes": best_boxes,
    "attention": attention,
}


class Network(nn.Module):
    def __init__(self, head):
        super().__init__()
        layers = [nn.Conv2d(3, 32, 3, 2, 1), nn.SiLU(), nn.Conv2d(32, 32, 3, 1, 1, groups=32), nn.ReLU()]
        self.body, self.head = nn.Sequential(*layers, nn.Conv2d(32, 16, 3, padding=1)), head
        for layer in self.body[::2]:
            nn.init.kaiming_normal_(layer.weight)

    def forward(self, x):
        return self.head(self.body(x))


@functools.cache
def warm_runner(via):
    runner = TensorRT(via=via)
    runner.warm_up()
    return runner


def judge(name, options):
    runner, keep = warm_runner(options.via), options.keep
    torch.manual_seed(list(HEADS).index(name))
    model, x, rows = Network(HEADS[name]).eval(), torch.randn(2, 3, 64, 64), []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        opset = runner.traits.export_opset or 18
        torch.onnx.export(
            model, (x,), path, opset_version=opset, dynamo=opset >= 18, external_data=False, verbose=False
        )
        for precision in options.precisions:
            settings = {"precision": precision, "trtexec": options.trtexec, "timeout": 120}
            case = Case.of({"model": path, "inputs": x.numpy(), **settings})
            out = Path(folder, precision)
            lab = Investigation(case, out, runner=runner)
            result = lab.infer()
            if result.verdict in ("mismatch", "failure"):
                lab.finish()
                if keep:
                    shutil.copytree(out, keep / f"{name.replace(' ', '-')}-{precision}")
            link = result.link("tensorrt")
            rows.append((name, precision, result.verdict, max(link.ratios, default=0), result.cause))
    return rows


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("heads", nargs="*", default=list(HEADS))
    parser.add_argument("--precisions", nargs="+", default=PRECISIONS)
    parser.add_argument("--via")
    parser.add_argument("--trtexec")
    parser.add_argument("--jobs", type=int, default=6)
    parser.add_argument("--keep", type=Path)
    options = parser.parse_args()
    os.environ |= {"TRTLAB_QUIET": "1", "OMP_NUM_THREADS": "1"}
    with ProcessPoolExecutor(options.jobs, get_context("spawn")) as pool:
        rows = []
        for own in pool.map(functools.partial(judge, options=options), options.heads):
            rows += own
            for name, precision, verdict, ratio, cause in own:
                why = f"; {cause.id}: {cause.summary}" if cause and verdict in ("mismatch", "failure") else ""
                print(f"{name} {precision}: {verdict}, {ratio:.2f} of the band{why}", flush=True)
    print(f"{len(rows)} runs:", dict(Counter(row[2] for row in rows)))


if __name__ == "__main__":
    main()
