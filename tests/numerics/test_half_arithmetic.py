"""The emulation against what TensorRT-RTX 1.6.1.120 gave on an H200, for the same graphs in FP16 and the same input."""

import numpy as np
import pytest
from graphs import graph, normal

from trtlab.cpu.interpreter import Interpreter
from trtlab.graph.retype import retype
from trtlab.numerics.half_arithmetic import HalfArithmetic

WEIGHTS = {
    "two": np.float32(2),
    "small": np.float32(1 / 256),
    "w": normal(64, 64, seed=1),
    "ones": np.ones(64, np.float32),
    "signs": np.repeat([1, -1], 32)[:, None].astype(np.float32) * np.ones((64, 64), np.float32),
    "tiny": normal(64, 64, seed=1) * np.float32(3e-6),
}
INPUTS = """float[1,4,64,64] x, float two, float small, float[64,64] w, float[64] ones, float[64,64] signs,
    float[64,64] tiny"""


# The last two are the engine's share of values that were not finite, and the relative error of the others.
@pytest.mark.parametrize(
    ("body", "scale", "undefined", "error"),
    [
        ("a = Pow(x, two)  y = ReduceMean<axes=[-1]>(a)", 100, 0.46, 1.8e-4),
        ("a = Mul(x, x)  y = Mul(a, small)", 200, 0.20, 1.3e-4),
        ("a = MatMul(x, w)  y = Mul(a, small)", 8000, 0.40, 2.6e-4),
        ("a = Abs(x)  y = MatMul(a, signs)", 8000, 1.0, 0.0),
        ("a = Abs(x)  y = ReduceMean<axes=[-1]>(a)", 5000, 0.0, 2.1e-4),
        ("y = LayerNormalization(x, ones)", 5000, 0.0, 2.9e-4),
        ("y = ReduceL2<axes=[-1]>(x)", 500, 0.0, 2.2e-4),
        ("y = LpNormalization(x)", 500, 0.0, 1.0),
        ("y = MatMul(x, tiny)", 1000, 0.0, 5.8e-3),
    ],
)
def test_the_emulation_loses_what_the_engine_lost(body, scale, undefined, error):
    model = graph(f"({INPUTS}) => (float[] y) {{ {body} }}", 17, **WEIGHTS)
    feeds = {"x": normal(1, 4, 64, 64) * np.float32(scale)}
    right = Interpreter(model).run(feeds)["y"]
    emulated = HalfArithmetic(retype(model, "fp16")).run(feeds)["y"]
    is_finite = np.isfinite(emulated)
    assert 1 - is_finite.mean() == pytest.approx(undefined, abs=0.01)
    assert np.linalg.norm((emulated - right)[is_finite]) / np.linalg.norm(right) == pytest.approx(error, rel=0.15)
