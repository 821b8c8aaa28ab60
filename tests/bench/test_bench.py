import numpy as np
import onnx
import onnx_ir as ir
import pytest
from graphs import graph, normal, saved, segmenter
from planted import NoGpu, Plant, PlantedRunner

import trtlab
from trtlab import Bench, Case, InputError, Investigation
from trtlab.report.html import NOT_IN_PAGE

X, W = normal(1, 3, 8, 8), normal(3, 3, 1, 1, seed=1)
SIGNATURE = "(float[1,3,8,8] x, float[3,3,1,1] w) => (float[1,3,8,8] y)"
MODEL = f"{SIGNATURE} {{ c = Conv(x, w)  s = Softsign(c)  t = Tanh(s)  y = Add(t, x) }}"
FIXED = f"{SIGNATURE} {{ c = Conv(x, w) a = Abs(c) b = Add(a, one) s = Div(c, b) t = Tanh(s) y = Add(t, x) }}"


def by_hand(x):
    c = np.einsum("oi,nihw->nohw", W[..., 0, 0], x)
    return {"c": c, "s": c / (1 + abs(c)), "y": np.tanh(c / (1 + abs(c))) + x}


def bench_of(folder, runner=None, **settings):
    case = Case.of({"model": saved(graph(MODEL, w=W), folder), "inputs": X, **settings})
    return Bench(Investigation(case, runner=runner or PlantedRunner(Plant("Softsign"))))


def fixed():
    return ir.to_proto(graph(FIXED.replace("w) =>", "w, float one) =>"), w=W, one=np.ones((), np.float32)))


def test_any_tensor_on_any_backend(tmp_path):
    bench = bench_of(tmp_path)
    assert bench.backends == ["reference", "ort", "tensorrt"]
    for on in ("reference", "ort"):
        np.testing.assert_allclose(bench.tensor("s", on), by_hand(X)["s"], atol=1e-6)
    assert [bench.tensor(name, "tensorrt").inside for name in "csty"] == [True, False, False, False]
    wrong = bench.tensor("Softsign", "tensorrt")
    np.testing.assert_allclose(wrong, by_hand(X)["s"] * 1.5 + 0.5, atol=0.01)
    assert "undo a fusion" in wrong._repr_html_() and "<img" in wrong._repr_html_()
    assert type(wrong - 1) is np.ndarray and wrong[0]._repr_html_() is None and isinstance(wrong.max(), np.float32)


def test_my_input_and_my_array(tmp_path):
    bench, mine = bench_of(tmp_path), normal(1, 3, 8, 8, seed=5)
    np.testing.assert_allclose(bench.run(mine, on="ort")["y"], by_hand(mine)["y"], atol=1e-5)
    assert bench.run(mine).state == "outside" and "planted faults" in bench.run(mine)._repr_html_()
    assert bench.judge(by_hand(mine)["y"], inputs=mine).inside and not bench.judge(by_hand(mine)["y"]).inside
    assert bench.judge({"c": by_hand(X)["c"], "s": by_hand(X)["s"]}).inside
    assert not bench.judge(by_hand(X)["y"][0]).inside and "shape" in bench.judge(by_hand(X)["y"][0])._repr_html_()
    bench.inputs()["x"][:] = bench.run(on="reference")["y"][:] = 0
    assert bench.judge(by_hand(X)["y"]).inside


def test_a_piece_inherits_no_error(tmp_path):
    bench = bench_of(tmp_path)
    assert [bench.piece(node.name).run().inside for node in bench.graph()] == [True, False, True, True]
    assert [node.op for node in bench.piece("Conv", to="Tanh").graph()] == ["Conv", "Softsign", "Tanh"]
    np.testing.assert_allclose(bench.piece("Tanh").inputs()["s"], by_hand(X)["s"], atol=1e-6)
    onnx.checker.check_model(bench.piece("Tanh").onnx(), full_check=True)


def test_a_rebuild_has_its_own_engine_and_band(tmp_path):
    bench = bench_of(tmp_path, PlantedRunner())
    half, exact = bench.rebuild(precision="fp16"), bench.rebuild(tf32=False)
    assert [item.run().state for item in (bench, half, exact)] == ["rounding", "rounding", "match"]
    assert not exact.judge(half.run()).inside and half.tensor("t", "tensorrt").inside
    assert bench.rebuild(inputs=-X).inputs()["x"][0, 0, 0, 0] == -X[0, 0, 0, 0]


def test_a_rebuild_at_a_default_wins_over_the_trtexec_command(tmp_path):
    case = Case.of({"model": saved(segmenter(), tmp_path), "trtexec": "--noTF32"})
    bench = Bench(Investigation(case, runner=PlantedRunner()))
    assert bench.rebuild(seed=1).run().state == "match"
    assert bench.rebuild(seed=1, tf32=True).run().state == "rounding"


def test_only_a_graph_that_fixes_the_fault_is_verified(tmp_path):
    bench, other = bench_of(tmp_path), graph(MODEL.replace("Softsign", "Relu"), w=W)
    assert bench.try_cure(fixed()).verified
    assert bench.try_cure(bench.onnx()).rejected == "the engine is still wrong"
    assert "does not equal the original" in bench.try_cure(saved(other, tmp_path, "other.onnx"))._repr_html_()
    recorded = dict(bench.run())
    for runner in (NoGpu(), PlantedRunner()):  # no engine, and one that never had the fault
        attempt = bench_of(tmp_path, runner, observed=recorded).try_cure(fixed())
        assert not attempt.verified and not attempt.rejected


def test_recorded_outputs_can_be_held_against_a_guess(tmp_path):
    guess = graph(MODEL.replace("Softsign", "Relu"), w=W)
    bench = bench_of(tmp_path, NoGpu(), observed=np.tanh(by_hand(X)["c"].clip(0)) + X)
    assert (bench.backends, bench.live) == (["reference", "ort", "observed"], "ort")
    assert not bench.run().inside and bench.edited(guess).run().inside


@pytest.mark.parametrize(
    ("experiment", "words"),
    [
        (lambda bench: bench.tensor("Softsing"), "Did you mean Softsign"),
        (lambda bench: bench.tensor("s", on="observed"), "Only the model's outputs"),
        (lambda bench: bench.run(on="tensorrt"), "There is no GPU"),
        (lambda bench: bench.run(on="trt"), "Choose from reference, ort, observed"),
        (lambda bench: bench.run(-X, on="observed"), "recorded for the case's samples"),
        (lambda bench: bench.run(X[0]), "add the batch axis"),
        (lambda bench: bench.run("gone.npy"), "does not exist"),
        (lambda bench: bench.run(3), "no sample 3"),
        (lambda bench: bench.judge("y.npy"), "cannot be judged"),
        (lambda bench: bench.piece("Tanh", to="Conv"), "earlier of them first"),
        (lambda bench: bench.rebuild(precison="fp16"), "Did you mean precision"),
        (lambda bench: bench.piece("Tanh").rebuild(seed=1), "Only the builder's settings"),
        (lambda bench: bench.try_cure(bench.piece("Tanh").onnx()), "Keep the model's"),
    ],
)
def test_a_mistake_is_named(tmp_path, experiment, words):
    with pytest.raises(InputError, match=words):
        experiment(bench_of(tmp_path, NoGpu(), observed=X))


def test_a_private_bench_stays_off_the_page(tmp_path):
    bench = bench_of(tmp_path, private=True)
    assert all(NOT_IN_PAGE in item._repr_html_() for item in (bench.graph(), bench.run(), bench.tensor("s")))


def test_modules_by_name_and_a_real_builders_layers():
    import torch

    module = torch.nn.Sequential(torch.nn.Sequential(torch.nn.Conv2d(3, 4, 1), torch.nn.Tanh()), torch.nn.Softplus())
    bench = trtlab.Bench.of(module.eval(), X, exporter="legacy")
    inner = module[0](torch.tensor(X)).detach()
    for on in ("torch", "reference"):
        np.testing.assert_allclose(bench.tensor("0", on), inner, atol=1e-6)
    assert bench.judge(inner, "0").inside and [node.op for node in bench.graph("0")] == ["Conv", "Tanh"]
    assert bench.graph("0")[0].name in {name for layer in bench.layers() for name in layer.nodes}
