"""Spoils the outputs of random models that end in a choice: none may pass, and no healthy one may alarm."""

import itertools

import numpy as np
import pytest
from choice_models import HEADS, Scene
from graphs import graph, normal, saved
from planted import NoGpu, investigate
from recordings import FORMATS

from trtlab import Case, Investigation
from trtlab.base.numerics import Numerics
from trtlab.graph.retype import retype
from trtlab.numerics.band import Band

PRECISIONS = ("fp32", "fp16", "bf16")


def band_of(scene, precision):
    return Band.of(retype(scene.model, precision), scene.feeds, Numerics(precision), scene.model)


@pytest.mark.parametrize("seed", [0, 7])
@pytest.mark.parametrize("head", HEADS)
def test_healthy_choices_are_inside_the_band_and_spoilt_ones_are_not(head, seed):
    scene = Scene(head, seed)
    for precision in PRECISIONS:
        band = band_of(scene, precision)
        assert band.judge(scene.healthy(precision)).inside, precision
        assert [name for name, y in scene.spoilt(precision).items() if band.judge(y).inside] == [], precision


@pytest.mark.parametrize(("seed", "head"), list(enumerate(HEADS)))
def test_saving_outputs_as_text_raises_no_alarm_and_hides_no_fault(tmp_path, seed, head):
    """The heads take turns, so that between them they meet every format in every precision."""
    scene, ways = Scene(head, seed), list(itertools.product(FORMATS, PRECISIONS))
    path = saved(scene.model, tmp_path)
    for turn in range(2):
        save, precision = ways[(2 * seed + turn) % len(ways)]
        case = {"model": path, "inputs": scene.feeds, "precision": precision}
        healthy = Case.of({**case, "observed": save(scene.healthy(precision), tmp_path)})
        with Investigation(healthy, runner=NoGpu()) as lab:
            assert lab.infer().verdict in ("match", "rounding"), (save, precision)
        spoilt = list(scene.spoilt(precision).values())
        observed = save(spoilt[(seed + turn) % len(spoilt)], tmp_path)
        result = investigate(path, scene.feeds, NoGpu(), observed=observed, precision=precision)
        assert (result.verdict, result.cause.proof) == ("mismatch", "suspected"), (save, precision)


@pytest.mark.parametrize("suffix", ["txt", "raw"])
def test_a_file_without_a_shape_may_hold_fewer_detections(tmp_path, suffix):
    scene = Scene("nms by class", 0)
    fewer = scene.healthy("fp32")["y"][3:]
    fewer.tofile(tmp_path / f"y.{suffix}", sep=" " if suffix == "txt" else "")
    result = investigate(saved(scene.model, tmp_path), scene.feeds, NoGpu(), observed=tmp_path / f"y.{suffix}")
    assert result.verdict == "mismatch" and f"the shape {len(fewer)}x3" in result.summary


@pytest.mark.parametrize(("kept", "level"), [([0, 2], "match"), ([1, 2], "tie"), ([0, 1, 2], "outside")])
def test_nms_may_keep_either_of_two_boxes_with_equal_scores_but_not_both(kept, level):
    model = graph(
        """(float[1,3,4] boxes, float[1,1,3] s, int64 most, float iou) => (int64[K,3] y)
        { y = NonMaxSuppression(boxes, s, most, iou) }""",
        most=np.int64(9), iou=np.float32(0.5),
    )  # fmt: skip
    feeds = {
        "boxes": np.float32([[[0, 0, 9, 9], [0, 1, 9, 9], [20, 20, 29, 29]]]),
        "s": np.float32([[[0.9, 0.9, 0.4]]]),
    }
    assert Band.of(model, feeds, Numerics()).judge({"y": np.array([[0, 0, box] for box in kept])}).level == level


@pytest.mark.parametrize(("rows", "inside"), [([1, 0], True), ([0, 0], False), ([11, 1], False)])
def test_a_list_whose_choices_cannot_be_enumerated_still_keeps_its_order_and_repeats_no_row(rows, inside):
    model = graph(
        """(float[40,4] x, float[4,4] w, int64 zero, int64[1] k) => (float[12,4] y) {
        t = MatMul(x, w)  s = Gather<axis=1>(t, zero)  v, i = TopK(s, k)  g = Gather(t, i)  y = MatMul(g, w) }""",
        w=np.eye(4, dtype=np.float32), zero=np.int64(0), k=[12],
    )  # fmt: skip
    x = normal(40, 4)
    x[:2, 0] = 3.3, 3.30001
    band = Band.of(model, {"x": x}, Numerics())
    assert band.judge({"y": band.expected["y"][[*rows, *range(2, 12)]]}).inside == inside
