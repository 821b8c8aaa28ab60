from pathlib import Path

import numpy as np
import pytest
from graphs import branching, graph, normal, segmenter
from planted import NoGpu
from scipy.special import erf
from torch_graphs import in_pytorch

from trtlab import Case, Investigation
from trtlab.base.bundled import DATA
from trtlab.base.numerics import Numerics
from trtlab.base.tensors import dtype_named
from trtlab.batch.cases import read_jobs
from trtlab.graph.retype import retype
from trtlab.numerics import emulation, rounding
from trtlab.numerics.band import Band, Tolerance
from trtlab.numerics.emulation import GraphEmulation, GraphFacts
from trtlab.numerics.rounding import round_mantissa

X = {"x": normal(1, 3, 16, 16)}
TF32, FP32 = Numerics(), Numerics(tf32=False)


def level(model, feeds, change, numerics=TF32):
    band = Band.of(model, feeds, numerics)
    outputs = {name: array.copy() for name, array in band.expected.items()}
    return band.judge(change(outputs) or outputs).level


@pytest.mark.parametrize(("bits", "dtype"), [(10, np.float16), (7, dtype_named("bfloat16"))])
def test_rounding_equals_the_real_formats_within_their_range(bits, dtype):
    values = np.abs(normal(10_000)) + 0.01
    np.testing.assert_array_equal(round_mantissa(values, bits), values.astype(dtype).astype(np.float32))


def test_truncation_never_grows_and_special_values_survive():
    values = np.array([1 + 2**-10 - 2**-20, -3.4e38, np.inf, np.nan, 0], np.float32)
    np.testing.assert_array_equal(round_mantissa(values, 10, truncate=True)[[0, 2, 3, 4]], [1, np.inf, np.nan, 0])
    assert np.isfinite(round_mantissa(values, 7, scale=0.7)[1])


def test_a_run_in_fp32_is_a_match_and_tf32_is_outside_when_it_is_off():
    model = segmenter()
    assert Band.of(model, X, TF32).judge(in_pytorch(model, X)).level == "match"
    assert Band.of(model, X, TF32).judge(in_pytorch(model, X, tf32=True)).level == "rounding"
    assert Band.of(model, X, FP32).judge(in_pytorch(model, X, tf32=True)).level == "outside"


@pytest.mark.parametrize("typing", ["strong", "weak"])
@pytest.mark.parametrize("precision", ["fp16", "bf16"])
@pytest.mark.parametrize("seed", range(8))
def test_pytorchs_half_arithmetic_is_rounding_and_a_few_times_its_error_is_not(seed, precision, typing):
    model, feeds = branching(seed), {"x": normal(1, 4, 8, 8, seed=seed)}
    given = retype(model, precision) if typing == "strong" else model
    band, y = Band.of(given, feeds, Numerics(precision, typing=typing), model), in_pytorch(model, feeds, precision)["y"]
    magnified = band.expected["y"] + 12 * (y - band.expected["y"])
    assert [band.judge({"y": values}).level for values in (y, magnified)] == ["rounding", "outside"]


@pytest.mark.parametrize("name", ["unet-healthy", "conv-stride2-fp16", "conv3d"])
def test_engines_recorded_on_a_gpu_use_a_fair_share_of_the_band(name):
    job = next(job for job in read_jobs(DATA / "demo.yaml") if job.name == name)
    with Investigation(Case.of({**job.values, "observed": f"recorded/{name}"}, DATA), runner=NoGpu()) as lab:
        link = lab.infer().link("observed")
    assert link.state == "rounding" and 0.05 < max(link.ratios) < 1


@pytest.mark.parametrize(
    ("engine", "verdict"), [("8.6.0", "mismatch"), ("8.6.0-fixed", "rounding"), ("rtx", "rounding")]
)
def test_one_model_recorded_on_two_releases_on_an_h200(engine, verdict):
    outputs = np.load(Path(__file__).parents[1] / "recorded" / "edge-attention-outputs.npz")[engine]
    given = {"model": "models.py:edge_attention", "inputs": "edge-attention-input.npz", "observed": outputs}
    with Investigation(Case.of(given, DATA), runner=NoGpu()) as lab:
        result = lab.diagnose()
    assert result.verdict == verdict and result.stage != "caller"


@pytest.mark.parametrize("where", [np.s_[0, 0, 3, 3], np.s_[:, :, -1], np.s_[:, 1]], ids=["pixel", "border", "channel"])
def test_a_local_error_is_not_averaged_away(where):
    def spoil(outputs):
        outputs["y"][where] += 0.03

    assert level(segmenter(), X, spoil) == "outside"


def test_small_scores_are_judged_apart_from_large_boxes():
    weights = normal(16, 5) * np.array([300, 300, 300, 300, 0.1], np.float32)
    model = graph("(float[200,16] x, float[16,5] w) => (float[200,5] y) { y = MatMul(x, w) }", w=weights)

    def lower(outputs):
        outputs["y"][:, 4] -= 0.2

    assert level(model, {"x": normal(200, 16, seed=1)}, lower) == "outside"


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        (lambda y: np.where(y == y.max(), np.nan, y), "NaN or infinite"),
        (lambda y: np.where(y == y.max(), np.inf, y), "NaN or infinite"),
        (lambda y: np.full(y.shape, 0xFFFFFFFF, np.uint32).view(np.float32), "never written"),
        (lambda y: y[..., :-1], "shape"),
        (lambda y: y.astype(np.int32), "int32"),
    ],
)
def test_what_cannot_be_compared_is_named(change, problem):
    band = Band.of(segmenter(), X, TF32)
    (item,) = band.judge({"y": change(band.expected["y"])}).comparisons
    assert item.level == "outside" and problem in item.problem


def test_the_references_own_nan_must_be_met():
    model, feeds = graph("(float[4] x) => (float[4] y) { y = Log(x) }"), {"x": np.array([-1, 0, 1, 2], np.float32)}
    assert level(model, feeds, lambda outputs: None) == "match"
    assert level(model, feeds, lambda outputs: {"y": np.nan_to_num(outputs["y"])}) == "outside"


def ranked(tail, outputs):
    weights = np.eye(6, dtype=np.float32) * np.float32(0.7)
    model = graph(
        f"(float[1,6] x, float[6,6] w, int64[1] k) => ({outputs}) {{ s = MatMul(x, w)  {tail} }}", w=weights, k=[3]
    )
    return Band.of(model, {"x": np.array([[1.3, 5.1, 5.1001, 0.1, 3.3, -2.1]], np.float32)}, TF32)


@pytest.mark.parametrize(
    ("indices", "expected"), [([2, 1, 4], "match"), ([1, 2, 4], "tie"), ([2, 4, 1], "outside"), ([2, 1, 0], "outside")]
)
def test_topk_may_swap_near_ties_only(indices, expected):
    assert ranked("v, i = TopK(s, k)", "int64[1,3] i").judge({"i": np.array([indices])}).level == expected


@pytest.mark.parametrize(("index", "expected"), [(2, "match"), (1, "tie"), (4, "outside")])
def test_argmax_may_take_a_near_tie_only(index, expected):
    assert ranked("i = ArgMax<axis=1>(s)", "int64[1,1] i").judge({"i": np.array([[index]])}).level == expected


@pytest.mark.parametrize(
    ("kept", "expected"), [([0, 1], "match"), ([0, 1, 2], "tie"), ([0], "outside"), ([0, 1, 3], "outside")]
)
def test_nms_may_keep_a_box_at_the_threshold(kept, expected):
    model = graph(
        """(float[1,4,4] boxes, float[1,1,4] x, float[4,4] w, int64 most, float iou, float least) => (int64[K,3] y)
        { s = MatMul(x, w)  y = NonMaxSuppression(boxes, s, most, iou, least) }""",
        w=np.eye(4, dtype=np.float32) * np.float32(0.9), most=np.int64(9), iou=np.float32(0.5), least=np.float32(0.45),
    )  # fmt: skip
    boxes = np.array([[[i, i, i + 0.5, i + 0.5] for i in range(4)]], np.float32)
    band = Band.of(model, {"boxes": boxes, "x": np.array([[[0.95, 0.8, 0.49999, 0.1]]], np.float32)}, TF32)
    assert band.judge({"y": np.array([[0, 0, box] for box in kept])}).level == expected


def test_a_stated_tolerance_replaces_the_band():
    emulation = GraphEmulation(GraphFacts(segmenter()), X)
    off = {"y": emulation.expected["y"] + 0.05}
    assert Band(emulation, TF32, Tolerance(0.06, 0)).judge(off).level == "match"
    assert Band(emulation, TF32, Tolerance(0.04, 0)).judge(off).level == "outside"


@pytest.mark.parametrize("mask", [-1e4, -1e9, -3.4e38])
@pytest.mark.parametrize("masked", [3, 18])
def test_a_masks_huge_values_excuse_no_error_in_the_rest(mask, masked):
    model = graph(
        "(float[4,8] x, float[8,20] w, float[20] m) => (float[4,20] y) { s = MatMul(x, w)  y = Add(s, m) }",
        w=normal(8, 20, seed=1),
        m=np.where(np.arange(20) < masked, np.float32(mask), np.float32(0)),
    )
    feeds = {"x": normal(4, 8)}
    assert level(model, feeds, lambda outputs: in_pytorch(model, feeds, tf32=True)) == "rounding"
    assert level(model, feeds, lambda outputs: {"y": outputs["y"] + np.float32(0.3)}) == "outside"


def test_low_scores_beside_boxes_are_checked_in_bf16_too():
    model = graph(
        """(float[200,16] x, float[16,5] w, float[5] gain) => (float[200,5] y)
        { s = MatMul(x, w)  p = Sigmoid(s)  y = Mul(p, gain) }""",
        w=normal(16, 5, scale=0.3),
        gain=np.array([600, 600, 600, 600, 0.1], np.float32),
    )
    feeds, half = {"x": normal(200, 16, seed=1)}, retype(model, "bf16")
    band, y = Band.of(half, feeds, Numerics("bf16"), model), in_pytorch(model, feeds, "bf16")["y"]
    halved = y * np.array([1, 1, 1, 1, 0.5], np.float32)
    assert [band.judge({"y": values}).level for values in (y, halved)] == ["rounding", "outside"]


def test_exact_values_are_no_near_ties():
    model = graph(
        "(float[6,8] x, float[8,30] w, float z) => (bool[6,30] y) { s = MatMul(x, w)  r = Relu(s)  y = Greater(r, z) }",
        w=normal(8, 30, seed=1),
        z=np.float32(0),
    )
    assert level(model, {"x": normal(6, 8)}, lambda outputs: {"y": np.ones((6, 30), bool)}) == "outside"
    model = graph("(float[20] x, float h) => (float[20] y) { s = Mul(x, h)  y = Round(s) }", h=np.float32(0.5))
    x = np.arange(20, dtype=np.float32)
    assert level(model, {"x": x}, lambda outputs: {"y": np.floor(x / 2 + 0.5)}) == "outside"


@pytest.mark.parametrize(("indices", "inside"), [([4, 1, 2], True), ([0, 1, 2], False)])
def test_an_unsorted_topk_may_come_in_any_order(indices, inside):
    band = ranked("v, i = TopK<sorted=0>(s, k)", "int64[1,3] i")
    assert band.judge({"i": np.array([indices])}).inside == inside


def test_gelus_tail_may_lose_its_digits_to_cancellation():
    model, x = graph("(float[500] x) => (float[500] y) { y = Gelu(x) }", 20), normal(500, scale=0.3) - 5
    by_erf = x / 2 * (1 + erf(x / np.float32(2**0.5)))
    assert level(model, {"x": x}, lambda outputs: {"y": by_erf}, FP32) == "match"


@pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16"])
@pytest.mark.parametrize("rows", [1, 3, 40])
@pytest.mark.parametrize("flat", [False, True])
def test_a_score_borrows_no_band_from_the_boxes_beside_it(precision, rows, flat):
    shape = (1, 5 * rows) if flat else (rows, 5)
    model = graph(
        f"""(float[{shape[0]},16] x, float[16,{shape[1]}] w, float[{shape[1]}] gain) => (float[?,?] y)
        {{ s = MatMul(x, w)  p = Sigmoid(s)  y = Mul(p, gain) }}""",
        w=normal(16, shape[1], scale=0.3),
        gain=np.resize(np.float32([640, 640, 640, 640, 1]), shape[1]),
    )
    feeds = {"x": normal(shape[0], 16, seed=1)}
    band = Band.of(retype(model, precision), feeds, Numerics(precision), model)
    y = in_pytorch(model, feeds, precision, tf32=precision == "fp32")["y"]
    assert band.judge({"y": y}).inside
    y[0, 4] += 0.15
    assert not band.judge({"y": y}).inside


def test_printing_excuses_what_it_can_lose_and_no_more():
    band = Band.of(segmenter(), X, FP32)
    y, slack = np.round(band.expected["y"], 2), {"y": np.float32(0.005)}
    assert band.judge({"y": y}, slack).inside
    y.flat[7] = band.expected["y"].flat[7] + 0.008
    assert not band.judge({"y": y}, slack).inside


def test_an_index_read_from_text_is_compared_in_full():
    model = graph("(int64[1] x) => (int64[1] y) { y = Identity(x) }")
    band = Band.of(model, {"x": np.array([2**25])}, FP32)
    assert [band.judge({"y": np.array([2.0**25 + off])}).level for off in (0, 1)] == ["match", "outside"]


def test_equal_values_need_not_cancel_in_a_fused_multiply_add():
    model = graph("(float[64] x, float[64] r) => (float[64] y) { p = Mul(x, r)  y = Sub(p, p) }")
    x, r = normal(64), normal(64, seed=1)
    band, fused = Band.of(model, {"x": x, "r": r}, FP32), (x.astype(np.float64) * r - x * r).astype(np.float32)
    assert fused.any() and band.judge({"y": fused}).inside
    assert not band.judge({"y": x * r * np.float32(1e-4)}).inside


def test_draws_side_by_side_give_the_band_of_draws_in_turn():
    bands = [Band.of(segmenter(), X, TF32) for _ in range(2)]
    bands[0].emulation.width, bands[1].emulation.width = 1, 4
    wrong = {"y": bands[0].expected["y"] + np.float32(0.05)}
    assert bands[0].judge(wrong) == bands[1].judge(wrong) and not bands[0].judge(wrong).inside
    np.testing.assert_array_equal(*(band.allowed()["y"] for band in bands))


@pytest.mark.parametrize(("count", "times", "draws"), [(150, 100, 2), (50, 100, 6), (150, 10, 16)])
def test_fewer_draws_are_made_only_where_many_values_are_far_outside(count, times, draws):
    band, drawn = Band.of(graph("(float[512] x) => (float[512] y) { y = Exp(x) }"), {"x": normal(512)}, FP32), []
    draw = band.emulation.draw
    band.emulation.draw = lambda arithmetic, index: drawn.append(index) or draw(arithmetic, index)
    wrong = band.expected["y"].copy()
    wrong[:count] += times * band.allowed()["y"][:count]
    assert not band.judge({"y": wrong}).inside and len(drawn) == draws


def test_a_heavy_graph_passes_on_one_draw_and_alarms_on_no_fewer_than_two(monkeypatch):
    monkeypatch.setattr(emulation, "_HEAVY_BYTES", 0)
    band, drawn = Band.of(segmenter(), X, TF32), []
    healthy, draw = band.emulation.draw(band.arithmetic, 0)["y"], band.emulation.draw
    band.emulation.draw = lambda arithmetic, index: drawn.append((arithmetic.tf32, index)) or draw(arithmetic, index)
    assert band.judge({"y": healthy}).level == "rounding" and drawn == [(True, 0)]
    assert not band.judge({"y": healthy + np.float32(0.05)}).inside and (True, 1) in drawn


@pytest.mark.parametrize("settings", [{}, {"truncate": True}, {"scale": 0.7, "gain": 3.0}])
def test_blocks_rounded_side_by_side_equal_the_whole(monkeypatch, settings):
    values = np.append(normal(1000), np.float32([np.inf, np.nan, 3e38]))
    whole = rounding.round_mantissa(values, 10, **settings)
    monkeypatch.setattr(rounding, "_BLOCK", 64)
    monkeypatch.setattr(rounding, "_THREADS", 4)
    np.testing.assert_array_equal(rounding.round_mantissa(values, 10, **settings), whole)


def test_very_few_values_of_a_half_engine_may_lie_a_little_outside():
    model = graph("(float[256,256] x, float[256,256] w) => (float[256,256] y) { y = MatMul(x, w) }", w=normal(256, 256))
    band = Band.of(retype(model, "fp16"), {"x": normal(256, 256, seed=1)}, Numerics("fp16"), model)

    def is_inside(count, times):
        moved = band.expected["y"].copy()
        places = np.diag_indices(count)
        moved[places] += times * band.allowed()["y"][places]
        return band.judge({"y": moved}).inside

    assert not is_inside(40, 3)  # this makes every draw, so the band has settled for what follows
    assert is_inside(5, 3) and not is_inside(5, 5) and not is_inside(40, 1.5)


def test_rounding_to_fp16_equals_numpys_cast():
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16).astype(np.float32)
    anything = np.random.default_rng(0).integers(0, 2**32, 300_000, np.uint32).view(np.float32)
    with np.errstate(all="ignore"):
        ties = (halves[:-1] + halves[1:]) / 2
        values = np.concatenate([halves, ties, np.nextafter(ties, 0), anything, np.float32([65519.99, 65520, -65520])])
        expected = values.astype(np.float16).astype(np.float32)
    for rounded in (rounding.round_to_fp16(values), rounding.round_to_fp16(values[::-1])[::-1]):
        np.testing.assert_array_equal(rounded, expected)
        assert (np.signbit(rounded) == np.signbit(expected))[~np.isnan(expected)].all()
