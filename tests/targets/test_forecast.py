from xml.etree import ElementTree

import numpy as np
import onnx_ir as ir
import pytest
from graphs import graph, normal, saved, segmenter
from half_models import TOKENS, transformer
from planted import NoGpu, compute, found, investigate

import trtlab
from trtlab.base.tensors import dtype_named

GROWING = transformer((1, 1e5, 1, 1))


@pytest.mark.parametrize(
    ("model", "precision", "status", "cause"),
    [(transformer(), "fp16", 0, "fp16"), (GROWING, "fp16", 1, "range"), (GROWING, "bf16", 0, "bf16")],
)
def test_the_command_has_the_statuses_of_run_and_never_says_tensorrt(main, tmp_path, model, precision, status, cause):
    np.save(tmp_path / "x.npy", TOKENS)
    done = main("forecast", saved(model, tmp_path), "--input", "x.npy", "--precision", precision, "--no-report")
    result = trtlab.load(tmp_path / "trtlab-out")
    assert (done.returncode, result.cause.id) == (status, cause)
    assert f"emulated {precision.upper()} engine" in done.stdout and "This is a forecast" in result.summary
    assert "TensorRT" not in " ".join([*result.labels.values(), *result.environment, result.summary])


def test_int8_is_forecast_from_its_calibration(tmp_path):
    x = normal(1, 3, 16, 16)
    np.save(tmp_path / "dark.npy", x / 30)
    path = saved(segmenter(), tmp_path)
    assert found(trtlab.forecast(path, x, precision="int8")) == ("rounding", None, "int8")
    dark = trtlab.forecast(path, x, precision="int8", calibration=str(tmp_path / "dark.npy"))
    assert found(dark) == ("mismatch", "forecast", "calibration")


def test_precision_constraints_count_under_weak_typing(tmp_path):
    path = saved(GROWING, tmp_path)
    ruined = trtlab.forecast(path, TOKENS, trtexec="--fp16", fix=True)
    assert ruined.verdict == "mismatch"
    assert trtlab.forecast(path, TOKENS, trtexec=f"--fp16 {ruined.fix.trtexec}").verdict == "rounding"


def test_a_run_without_a_gpu_fails_on_a_ruined_forecast_and_never_passes_on_one(tmp_path):
    ruined = investigate(saved(GROWING, tmp_path), TOKENS, NoGpu(), precision="fp16")
    assert found(ruined) == ("mismatch", "forecast", "range") and "Nothing wrong" not in ruined.summary
    healthy = investigate(saved(transformer(), tmp_path), TOKENS, NoGpu(), precision="fp16")
    assert healthy.verdict == "incomplete" and "The emulated FP16 engine is right" in healthy.summary


def test_real_outputs_take_the_place_of_a_forecast(tmp_path):
    path = saved(GROWING, tmp_path)
    outputs = compute(GROWING, [], {"x": TOKENS}, True)
    result = investigate(path, TOKENS, NoGpu(), trtexec="--fp16", observed=outputs)
    assert result.exit_status == 0 and result.link("forecast") is None
    with pytest.raises(trtlab.InputError, match="trtlab run"):
        trtlab.forecast(path, TOKENS, observed=outputs)


def test_a_graph_that_the_cpu_cannot_compute_has_no_forecast(tmp_path):
    path = saved(graph("(float[8] x) => (float[8] y) { t = Tanh(x)  y = custom.Thing(t) }"), tmp_path)
    result = trtlab.forecast(path, normal(8), precision="fp16")
    assert result.verdict == "incomplete" and result.summary.startswith("No forecast")


def test_a_batch_of_forecasts_can_fail_on_regressions_alone(main, tmp_path):
    np.save(tmp_path / "x.npy", TOKENS)
    saved(GROWING, tmp_path, "known.onnx")
    saved(transformer(), tmp_path, "own.onnx")
    (tmp_path / "cases.yaml").write_text(
        "defaults: {forecast: true, precision: fp16, inputs: x.npy}\n"
        "cases: [{name: known, model: known.onnx}, {name: own, model: own.onnx}]"
    )

    def batch(*flags):
        status = main("batch", "cases.yaml", "--out", "out", "--no-report", *flags).returncode
        cases = ElementTree.parse(tmp_path / "out/junit.xml").iter("testcase")
        return status, [[part.tag for part in case] for case in cases]

    assert batch() == (1, [["failure"], []])
    (tmp_path / "before").mkdir()
    (tmp_path / "before/batch.json").write_text((tmp_path / "out/batch.json").read_text())
    gate = ("--baseline", "before", "--only-regressions")
    assert batch(*gate) == (0, [["skipped"], []])
    saved(GROWING, tmp_path, "own.onnx")
    assert batch(*gate) == (1, [["skipped"], ["failure"]])
    assert "--baseline" in main("batch", "cases.yaml", "--out", "out", "--only-regressions").stderr


def test_fp8_is_forecast_for_a_float_model_and_its_pairs_are_ranked(tmp_path):
    result = trtlab.forecast(saved(transformer(), tmp_path), TOKENS, precision="fp8")
    assert found(result) == ("rounding", None, "fp8") and result.labels["forecast"] == "emulated FP8 engine"
    assert 0.005 < result.quantization.own < 0.1 and result.quantization.layers[0].op.startswith(
        ("MatMul", "Relu", "Div")
    )


@pytest.mark.parametrize(("dtype", "largest"), [("float8_e4m3fn", 448), ("int4", 7)])
def test_the_costliest_pair_comes_first_in_any_format(tmp_path, dtype, largest):
    weights = normal(16, 16, seed=1, scale=0.25)
    fitting = np.abs(weights).max() / largest
    zero = np.zeros((), dtype_named(dtype))
    model = graph(
        f"""(float[8,16] x, float[16,16] w, float fitting, float clipping, {ir.tensor(zero).dtype.name.lower()} zero)
            => (float[8,16] y) {{
            q1 = QuantizeLinear(w, fitting, zero)  d1 = DequantizeLinear(q1, fitting, zero)  h = MatMul(x, d1)
            q2 = QuantizeLinear(w, clipping, zero)  d2 = DequantizeLinear(q2, clipping, zero)  y = MatMul(h, d2) }}""",
        21,
        w=weights,
        fitting=np.float32(fitting),
        clipping=np.float32(fitting / 10),
        zero=zero,
    )
    result = trtlab.forecast(saved(model, tmp_path), TOKENS)
    assert result.verdict == "mismatch"
    assert list(result.quantization.pairs) == ["DequantizeLinear_4", "DequantizeLinear_1"]
