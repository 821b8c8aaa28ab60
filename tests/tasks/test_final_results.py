"""Masks, maps and boxes as programs write them. The programs here share no code with trtlab's reading of them."""

import json

import numpy as np
import pytest
import torch
from graphs import graph, normal, saved
from PIL import Image
from pipelines import photograph
from planted import NoGpu, compute, found, investigate
from torch.nn import functional

from trtlab import InputError, show

SIDE, WIDTH, HEIGHT = 48, 96, 64
SCALE, TOP = SIDE / WIDTH, 8
LETTERBOX = {"image_fit": "letterbox", "image_resize": "pillow-bilinear"}
PASSES = ("match", "rounding")


def dense(channels, last="Identity"):
    text = f"""(float[1,3,{SIDE},{SIDE}] x, float[{channels},3,5,5] w, float half) => (float[1,{channels},24,24] y) {{
        centred = Sub(x, half)  c = Conv<pads=[2,2,2,2], strides=[2,2]>(centred, w)  y = {last}(c) }}"""
    weights = np.repeat(normal(channels, 3, 1, 1, seed=4), 25).reshape(channels, 3, 5, 5)
    return graph(text, w=(weights - weights.mean(1, keepdims=True) * 0.8) / 5, half=np.float32(0.5))


def detector():
    """A raw head of 36 anchors, whose two classes score by the colour under them."""
    text = f"""(float[1,3,{SIDE},{SIDE}] x, float[2,3,1,1] w, float[2] b, int64[3] flat, float[1,4,36] anchors)
        => (float[1,6,36] y) {{
        cells = AveragePool<kernel_shape=[8,8], strides=[8,8]>(x)  c = Conv(cells, w, b)  rows = Reshape(c, flat)
        scores = Sigmoid(rows)  y = Concat<axis=1>(anchors, scores) }}"""
    rows, columns = np.divmod(np.arange(36), 6)
    anchors = np.float32([[8 * columns + 4, 8 * rows + 4, np.full(36, 8), np.full(36, 7)]])
    weights = np.float32([[9, -9, 0], [0, -7, 7]]).reshape(2, 3, 1, 1)
    return graph(text, w=weights, b=np.float32([-2, -2]), flat=np.array([1, 2, 36]), anchors=anchors)


def outputs_of(model, seed=1, bgr=False):
    canvas = Image.new("RGB", (SIDE, SIDE), (114, 114, 114))
    canvas.paste(photograph(seed, (WIDTH, HEIGHT)).resize((SIDE, 32), Image.Resampling.BILINEAR), (0, TOP))
    pixels = np.float32(canvas)[..., :: -1 if bgr else 1] / 255
    return compute(model, [], {"x": pixels.transpose(2, 0, 1)[None].copy()}, True)["y"]


def on_photograph(output, mode="bilinear", crops=True, **options):
    inner = torch.tensor(output[..., TOP // 2 : -TOP // 2, :] if crops else output)
    return functional.interpolate(inner, (HEIGHT, WIDTH), mode=mode, **options)[0].numpy()


def examined(model, folder, observed, seeds=(1,), **settings):
    (folder / "photos").mkdir(exist_ok=True)
    for seed in seeds:
        photograph(seed, (WIDTH, HEIGHT)).save(folder / "photos" / f"{seed}.png")
    settings = LETTERBOX | {"observed": observed} | settings
    return investigate(saved(model, folder), folder / "photos", NoGpu(), folder / "out", **settings)


def picture(folder, pixels, palette=None, name="result.png"):
    image = Image.fromarray(pixels)
    if palette is not None:
        image.putpalette(palette.tobytes())
    image.save(folder / name)
    return folder / name


COLOURS = np.uint8([[0, 0, 0], [128, 0, 0], [0, 128, 0], [9, 99, 200], [70, 70, 0]])
MASKS = {
    "class numbers": lambda y: (y[0].argmax(0), None),
    "palette": lambda y: (on_photograph(y).argmax(0), COLOURS),
    "colours": lambda y: (COLOURS[on_photograph(y, "nearest").argmax(0)], None),
    "spread greys": lambda y: (on_photograph(y, align_corners=True).argmax(0) * 85, None),
    "bicubic": lambda y: (on_photograph(y, "bicubic").argmax(0), None),
}


@pytest.mark.parametrize("form", MASKS)
def test_a_mask_passes_in_any_form_and_bgr_is_proved_from_it(tmp_path, form):
    model = dense(4)
    pixels, palette = MASKS[form](outputs_of(model))
    result = examined(model, tmp_path, picture(tmp_path, np.uint8(pixels), palette))
    assert result.verdict in PASSES and "Your recorded results are" in result.summary
    pixels, palette = MASKS[form](outputs_of(model, bgr=True))
    result = examined(model, tmp_path, picture(tmp_path, np.uint8(pixels), palette))
    assert (*found(result), result.cause.proof) == ("mismatch", "caller", "channel-order", "reproduced")
    assert "<img" in show.overlay(result).html and "worst element" not in result._repr_html_()


@pytest.mark.parametrize(
    ("channels", "program", "words"),
    [
        (4, lambda y: on_photograph(y, crops=False).argmax(0), "letterbox"),
        (4, lambda y: on_photograph(y).argmax(0) + 1, "shifted"),
        (1, lambda y: (on_photograph(y)[0] < 0) * 255, "inverted"),
        (1, lambda y: (on_photograph(y)[0] > 0.5) * 255, "without a sigmoid"),
    ],
)
def test_a_mistake_after_the_engine_is_named_from_a_mask(tmp_path, channels, program, words):
    model = dense(channels)
    result = examined(model, tmp_path, picture(tmp_path, np.uint8(program(outputs_of(model)))))
    assert (result.verdict, result.stage, result.cause.proof) == ("mismatch", "caller", "reproduced")
    assert words in result.cause.summary


def test_a_blank_mask_is_wrong_and_proves_no_cause(tmp_path):
    result = examined(dense(1, "Sigmoid"), tmp_path, picture(tmp_path, np.full((HEIGHT, WIDTH), 255, np.uint8)))
    assert (result.verdict, result.cause.proof) == ("mismatch", "suspected") and "sigmoid" in result.cause.summary


def test_another_threshold_is_asked_about_and_not_blamed(tmp_path):
    model = dense(1, "Sigmoid")
    observed = picture(tmp_path, np.uint8(outputs_of(model)[0, 0] > 0.7) * 255)
    result = examined(model, tmp_path, observed)
    assert result.verdict == "incomplete" and "--threshold 0.7" in result.summary
    assert examined(model, tmp_path, observed, threshold=0.7).verdict in PASSES


@pytest.mark.parametrize("seed", range(3))
def test_another_photographs_mask_gets_no_cause(tmp_path, seed):
    model = dense(4)
    pixels = np.uint8(on_photograph(outputs_of(model, seed=20 + seed)).argmax(0))
    assert found(examined(model, tmp_path, picture(tmp_path, pixels))) == ("mismatch", None, "unknown")


def stretched(depth, top=255):
    return ((depth - depth.min()) / np.ptp(depth) * top).astype(np.uint8 if top == 255 else np.uint16)


@pytest.mark.parametrize(
    "program",
    [lambda y: stretched(y[0, 0]), lambda y: stretched(on_photograph(y, "bicubic")[0], 65535)],
    ids=["bytes", "16 bits on the photograph"],
)
def test_a_depth_map_passes_as_a_picture_and_bgr_is_proved_from_it(tmp_path, program):
    model = dense(1, "Softplus")
    assert examined(model, tmp_path, picture(tmp_path, program(outputs_of(model)))).verdict in PASSES
    result = examined(model, tmp_path, picture(tmp_path, program(outputs_of(model, bgr=True))))
    assert (*found(result), result.cause.proof) == ("mismatch", "caller", "channel-order", "reproduced")


@pytest.mark.parametrize("damage", [np.zeros_like, np.flipud, lambda p: np.where(np.arange(24) > 20, 90, p)])
def test_a_damaged_depth_picture_is_wrong(tmp_path, damage):
    model = dense(1, "Softplus")
    pixels = np.uint8(damage(stretched(outputs_of(model)[0, 0])))
    assert examined(model, tmp_path, picture(tmp_path, pixels)).verdict == "mismatch"


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_an_output_that_was_stretched_is_named(tmp_path, dtype):
    model = dense(1, "Softplus")
    result = examined(model, tmp_path, stretched(outputs_of(model)).astype(dtype))
    assert found(result) == ("mismatch", "caller", "postprocessing") and "0 to 255" in result.cause.summary
    other = examined(model, tmp_path, stretched(outputs_of(model, seed=2)).astype(dtype))
    assert other.cause.proof == "suspected"


def test_a_picture_that_no_output_gives_is_refused_with_advice(tmp_path):
    with pytest.raises(InputError, match="without the photograph under it"):
        examined(dense(4), tmp_path, picture(tmp_path, np.asarray(photograph(1))))


def detections(seed=1, top=TOP, scale=SCALE, shift=0, squash=False, cut=0.4, bgr=False, as_corners=False):
    rows = outputs_of(detector(), seed, bgr)[0].T.astype(float)
    scores = 1 / (1 + np.exp(-rows[:, 4:])) if squash else rows[:, 4:]
    boxes = []
    for (x, y, width, height), chances in zip(rows[:, :4], scores, strict=True):
        box = np.array([x - width / 2, y - height / 2 - top, width, height]) / scale
        box[2:] += box[:2] * as_corners
        if chances.max() >= cut:
            label = int(chances.argmax()) + shift
            boxes.append({"image_id": seed, "category_id": label, "bbox": [*box.round(1)], "score": chances.max()})
    return boxes


def as_json(folder, boxes):
    (folder / "boxes.json").write_text(json.dumps(boxes))
    return folder / "boxes.json"


def test_boxes_pass_as_cocos_json_and_as_yolos_text(tmp_path):
    seeds = (1, 2, 10)
    assert min(len(detections(seed)) for seed in seeds) >= 2
    observed = as_json(tmp_path, [box for seed in (10, 1, 2) for box in detections(seed)])
    assert examined(detector(), tmp_path, observed, seeds).verdict == "match"
    (tmp_path / "labels").mkdir()
    for seed in seeds:
        lines = []
        for box in detections(seed):
            x, y, width, height = np.divide(box["bbox"], [WIDTH, HEIGHT] * 2)
            score = f" {box['score']:g}" * (seed == 1)
            lines.append(f"{box['category_id']} {x + width / 2:g} {y + height / 2:g} {width:g} {height:g}{score}")
        (tmp_path / "labels" / f"{seed}.txt").write_text("\n".join(lines))
    assert examined(detector(), tmp_path, tmp_path / "labels", seeds).verdict == "match"
    (tmp_path / "labels" / "2.txt").unlink()
    result = examined(detector(), tmp_path, tmp_path / "labels", seeds)
    assert (result.verdict, result.cause.proof) == ("mismatch", "suspected") and "missing" in result.summary


@pytest.mark.parametrize(
    ("program", "cause", "words"),
    [
        ({"top": 0}, "postprocessing", "padding"),
        ({"top": 0, "scale": 1}, "postprocessing", "still in the input's pixels"),
        ({"shift": 1}, "postprocessing", "class index is shifted"),
        ({"as_corners": True}, "postprocessing", "width and height"),
        ({"squash": True}, "output-activation", "second sigmoid"),
        ({"bgr": True}, "channel-order", "BGR"),
    ],
)
def test_a_mistake_is_named_from_boxes(tmp_path, program, cause, words):
    result = examined(detector(), tmp_path, as_json(tmp_path, detections(**program)))
    assert (*found(result), result.cause.proof) == ("mismatch", "caller", cause, "reproduced")
    assert words in result.cause.summary and "your results" in show.overlay(result).html


def test_a_high_threshold_of_boxes_is_asked_about(tmp_path):
    observed = as_json(tmp_path, detections(cut=0.8))
    result = examined(detector(), tmp_path, observed)
    assert result.verdict == "incomplete" and "--threshold" in result.summary
    assert examined(detector(), tmp_path, observed, threshold=0.8).verdict == "match"


def test_the_boxes_of_the_frame_before_are_a_stale_buffer(tmp_path):
    boxes = detections(1) + [box | {"image_id": 2} for box in detections(1)]
    assert found(examined(detector(), tmp_path, as_json(tmp_path, boxes), (1, 2)))[2] == "stale-buffer"


@pytest.mark.parametrize(
    ("channels", "declared", "last", "program", "name"),
    [
        (4, "int64[1,24,24]", "ArgMax<axis=1, keepdims=0>(c)", lambda y: np.uint8(y[0]).repeat(2, 0).repeat(2, 1), ""),
        (4, "float[1,24,24,4]", "Transpose<perm=[0,2,3,1]>(c)", lambda y: COLOURS[y[0].argmax(-1)], ""),
        (2, "float[1,2,24,24]", "Identity(c)", lambda y: np.uint8(y[0].argmax(0) * 255), ".jpg"),
        (1, "float[1,1,24,24]", "Sigmoid(c)", lambda y: np.uint8(y[0, 0] * 255), ""),
        (1, "float[1,24,24]", "ReduceMax<keepdims=0>(c, one)", lambda y: np.dstack([stretched(y[0])] * 3), ""),
        (3, "float[1,3,24,24]", "Sigmoid(c)", lambda y: np.uint8(y[0].transpose(1, 2, 0) * 255), ""),
    ],
    ids=["argmax in the graph", "channels last", "JPEG", "matte", "depth without channels", "image"],
)
def test_other_outputs_are_judged_from_their_pictures(tmp_path, channels, declared, last, program, name):
    text = f"""(float[1,3,{SIDE},{SIDE}] x, float[{channels},3,5,5] w, int64[1] one) => ({declared} y) {{
        c = Conv<pads=[2,2,2,2], strides=[2,2]>(x, w)  y = {last} }}"""
    weights = dense(channels).graph.initializers["w"].const_value.numpy()
    model = graph(text, w=weights - 0.5 * weights.mean(1, keepdims=True), one=np.array([1]))
    for seed, verdicts in ((1, PASSES), (2, ("mismatch",))):
        observed = picture(tmp_path, program(outputs_of(model, seed)), name=f"result{name or '.png'}")
        assert examined(model, tmp_path, observed).verdict in verdicts


def test_a_model_that_ends_in_its_own_list_of_boxes_is_judged_from_json(tmp_path):
    rows = np.float32([[[4, 10, 20, 30, 0.9, 1], [24, 12, 40, 36, 0.8, 0], [0, 0, 0, 0, 0, 0]]])
    text = f"""(float[1,3,{SIDE},{SIDE}] x, float[1,3,6] rows, float zero) => (float[1,3,6] y) {{
        mean = ReduceMean<keepdims=0>(x)  none = Mul(mean, zero)  y = Add(rows, none) }}"""
    model = graph(text, rows=rows, zero=np.float32(0))
    boxes = [{"category_id": 1, "bbox": [8, 4, 32, 40], "score": 0.9}, {"category_id": 0, "bbox": [48, 8, 32, 48]}]
    assert examined(model, tmp_path, as_json(tmp_path, boxes)).verdict == "match"
    for fewer in (boxes[:1], []):
        assert examined(model, tmp_path, as_json(tmp_path, fewer)).verdict != "match"
