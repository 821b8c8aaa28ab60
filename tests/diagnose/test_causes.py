"""Causes that are easily named too soon, or named wrongly."""

import ml_dtypes
import numpy as np
import pytest
from graphs import graph, normal, saved, segmenter
from planted import NoGpu, PlantedRunner, investigate, plan_of

from trtlab import Case, Investigation
from trtlab.base.tensors import cast
from trtlab.cpu.interpreter import Interpreter
from trtlab.diagnose.caller.mistakes.mistake import ObservedRun
from trtlab.diagnose.caller.mistakes.replays import fed
from trtlab.diagnose.caller.mistakes.search import known_mistakes
from trtlab.diagnose.engine.weights import weights_missing
from trtlab.graph import walk
from trtlab.targets.runner import EngineFailure

X = normal(1, 3, 16, 16)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int64", "bool", "float16", ml_dtypes.bfloat16])
def test_every_mistake_can_be_replayed_on_every_type(dtype):
    for shape in [(), (0, 4), (5,), (8, 8, 3), (2, 3, 8, 8)]:
        x, y = (cast(np.abs(normal(*shape, seed=seed)) * 30, dtype) for seed in (0, 1))
        run = ObservedRun(Case(model="model.onnx"), {"x": x}, {"y": x}, {"y": y}, wrong={"y"})
        for mistake in known_mistakes(run):
            if mistake.undo:
                assert mistake.undo(run.observed)["y"].size == y.size
            else:
                assert all((got.shape, got.dtype) == (x.shape, x.dtype) for got in fed((mistake,), run.feeds).values())


def test_one_label_does_not_prove_that_a_dump_of_the_right_values_went_in_as_bytes(tmp_path):
    text = "(float[1,16] x, float[16,2] w) => (int64[1] y) { s = MatMul(x, w)  y = ArgMax<axis=1, keepdims=0>(s) }"
    model, x = graph(text, w=normal(16, 2)), normal(1, 16)
    np.savez(tmp_path / "dump.npz", x=x.astype(np.float64), y=1 - Interpreter(model).run({"x": x})["y"])
    assert investigate(saved(model, tmp_path), x, NoGpu(), observed=tmp_path / "dump.npz").cause.proof == "suspected"


def test_an_fp16_engine_that_keeps_its_bias_in_fp32_is_not_from_another_checkpoint():
    model = graph("(float[64,64] x, float[64,64] w, float[64] b) => (float[64,64] y) { y = Gemm(x, w, b) }",
                  w=normal(64, 64), b=normal(64, seed=1))  # fmt: skip
    weight, bias = (walk.constant(model.graph.initializers[name]) for name in "wb")
    fresh = weight.tobytes() + bias.tobytes()
    assert weights_missing(model, weight.astype(np.float16).tobytes() + bias.tobytes(), fresh) == (0, 0)
    assert weights_missing(model, (weight * 1.1).tobytes() + bias.tobytes(), fresh) == (1, 2)


class Failing(PlantedRunner):
    def __init__(self, step, kind):
        super().__init__()

        def fail(*arguments, **keywords):
            raise EngineFailure(kind, "planted")

        setattr(self, step, fail)


@pytest.mark.parametrize(
    ("step", "kind", "cause"),
    [("load", "crash", "serialization"), ("build", "build", "unknown"), ("load", "unavailable", None)],
)
def test_saved_against_fresh_counts_a_failure_as_wrong(tmp_path, step, kind, cause):
    case = Case.of({"model": saved(graph("(float[8] x) => (float[8] y) { y = Neg(x) }"), tmp_path)})
    study = Investigation(case, runner=Failing(step, kind)).compare_saved()
    assert (study.cause and study.cause.id) == cause


def test_saved_against_fresh_calls_no_file_stale_without_a_fresh_engine(tmp_path):
    (tmp_path / "model.engine").write_bytes(plan_of(segmenter(seed=9)))
    case = Case.of({"model": saved(segmenter(), tmp_path), "inputs": X, "engine": tmp_path / "model.engine"})
    assert Investigation(case, runner=Failing("build", "unavailable")).compare_saved().cause.proof == "suspected"


def change_of(tmp_path, source, deployed):
    deployed = saved(deployed, tmp_path, "deployed.onnx")
    return investigate(saved(source, tmp_path), X, NoGpu(), deployed=deployed).cause.summary


def test_an_edited_constant_of_an_fp16_graph_is_not_blamed_on_the_converter(tmp_path):
    def model(kind, epsilon):
        text = f"({kind}[1,3,16,16] x, {kind} e) => ({kind}[1,3,16,16] y) {{ a = Abs(x)  b = Add(a, e)  y = Log(b) }}"
        return graph(text, e=epsilon)

    summary = change_of(tmp_path, model("float", np.float32(1e-5)), model("float16", np.float16(0.125)))
    assert summary.startswith("Add's constant is 0.125 in the deployed graph, and 1e-05 in its source.")


def test_a_lost_bias_is_named(tmp_path):
    def model(operands):
        text = f"(float[1,3,16,16] x, float[3,3,1,1] w, float[3] b) => (float[1,3,16,16] y) {{ y = Conv({operands}) }}"
        return graph(text, w=normal(3, 3, 1, 1), b=normal(3))

    summary = change_of(tmp_path, model("x, w, b"), model("x, w"))
    assert summary.startswith("Conv has a constant bias only in the source")


def test_a_model_traced_in_train_mode_is_not_fixed_by_the_same_export(tmp_path):
    import torch

    class Refusing(NoGpu):
        def build(self, model, options):
            if any(walk.attribute(node, "training_mode") for node in model.graph):
                raise EngineFailure("unsupported", "planted")
            return PlantedRunner().build(model, options)

    torch.jit.trace(torch.nn.BatchNorm2d(3), torch.from_numpy(X)).save(tmp_path / "model.pt")
    result = investigate(tmp_path / "model.pt", X, Refusing(), fix=True)
    assert result.cause.id == "train-mode" and not result.fix.verified


def test_train_mode_is_not_blamed_for_what_eval_mode_gives_too():
    import torch

    class Shifted(torch.nn.Module):
        def forward(self, x):
            return x + (1 if torch.jit.is_tracing() else 2)

    result = investigate(Shifted(), X, NoGpu(), exporter="legacy")
    assert result.stage == "export" and result.cause.id != "train-mode" and not result.further


def sine(tmp_path):
    return saved(graph("(float[1,64] x) => (float[1,64] y) { y = Sin(x) }"), tmp_path)


def test_a_dump_that_holds_the_inputs_own_nan_and_infinity_is_right(tmp_path):
    x = normal(1, 64)
    x[0, :2] = np.nan, -np.inf
    np.savez(tmp_path / "dump.npz", x=x, y=normal(1, 64, seed=5))
    result = investigate(sine(tmp_path), x, NoGpu(), observed=tmp_path / "dump.npz")
    assert "The input buffer that you dumped holds the right values." in result.experiments


@pytest.mark.parametrize(("order", "proof"), [((2, 1, 0), "suspected"), ((2, 0, 1), "reproduced")])
def test_outputs_in_reverse_order_are_no_stale_buffer(tmp_path, order, proof):
    samples = [normal(1, 64, seed=seed) for seed in range(3)]
    cause = investigate(sine(tmp_path), samples, NoGpu(), observed=[{"y": np.sin(samples[i])} for i in order]).cause
    assert cause.proof == proof and ("same order" in cause.summary) == (proof == "suspected")


def test_an_axis_that_is_no_batch_has_no_batch_rows(tmp_path):
    model, x = graph("(float[64,4] x) => (float[4,64] y) { y = Transpose(x) }"), normal(64, 4)
    half = x.T * np.float32([[1], [1], [0], [0]])
    assert "only the first 50%" in investigate(saved(model, tmp_path), x, NoGpu(), observed={"y": half}).cause.summary
