"""A cause is named only for an output that tells it from its rivals."""

import numpy as np
import pytest
from graphs import graph, normal, saved, segmenter
from int8_models import RECORDED, images, network
from planted import NoGpu, Plant, PlantedEngine, PlantedRunner, compute, found, investigate

X = normal(1, 3, 16, 16)


def is_proved(result):
    return result.cause.proof != "suspected"


@pytest.mark.parametrize("to", ["float", "int32", "int64"])
@pytest.mark.parametrize("filled", [np.s_[:], np.s_[..., 10:, 4:9]], ids=["whole", "blob"])
def test_an_empty_mask_that_is_filled_is_no_misread_type(tmp_path, to, filled):
    number = {"float": 1, "int32": 6, "int64": 7}[to]
    model = graph(
        f"(float[1,3,16,16] x) => ({to}[1,3,16,16] y) <float t = {{9}}>{{ m = Greater(x, t) y = Cast<to={number}>(m) }}"
    )
    mask = np.zeros(X.shape, to.replace("float", "float32"))
    mask[filled] = 1
    result = investigate(saved(model, tmp_path), X, NoGpu(), observed=mask)
    assert result.verdict == "mismatch" and result.cause.id != "output-dtype" and not is_proved(result)


def test_a_mask_of_floats_that_is_read_as_integers_is_still_proved(tmp_path):
    model = graph(
        "(float[1,3,16,16] x) => (float[1,3,16,16] y) <float t = {0}> { m = Greater(x, t) y = Cast<to=1>(m) }"
    )
    misread = (X > 0).astype(np.float32).view(np.int32).astype(np.float32)
    result = investigate(saved(model, tmp_path), X, NoGpu(), observed=misread)
    assert result.cause.id == "output-dtype" and is_proved(result)


def labeller(tmp_path, dtype):
    cast = "y = Cast<to=6>(a)" if dtype == "int32" else "y = Identity(a)"
    text = f"(float[1,3,16,16] x) => ({dtype}[1,16,16] y) {{ a = ArgMax<axis=1, keepdims=0>(x) {cast} }}"
    return saved(graph(text), tmp_path)


@pytest.mark.parametrize("dtype", ["int32", "int64"])
@pytest.mark.parametrize("form", ["npy", "txt"])
def test_class_indices_that_are_read_as_floats(tmp_path, dtype, form):
    misread = X.argmax(1).astype(dtype).reshape(-1).view(np.float32)[:256]
    path = tmp_path / f"y.{form}"
    np.save(path, misread) if form == "npy" else np.savetxt(path, misread, "%g")
    result = investigate(labeller(tmp_path, dtype), X, NoGpu(), observed=str(path))
    assert found(result) == ("mismatch", "caller", "output-dtype") and is_proved(result)
    assert f"wrote {dtype}, and its bytes were read as float32" in result.cause.summary


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_class_indices_that_are_dumped_as_floats(tmp_path, dtype):
    X.argmax(1).astype(np.float32).tofile(tmp_path / "y.bin")
    result = investigate(labeller(tmp_path, dtype), X, NoGpu(), observed=str(tmp_path / "y.bin"))
    assert (result.verdict, result.cause.id) == ("mismatch", "output-dtype") and is_proved(result)
    assert "float32" in result.cause.summary


@pytest.mark.parametrize(("filler", "proves"), [(np.nan, False), (np.inf, False), (0, True)])
def test_a_tail_that_an_overflow_could_give_proves_no_unwritten_buffer(tmp_path, filler, proves):
    outputs = compute(segmenter(), [], {"x": X}, False)["y"]
    outputs.reshape(-1)[outputs.size * 5 // 8 :] = filler
    result = investigate(saved(segmenter(), tmp_path), X, NoGpu(), observed=outputs)
    assert (result.verdict, result.cause.id, is_proved(result)) == ("mismatch", "stale-buffer", proves)


def test_zeros_on_an_exact_input_are_a_mismatch_before_any_diagnosis(tmp_path):
    zeros = np.zeros_like(compute(segmenter(), [], {"x": X}, False)["y"])
    result = investigate(saved(segmenter(), tmp_path), X, NoGpu(), observed=zeros, time_limit=0)
    assert result.verdict == "mismatch"


def damaged(y, kind):
    random = np.random.default_rng(0)
    if kind == "noise":
        return y + random.standard_normal(y.shape, np.float32) * y.std()
    if kind == "shifted":
        return np.roll(y, 3, -1)
    if kind == "patch":
        y[..., 4:10, 4:10] += 3 * y.std()
    if kind == "channel":
        y[:, 1] *= -1
    return {"offset": y + 2 * y.std(), "halved": y / 2}.get(kind, y)


@pytest.mark.parametrize("kind", ["noise", "shifted", "patch", "channel", "offset", "halved"])
def test_unrelated_damage_in_int8_is_not_laid_to_the_calibration(tmp_path, kind):
    outputs = damaged(np.load(RECORDED / "healthy.npy")[0], kind)
    result = investigate(saved(network(), tmp_path), images(1), NoGpu(), observed=outputs, precision="int8")
    assert result.verdict == "mismatch" and result.cause.id != "calibration"
    assert "--calibration" in " ".join(result.experiments)


def test_zeros_in_int8_are_not_laid_to_the_calibration(tmp_path):
    zeros = np.zeros((1, 3, 16, 16), np.float32)
    result = investigate(saved(network(), tmp_path), images(1), NoGpu(), observed=zeros, precision="int8")
    assert (result.verdict, result.cause.id) == ("mismatch", "stale-buffer")


@pytest.mark.parametrize("dtype", ["float8e4m3fn", "int8"])
@pytest.mark.parametrize("clipped", ["x", "w"])
def test_a_clipping_scale_in_a_deployed_graph_is_its_calibration(tmp_path, dtype, clipped):
    x, w = normal(4, 32), normal(32, 16, seed=1)
    largest = 127 if dtype == "int8" else 448
    scales = {f"s{name}": np.float32(np.abs(array).max() / largest) for name, array in (("x", x), ("w", w))}
    scales[f"s{clipped}"] /= np.float32(30)
    source = graph("(float[4,32] x, float[32,16] w) => (float[4,16] y) { y = MatMul(x, w) }", 21, w=w)
    deployed = graph(
        f"""(float[4,32] x, float[32,16] w, float sx, float sw) => (float[4,16] y) <{dtype} z = {{0}}> {{
            qx = QuantizeLinear(x, sx, z)  dx = DequantizeLinear(qx, sx, z)
            qw = QuantizeLinear(w, sw, z)  dw = DequantizeLinear(qw, sw, z)  y = MatMul(dx, dw) }}""",
        21,
        w=w,
        **scales,
    )
    result = investigate(saved(source, tmp_path), x, NoGpu(), deployed=saved(deployed, tmp_path, "deployed.onnx"))
    assert found(result) == ("mismatch", "conversion", "calibration") and "clipped" in result.cause.summary


def test_other_weights_behind_sound_fp8_scales_are_another_checkpoint(tmp_path):
    x, w, other = normal(4, 32), normal(32, 16, seed=1), normal(32, 16, seed=2)
    source = graph("(float[4,32] x, float[32,16] w) => (float[4,16] y) { y = MatMul(x, w) }", 21, w=w)
    deployed = graph(
        """(float[4,32] x, float[32,16] w) => (float[4,16] y) <float8e4m3fn z = {0}, float s = {0.01}> {
            qw = QuantizeLinear(w, s, z)  dw = DequantizeLinear(qw, s, z)  y = MatMul(x, dw) }""",
        21,
        w=other,
    )
    result = investigate(saved(source, tmp_path), x, NoGpu(), deployed=saved(deployed, tmp_path, "deployed.onnx"))
    assert result.cause.id == "graph-rewrite" and "another checkpoint" in result.cause.summary


def test_a_node_that_is_wrong_differently_in_every_run_is_the_operator(tmp_path):
    result = investigate(saved(segmenter(), tmp_path), X, PlantedRunner(Plant("Softsign", "random")))
    assert found(result) == ("mismatch", "tensorrt", "operator") and "from run to run" in result.cause.summary
    assert [(culprit.op, culprit.cause) for culprit in result.culprits] == [("Softsign", "operator")]


def test_a_fusion_that_is_wrong_differently_in_every_run_is_the_fusion(tmp_path):
    result = investigate(saved(segmenter(), tmp_path), X, PlantedRunner(Plant("Softsign", "random", after="Relu")))
    assert found(result) == ("mismatch", "tensorrt", "fusion") and "from run to run" in result.cause.summary


def test_a_node_that_is_right_in_some_runs_is_nondeterminism(tmp_path):
    class EveryOtherRun(PlantedEngine):
        runs = 0

        def run(self, feeds, profile=None):
            self.runs += 1
            return compute(self.model, self.plants if self.runs % 2 else [], feeds, False)

    class Racing(PlantedRunner):
        def build(self, model, options):
            return EveryOtherRun(self, model, options, self.plants)

    result = investigate(saved(segmenter(), tmp_path), X, Racing(Plant("Softsign")))
    assert found(result) == ("mismatch", "tensorrt", "nondeterminism")
