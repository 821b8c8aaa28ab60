import numpy as np
import pytest
from graphs import graph, normal, saved
from half_models import (
    PADDED,
    POSITIONED,
    TOKENS,
    attention,
    cancelling_product,
    long_sum,
    rotary,
    small_epsilon,
    tiny_weights,
    transformer,
    unit_length,
)
from planted import PlantedRunner, WeaklyTyped, found, investigate

import trtlab
from trtlab.diagnose.precision.origins import Origin
from trtlab.diagnose.precision.widening import Widening


def forecast(model, inputs, folder, **settings):
    return trtlab.forecast(saved(model, folder), inputs, **{"precision": "fp16", **settings})


@pytest.mark.parametrize(
    ("model", "inputs", "cause", "op", "kind"),
    [
        (transformer((1, 1e5, 1, 1)), TOKENS, "range", "MatMul", "a residual stream that grows"),
        (transformer((1, 500, 1, 1)), TOKENS, "range", "Pow", "squares in a norm"),
        (attention(100, -1e4), PADDED, "range", "MatMul", "attention logits"),
        (attention(), PADDED, "range", "Mul", "a mask's constant"),
        (small_epsilon(), TOKENS, "range", "Add", "an epsilon that becomes zero"),
        (long_sum(), TOKENS, "range", "ReduceSum", "a long sum"),
        (unit_length(), TOKENS, "range", "LpNormalization", "squares in a norm"),
        (cancelling_product(), TOKENS, "range", "MatMul", None),
        (rotary(), POSITIONED, "precision", "Mul", "positions or time steps"),
        (tiny_weights(), TOKENS, "precision", "MatMul", "tiny weights"),
    ],
)
def test_each_kind_is_named_at_its_origin_and_fixed(tmp_path, model, inputs, cause, op, kind):
    result = forecast(model, inputs, tmp_path, fix=True, out=tmp_path / "out", report=False)
    assert (*found(result), result.cause.proof) == ("mismatch", "forecast", cause, "reproduced")
    assert (result.culprits[0].op, result.culprits[0].kind) == (op, kind)
    assert not result.fix.verified and "Emulated on the CPU" in result.fix.checks[0]
    fixed = trtlab.forecast(str(tmp_path / "out/fixed.onnx"), inputs)
    right = result.tensors[0, "reference"]["y"]
    assert fixed.exit_status == 0
    assert np.linalg.norm(fixed.tensors[0, "forecast"]["y"] - right) < 0.01 * np.linalg.norm(right)


def test_later_norms_are_only_victims_of_the_residual_stream(tmp_path):
    (culprit,) = forecast(transformer((1, 1e5, 1, 1)), TOKENS, tmp_path).culprits
    assert (culprit.module, culprit.repeats) == ("blocks.1.down", None)


def test_repeated_blocks_are_told_once(tmp_path):
    result = forecast(transformer((1, 500, 1, 1)), TOKENS, tmp_path)
    assert [(item.module, item.repeats) for item in result.culprits] == [("blocks.2.square", "in blocks 2 to 4")]
    assert "in blocks 2 to 4" in result.cause.summary


def chain_of(*modules):
    """Two Muls and two Adds in each module."""
    steps = [(module, op, index) for module in modules for op in ("Mul", "Add") for index in (0, 1)]
    body = "  ".join(f"t{place + 1} = {op}(t{place}, t0)" for place, (_, op, _) in enumerate(steps))
    model = graph(f"(float[2] t0) => (float[2] t{len(steps)}) {{ {body} }}")
    for node, (module, op, index) in zip(model.graph, steps, strict=True):
        node.name = f"/{module}/{op}_{index}"
    return model


def test_the_blocks_of_two_stacks_are_counted_and_not_numbered_as_one():
    nodes = list(chain_of("encoder.0", "encoder.1", "decoder.0", "decoder.1").graph)
    assert Origin(nodes[4::4], None).repeats == "in 3 blocks"
    assert Origin(nodes[:2], None).repeats == "at 2 such nodes"


def test_a_node_is_not_kept_in_fp32_for_sharing_a_module_with_one_that_must_be():
    needed = [f"/blocks.{index}/Mul_0" for index in range(20)]
    widening = Widening(chain_of(*(f"blocks.{index}" for index in range(20))), "fp16", None)
    widening.suffices = lambda wide: set(needed) <= set(wide)
    assert widening.fewest() == needed


def test_a_mask_that_overflows_harmlessly_is_no_fault_and_no_culprit(tmp_path):
    assert forecast(attention(arithmetic_mask=False), PADDED, tmp_path).verdict == "rounding"
    result = forecast(attention(100, arithmetic_mask=False), PADDED, tmp_path)
    assert [culprit.kind for culprit in result.culprits] == ["attention logits"]


@pytest.mark.parametrize("runner", [PlantedRunner, WeaklyTyped])
def test_a_live_range_fault_takes_no_build_to_diagnose(tmp_path, runner):
    runner = runner()
    result = investigate(saved(transformer((1, 500, 1e5, 1)), tmp_path), TOKENS, runner, precision="fp16")
    assert found(result) == ("mismatch", "tensorrt", "range")
    assert [culprit.module for culprit in result.culprits] == ["blocks.2.square", "blocks.2.down"]
    assert runner.builds == 2  # the engine, and the same in plain FP32


def test_the_peaks_show_where_the_range_is_left(tmp_path):
    result = forecast(transformer((1, 1e5, 1, 1)), TOKENS, tmp_path)
    first = next(node for node, peak in zip(result.peaks.nodes, result.peaks.values, strict=True) if peak > 65504)
    assert first == result.culprits[0].node
    assert "too large for FP16" in trtlab.show.ranges(result).html
    assert "Every tensor fits" in trtlab.show.ranges(forecast(transformer(), TOKENS, tmp_path)).html


@pytest.mark.parametrize(("spared", "cause"), [(1, "range"), (60, "unknown")])
def test_a_row_at_the_very_end_of_the_range_may_overflow_or_not(tmp_path, spared, cause):
    """The squares of rows 0 to 199 overflow, which makes those rows zero. The engine spares the first few."""
    model = graph(
        """(float[256,16] x) => (float[256,16] y) {
            s = Mul(x, x)  m = ReduceMean<axes=[-1]>(s)  r = Sqrt(m)  y = Div(x, r) }""",
        17,
    )
    rows = np.clip(normal(256, 16, scale=60), -200, 200)
    rows[:200, 0] = 400
    rows[0, 0] = 256
    outputs = rows / np.sqrt(np.mean(rows**2, -1, keepdims=True))
    outputs[spared:200] = 0
    np.save(tmp_path / "y.npy", outputs.astype(np.float16).astype(np.float32))
    result = trtlab.investigate(saved(model, tmp_path), rows, precision="fp16", observed=str(tmp_path / "y.npy"))
    assert (result.verdict, result.cause.id) == ("mismatch", cause)
    assert (result.cause.proof == "reproduced") == (cause == "range")


def test_a_converted_model_is_fixed_through_its_own_casts(tmp_path):
    """A converter leaves Casts in the residual stream, and a wide value must pass them."""
    model = graph(
        """(float16[8,16] x, float16 gain) => (float16[8,16] y) {
            big = Mul(x, gain)  twice = Add(big, big)  wide = Cast<to=1>(twice)  back = Cast<to=10>(wide)
            size = Abs(back)  top = ReduceMax<axes=[-1]>(size)  y = Div(back, top) }""",
        17,
        gain=np.float16(4e4),
    )
    result = forecast(model, TOKENS.astype(np.float16), tmp_path, fix=True, out=tmp_path / "out", report=False)
    assert result.cause.id == "range" and result.fix.file
    assert trtlab.forecast(str(tmp_path / "out/fixed.onnx"), TOKENS.astype(np.float16)).exit_status == 0


def test_the_page_says_that_a_pass_rests_on_a_clamped_mask(tmp_path):
    result = forecast(attention(fill=-1e9), PADDED, tmp_path)
    words = trtlab.show.ranges(result)._repr_html_()
    assert result.verdict == "rounding" and "it clamps one" in words and "6.55e+04" not in words.split("<svg")[0]
