"""Peak memory on a labelled data set and on ten times as many samples. Needs no GPU.

    python benchmarks/dataset_memory.py [--samples 200 2000] [--side 96]

The model is the demo's UNet, the images are crops of the demo's, and the labels are their bright pixels. The
recorded outputs are PyTorch's, rounded to FP16. Each run is a process of its own, which takes its samples from a
folder or from a generator.
"""

import argparse
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from trtlab.base.bundled import DATA

# The kernel's own peak for a child starts at its parent's size, and this one does not.
RUN = """
import pathlib, re, sys, time
import numpy as np
from PIL import Image
import trtlab

def generated(count):
    for index in range(count):
        pixels, mask = (np.asarray(Image.open(f"{folder}/{index}.png")) for folder in ("images", "labels"))
        yield (pixels / np.float32(255)).transpose(2, 0, 1)[None], mask[None]

given = {"inputs": "images", "labels": "labels"} if sys.argv[1] == "folder" else {"inputs": generated(int(sys.argv[2]))}
result = trtlab.investigate("unet.onnx", observed="observed", precision="fp16", out="out", report=False, **given)
peak = int(re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1]) / 1024
miou = result.dataset.values["observed"]
print(f"{peak:.0f} MiB, {time.process_time():.0f} CPU s, {result.verdict}, mIoU {miou:.4f}")
"""


def write_samples(model, folder, count, side):
    random = np.random.default_rng(0)
    photographs = [Image.open(path).convert("RGB") for path in sorted((DATA / "images").iterdir())]
    for name in ("images", "labels", "observed"):
        (folder / name).mkdir()
    for index in range(count):
        whole = photographs[index % len(photographs)]
        left, top = random.uniform(0, 0.4, 2) * whole.size
        image = whole.resize((side, side), box=(left, top, left + 0.6 * whole.width, top + 0.6 * whole.height))
        image.save(folder / f"images/{index}.png")
        Image.fromarray((np.asarray(image).mean(-1) > 110).astype(np.uint8)).save(folder / f"labels/{index}.png")
        feed = torch.tensor(np.asarray(image) / np.float32(255)).permute(2, 0, 1)[None]
        np.save(folder / f"observed/{index}.npy", model(feed)["logits"].detach().half().numpy())
    torch.onnx.export(model, (feed,), folder / "unet.onnx", opset_version=18, verbose=False)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, nargs="+", default=[200, 2000])
    parser.add_argument("--side", type=int, default=96)
    options = parser.parse_args()
    model = runpy.run_path(str(DATA / "unet.py"))["build"]()
    for count in options.samples:
        with tempfile.TemporaryDirectory() as folder:
            write_samples(model, Path(folder), count, options.side)
            for source in ("folder", "generator"):
                command = [sys.executable, "-c", RUN, source, str(count)]
                done = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, text=True, check=True)
                print(f"{count:5} samples from a {source:9}: {done.stdout.strip()}", flush=True)


if __name__ == "__main__":
    main()
