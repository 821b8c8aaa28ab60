"""Damages healthy outputs in many ways, in every precision and task.

Nothing that changes the answer may pass, and no cause may be proved for damage that is random.
"""

import functools

import numpy as np
import pytest
from graphs import graph, normal, saved, segmenter
from judging import judged
from planted import NoGpu, compute, investigate

from trtlab.cpu.interpreter import Interpreter
from trtlab.graph.retype import retype
from trtlab.numerics.quantize.histograms import calibrated, histograms_of
from trtlab.numerics.quantize.layers import Quantizer, layers_of

SHAPE = (1, 3, 16, 16)
PRECISIONS = ("fp32", "fp16", "bf16", "int8")


def head(out, body, width, **weights):
    """A convolution, and a linear head of that width on its flattened result `h`."""
    more = "".join(f", {'int64' if a.dtype.kind == 'i' else 'float'}[{a.size}] {name}" for name, a in weights.items())
    text = f"""(float[1,3,16,16] x, float[4,3,3,3] w, float[196,{width}] v{more}) => (float[{out}] y) {{
        c = Conv<strides=[2,2]>(x, w)  r = Relu(c)  f = Flatten(r)  h = MatMul(f, v)  {body} }}"""
    return graph(text, w=normal(4, 3, 3, 3, scale=0.3), v=normal(196, width, seed=1, scale=0.15), **weights)


def boxes():
    """Twelve rows of corners, a score and a class. The boxes lie apart, and move a little with the input."""
    rows = np.array([[40 * n, 30 * n, 40 * n + 35, 30 * n + 25, 0.92 - 0.03 * n, n % 3] for n in range(12)], np.float32)
    gain = np.tile(np.float32([1, 1, 1, 1, 0.01, 0]), 12)
    body = "m = Mul(h, gain)  a = Add(m, rows)  y = Reshape(a, shape)"
    return head("1,12,6", body, 72, gain=gain, rows=rows.reshape(-1), shape=np.array([1, 12, 6]))


def keypoints():
    points = np.random.default_rng(0).uniform(10, 200, 34).astype(np.float32)
    return head("1,17,2", "a = Add(h, points)  y = Reshape(a, shape)", 34, points=points, shape=np.array([1, 17, 2]))


def depth():
    """A map that varies by a few units, near 100."""
    body = "a = Add(h, offset)  y = Reshape(a, shape)"
    return head("1,1,16,16", body, 256, offset=np.float32([100]), shape=np.array([1, 1, 16, 16]))


# Each with the task that the user states.
MODELS = {
    "mask": (segmenter, "mask"),
    "scores": (lambda: head("1,40", "y = Add(h, h)", 40), "scores"),
    "boxes": (boxes, "boxes"),
    "keypoints": (keypoints, "keypoints"),
    "embedding": (lambda: head("1,128", "y = Identity(h)", 128), "tensor"),
    "depth": (depth, "tensor"),
}


def healthy(model, x, precision):
    if precision == "int8":
        interpreter = Interpreter(model)
        cache = calibrated(histograms_of(interpreter, [{"x": x}]), "MinMaxCalibration")
        return interpreter.run({"x": x}, hook=Quantizer(layers_of(model), cache.scales))["y"]
    return compute(retype(model, precision), (), {"x": x}, tf32=True)["y"].astype(np.float32)


def noisy(y, random):
    return y + y.std() * random.standard_normal(y.shape)


def partly_noisy(y, random):
    flat = y.flatten()
    flat[: flat.size // 2] = noisy(noisy(y, random), random).flat[: flat.size // 2]
    return flat.reshape(y.shape)


def with_nan(y, random):
    flat = y.flatten()
    flat[random.integers(flat.size)] = np.nan
    return flat.reshape(y.shape)


# Each is far past the limits of harm, in every task.
RANDOM_DAMAGE = {
    "noise": lambda y, random: y + 3 * (noisy(y, random) - y),
    "half noise": partly_noisy,
    "shuffled": lambda y, random: random.permutation(y.reshape(-1)).reshape(y.shape),
    "NaN": with_nan,
}
OTHER_DAMAGE = {
    "constant": lambda y, random: np.full_like(y, y.mean()),
    "mirrored values": lambda y, random: 2 * y.mean() - y,
    "reversed": lambda y, random: y.reshape(-1)[::-1].reshape(y.shape),
}


@functools.cache
def prepared(name, precision):
    model, x = MODELS[name][0](), normal(*SHAPE, seed=3)
    return model, x, healthy(model, x, precision)


def examine(how, name, precision, outputs, folder):
    model, x, _ = prepared(name, precision)
    observed = {"y": np.asarray(outputs, np.float32)}
    return how(saved(model, folder), x, NoGpu(), observed=observed, precision=precision, task=MODELS[name][1])


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("name", MODELS)
def test_nothing_that_changes_the_answer_passes(name, precision, tmp_path):
    y, random = prepared(name, precision)[2], np.random.default_rng(0)
    # BF16's numbers are half a unit apart near 100, which does ruin that map.
    if (name, precision) != ("depth", "bf16"):
        assert examine(judged, name, precision, y, tmp_path).exit_status == 0
    damaged = {kind: damage(y, random) for kind, damage in (RANDOM_DAMAGE | OTHER_DAMAGE).items()}
    if name in ("mask", "scores", "embedding", "depth"):
        damaged["another input's"] = healthy(prepared(name, precision)[0], normal(*SHAPE, seed=8), precision)
    passed = [
        kind for kind, wrong in damaged.items() if not examine(judged, name, precision, wrong, tmp_path).exit_status
    ]
    assert passed == []


@pytest.mark.parametrize(("place", "name"), list(enumerate(MODELS)))
def test_no_cause_is_proved_for_random_damage(place, name, tmp_path):
    random = np.random.default_rng(place)
    for step, (kind, damage) in enumerate(RANDOM_DAMAGE.items()):
        precision = PRECISIONS[(place + step) % len(PRECISIONS)]
        result = examine(investigate, name, precision, damage(prepared(name, precision)[2], random), tmp_path)
        assert result.verdict == "mismatch" and result.cause.proof == "suspected", (kind, precision, result.cause)
