"""Times the explorer's redraw for a 512x512 mask of 20 classes, in the kernel. Needs no GPU."""

import statistics
import time

import numpy as np
from scipy import ndimage

import trtlab
from trtlab.result import Result


def main():
    random = np.random.default_rng(0)
    logits = ndimage.zoom(random.standard_normal((1, 20, 32, 32), np.float32), (1, 1, 16, 16), order=1)
    groups = {
        "input": {"x": random.random((1, 3, 512, 512), np.float32)},
        "reference": {"y": logits},
        "fixed": {"y": logits + 0.05 * random.standard_normal(logits.shape, np.float32)},
        "allowed": {"y": np.full_like(logits, 0.05)},
    }
    tensors = {(0, backend): group for backend, group in groups.items()}
    explorer = trtlab.explore(Result("benchmark", samples=["made up"], labels={"fixed": "noise"}, tensors=tensors))
    moves = {
        "opacity": np.linspace(0, 1, 20),
        "label": range(20),
        "row": range(20),
        "right": ["fixed", "reference"] * 10,
    }
    for name, values in moves.items():
        explorer.right.value, explorer.label.index, times = "fixed" if name != "right" else "reference", 0, []
        for value in values:
            started = time.perf_counter()
            getattr(explorer, name).value = value
            times.append(1000 * (time.perf_counter() - started))
        print(f"{name:8} median {statistics.median(times):4.0f} ms, slowest {max(times):4.0f} ms")


if __name__ == "__main__":
    main()
