"""Where the evidence is thin, trtlab must neither pass an output nor blame with certainty."""

import numpy as np
import pytest
from graphs import graph, normal, saved, segmenter
from planted import NoGpu, Plant, PlantedRunner, compute, found, investigate
from torch_graphs import in_pytorch

from trtlab.cpu.interpreter import Interpreter
from trtlab.targets.ort import Session

X = normal(1, 3, 16, 16)


def cancelling():
    """In FP16, adding 3,000 and taking it away again leaves next to nothing of the signal."""
    return graph(
        """(float[8,16] x, float[16,16] w, float big) => (float[8,16] y)
        { s = MatMul(x, w)  a = Add(s, big)  y = Sub(a, big) }""",
        w=normal(16, 16, scale=0.1), big=np.float32(3000.3),
    )  # fmt: skip


def test_a_band_too_wide_to_tell_passes_no_recorded_output(tmp_path):
    path, x = saved(cancelling(), tmp_path), normal(8, 16, seed=1)
    result = investigate(path, x, NoGpu(), observed=normal(8, 16, seed=2, scale=0.3), precision="fp16")
    assert result.verdict == "mismatch" and "changes the answer" in result.summary
    # These outputs do no harm, but a fault could hide beside them.
    nearly_right = Interpreter(cancelling()).run({"x": x})["y"] * np.float32(1.1)
    result = investigate(path, x, NoGpu(), observed=nearly_right, precision="fp16")
    assert result.verdict == "incomplete" and "too wide" in result.summary


@pytest.mark.parametrize(("plants", "proof"), [([], "cured"), ([Plant("MatMul", size=0.1)], "reproduced")])
def test_plain_fp32_proves_lost_digits_only_if_it_is_right(tmp_path, plants, proof):
    path, x = saved(cancelling(), tmp_path), normal(8, 16, seed=1)
    result = investigate(path, x, PlantedRunner(*plants), precision="fp16")
    assert (result.verdict, result.cause.id, result.cause.proof) == ("mismatch", "precision", proof)


@pytest.mark.parametrize("bias", [-40, 40])
@pytest.mark.parametrize("tail", ["y = Sigmoid(s)", "y = Softmax(s)", "p = Sigmoid(s)  y = Round(p)"])
def test_a_saturated_or_binary_output_proves_no_cause(tmp_path, tail, bias):
    def model(b):
        head = "(float[1,3,8,8] x, float[192,10] w, float[10] b) => (float[1,10] y)"
        return graph(f"{head} {{ f = Flatten(x)  s = Gemm(f, w, b)  {tail} }}", w=normal(192, 10, scale=0.1), b=b)

    x = np.random.default_rng(0).random((1, 3, 8, 8), np.float32)
    observed = compute(model(np.float32(bias) * np.arange(1, 11, dtype=np.float32)), [], {"x": x}, True)
    result = investigate(saved(model(np.zeros(10, np.float32)), tmp_path), x, NoGpu(), observed=observed)
    assert (result.verdict, result.cause.proof) == ("mismatch", "suspected")


def test_two_mistakes_that_give_the_same_output_leave_both_suspected(tmp_path):
    model = graph("(float[4,9] a, float[4,9] b) => (float[9,4] y) { d = Sub(a, b)  y = Transpose(d) }")
    a = normal(4, 9)
    feeds = {"a": a, "b": a[::-1].copy()}
    swapped = compute(model, [], {"a": feeds["b"], "b": a}, True)
    cause = investigate(saved(model, tmp_path), feeds, NoGpu(), observed=swapped).cause
    assert cause.proof == "suspected" and "equally well" in cause.summary


@pytest.mark.parametrize(("runner", "ran"), [(NoGpu, False), (PlantedRunner, True)])
def test_the_engine_is_called_right_only_if_one_ran(tmp_path, runner, ran):
    observed = compute(segmenter(), [], {"x": X[:, ::-1].copy()}, True)
    cause = investigate(saved(segmenter(), tmp_path), X, runner(), observed=observed).cause
    assert cause.id == "channel-order" and ("engine is right" in cause.summary) == ran


def test_bf16_is_suggested_only_for_errors_that_look_like_its_own(tmp_path):
    model = segmenter()
    path, right, narrow = saved(model, tmp_path), in_pytorch(model, {"x": X}), in_pytorch(model, {"x": X}, "bf16")
    scaled, widened = right["y"] * np.float32(1.01), narrow["y"] * np.float32(1 + 1e-6)
    results = [investigate(path, X, NoGpu(), observed=y) for y in (scaled, widened)]
    assert [result.verdict for result in results] == ["mismatch", "mismatch"]
    assert ["BF16" in " ".join(result.caveats) for result in results] == [False, True]


@pytest.mark.parametrize(("size", "after"), [(1e-5, "Relu"), (1e-4, None)])
def test_a_conv_that_only_rounds_more_than_expected_is_not_named_beside_the_culprit(tmp_path, size, after):
    runner = PlantedRunner(Plant("Conv", size=size), Plant("Softsign", after=after))
    result = investigate(saved(segmenter(), tmp_path), X, runner)
    assert [culprit.op for culprit in result.culprits] == [*filter(None, [after]), "Softsign"]


def test_a_conv_is_not_blamed_with_a_wrong_one_of_its_kind(tmp_path):
    model = segmenter()
    first, last = (node.name for node in model.graph if node.op_type == "Conv")
    result = investigate(saved(model, tmp_path), X, PlantedRunner(Plant(first), Plant(last, size=2e-5)))
    assert [culprit.node for culprit in result.culprits] == [first]


@pytest.mark.parametrize(
    "node",
    [
        """Loop(trips, flag, a) <body = step (int64 i, bool go, float[4,4] v) => (bool on, float[4,4] n)
            { on = Identity(go)  n = Add(v, a) }>""",
        """If(flag) <then_branch = yes () => (float[4,4] t) { t = Mul(a, a) },
            else_branch = no () => (float[4,4] e) { e = Neg(a) }>""",
    ],
    ids=["Loop", "If"],
)
def test_a_wrong_node_with_a_body_is_named(tmp_path, node):
    head = "(float[4,4] x, bool flag, int64 trips) => (float[4,4] y)"
    model, op = graph(f"{head} {{ a = Tanh(x)  c = {node}  y = Neg(c) }}", trips=np.int64(3)), node.split("(")[0]
    feeds = {"x": normal(4, 4), "flag": np.array(True)}
    result = investigate(
        saved(model, tmp_path), feeds, PlantedRunner(Plant("Add"), Plant("Mul")), tmp_path / "out", fix=True
    )
    assert (*found(result), [culprit.op for culprit in result.culprits]) == ("mismatch", "tensorrt", "operator", [op])


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        (lambda net: net(X), ("match", None)),
        (lambda net: net(X[:, ::-1].copy()), ("mismatch", "caller")),
        (lambda net: net(X) + 1, ("mismatch", "onnxruntime")),
    ],
    ids=["right", "another fault", "the same fault"],
)
def test_a_fault_of_onnx_runtime_is_a_note_unless_the_user_ships_it(tmp_path, monkeypatch, record, expected):
    model, run = segmenter(), Session.run
    monkeypatch.setattr(Session, "run", lambda session, feeds: {n: y + 1 for n, y in run(session, feeds).items()})
    observed = record(lambda x: in_pytorch(model, {"x": x})["y"])
    result = investigate(saved(model, tmp_path), X, NoGpu(), observed=observed)
    assert found(result)[:2] == expected and result.link("ort").state == "outside"
    assert any("ONNX Runtime" in note for note in result.caveats) == (expected[1] != "onnxruntime")
