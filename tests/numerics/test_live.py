"""The CPU's reference and band for quantisers and NMS plugins, against live engines.

Plugins and Q/DQ convolutions need TensorRT 8.6, in the Python that TRTLAB_TEST_VIA names,
with the flags in TRTLAB_TEST_TRTEXEC.
"""

import os
from contextlib import closing

import pytest
from graphs import graph, normal
from int8_models import images, network
from nvidia_models import detector, quantized_product

from trtlab.base.numerics import Numerics
from trtlab.cpu.interpreter import Interpreter
from trtlab.formats.calibration_cache import MIN_MAX
from trtlab.formats.trtexec_flags import read_command
from trtlab.graph.retype import retype
from trtlab.numerics.band import Band
from trtlab.numerics.quantize.histograms import calibrated, histograms_of
from trtlab.numerics.quantize.layers import layers_of
from trtlab.numerics.quantize.qdq import with_pairs
from trtlab.targets.runner import BuildOptions
from trtlab.targets.tensorrt import TensorRT

VIA = os.environ.get("TRTLAB_TEST_VIA")
FLAGS = os.environ.get("TRTLAB_TEST_TRTEXEC", "")


@pytest.fixture(scope="module")
def runner():
    with closing(TensorRT()) as runner:
        yield runner


@pytest.fixture(scope="module")
def tensorrt8():
    with closing(TensorRT(via=VIA)) as runner:
        yield runner


def assert_inside(runner, model, numerics, samples, flags=""):
    options = BuildOptions(numerics, optimization_level=1, flags=read_command(f"--onnx=m.onnx {flags}").flags)
    with closing(runner.build(model, options)) as engine:
        for feeds in samples:
            judgement = Band.of(model, feeds, numerics).judge(engine.run(feeds))
            assert judgement.inside, judgement


@pytest.mark.gpu
@pytest.mark.parametrize("kind", ["fp8", "int8"])
def test_modelopts_pairs(runner, kind):
    assert_inside(runner, quantized_product(kind), Numerics(), [{"x": normal(8, 64, seed=seed)} for seed in range(5)])


def paired(model, samples):
    scales = calibrated(histograms_of(Interpreter(model), samples), MIN_MAX).scales
    return with_pairs(model, layers_of(model), scales)


def perceptron():
    return graph(
        """(float[32,64] x, float[64,64] u, float[64,64] v, float[64,32] w) => (float[32,32] y) {
            a = MatMul(x, u)  r = Relu(a)  b = MatMul(r, v)  t = Tanh(b)  y = MatMul(t, w) }""",
        u=normal(64, 64, seed=1, scale=0.15),
        v=normal(64, 64, seed=2, scale=0.15),
        w=normal(64, 32, seed=3, scale=0.15),
    )


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_qdq_products(runner, precision):
    samples = [{"x": normal(32, 64, seed=seed)} for seed in range(10, 20)]
    assert_inside(runner, retype(paired(perceptron(), samples[5:]), precision), Numerics(precision), samples[:5])


@pytest.mark.skipif(not VIA, reason="needs TRTLAB_TEST_VIA")
def test_qdq_convolutions(tensorrt8):
    assert_inside(tensorrt8, paired(network(), images(8, 100)), Numerics(typing="weak"), images(5), FLAGS)


@pytest.mark.skipif(not VIA, reason="needs TRTLAB_TEST_VIA")
@pytest.mark.parametrize(
    ("op", "attributes", "precision"),
    [
        ("EfficientNMS_TRT", {"max_output_boxes": 100}, "fp32"),
        ("EfficientNMS_TRT", {"max_output_boxes": 100}, "fp16"),
        ("EfficientNMS_TRT", {"box_coding": 1}, "fp32"),
        ("BatchedNMS_TRT", {"clipBoxes": 1}, "fp32"),
        ("BatchedNMSDynamic_TRT", {"isNormalized": 0, "keepTopK": 100, "topK": 100}, "fp32"),
    ],
)
def test_nms_plugins(tensorrt8, op, attributes, precision):
    samples = [{"x": normal(2, 120, 16, seed=seed)} for seed in range(5)]
    assert_inside(tensorrt8, detector(op, **attributes), Numerics(precision, typing="weak"), samples, FLAGS)
