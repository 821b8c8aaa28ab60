"""INT8, on outputs that TensorRT 8.6.0 gave on an H100, on ONNX Runtime's, and on a stand-in."""

from dataclasses import replace

import numpy as np
import pytest
from graphs import graph, normal, saved
from int8_models import RECORDED, folder_of, images, network
from onnxruntime import quantization
from planted import NoGpu, Plant, PlantedRunner, WeaklyTyped, compute, found, investigate

from trtlab import InputError, show
from trtlab.cpu.interpreter import Interpreter
from trtlab.formats.calibration_cache import ENTROPY, MIN_MAX, Cache, parse_cache, read_cache
from trtlab.formats.onnx_model import read_model
from trtlab.graph.prepare import prepare
from trtlab.numerics.quantize import qdq
from trtlab.numerics.quantize.histograms import Histogram, calibrated, histograms_of
from trtlab.numerics.quantize.layers import layers_of
from trtlab.numerics.quantize.ranking import Cost, costliest
from trtlab.result import Layer


class Calibrating(WeaklyTyped):
    """Runs products through ONNX Runtime's Q/DQ kernels, by the cache. Its faults show only in INT8."""

    def build(self, model, options):
        wide = {name for name, kind in options.flags.layer_precisions.items() if kind != "int8"}
        layers = {name: layer for name, layer in layers_of(model).items() if options.numerics.int8 and name not in wide}
        if layers:
            model = qdq.with_pairs(model, layers, parse_cache(options.flags.calibration).scales)
        return PlantedRunner(*(plant for plant in self.plants if plant.node in layers)).build(model, options)


def recorded(name, folder, mode="nearest", count=1, **settings):
    outputs = [{"y": y} for y in np.load(RECORDED / f"{name}.npy")]
    given = {"observed": outputs, "precision": "int8", "calibration": RECORDED / f"{name}.cache"} | settings
    given["observed"] = given["observed"][:count]
    return investigate(saved(network(mode), folder), images(count), NoGpu(), folder / "out", **given)


def cache_of(samples, algorithm=MIN_MAX):
    return calibrated(histograms_of(Interpreter(network()), samples), algorithm)


def outputs_under(cache):
    paired = qdq.with_pairs(network(), layers_of(network()), cache.scales)
    return [compute(paired, [], feeds, True) for feeds in images()]


@pytest.mark.parametrize("settings", [{}, {"calibration": None}], ids=["cache", "no cache"])
def test_a_healthy_engine_is_rounding(tmp_path, settings):
    result = recorded("healthy", tmp_path, count=3, **settings)
    assert found(result) == ("rounding", None, "int8") and not result.quantization.ranges
    assert 0.5 < result.quantization.own / max(result.link("observed").errors) < 2


def test_a_dark_calibration_is_proved_drawn_and_replaced(tmp_path):
    result = recorded("dark", tmp_path, fix=True)
    assert (*found(result), result.cause.proof) == ("mismatch", "tensorrt", "calibration", "reproduced")
    first = result.quantization.ranges[0]
    assert first.tensor == "x" and first.limit == pytest.approx(0.4, 0.01) and "darker" in result.cause.summary
    assert first.clipped == pytest.approx(np.mean(np.abs(images()[0]["x"]) > 0.4), abs=0.01)
    assert result.quantization.layers[0].node == "Conv_0" and "<img" in show.quantization(result).html
    better = read_cache(result.folder / result.fix.file)
    assert not result.fix.verified and better.scales["x"] == pytest.approx(2 / 127)
    assert better.algorithm == read_cache(RECORDED / "dark.cache").algorithm


def test_a_resize_that_does_not_rescale_is_tensorrts_fault(tmp_path):
    result = recorded("resize", tmp_path, "linear", fix=True)
    assert (*found(result), result.cause.proof) == ("mismatch", "tensorrt", "operator", "reproduced")
    assert [culprit.node for culprit in result.culprits] == result.fix.fp32_nodes == ["Resize_4"]


def test_a_bad_cache_is_not_blamed_for_an_engine_that_kept_float(tmp_path):
    exact = [compute(network(), [], feeds, True) for feeds in images()]
    result = recorded("dark", tmp_path, observed=exact)
    assert found(result) == ("rounding", None, "tf32") and "does not fit" in result.summary


def test_with_no_engine_at_all_a_bad_cache_is_still_told_and_replaced(tmp_path):
    result = recorded("dark", tmp_path, observed=[], fix=True)
    assert result.verdict == "incomplete" and "does not fit" in result.summary and result.fix.file == "fixed.cache"


def test_a_builder_that_keeps_float_is_asked_for_int8(tmp_path):
    class Reluctant(Calibrating):
        def build(self, model, options):
            prefers_int8 = "int8" in options.flags.layer_precisions.values()
            engine = super().build(model, options if prefers_int8 else options.plain())
            engine.summary.layers = [Layer("all", "Convolution", [], precision="INT8" if prefers_int8 else "FP32")]
            return engine

    result = investigate(saved(network(), tmp_path), images(1), Reluctant(), precision="int8")
    assert found(result) == ("rounding", None, "int8") and "kept most layers in float" in " ".join(result.caveats)


def test_a_bad_cache_does_not_prove_itself_the_cause_of_any_wrong_output(tmp_path):
    result = recorded("dark", tmp_path, observed=[{"y": normal(1, 3, 16, 16, seed=seed)} for seed in range(3)])
    assert result.verdict == "mismatch" and result.cause.proof == "suspected"


def test_a_mistake_of_the_calling_code_is_still_found(tmp_path):
    scales = read_cache(RECORDED / "healthy.cache").scales
    paired = qdq.with_pairs(network(), layers_of(network()), scales)
    swapped = [compute(paired, [], {"x": feeds["x"][:, ::-1].copy()}, True) for feeds in images()]
    assert found(recorded("healthy", tmp_path, observed=swapped)) == ("mismatch", "caller", "channel-order")


def test_without_the_cache_a_dark_calibration_is_only_suspected_until_its_samples_are_given(tmp_path):
    result = recorded("dark", tmp_path, calibration=None)
    assert (result.verdict, result.cause.id, result.cause.proof) == ("mismatch", "calibration", "suspected")
    result = recorded("dark", tmp_path, calibration=folder_of(images(8, 100, 0.2), tmp_path / "samples"))
    assert (result.cause.id, result.cause.proof) == ("calibration", "reproduced")


def test_pixels_from_0_to_255_are_read_from_the_scales(tmp_path):
    cache = cache_of(images(gain=127.5))
    (tmp_path / "c.txt").write_text(cache.text())
    result = recorded("dark", tmp_path, observed=outputs_under(cache), calibration=tmp_path / "c.txt")
    assert (result.cause.id, result.cause.proof) == ("calibration", "reproduced") and "0 to 255" in result.cause.summary


def test_trtexec_without_a_cache_makes_its_scales_up(tmp_path):
    model = network()
    made_up = Cache(dict.fromkeys(cache_of(images()).scales, 4 / 127) | {"x": 2 / 127})
    paired, samples = qdq.with_pairs(model, layers_of(model), made_up.scales), images(1, gain=5)
    outputs = [compute(paired, [], feeds, True) for feeds in samples]
    result = investigate(saved(model, tmp_path), samples, NoGpu(), observed=outputs, trtexec="--int8")
    assert (result.cause.id, result.cause.proof) == ("calibration", "reproduced") and "makes up" in result.cause.summary


def test_a_cache_of_another_graph_is_refused(tmp_path):
    (tmp_path / "c").write_text(Cache({"x": 0.1, "/conv/Relu_output_0": 0.1}).text())
    with pytest.raises(InputError, match="another graph"):
        recorded("healthy", tmp_path, calibration=tmp_path / "c")


@pytest.mark.parametrize(("runner", "file"), [(Calibrating, "fixed.cache"), (PlantedRunner, "fixed.onnx")])
def test_a_bad_calibration_is_fixed_with_or_without_a_calibrator(tmp_path, runner, file):
    flags = f"--int8 --fp16 --calib={RECORDED / 'dark.cache'}"
    result = investigate(saved(network(), tmp_path), images(1), runner(), tmp_path / "out", trtexec=flags, fix=True)
    assert (
        found(result) == ("mismatch", "tensorrt", "calibration") and result.installations[0].numerics.format == "fp16"
    )
    assert (result.fix.verified, result.fix.file, result.fix.fp32_nodes) == (True, file, [])
    assert result.fix.latency_after_ms and (result.folder / file).exists()


def test_a_layer_that_is_wrong_only_in_int8_is_found_and_held_in_float(tmp_path):
    runner = Calibrating(Plant("Conv_5"))
    result = investigate(saved(network(), tmp_path), images(1), runner, precision="int8", fix=True)
    assert (*found(result), result.cause.proof) == ("mismatch", "tensorrt", "operator", "cured")
    assert [culprit.node for culprit in result.culprits] == result.fix.fp32_nodes == ["Conv_5"]
    assert result.fix.verified and "--layerPrecisions=Conv_5:fp32" in result.fix.trtexec


def test_the_fewest_layers_stay_in_float_for_a_target(tmp_path):
    # One channel is far larger than the others, and the next layer has no use for it.
    gains, names = np.float32([60, 1, 1, 1]), "float[4,4] a, float[4,4] b, float[4,4] c"
    model = graph(
        f"(float[64,4] x, {names}) => (float[64,4] y) {{ p = MatMul(x, a)  q = MatMul(p, b)  y = MatMul(q, c) }}",
        a=np.diag(gains), b=np.diag(np.float32([0, 1, 1, 1])), c=np.eye(4, dtype=np.float32),
    )  # fmt: skip
    x = np.clip(normal(64, 4), -2, 2)
    result = investigate(saved(model, tmp_path), x, Calibrating(), precision="int8", target="max-error=0.05", fix=True)
    assert result.quantization.layers[0].node == "MatMul_1"
    assert result.fix.verified and result.fix.fp32_nodes == ["MatMul_1"]


def test_labels_give_the_points_that_are_lost_and_a_target_to_reach(tmp_path):
    masks = np.concatenate([Interpreter(network()).run(feeds)["y"].argmax(1) for feeds in images(2)])
    settings = {"calibration": RECORDED / "dark.cache", "labels": masks, "target": "miou=0.97", "fix": True}
    result = investigate(saved(network(), tmp_path), images(2), Calibrating(), **settings)
    assert result.quantization.values["your calibration"] == pytest.approx(result.dataset.values["tensorrt"], abs=0.03)
    assert result.fix.verified and result.fix.file == "fixed.cache" and result.fix.fp32_nodes
    assert "100.0 in float" in result.fix.checks[-1]


def test_a_qdq_model_of_onnx_runtimes_has_its_own_loss_in_the_headline(tmp_path):
    class Dark(quantization.CalibrationDataReader):
        samples = iter(images(4, 100, 0.3))

        def get_next(self):
            return next(self.samples, None)

    quantization.quantize_static(saved(network(), tmp_path), tmp_path / "q.onnx", Dark(), per_channel=True)
    model = prepare(read_model(tmp_path / "q.onnx"))
    result = investigate(tmp_path / "q.onnx", images(1), NoGpu(), observed=compute(model, [], images()[0], True))
    assert result.verdict == "mismatch" and f"relative error {result.quantization.own:.2g}" in result.summary
    assert result.quantization.own > 0.4 and result.quantization.ranges
    result = investigate(tmp_path / "model.onnx", images(1), NoGpu(), deployed=tmp_path / "q.onnx")
    assert "Conv, its weights" in {layer.op for layer in result.quantization.layers}
    # The quantiser dropped each ReLU, and the float model needs them back.
    plain, right = (
        Interpreter(m).run(images()[0])["y"] for m in (qdq.without_pairs(model, qdq.pairs_in(model)), network())
    )
    assert np.linalg.norm(plain - right) < 0.03 * np.linalg.norm(right)


def test_a_private_page_names_no_layer_or_tensor(tmp_path):
    result = recorded("dark", tmp_path, private=True)
    assert "Conv_0" in show.quantization(replace(result, case={})).html
    assert "Conv_0" not in show.quantization(result).html and "<img" not in show.quantization(result).html


def test_entropy_clips_rare_outliers_and_min_max_does_not():
    histogram = Histogram()
    for values in (normal(100_000), np.float32([0, np.inf, -30]), normal(100_000, seed=1)):
        histogram.add(values)
    peak, entropy = (127 * calibrated({"t": histogram}, method).scales["t"] for method in (MIN_MAX, ENTROPY))
    assert peak == pytest.approx(30) and 3 < entropy < 6 and histogram.share_below(1) == pytest.approx(0.683, abs=0.01)


def test_the_costliest_of_many_layers_are_found_in_few_runs():
    costs, runs = {str(index): 0.001 for index in range(300)} | {"17": 0.3, "250": 0.5}, []

    def cost(names):
        runs.append(names)
        return Cost(*[sum(costs[name] for name in names)] * 2)

    ranked = costliest(list(costs), cost, 36)
    assert list(ranked)[:2] == [("250",), ("17",)] and len(runs) <= 37 and sum(map(len, ranked)) == 300
