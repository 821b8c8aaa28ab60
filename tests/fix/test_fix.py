import numpy as np
import pytest
from graphs import graph, normal, overflowing, saved, segmenter
from planted import Plant, PlantedRunner, WeaklyTyped, compute, investigate

from trtlab.formats.onnx_model import read_model
from trtlab.targets.ort import Session

X = normal(1, 3, 16, 16)


def test_a_rewrite_is_verified_and_the_fixed_model_is_right(tmp_path):
    path, runner = saved(segmenter(), tmp_path), PlantedRunner(Plant("Softsign"))
    original = (tmp_path / "model.onnx").read_bytes()
    fix = investigate(path, X, runner, tmp_path / "out", fix=True).fix
    assert fix.verified and "function body" in fix.summary and fix.latency_before_ms > 0 < fix.latency_after_ms
    assert investigate(tmp_path / "out/fixed.onnx", normal(1, 3, 16, 16, seed=4), runner).verdict == "rounding"
    assert (tmp_path / "model.onnx").read_bytes() == original


def test_two_faults_get_a_rewrite_each(tmp_path):
    result = investigate(saved(segmenter(), tmp_path), X, PlantedRunner(Plant("Softsign"), Plant("Relu")), fix=True)
    assert [culprit.op for culprit in result.culprits] == ["Relu", "Softsign"] and result.fix.verified


def test_a_bad_fusion_is_broken_up(tmp_path):
    model = graph("(float[8] x) => (float[8] y) { t = Tanh(x)  y = Exp(t) }")
    fix = investigate(saved(model, tmp_path), normal(8), PlantedRunner(Plant("Exp", after="Tanh")), fix=True).fix
    assert fix.verified and "barrier after Tanh" in fix.summary


class SeesThrough(PlantedRunner):
    """Exp is wrong after Tanh unless one of `opaque` stands between them, or the result of Tanh is an output."""

    def __init__(self, *opaque):
        super().__init__()
        self.opaque = opaque

    def build(self, model, options):
        ops = [node.op_type for node in model.graph]
        between = ops[ops.index("Tanh") : ops.index("Exp")] if {"Tanh", "Exp"} <= set(ops) else None
        shown = any(value.producer().op_type == "Tanh" for value in model.graph.outputs)
        self.plants = [Plant("Exp")] if between and not shown and not set(between) & set(self.opaque) else []
        return super().build(model, options)


@pytest.mark.parametrize(
    ("opaque", "words"),
    [("MaxPool", "a MaxPool"), ("ScatterElements", "a scatter"), ("TopK", "TopK"), ("", "output")],
)
def test_stronger_barriers_follow_and_an_output_is_the_last_resort(tmp_path, opaque, words):
    model = graph("(float[2,8] x) => (float[2,8] y) { n = Neg(x)  t = Tanh(n)  e = Exp(t)  y = Abs(e) }")
    fix = investigate(saved(model, tmp_path), normal(2, 8), SeesThrough(opaque), tmp_path / "out", fix=True).fix
    assert fix.verified and words in fix.summary and "Tanh" in fix.summary
    assert len(read_model(tmp_path / "out/fixed.onnx").graph.outputs) == (1 if opaque else 2)


def test_what_was_tried_is_listed_where_nothing_works(tmp_path):
    result = investigate(
        saved(segmenter(middle="Erf(r)"), tmp_path), X, PlantedRunner(Plant("Erf")), tmp_path / "out", fix=True
    )
    assert not result.fix.verified and any("optimisation level" in line for line in result.fix.tried)
    assert not (tmp_path / "out/fixed.onnx").exists()


def test_only_the_overflowing_nodes_go_to_fp32(tmp_path):
    result = investigate(saved(overflowing(), tmp_path), X.astype(np.float16), out=tmp_path / "out", fix=True)
    assert result.fix.verified and result.fix.fp32_nodes == ["Mul_2", "ReduceMean_3", "Sqrt_4"]
    assert read_model(tmp_path / "out/fixed.onnx").graph.outputs[0].dtype.name == "FLOAT16"


def test_a_target_is_met_with_some_nodes_left_narrow(tmp_path):
    model = graph(
        "(float[64] x, float big) => (float[64] y) { a = Add(x, big)  b = Sub(a, big)  t = Tanh(b)  y = Sigmoid(t) }",
        big=np.float32(100.3),
    )
    result = investigate(saved(model, tmp_path), normal(64), precision="bf16", target="max-error=0.01", fix=True)
    assert result.cause.id == "precision" and result.fix.verified and result.fix.fp32_nodes == ["Add_0", "Sub_1"]


def test_the_costliest_qdq_pair_is_found_and_removed(tmp_path):
    """The second pair holds values near 50, so no scale is fine enough for it."""
    model = graph(
        """(float[256] x, float fine, float coarse, int8 zero, float offset) => (float[256] y) {
            q1 = QuantizeLinear(x, fine, zero)  d1 = DequantizeLinear(q1, fine, zero)  t = Add(d1, offset)
            q2 = QuantizeLinear(t, coarse, zero)  d2 = DequantizeLinear(q2, coarse, zero)  y = Sub(d2, offset) }""",
        fine=np.float32(0.03), coarse=np.float32(0.45), zero=np.int8(0), offset=np.float32(50),
    )  # fmt: skip
    result = investigate(saved(model, tmp_path), normal(256), target="max-error=0.05", fix=True)
    assert result.quantization.own > 0.1 > 1e-3 > result.quantization.engine
    assert (
        result.fix.verified and result.fix.fp32_nodes == ["DequantizeLinear_4"] == list(result.quantization.pairs)[:1]
    )


def test_a_static_engine_fixes_a_dynamic_fault_that_no_rewrite_does(tmp_path):
    path = saved(segmenter(("N", 3, "H", "W"), middle="Erf(r)"), tmp_path)
    fix = investigate(path, X, PlantedRunner(Plant("Erf", "dynamic")), fix=True, max_shapes="x:2x3x20x20").fix
    assert fix.verified and "one shape" in fix.summary


LOOKALIKE = """(float[4,4] x, float two, float eps, float[4] w, float[4] b) => (float[4,4] y) {
    m = ReduceMean<axes=[-1], keepdims=0>(x)  d = Sub(x, m)  p = Pow(d, two)  v = ReduceMean<axes=[-1], keepdims=0>(p)
    e = Add(v, eps)  s = Sqrt(e)  n = Div(d, s)  a = Mul(n, w)  y = Add(a, b) }"""


def test_onnx_runtimes_faulty_pass_is_named_and_switched_off(tmp_path):
    model = graph(LOOKALIKE, 17, two=np.float32(2), eps=np.float32(1e-5), w=normal(4), b=normal(4))
    result = investigate(saved(model, tmp_path), normal(4, 4), out=tmp_path / "out", fix=True)
    optimised, plain = (
        Session(model, level).run({"x": normal(4, 4)}) for level in ("ORT_ENABLE_ALL", "ORT_DISABLE_ALL")
    )
    if np.allclose(optimised["y"], plain["y"], atol=1e-4):
        pytest.skip("this ONNX Runtime no longer fuses the look-alike")
    assert (result.stage, result.cause.id) == ("onnxruntime", "ort-optimizer") and "LayerNorm" in result.cause.summary
    assert result.fix.verified and (result.reproducer.addressee, result.reproducer.confirmed) == ("ONNX Runtime", True)


@pytest.mark.parametrize(("size", "target"), [(3e-4, None), (0.5, "max-error=100")], ids=["in the band", "on target"])
def test_a_check_that_the_faulty_engine_passes_too_verifies_nothing(tmp_path, size, target):
    def fix(middle):
        path, runner = saved(segmenter(middle=f"{middle}(r)"), tmp_path), PlantedRunner(Plant(middle, size=size))
        return investigate(path, X, runner, fix=True, precision="fp16", target=target).fix

    assert not fix("Erf").verified
    found = fix("Softsign")
    assert found.verified and "function body" in found.summary


def test_a_tensorrt_without_the_fault_verifies_no_fix_for_recorded_outputs(tmp_path):
    pool = "AveragePool<kernel_shape=[3,3], strides=[2,2], ceil_mode=1>"
    model = graph(f"(float[1,3,16,16] x) => (float[1,3,8,8] y) {{ y = {pool}(x) }}")
    recorded = compute(model, [Plant("AveragePool", "overhang")], {"x": X}, False)
    fix = investigate(saved(model, tmp_path), X, observed=recorded, fix=True).fix
    assert "ceil_mode" in fix.summary and not fix.verified and "does not have the fault" in fix.checks[-1]


def test_a_build_that_is_right_by_luck_verifies_nothing(tmp_path):
    class Fickle(WeaklyTyped):
        """The first build gets a wrong kernel, and so does every second one that times its kernels anew."""

        def build(self, model, options):
            timed = sum(not earlier.reuses_timings for _, earlier in self.asked)
            self.plants = [Plant("Erf")] if not self.asked or (not options.reuses_timings and timed % 2) else []
            return super().build(model, options)

    model = graph("(float[8] x) => (float[8] y) { y = Erf(x) }", 17)
    result = investigate(saved(model, tmp_path), normal(8), Fickle(), fix=True)
    assert result.cause.id == "nondeterminism" and not result.fix.verified
    assert any("only some builds" in line for line in result.fix.tried)


def test_copies_of_a_small_input_do_not_count_as_new_inputs(tmp_path):
    model = graph("(float[8] x) => (float[8] y) { y = Softsign(x) }")
    fix = investigate(saved(model, tmp_path), normal(8), PlantedRunner(Plant("Softsign")), fix=True).fix
    assert fix.checks[-1] == "The rebuilt engine is inside the band on the given input."


@pytest.mark.parametrize("precision", [None, "fp16"])
def test_no_fix_is_sought_for_a_graph_that_the_cpu_cannot_compute(tmp_path, precision):
    path = saved(graph("(float[8] x) => (float[8] y) { t = Tanh(x)  y = custom.Thing(t) }"), tmp_path)
    fix = investigate(path, normal(8), PlantedRunner(Plant("Thing", "unsupported")), fix=True, precision=precision).fix
    assert not fix.verified and "Give the PyTorch model" in fix.summary
