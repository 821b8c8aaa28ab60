"""ONNX Runtime's CUDA provider as a link of the chain. TRTLAB_TEST_ONNXRUNTIME names a folder with onnxruntime-gpu."""

import os
import subprocess
import sys

import numpy as np
import pytest
from graphs import graph, normal, saved

import trtlab

FOLDER = os.environ.get("TRTLAB_TEST_ONNXRUNTIME")
MODEL = graph(
    """(float[1,64,32,32] x, float[64,64,3,3] kernel, float[32,32] w) => (float[1,64,32,32] y) {
        c = Conv<pads=[1,1,1,1]>(x, kernel)  r = Relu(c)  y = MatMul(r, w) }""",
    kernel=normal(64, 64, 3, 3, seed=1),
    w=normal(32, 32, seed=2),
)


@pytest.mark.gpu
@pytest.mark.skipif(not FOLDER, reason="needs TRTLAB_TEST_ONNXRUNTIME")
def test_the_cuda_provider_runs_and_its_tf32_is_rounding(tmp_path):
    np.save(tmp_path / "x.npy", normal(1, 64, 32, 32))
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([FOLDER, *sys.path])}
    command = [sys.executable, "-m", "trtlab", "run", saved(MODEL, tmp_path), "--input", tmp_path / "x.npy"]
    subprocess.run([*command, "--no-report", "--out", tmp_path / "out"], env=environment, check=True)
    result = trtlab.load(tmp_path / "out")
    assert "(CUDA)" in result.labels["ort"]
    assert next(link.state for link in result.links if link.stage == "onnxruntime") == "rounding"
