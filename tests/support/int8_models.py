"""A small network to calibrate, with its samples. Run as a script, it records what a TensorRT makes of them:

python tests/int8_models.py PYTHON_WITH_TENSORRT [TRTEXEC_FLAGS]
"""

import sys
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np
from graphs import graph, normal, saved
from scipy.ndimage import gaussian_filter

from trtlab import Case, Investigation
from trtlab.targets.tensorrt import TensorRT

RECORDED = Path(__file__).parents[1] / "recorded" / "int8"
# The builder would keep so small a network in float.
IN_INT8 = "--int8 --precisionConstraints=prefer --layerPrecisions=" + ",".join(
    f"{layer}:int8" for layer in ("Conv_0", "Conv_2", "Resize_4", "Conv_5", "Conv_7")
)


def network(mode="nearest"):
    shapes = {"w1": (32, 3, 3, 3), "w2": (32, 32, 3, 3), "w3": (32, 32, 3, 3), "w4": (3, 32, 1, 1)}
    weights = {
        name: normal(*shape, seed=seed, scale=(2 / np.prod(shape[1:])) ** 0.5)
        for seed, (name, shape) in enumerate(shapes.items())
    }
    return graph(
        f"""(float[1,3,32,32] x, {", ".join(f"float{list(shape)} {name}" for name, shape in shapes.items())},
            float[32] b1, float[4] twice) => (float[1,3,16,16] y) {{
            c1 = Conv<pads=[1,1,1,1], strides=[2,2]>(x, w1, b1)  r1 = Relu(c1)
            c2 = Conv<pads=[1,1,1,1], strides=[2,2]>(r1, w2)  r2 = Relu(c2)
            up = Resize<mode="{mode}">(r2, , twice)
            c3 = Conv<pads=[1,1,1,1]>(up, w3)  r3 = Relu(c3)  y = Conv(r3, w4) }}""",
        16,
        **weights,
        b1=normal(32, scale=0.2),
        twice=np.float32([1, 1, 2, 2]),
    )


def images(count=3, seed=0, gain=1.0):
    blurred = (gaussian_filter(normal(1, 3, 32, 32, seed=seed + index), (0, 0, 1.5, 1.5)) for index in range(count))
    return [{"x": np.clip(4 * image, -2, 2) * np.float32(gain)} for image in blurred]


def folder_of(samples, folder):
    folder.mkdir()
    for index, feeds in enumerate(samples):
        np.save(folder / f"{index}.npy", feeds["x"])
    return str(folder)


def calibrated_on(runner, folder, gain=1.0, mode="nearest", flags="", **settings):
    """An investigation of an engine that is calibrated on other images than it is run on."""
    given = {"model": saved(network(mode), folder), "inputs": images(), "trtexec": f"{IN_INT8} {flags}"}
    given |= {"calibration": folder_of(images(8, 100, gain), folder / "samples"), "optimization_level": 1}
    return Investigation(Case.of(given | settings), folder / "out", runner)


def record(runner, flags, into=RECORDED):
    into.mkdir(exist_ok=True)
    for name, gain, mode in (("healthy", 1, "nearest"), ("dark", 0.2, "nearest"), ("resize", 1, "linear")):
        with tempfile.TemporaryDirectory() as folder:
            lab = calibrated_on(runner, Path(folder), gain, mode, flags)
            result = lab.infer()
            (into / f"{name}.cache").write_text(lab._ready.builds[0].options.flags.calibration)
            np.save(into / f"{name}.npy", [result.tensors[index, "tensorrt"]["y"] for index in range(3)])
            print(name, result.labels["tensorrt"], result.summary, [layer.precision for layer in result.engine.layers])


if __name__ == "__main__":
    with closing(TensorRT(via=sys.argv[1])) as tensorrt:
        record(tensorrt, " ".join(sys.argv[2:]))
