"""EfficientNMS_TRT and BatchedNMS_TRT: their reference on the CPU, and their near-ties."""

import numpy as np
import pytest
import torch
from graphs import graph, normal, saved
from nvidia_models import OUTPUTS, detector, detector_head, nvidia_graph, plugin_alone, plugin_call
from planted import NoGpu, investigate

from trtlab import InputError
from trtlab.base.detections import corners_of
from trtlab.base.numerics import Numerics
from trtlab.cpu.interpreter import Interpreter
from trtlab.graph.nms_plugins import OPERATORS
from trtlab.numerics.band import Band

# The first two overlap by exactly a half.
BOXES = np.float32([[[0, 0, 4, 4], [0, 0, 4, 2], [10, 10, 14, 14]]])
SCORES = np.float32([[[0.9, 0.0], [0.8, 0.7], [0.25, 0.6]]])


def run(model, **feeds):
    return Interpreter(model).run(feeds)


def kept(outputs):
    count = outputs["count"].item()
    return [round(float(score), 2) for score in outputs["scores"][0, :count]]


@pytest.mark.parametrize(
    ("op", "attributes", "scores"),
    [
        ("EfficientNMS_TRT", {}, [0.9, 0.7, 0.6, 0.25]),
        ("EfficientNMS_TRT", {"iou_threshold": 0.5}, [0.9, 0.7, 0.6, 0.25]),
        ("EfficientNMS_TRT", {"iou_threshold": 0.51}, [0.9, 0.8, 0.7, 0.6, 0.25]),
        ("EfficientNMS_TRT", {"class_agnostic": 1}, [0.9, 0.6]),
        ("EfficientNMS_TRT", {"background_class": 0}, [0.7, 0.6]),
        ("EfficientNMS_TRT", {"max_output_boxes": 2}, [0.9, 0.7]),
        ("BatchedNMS_TRT", {}, [0.9, 0.7, 0.6]),
        ("BatchedNMS_TRT", {"iouThreshold": 0.5}, [0.9, 0.8, 0.7, 0.6]),
        ("BatchedNMS_TRT", {"topK": 1}, [0.9, 0.7]),
        # In pixels they overlap by 15 of 25 with Caffe's semantics, and by 8 of 32 without.
        ("BatchedNMS_TRT", {"iouThreshold": 0.55, "isNormalized": 0}, [0.9, 0.7, 0.6]),
        ("BatchedNMS_TRT", {"iouThreshold": 0.3, "isNormalized": 0, "caffeSemantics": 0}, [0.9, 0.8, 0.7, 0.6]),
    ],
)
def test_each_plugin_keeps_what_its_kernels_do(op, attributes, scores):
    assert kept(run(plugin_alone(op, **attributes), b=BOXES[:, :, None], s=SCORES)) == scores


def test_each_plugin_has_its_own_shapes_types_and_padding():
    efficient, batched, dynamic = (run(plugin_alone(op), b=BOXES[:, :, None], s=SCORES) for op in OPERATORS)
    assert [item["count"].shape for item in (efficient, batched, dynamic)] == [(1, 1), (1,), (1, 1)]
    assert efficient["classes"].dtype == np.int32 and efficient["classes"][0, :5].tolist() == [0, 1, 1, 0, 0]
    assert batched["classes"].dtype == np.float32 and batched["classes"][0, :5].tolist() == [0, 1, 1, -1, -1]
    assert not efficient["boxes"][0, 4:].any() and not batched["scores"][0, 3:].any()
    assert run(plugin_alone("BatchedNMS_TRT", clipBoxes=1), b=BOXES[:, :, None], s=SCORES)["boxes"].max() == 1


def test_boxes_are_decoded_from_centres_anchors_and_logits():
    anchors, offsets = np.float32([[[10, 20, 4, 8]]]), np.float32([[[0.5, -0.25, np.log(2), 0]]])
    model = plugin_alone(anchors=True, box_coding=1, score_activation=1)
    outputs = run(model, b=offsets, s=np.float32([[[0]]]), a=anchors)
    np.testing.assert_allclose(outputs["boxes"][0, 0], [8, 14, 16, 22], rtol=1e-6)
    assert kept(outputs) == [0.5]
    own = np.float32([[[[0, 0, 1, 1], [2, 2, 3, 3]]]])
    assert run(plugin_alone(), b=own, s=np.float32([[[0.3, 0.9]]]))["boxes"][0, :2, 0].tolist() == [2, 0]


@pytest.mark.parametrize("op", OPERATORS)
def test_the_plugins_keep_what_onnx_runtimes_nms_does(op):
    model = detector(op, **({"max_output_boxes": 200} if "Eff" in op else {"keepTopK": 200, "topK": 200}))
    tensors = Interpreter(model).run({"x": normal(2, 120, 16)}, ["b", "s", *OUTPUTS])
    standard = graph(
        """(float[] b, float[] s, int64 most, float iou, float least) => (int64[] y) {
            y = NonMaxSuppression(b, s, most, iou, least) }""",
        most=np.int64(200),
        iou=np.float32(0.45),
        least=np.float32(0.25),
    )
    picks = run(standard, b=tensors["b"][:, :, 0], s=tensors["s"].transpose(0, 2, 1))["y"]
    for image in range(2):
        _, classes, boxes = picks[picks[:, 0] == image].T
        order = np.argsort(-tensors["s"][image, boxes, classes])
        assert tensors["count"][image] == len(order) > 20
        assert np.array_equal(tensors["boxes"][image, : len(order)], tensors["b"][image, boxes[order], 0])
        assert np.array_equal(tensors["classes"][image, : len(order)], classes[order])


def test_a_missing_attribute_is_named():
    model = plugin_alone()
    del model.graph[0].attributes["iou_threshold"]
    with pytest.raises(InputError, match="lacks the attribute 'iou_threshold'"):
        run(model, b=BOXES, s=SCORES)


def in_half(op, x, dtype, rescaled=False, **attributes):
    """The detector's outputs with its head in PyTorch's half arithmetic."""
    head = {name: torch.from_numpy(np.asarray(array)).to(dtype) for name, array in detector_head().items()}
    features = torch.from_numpy(x).to(dtype)
    boxes = (features @ head["wb"])[:, :, None] + head["prior"]
    scores = torch.sigmoid(features @ head["ws"] + head["bias"])
    outputs = run(plugin_alone(op, **attributes), b=boxes.float().numpy(), s=scores.float().numpy())
    return outputs | {"boxes": outputs["boxes"] * (1 + rescaled)}


@pytest.mark.parametrize(
    ("op", "attributes", "rescaled"),
    [
        ("EfficientNMS_TRT", {}, False),
        ("EfficientNMS_TRT", {"max_output_boxes": 100}, False),
        ("EfficientNMS_TRT", {"max_output_boxes": 100, "class_agnostic": 1}, False),
        ("BatchedNMSDynamic_TRT", {"isNormalized": 0, "topK": 20}, False),
        ("EfficientNMS_TRT", {"max_output_boxes": 100}, True),
    ],
)
def test_near_ties_in_half_precision_are_no_alarm(op, attributes, rescaled):
    model, levels = detector(op, rescaled, **attributes), []
    for seed in range(8):
        x = normal(2, 120, 16, seed=100 + seed)
        band = Band.of(model, {"x": x}, Numerics("fp16", typing="weak"))
        levels.append(band.judge(in_half(op, x, torch.float16, rescaled, **attributes)).level)
    assert "outside" not in levels and "tie" in levels


def without_row(outputs, place):
    for name in OUTPUTS[1:]:
        outputs[name][0, place:-1] = outputs[name][0, place + 1 :].copy()
    outputs["count"][0] -= 1


def repeated_row(outputs):
    for name in OUTPUTS[1:]:
        outputs[name][0, 4] = outputs[name][0, 3]


def swapped_rows(outputs, names=OUTPUTS[1:]):
    for name in names:
        outputs[name][0, [0, 9]] = outputs[name][0, [9, 0]]


DAMAGES = {
    "best lost": lambda outputs: without_row(outputs, 0),
    "middle lost": lambda outputs: without_row(outputs, 10),
    "row repeated": repeated_row,
    "out of order": swapped_rows,
    "boxes swapped": lambda outputs: swapped_rows(outputs, ["boxes"]),
    "count short": lambda outputs: outputs["count"].__isub__(5),
    "count long": lambda outputs: outputs["count"].__iadd__(1),
    "classes shifted": lambda outputs: outputs["classes"].__iadd__(1),
    "boxes moved": lambda outputs: outputs["boxes"].__imul__(1.02),
    "not suppressed": lambda outputs: outputs.update(looser(iou_threshold=0.9)),
    "too suppressed": lambda outputs: outputs.update(looser(class_agnostic=1)),
    "other threshold": lambda outputs: outputs.update(looser(score_threshold=0.3)),
}


def looser(**attributes):
    return in_half("EfficientNMS_TRT", normal(2, 120, 16), torch.float16, max_output_boxes=100, **attributes)


@pytest.fixture(scope="module")
def half_band():
    return Band.of(detector(max_output_boxes=100), {"x": normal(2, 120, 16)}, Numerics("fp16", typing="weak"))


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_list_that_the_plugin_cannot_have_made_is_outside(half_band, damage):
    outputs = looser()
    assert half_band.judge(outputs).inside
    DAMAGES[damage](outputs)
    assert not half_band.judge(outputs).inside


def test_rows_that_are_joined_after_a_topk_and_the_plugin_may_tie():
    model = nvidia_graph(
        f"""(float[1,3,4] p, float[1,3,1] l, int64[1] k, int64[1] last) => (float[1,20,6] y) {{
            t = Tanh(l)  s, i = TopK<axis=1>(t, k)  b = GatherND<batch_dims=1>(p, i)
            {plugin_call("EfficientNMS_TRT", "b, s")}
            u = Unsqueeze(scores, last)  c = Unsqueeze(classes, last)  f = Cast<to=1>(c)
            y = Concat<axis=2>(boxes, u, f) }}""",
        k=[3],
        last=[2],
    )
    logits = np.float32([[[0.5], [0.5], [0.7]]])
    band = Band.of(model, {"p": BOXES, "l": logits}, Numerics())
    other = run(model, p=BOXES[:, [1, 0, 2]], l=logits)
    assert band.judge(other).level == "tie"
    other["y"][0, 1, 2] += 1
    assert not band.judge(other).inside


def test_equal_scores_may_come_in_any_order():
    feeds = {"b": BOXES, "s": np.float32([[[0.5], [0.5], [0.5]]])}
    other = run(plugin_alone(), b=BOXES[:, ::-1], s=feeds["s"])
    band = Band.of(plugin_alone(), feeds, Numerics())
    assert band.judge(other).level == band.judge({"boxes": other["boxes"]}).level == "tie"


@pytest.mark.parametrize("coding", [0, 1])
def test_the_other_box_coding_is_named(tmp_path, coding):
    feeds = Interpreter(detector()).run({"x": normal(2, 120, 16)}, ["b", "s"])
    observed = run(plugin_alone(box_coding=1 - coding), **feeds)
    assert np.isin(observed["boxes"][0, 0], corners_of(feeds["b"]) if coding == 0 else feeds["b"]).all()
    result = investigate(saved(plugin_alone(box_coding=coding), tmp_path), feeds, NoGpu(), observed=observed)
    assert (result.verdict, result.cause.id, result.cause.proof) == ("mismatch", "operator", "reproduced")
    assert f"box_coding={1 - coding} in place of {coding}" in result.cause.summary


def test_a_quantiser_without_a_zero_point_is_signed_in_tensorrt(tmp_path):
    text = "(float[8,64] x, float s) => (float[8,64] y) { q = QuantizeLinear(x, s)  y = DequantizeLinear(q, s) }"
    x, scale = 2 + normal(8, 64, scale=0.8), np.float32(0.04)
    model = saved(graph(text, s=scale), tmp_path)
    result = investigate(model, x, NoGpu(), observed=np.rint(x / scale) * scale)
    assert result.verdict == "mismatch" and "INT8 in place of ONNX's default of UINT8" in result.cause.summary


@pytest.mark.parametrize("coding", [0, 1])
@pytest.mark.parametrize("is_centred", [False, True])
def test_a_box_coding_that_does_not_fit_the_boxes_is_named(tmp_path, coding, is_centred):
    feeds = Interpreter(detector()).run({"x": normal(2, 120, 16)}, ["b", "s"])
    if is_centred:
        low, high = np.split(feeds["b"], 2, -1)
        feeds["b"] = np.concatenate([(low + high) / 2, high - low], -1)
    model = plugin_alone(box_coding=coding)
    result = investigate(saved(model, tmp_path), feeds, NoGpu(), observed=run(model, **feeds))
    assert (f"set box_coding={1 - coding}" in " ".join(result.caveats)) == (coding != is_centred)
