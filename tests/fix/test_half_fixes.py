import numpy as np
import pytest
from graphs import graph, saved
from half_models import PADDED, POSITIONED, TOKENS, attention, rotary, transformer
from planted import PlantedEngine, PlantedRunner, WeaklyTyped, investigate

import trtlab
from trtlab.base.numerics import Numerics
from trtlab.cpu.interpreter import Interpreter
from trtlab.fix import speed
from trtlab.fix.half_edits import with_products_rescaled
from trtlab.graph.prepare import prepare
from trtlab.graph.retype import precision_of, retype
from trtlab.result import Layer, Timing
from trtlab.targets.precision import keeping_in_fp32
from trtlab.targets.runner import BuildOptions

GROWING = transformer((1, 1e5, 1, 1))


def fix_of(model, inputs, folder, runner=None, **settings):
    return investigate(saved(model, folder), inputs, runner, precision="fp16", fix=True, **settings).fix


def timed(monkeypatch, latency_of):
    monkeypatch.setattr(PlantedEngine, "latency_ms", lambda engine, feeds: latency_of(engine.model))


def test_a_product_that_overflows_stays_in_half_precision_at_a_smaller_scale(tmp_path, monkeypatch):
    timed(monkeypatch, lambda model: 2.0 if precision_of(model) == "fp32" else 1.0)
    runner = PlantedRunner()
    fix = fix_of(GROWING, TOKENS, tmp_path, runner)
    assert fix.verified and "none of the 8 products" in fix.summary and "keeps 100%" in fix.summary
    assert "blocks.1.down" in fix.pytorch and "blocks.*.square" in fix.pytorch
    assert runner.builds == 4  # as given, in plain FP32, in FP32 to time it, and fixed
    errors = {item.role: item.error for item in fix.timings}
    assert max(errors["fp32"], errors["fix"]) < 0.01 and not errors["before"] < 1


def test_rescaling_by_a_power_of_two_is_exact():
    rescaled = with_products_rescaled(GROWING, {"/blocks.1/down/MatMul": 5, "/blocks.1/out/Add": 5})
    assert list(rescaled.exponents) == ["/blocks.1/down/MatMul"]
    assert np.array_equal(*(Interpreter(model).run({"x": TOKENS})["y"] for model in (GROWING, rescaled.graph)))


def test_the_pytorch_line_of_a_rescaling_fits_a_product_with_or_without_weights():
    of_layer = with_products_rescaled(GROWING, {"/blocks.1/down/MatMul": 4}).pytorch
    assert of_layer == "y = layer(x).float() * 16  # in blocks.1.down, with weights and bias divided by 16"
    model = attention()
    logits = next(node.name for node in model.graph if node.op_type == "MatMul")
    assert with_products_rescaled(model, {logits: 3}).pytorch.startswith("y = (a @ (b / 8)).float() * 8")


def test_weak_typing_gets_flags_and_an_unchanged_graph(tmp_path):
    fix = fix_of(GROWING, TOKENS, tmp_path, WeaklyTyped())
    assert fix.verified and fix.file is None and "/blocks.1/down/MatMul:fp32" in fix.trtexec
    assert "1 of the 8 products" in fix.summary


def test_weak_typing_also_holds_a_cast_that_reads_a_wide_result():
    model = prepare(
        graph("(float[2] x) => (float[2] y) { a = Exp(x)  same = Cast<to=1>(a)  n = Cast<to=7>(a)  y = Log(same) }")
    )
    first, same, _, _ = [node.name for node in model.graph]
    _, options = keeping_in_fp32(model, BuildOptions(Numerics("fp16", typing="weak")), [first])
    assert list(options.flags.layer_precisions) == [first, same]


def test_a_mask_is_clamped_and_nothing_is_kept_in_fp32(tmp_path):
    fix = fix_of(attention(), PADDED, tmp_path)
    assert fix.verified and fix.summary.startswith("Clamp") and not fix.fp32_nodes


def test_range_and_lost_digits_are_fixed_together(tmp_path):
    fix = fix_of(rotary(300), POSITIONED, tmp_path)
    assert fix.verified and fix.timings[0].error < 0.01
    assert {"Cos", "Sqrt"} <= {name.partition("_")[0] for name in fix.fp32_nodes}


def test_a_fix_leaves_headroom_for_larger_inputs(tmp_path):
    # The squares of the first two norms fit FP16 on this input, but only just.
    trtlab.forecast(
        saved(transformer((1, 500, 1, 1), first_gain=70), tmp_path),
        TOKENS,
        precision="fp16",
        fix=True,
        out=tmp_path / "out",
        report=False,
    )
    assert trtlab.forecast(str(tmp_path / "out/fixed.onnx"), TOKENS * 1.9).verdict == "rounding"


@pytest.mark.parametrize("runner", [PlantedRunner, WeaklyTyped])
def test_an_overflow_that_begins_in_two_blocks_is_provided_for_in_all(tmp_path, runner):
    fix = fix_of(transformer((1, 1, 1e5, 1e6)), TOKENS, tmp_path, runner())
    assert fix.verified and {f"/blocks.{index}/out/Add" for index in range(4)} <= set(fix.fp32_nodes)
    expected = "4 of the 8 products" if runner is WeaklyTyped else "Compute 4 products"
    assert expected in fix.summary and fix.pytorch.count("blocks.*.down") == 1


def test_an_overflow_in_one_block_leaves_the_blocks_before_it_alone(tmp_path):
    fix = fix_of(transformer((1, 1, 1e5, 1)), TOKENS, tmp_path)
    assert fix.verified and "Compute one product" in fix.summary and "/blocks.1/out/Add" not in fix.fp32_nodes


def test_a_slow_fix_gives_way_to_a_faster_one(tmp_path, monkeypatch):
    def latency_of(model):
        is_mixed = any(node.op_type == "Pow" and node.outputs[0].dtype.name == "FLOAT" for node in model.graph)
        return 2.0 if precision_of(model) == "fp32" else 1.8 if is_mixed else 1.0

    timed(monkeypatch, latency_of)
    result = investigate(saved(GROWING, tmp_path), TOKENS, precision="fp16", fix=True)
    assert result.fix.verified and result.fix.settings == {"precision": "bf16"}
    assert [item.label for item in result.fix.timings if item.role == "slower"] == ["rescaled", "mixed"]
    assert "error against its latency" in trtlab.show.cure(result).html


@pytest.mark.parametrize(("first", "second", "fastest"), [(1.85, 1.7, "mixed"), (2.2, 3.0, "rescaled")])
def test_the_fastest_fix_is_chosen_though_the_gain_of_half_precision_comes_and_goes(
    tmp_path, monkeypatch, first, second, fastest
):
    def timings(problem, engine, label):
        fix, before = (first, 1.7) if label == "rescaled" else (second, 1.9)
        return [Timing("fix", label, fix, 0), Timing("before", "unchanged", before, 1), Timing("fp32", "FP32", 2.0, 0)]

    monkeypatch.setattr(speed, "timings", timings)
    chosen, *_, other = fix_of(GROWING, TOKENS, tmp_path).timings
    assert (chosen.label, chosen.latency_ms) == (fastest, min(first, second))
    assert (other.role, other.latency_ms) == ("slower", max(first, second))


def test_a_fix_that_is_no_faster_than_fp32_says_so(tmp_path):
    assert "no faster than FP32" in fix_of(GROWING, TOKENS, tmp_path).summary


def test_the_inspector_tells_which_formats_the_fixed_engine_has(tmp_path):
    class Inspected(PlantedRunner):
        def build(self, model, options):
            engine = super().build(model, options)
            engine.summary.layers = [Layer("", "", [], precision=name) for name in ("FP16", "FP32", "FP16")]
            return engine

    assert "2 write FP16 and 1 writes FP32" in " ".join(fix_of(GROWING, TOKENS, tmp_path, Inspected()).checks)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("model", "inputs"),
    [(GROWING, TOKENS), (retype(GROWING, "fp16"), TOKENS), (attention(), PADDED), (rotary(300), POSITIONED)],
)
def test_a_live_engine_fails_as_forecast_and_is_fixed(tmp_path, model, inputs):
    foreseen = trtlab.forecast(saved(model, tmp_path), inputs, precision="fp16")
    live = trtlab.investigate(saved(model, tmp_path), inputs, precision="fp16", fix=True)
    assert (live.cause.id, live.culprits[0].node) == (foreseen.cause.id, foreseen.culprits[0].node)
    assert live.fix.verified and {item.role for item in live.fix.timings} >= {"fix", "before", "fp32"}
