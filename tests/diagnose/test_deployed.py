import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
import pytest
from graphs import branching, graph, normal, overflowing, saved, segmenter
from onnxruntime import quantization
from onnxruntime.transformers import float16
from planted import NoGpu, Plant, PlantedRunner, found, investigate

from trtlab.cpu.interpreter import Interpreter
from trtlab.errors import InputError
from trtlab.graph import walk

X = normal(1, 3, 16, 16)
REWRITE = ("mismatch", "conversion", "graph-rewrite")


def disguised(path):
    """After ONNX Runtime's optimiser, and with every name changed."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = path + ".optimized.onnx"
    onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    model = ir.load(options.optimized_model_filepath)
    for index, value in enumerate(walk.values_by_name(model.graph).values()):
        value.name = f"v{index}"
    for node in model.graph:
        node.name = f"n_{node.name}"
    ir.save(model, path)
    return path


def halved(path, **options):
    onnx.save(float16.convert_float_to_float16(onnx.load(path), **options), path + ".fp16.onnx")
    return path + ".fp16.onnx"


def quantized(path, sample, per_channel=True):
    class Reader(quantization.CalibrationDataReader):
        samples = iter([{"x": sample}])

        def get_next(self):
            return next(self.samples, None)

    quantization.quantize_static(path, path + ".int8.onnx", Reader(), per_channel=per_channel)
    return path + ".int8.onnx"


def held(source, deployed, folder, inputs=X, runner=None, **settings):
    deployed = deployed if isinstance(deployed, str) else saved(deployed, folder, "deployed.onnx")
    return investigate(saved(source, folder), inputs, runner or NoGpu(), deployed=deployed, **settings)


def small(body, extra="", outputs="float[1,3,N,N] y", **weights):
    return graph(f"(float[1,3,16,16] x{extra}) => ({outputs}) {{ {body} }}", **weights)


@pytest.mark.parametrize("seed", range(4))
def test_a_planted_change_is_located_and_the_same_conversion_without_it_passes(seed, tmp_path):
    source, changed, x = branching(seed, 14), branching(seed, 14), normal(1, 4, 8, 8)

    def converted(model):
        path = disguised(saved(model, tmp_path, "deployed.onnx"))
        return halved(path, keep_io_types=seed % 4 == 1) if seed % 2 else path

    assert held(source, converted(source), tmp_path, x).link("source").state in ("match", "rounding")
    nodes = [node for node in changed.graph if node.op_type in ("Conv", "Add", "Tanh")]
    node = nodes[np.random.default_rng(seed).integers(len(nodes))]
    if node.op_type == "Conv":
        node.inputs[1].const_value = ir.tensor(normal(4, 4, 3, 3, seed=99, scale=0.18), name=node.inputs[1].name)
    else:
        node.op_type = {"Add": "Mul", "Tanh": "Softsign"}[node.op_type]
    result = held(source, converted(changed), tmp_path, x)
    assert found(result) == REWRITE and result.cause.proof == "cured"
    assert result.culprits[0].node == f"n_{node.name}"


@pytest.mark.parametrize(
    ("source", "deployed", "ops", "says"),
    [
        (
            "pads = Constant<value_ints=[0,0,1,1,0,0,1,1]>()  p = Pad(t, pads)  u = MaxPool<kernel_shape=[3,3]>(p)",
            "u = MaxPool<kernel_shape=[3,3], pads=[1,1,1,1]>(t)",
            ["MaxPool", "Pad"],
            "replaced the source's Pad and MaxPool by MaxPool",
        ),
        (
            "u = LeakyRelu(t)",
            "u = LeakyRelu<alpha=0.2>(t)",
            ["LeakyRelu"],
            "alpha=0.2 in the deployed graph, and alpha=0.01",
        ),
        ("r = Relu(t)  u = Cos(r)", "u = Cos(t)", ["Relu", "Cos"], "dropped the source's Relu"),
        ("u = Cos(t)", "r = Relu(t)  u = Cos(r)", ["Relu"], "a further Relu"),
        ("u = Sub(t, x)", "u = Sub(x, t)", ["Sub"], "wired to other operands"),
        (
            "c = Constant<value_float=-0.5>()  u = Clip(t, c)",
            "c = Constant<value_float=-6.0>()  u = Clip(t, c)",
            ["Clip"],
            "Clip's min is -6 in the deployed graph, and -0.5",
        ),
        (
            """m = ReduceMean<keepdims=0>(x)  z = Constant<value_float=9.0>()  c = Greater(m, z)
            u = If(c) <then_branch = a () => (float[1,3,16,16] p) { p = Neg(t) },
                       else_branch = b () => (float[1,3,16,16] q) { q = Cos(t) }>""",
            "u = Neg(t)",
            ["Neg", "If"],
            "always takes the way",
        ),
    ],
)
def test_the_change_is_named(source, deployed, ops, says, tmp_path):
    models = [small(f"t = Tanh(x)  {middle}  s = Sigmoid(u)  y = Exp(s)") for middle in (source, deployed)]
    result = held(*models, tmp_path)
    assert found(result) == REWRITE and says in result.cause.summary
    assert [culprit.op for culprit in result.culprits] == ops


def test_another_checkpoint_diverges_at_its_first_layer(tmp_path):
    result = held(segmenter(), disguised(saved(segmenter(seed=5), tmp_path, "old.onnx")), tmp_path)
    assert found(result) == REWRITE and "other weights" in result.cause.summary and "several" in result.cause.summary
    assert [culprit.node for culprit in result.culprits] == ["n_Conv_0"]


def test_attributes_that_another_opset_spells_otherwise_are_no_change(tmp_path):
    head = "(float[1,3,16,16] x) => (float[1,1,16,16] y)"
    source = graph(head + "{ a = Constant<value_ints=[1]>()  t = Tanh(x)  y = ReduceMean(t, a) }", 18)
    result = held(source, graph(head + "{ y = ReduceMean<axes=[1]>(x) }", 13), tmp_path)
    assert "dropped the source's Tanh" in result.cause.summary


def test_a_private_case_shows_no_constant(tmp_path):
    models = [small(f"c = Constant<value_float={value}>()  y = Mul(x, c)") for value in (0.731, 0.9)]
    assert "0.731" in held(*models, tmp_path).cause.summary
    assert "0.731" not in held(*models, tmp_path, private=True).cause.summary


def test_a_lost_last_step_and_swapped_outputs_are_faults(tmp_path):
    result = held(small("t = Tanh(x)  y = Sigmoid(t)"), small("y = Tanh(x)"), tmp_path)
    assert found(result) == REWRITE and result.culprits[0].op == "Sigmoid"
    both = "float[1,3,16,16] a, float[1,3,16,16] b"
    source = small("a = Tanh(x)  b = Cos(x)", outputs=both)
    assert found(held(source, small("b = Tanh(x)  a = Cos(x)", outputs=both), tmp_path)) == REWRITE


def test_an_epsilon_that_an_fp16_converter_raised(tmp_path):
    body = "s = Mul(x, x)  m = ReduceMean(s)  e = Add(m, eps)  r = Sqrt(e)  y = Div(x, r)"
    source = small(body, ", float eps", eps=np.float32(1e-12))
    deployed = halved(saved(source, tmp_path), min_positive_val=1e-4 / 2)
    result = held(source, deployed, tmp_path, X / 200)
    assert found(result) == REWRITE and "An FP16 converter turned 1e-12" in result.cause.summary
    assert [culprit.op for culprit in result.culprits] == ["Add"]


def test_an_overflow_enters_with_the_conversion_and_is_fixed_in_the_deployed_graph(tmp_path):
    source = overflowing("float")
    result = held(source, halved(saved(source, tmp_path)), tmp_path, runner=PlantedRunner(), fix=True)
    assert found(result) == ("mismatch", "conversion", "range")
    assert result.fix.verified and result.fix.fp32_nodes


@pytest.mark.parametrize(("gain", "says"), [(0.05, "clipped"), (255, "levels")])
def test_a_quantiser_with_unfit_scales(gain, says, tmp_path):
    source = segmenter()
    result = held(source, quantized(saved(source, tmp_path), X * gain), tmp_path)
    assert found(result) == ("mismatch", "conversion", "calibration") and says in result.cause.summary


def test_a_sound_quantiser_is_rounding_and_hides_no_other_change(tmp_path):
    source = segmenter()
    deployed = quantized(saved(source, tmp_path), X)
    observed = onnxruntime.InferenceSession(deployed, disabled_optimizers=["QDQSelectorActionTransformer"])
    result = held(source, deployed, tmp_path, observed=observed.run(None, {"x": X})[0])
    assert found(result) == ("rounding", None, "int8") and "is quantised" in result.summary
    result = held(source, quantized(saved(segmenter(middle="Sigmoid(r)"), tmp_path, "other.onnx"), X), tmp_path)
    assert found(result) == REWRITE and result.culprits[0].op == "Sigmoid"


def test_one_scale_for_channels_of_very_different_sizes(tmp_path):
    # The large weight sets the scale, and reads a channel that is all zeros.
    w = np.diag(np.float32([400, 1, 1])).reshape(3, 3, 1, 1)
    source, x = small("y = Conv(x, w)", ", float[3,3,1,1] w", w=w), X * np.float32([0, 1, 1]).reshape(3, 1, 1)
    result = held(source, quantized(saved(source, tmp_path), x, per_channel=False), tmp_path, x)
    assert found(result) == ("mismatch", "conversion", "quantization") and result.cause.proof != "suspected"


def test_a_clip_that_a_quantiser_took_into_its_range_is_no_change(tmp_path):
    body = "c = Conv(x, w)  r = Clip(c, low, high)  y = Conv(r, v)"
    weights = {"w": normal(3, 3, 1, 1, scale=30), "v": normal(3, 3, 1, 1), "low": np.float32(0), "high": np.float32(6)}
    source = small(body, ", float[3,3,1,1] w, float[3,3,1,1] v, float low, float high", **weights)
    deployed = quantized(saved(source, tmp_path), X)
    assert "Clip" not in [node.op_type for node in ir.load(deployed).graph]
    assert held(source, deployed, tmp_path).link("source").state == "rounding"
    other = small(
        body, ", float[3,3,1,1] w, float[3,3,1,1] v, float low, float high", **weights | {"v": weights["v"] * 2}
    )
    assert found(held(other, deployed, tmp_path)) == REWRITE


def test_the_engine_is_built_from_the_deployed_graph(tmp_path):
    deployed = disguised(saved(segmenter(), tmp_path, "deployed.onnx"))
    result = held(segmenter(), deployed, tmp_path, runner=PlantedRunner(Plant("Softsign")))
    assert found(result)[:2] == ("mismatch", "tensorrt") and result.culprits[0].node == "n_Softsign_2"


def test_outputs_that_repeat_the_conversions_fault_add_none_and_the_source_is_the_fix(tmp_path):
    deployed = segmenter(middle="Tanh(r)")
    observed = Interpreter(deployed).run({"x": X})
    result = held(segmenter(), deployed, tmp_path, runner=PlantedRunner(), observed=observed, fix=True)
    assert found(result) == REWRITE and not result.further and not result.link("observed").broken
    assert result.fix.verified and "from the source" in result.fix.summary


@pytest.mark.parametrize("names", [("a", "b"), ("p", "q")])
@pytest.mark.parametrize("dtype", [np.int64, np.int32])
def test_inputs_and_outputs_may_be_renamed_reordered_and_retyped(names, dtype, tmp_path):
    source = graph(
        "(float[4,8] a, int64[3] b) => (float[3,8] y, float[3,8] z) { g = Gather(a, b)  y = Tanh(g)  z = Cos(g) }"
    )
    deployed = graph(
        "(int32[3] q, float[4,8] p) => (float[3,8] u, float[3,8] g) { a = Gather(p, q)  u = Cos(a)  g = Tanh(a) }"
    )
    inputs = dict(zip(names, (normal(4, 8), np.array([0, 3, 1], dtype)), strict=True))
    assert held(source, deployed, tmp_path, inputs).link("source").state == "match"


@pytest.mark.parametrize(
    ("deployed", "says"),
    [
        ("(uint8[1,16,16,3] x) => (float[1,16,16,3] y) { y = Cast<to=1>(x) }", r"takes x \(1x16x16x3, uint8\)"),
        ("(float[1,3,16,16] x) => (int64[1,1,16,16] y) { y = ArgMax<axis=1>(x) }", "gives y .*without --deployed"),
        (
            "(float[1,3,H,W] x) => (float[1,3,8,8] y) { s = Constant<value_ints=[1,3,8,8]>()  y = Reshape(x, s) }",
            "froze a shape",
        ),
    ],
)
def test_a_graph_that_takes_or_gives_other_things_is_refused(deployed, says, tmp_path):
    with pytest.raises(InputError, match=says):
        held(small("y = Tanh(x)"), graph(deployed), tmp_path)


def test_a_source_that_cannot_be_run_is_no_pass(tmp_path):
    result = held(small("y = custom.Own(x)"), small("y = Tanh(x)"), tmp_path, runner=PlantedRunner())
    assert result.verdict == "incomplete" and "not held against its source" in result.summary
