"""Q/DQ nodes in every format: ONNX's own with the attributes of opsets 21 and 23, and ModelOpt's."""

import ml_dtypes
import numpy as np
import onnx_ir as ir
import pytest
import torch
from graphs import graph, normal, saved
from nvidia_models import PAIRS, SCALES, nvidia_graph, quantized_product
from onnx.reference import ReferenceEvaluator
from planted import NoGpu, investigate

from trtlab.base.numerics import Numerics
from trtlab.cpu import quantizers as kernels
from trtlab.cpu.interpreter import Interpreter
from trtlab.errors import NoReference
from trtlab.graph import quantizers
from trtlab.numerics import conversion
from trtlab.numerics.band import Band
from trtlab.numerics.quantize import qdq

X = normal(8, 64)
TYPES = {"INT8": 127, "INT16": 32767, "INT4": 7, "FLOAT8E4M3FN": 448, "FLOAT8E5M2": 57344, "FLOAT4E2M1": 6}
LAYOUTS = {"": (), "axis=0": (8,), "axis=1, block_size=16": (8, 4), "axis=-1, block_size=24": (8, 3)}


def pair(dtype, layout="", reach=4.0):
    shape = LAYOUTS[layout]
    scale = np.float32(reach / TYPES[dtype] * np.random.default_rng(0).uniform(1, 1.5 if shape else 1, shape))
    attributes = ", ".join(filter(None, [layout, f"output_dtype={ir.DataType[dtype].value}"]))
    return graph(
        f"""(float[8,64] x, float{list(shape) or ""} s) => (float[8,64] y) {{ t = Neg(x)
            q = QuantizeLinear<{attributes}>(t, s)  y = DequantizeLinear{f"<{layout}>" if layout else ""}(q, s) }}""",
        23,
        s=scale,
    )


def by_numpy_kernels(node, arguments, compute):
    return kernels.compute(node, arguments) if quantizers.is_qdq(node) else compute(arguments)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", TYPES)
def test_the_kernels_agree_with_onnx_and_a_pair_is_bypassed_whole(dtype, layout):
    model = pair(dtype, layout, reach=2.0)
    (right,) = ReferenceEvaluator(ir.to_proto(model)).run(None, {"x": X})
    for hook in (None, by_numpy_kernels):
        np.testing.assert_allclose(Interpreter(model).run({"x": X}, hook=hook)["y"], right, rtol=1e-6)
    pairs = qdq.pairs_in(model)
    assert np.array_equal(Interpreter(qdq.without_pairs(model, pairs)).run({"x": X})["y"], -X)
    assert np.array_equal(Interpreter(model).run({"x": X}, hook=qdq.bypassing(pairs.values()))["y"], -X)


@pytest.mark.parametrize("dtype", TYPES)
def test_a_pairs_limit_follows_its_output_dtype(dtype):
    (quantizer,) = qdq.pairs_in(pair(dtype)).values()
    assert qdq.limit_of(quantizer) == pytest.approx(4, rel=0.15)


@pytest.mark.parametrize("dtype", ["INT8", "INT4", "FLOAT8E4M3FN"])
def test_stored_weights_without_a_zero_point_are_traced_to_the_source(dtype):
    weights, scale = normal(64, 16, seed=1), np.float32(4 / TYPES[dtype])
    levels = weights / scale if "FLOAT" in dtype else np.rint(weights / scale)
    source = graph("(float[8,64] x, float[64,16] w) => (float[8,16] y) { y = MatMul(x, w) }", w=weights)
    model = nvidia_graph(
        """(float[8,64] x, float[64,16] q, float s) => (float[8,16] y) {
            w = DequantizeLinear(q, s)  y = MatMul(x, w) }""",
        21,
        q=levels.astype(ir.DataType[dtype].numpy()),
        s=scale,
    )
    traced = qdq.with_float_weights(model, source)
    assert qdq.stores_integers(model) and not qdq.stores_integers(traced)
    assert np.array_equal(Interpreter(traced).run({"x": X})["y"], Interpreter(model).run({"x": X})["y"])
    plain = qdq.without_pairs(traced, qdq.pairs_in(traced))
    np.testing.assert_allclose(Interpreter(plain).run({"x": X})["y"], X @ weights, atol=1e-4)


def to_fp8(values):
    return torch.from_numpy(np.clip(values, -448, 448).astype(np.float32)).to(torch.float8_e4m3fn).float().numpy()


def to_fp4(values):
    grid = np.float32([0, 0.5, 1, 1.5, 2, 3, 4, 6])
    return np.sign(values) * grid[np.abs(np.abs(values)[..., None] - grid).argmin(-1)]


def by_the_manual(kind):
    scale = np.float32(SCALES[kind])
    if kind == "fp8":
        return to_fp8(X / scale) * scale
    if kind in ("int8", "int4"):
        top = 127 if kind == "int8" else 7
        return np.clip(np.rint(X / scale), -top - 1, top) * scale
    blocks = X.reshape(8, -1, 32 if kind == "mxfp8" else 16)
    peaks = np.abs(blocks).max(-1, keepdims=True)
    if kind == "mxfp8":
        steps = 2 ** np.ceil(np.log2(peaks / 448))
        return (to_fp8(blocks / steps) * steps).reshape(X.shape)
    overall = scale if kind == "fp4" else np.abs(X).max() / 6 / 448
    steps = to_fp8(peaks / 6 / overall) * overall
    return (to_fp4(blocks / steps) * steps).reshape(X.shape)


@pytest.mark.parametrize("kind", PAIRS)
def test_modelopts_pairs_have_a_reference_a_band_and_a_bypass(kind):
    model = quantized_product(kind)
    weights = model.graph.initializers["w"].const_value.numpy()
    np.testing.assert_allclose(Interpreter(model).run({"x": X}, ["d"])["d"], by_the_manual(kind), rtol=1e-6)
    assert [row.name for row in quantizers.formats_in(model)] == [kind.removeprefix("mx").split()[0]]
    band = Band.of(model, {"x": X}, Numerics())
    assert band.judge({"y": by_the_manual(kind) @ weights}).inside
    assert not band.judge({"y": by_the_manual(kind)[::-1] @ weights}).inside
    pairs = qdq.pairs_in(model)
    plain = qdq.without_pairs(model, pairs)
    assert qdq.has_qdq(model) and not qdq.has_qdq(plain)
    for outputs in (
        Interpreter(plain).run({"x": X}),
        Interpreter(model).run({"x": X}, None, qdq.bypassing(pairs.values())),
    ):
        np.testing.assert_allclose(outputs["y"], X @ weights, atol=1e-4)


def test_recorded_outputs_of_a_modelopt_graph_get_a_verdict(tmp_path):
    model = quantized_product("fp8")
    right = by_the_manual("fp8") @ model.graph.initializers["w"].const_value.numpy()
    result = investigate(saved(model, tmp_path), X, NoGpu(), observed=right)
    assert result.verdict in ("match", "rounding")


def test_an_fp8_pair_stands_for_no_dropped_clip():
    (quantizer,) = qdq.pairs_in(pair("FLOAT8E4M3FN", reach=448 / 16)).values()
    assert np.array_equal(conversion.activated(quantizer, X), X)


def test_blocks_of_zeros_stay_zero():
    for kind in ("mxfp8", "fp4", "fp4 weight"):
        assert not Interpreter(quantized_product(kind)).run({"x": 0 * X})["y"].any()


def test_nvidias_scales_for_each_channel_go_along_the_first_axis():
    scales = np.float32([1, 2, 4, 8])
    model = nvidia_graph(
        "(float[4,4] q, float[4] s) => (float[4,4] y) { y = trt.TRT_FP8DequantizeLinear(q, s) }",
        q=np.ones((4, 4), ml_dtypes.float8_e4m3fn),
        s=scales,
    )
    assert np.array_equal(Interpreter(model).run({})["y"][:, 0], scales)


def test_a_weight_that_modelopt_has_only_marked_has_no_reference():
    model = nvidia_graph(
        "(float[8,64] x, float s) => (float[8,64] y) { y = trt.TRT_MXFP8DequantizeLinear<axis=-1>(x, s) }",
        s=np.float32(1),
    )
    with pytest.raises(NoReference, match="ModelOpt's ONNX exporter"):
        Interpreter(model).run({"x": X})
