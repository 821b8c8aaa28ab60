"""The band of INT8: faults of the size of the quantisation error, and signals that ride on an offset."""

import functools

import numpy as np
import pytest
from graphs import graph, normal, saved
from int8_models import RECORDED, images, network
from planted import NoGpu, compute, investigate

from trtlab.base.numerics import Numerics
from trtlab.cpu.interpreter import Interpreter
from trtlab.formats.calibration_cache import ENTROPY, MIN_MAX, read_cache
from trtlab.numerics.band import Band
from trtlab.numerics.emulation import GraphFacts
from trtlab.numerics.quantize import qdq
from trtlab.numerics.quantize.emulation import Int8Emulation, KnownScheme
from trtlab.numerics.quantize.histograms import calibrated, histograms_of
from trtlab.numerics.quantize.layers import Quantizer, layers_of

INT8 = Numerics("fp32", True, "weak", True)


def scales_from(model, samples, algorithm=MIN_MAX):
    return calibrated(histograms_of(Interpreter(model), samples), algorithm).scales


def band_of(model, feeds, scales=None):
    """With the engine's scales, or else with those that the input itself gives."""
    sets = [scales] if scales else [scales_from(model, [feeds], algorithm) for algorithm in (MIN_MAX, ENTROPY)]
    scheme = KnownScheme(layers_of(model), sets, is_exact=bool(scales))
    return Band(Int8Emulation(GraphFacts(model), feeds, scheme), INT8)


@functools.cache
def recorded(name, index):
    """The band under the engine's cache, and what TensorRT 8.6.0 gave."""
    scales = read_cache(RECORDED / f"{name}.cache").scales
    return band_of(network(), images()[index], scales), np.load(RECORDED / f"{name}.npy")[index]


@pytest.mark.parametrize("index", range(3))
def test_real_engines_follow_their_own_scales(index):
    for name in ("healthy", "dark"):
        band, y = recorded(name, index)
        assert band.judge({"y": y}).inside
    assert band_of(network(), images()[index]).judge({"y": recorded("healthy", index)[1]}).inside


@pytest.mark.parametrize(("fault", "size"), [("noise", 2), ("gain", 1.25), ("loss", 1.25), ("offset", 1.75)])
@pytest.mark.parametrize("index", range(3))
def test_a_fault_of_about_the_quantisation_error_is_outside(index, fault, size):
    band, y = recorded("healthy", index)
    right = band.expected["y"]
    shape = {"noise": normal(*y.shape), "gain": right, "loss": -right, "offset": np.ones_like(y)}[fault]
    wrong = y + size * np.linalg.norm(y - right) * shape / np.linalg.norm(shape)
    (item,) = band.judge({"y": wrong}).comparisons
    assert item.level == "outside" and item.relative_error > item.relative_band


def with_head(head, shape, **weights):
    declared = ", ".join(f"float{list(array.shape)} {name}" for name, array in weights.items())
    return graph(
        f"""(float[1,3,32,32] x, float[16,3,3,3] w1, float[16] b1, float[32,16,3,3] w2, {declared})
            => (float{shape} y) {{ c1 = Conv<pads=[1,1,1,1]>(x, w1, b1)  r1 = Relu(c1)
            c2 = Conv<pads=[1,1,1,1], strides=[2,2]>(r1, w2)  r2 = Relu(c2)  {head} }}""",
        16,
        w1=normal(16, 3, 3, 3, scale=0.27),
        b1=normal(16, scale=0.2),
        w2=normal(32, 16, 3, 3, seed=1, scale=0.12),
        **weights,
    )


POOLED = "p = GlobalAveragePool(r2)  f = Flatten(p)"
HEADS = {
    "depth": with_head("y = Conv(r2, w, b)", [1, 1, 16, 16], w=normal(1, 32, 1, 1, scale=0.1), b=np.float32([100])),
    "embedding": with_head(f"{POOLED}  y = Gemm(f, w)", [1, 64], w=normal(32, 64, seed=2, scale=0.2)),
    "classes": with_head(f"{POOLED}  g = Gemm(f, w)  y = Softmax(g)", [1, 100], w=normal(32, 100, seed=2)),
    "mask": with_head("d = Conv(r2, w)  y = Sigmoid(d)", [1, 1, 16, 16], w=normal(1, 32, 1, 1, seed=2, scale=2)),
}


@pytest.mark.parametrize("has_cache", [True, False])
@pytest.mark.parametrize("head", ["depth", "embedding"])
def test_an_output_that_has_lost_its_variation_is_outside(head, has_cache):
    model = HEADS[head]
    samples = [{"x": normal(1, 3, 32, 32, seed=seed)} for seed in range(10)]
    scales = scales_from(model, samples[2:])
    band = band_of(model, samples[0], scales if has_cache else None)
    assert band.judge(compute(qdq.with_pairs(model, layers_of(model), scales), [], samples[0], True)).inside
    right = band.expected["y"]
    wrong = np.full_like(right, right.mean()) if head == "depth" else Interpreter(model).run(samples[1])["y"]
    assert np.linalg.norm(wrong - right) < 0.06 * np.linalg.norm(right)
    assert not band.judge({"y": wrong}).inside


@pytest.mark.parametrize("head", ["embedding", "classes", "mask"])
def test_healthy_engines_pass_whichever_layers_stay_in_float(head):
    model, random = HEADS[head], np.random.default_rng(0)
    layers = layers_of(model)
    for feeds, algorithm in zip(images(2), (MIN_MAX, ENTROPY), strict=True):
        scales = scales_from(model, images(12, 100), algorithm)
        bands = band_of(model, feeds, scales), band_of(model, feeds)
        for share in (0, 0.2, 0.4, 0.6):
            in_float = {name for name in layers if random.random() < share}
            outputs = Interpreter(model).run(feeds, hook=Quantizer(layers, scales).without(in_float))
            assert all(band.judge(outputs).inside for band in bands)


def test_a_qdq_graph_shows_a_gain_of_its_own_quantisation_error():
    model, feeds = network(), images(1)[0]
    paired = qdq.with_pairs(model, layers_of(model), scales_from(model, images(8, 100)))
    band = Band.of(paired, feeds, Numerics())
    right, in_float = band.expected["y"], Interpreter(model).run(feeds)["y"]
    error = np.linalg.norm(right - in_float) / np.linalg.norm(in_float)
    assert band.judge(compute(paired, [], feeds, True)).inside
    assert not band.judge({"y": right * (1 + error)}).inside


def test_a_users_cache_shows_a_gain_of_five_percent(tmp_path):
    settings = {"precision": "int8", "calibration": RECORDED / "healthy.cache"}
    observed = 1.05 * np.load(RECORDED / "healthy.npy")[0]
    assert (
        investigate(saved(network(), tmp_path), images(1), NoGpu(), observed=observed, **settings).verdict == "mismatch"
    )
