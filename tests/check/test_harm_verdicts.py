"""Exit status 0 means that the outputs can be shipped, whoever would be to blame."""

import numpy as np
import pytest
from graphs import graph, normal, saved, segmenter
from planted import NoGpu, PlantedRunner, compute, found, investigate

from trtlab.cpu.interpreter import Interpreter

POSITIONS = np.arange(3900, 4028, dtype=np.float32).reshape(1, 128, 1)


def rotary():
    """Angles near 4,000, where FP16's numbers are 2 apart."""
    text = """(float[1,128,1] p, float[16] f, float[16,8] w) => (float[1,128,8] y) {
        angles = Mul(p, f)  turned = Sin(angles)  y = MatMul(turned, w) }"""
    return graph(text, f=np.geomspace(1, 0.1, 16).astype(np.float32), w=normal(16, 8, scale=0.3))


def quantized(scale, zero_point):
    text = f"""(float[8,64] x, float s, {"int8" if zero_point.dtype == np.int8 else "float8e4m3fn"} z, float[64,32] w)
        => (float[8,32] y) {{ q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s, z)  y = MatMul(d, w) }}"""
    return graph(text, 21, s=np.float32(scale), z=zero_point, w=normal(64, 32, scale=0.2))


def pairs_of(name):
    import ml_dtypes

    return {"int8": (127, np.zeros((), np.int8)), "fp8": (448, np.zeros((), ml_dtypes.float8_e4m3fn))}[name]


def test_rounding_that_changes_the_answer_is_a_mismatch_and_gets_a_fix(tmp_path):
    result = investigate(saved(rotary(), tmp_path), POSITIONS, precision="fp16", fix=True)
    assert found(result) == ("mismatch", "tensorrt", "precision") and result.cause.proof == "cured"
    assert "changes the answer" in result.summary and result.exit_status == 1
    assert result.fix.verified
    error = result.tensors[0, "fixed"]["y"] - result.tensors[0, "reference"]["y"]
    assert error.std() < 0.02 * result.tensors[0, "reference"]["y"].std()


def test_the_users_own_unharmed_outputs_decide_and_a_target_moves_the_limit(tmp_path):
    path = saved(rotary(), tmp_path)
    right = Interpreter(rotary()).run({"p": POSITIONS})
    assert investigate(path, POSITIONS, precision="fp16", observed=right).exit_status == 0
    path, x = saved(segmenter(), tmp_path), normal(1, 3, 16, 16)
    assert investigate(path, x, precision="fp16").verdict == "rounding"
    assert found(investigate(path, x, precision="fp16", target="max-error=1e-5")) == (
        "mismatch",
        "tensorrt",
        "precision",
    )


@pytest.mark.parametrize("name", ["int8", "fp8"])
def test_a_graph_whose_scales_clip_is_held_against_its_float_self(name, tmp_path):
    x, (largest, zero_point) = normal(8, 64), pairs_of(name)
    fitting = np.abs(x).max() / largest
    assert investigate(saved(quantized(fitting, zero_point), tmp_path), x).exit_status == 0
    result = investigate(saved(quantized(fitting / 30, zero_point), tmp_path), x, NoGpu())
    assert found(result) == ("mismatch", "conversion", "calibration")
    assert result.culprits[0].op == "QuantizeLinear"


def test_an_output_that_is_nan_in_the_reference_too_is_not_judged(tmp_path):
    model = graph("(float[4,16] x) => (float[4,16] y) { a = Abs(x)  n = Neg(a)  y = Sqrt(n) }")
    result = investigate(saved(model, tmp_path), normal(4, 16))
    assert result.verdict == "incomplete" and "nothing was judged" in result.summary


def test_a_mask_that_was_saved_with_one_decimal_is_no_pass(tmp_path):
    x = normal(1, 3, 16, 16, scale=0.02)
    model = graph(
        "(float[1,3,16,16] x, float[3,3,1,1] w) => (float[1,3,16,16] y) { y = Conv(x, w) }",
        w=normal(3, 3, 1, 1, scale=1.5),
    )
    np.savetxt(tmp_path / "y.txt", Interpreter(model).run({"x": x})["y"].reshape(-1), "%.1f")
    result = investigate(saved(model, tmp_path), x, NoGpu(), observed=tmp_path / "y.txt", task="mask")
    assert result.verdict == "incomplete" and "numpy.save" in result.summary


def test_right_outputs_of_the_user_do_not_hide_a_fault_at_another_shape(tmp_path):
    class WrongWhenLarge(PlantedRunner):
        def build(self, model, options):
            engine = super().build(model, options)
            run = engine.run
            engine.run = lambda feeds: {n: a + (len(a) > 2) for n, a in run(feeds).items()}
            return engine

    model, x = graph("(float[n,16] x) => (float[n,16] y) { y = Tanh(x) }"), normal(2, 16)
    settings = {"min_shapes": "x:1x16", "max_shapes": "x:8x16", "observed": {"y": np.tanh(x)}}
    assert found(investigate(saved(model, tmp_path), x, WrongWhenLarge(), **settings))[:2] == ("mismatch", "tensorrt")


@pytest.mark.parametrize("tf32", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_dividing_by_256_is_told_from_tf32(seed, tf32, tmp_path):
    model = segmenter(seed=seed, middle="Relu(r)")
    x = np.random.default_rng(seed).integers(0, 256, (1, 3, 16, 16)).astype(np.float32) / 255
    path = saved(model, tmp_path)
    assert investigate(path, x, NoGpu(), observed=compute(model, (), {"x": x}, tf32)).exit_status == 0
    result = investigate(path, x, NoGpu(), observed=compute(model, (), {"x": x * np.float32(255 / 256)}, tf32))
    assert found(result) == ("mismatch", "caller", "input-scale") and "256" in result.cause.summary
