import json

import numpy as np
import pytest
from graphs import graph, normal, saved
from judging import judged
from PIL import Image
from planted import Plant, PlantedRunner, investigate

import trtlab
from trtlab import show
from trtlab.base.detections import Detections
from trtlab.formats import yolo_text
from trtlab.tasks.box_matching import changes_between
from trtlab.tasks.choose import tasks_of
from trtlab.tasks.choose_metric import known_metrics
from trtlab.tasks.reading import Reading
from trtlab.tasks.tally import Tally

SIDE = 100
CORNERS = np.array([[60, 60, 80, 90], [30, 50, 50, 70], [70, 10, 90, 30]], np.float32)
CENTRED = np.hstack([(CORNERS[:, :2] + CORNERS[:, 2:]) / 2, CORNERS[:, 2:] - CORNERS[:, :2]])
SCORES, LABELS = np.array([0.9, 0.8, 0.6], np.float32), np.array([2, 0, 1])
IMAGE = np.random.default_rng(0).random((1, 3, SIDE, SIDE), np.float32)


def head(objectness=False, extra=0):
    """Forty anchors: the three objects, a weaker duplicate of the first, and background."""
    boxes = np.vstack([CENTRED, CENTRED[:1] + 1, np.full((36, 4), (50, 50, 8, 8))])
    chances = np.full((40, 3), 0.3 if objectness else 0.0001)
    chances[range(4), [*LABELS, 2]] = 1 if objectness else [*SCORES, 0.7]
    sure = np.array([*SCORES, 0.7] + [0.0001] * 36)[:, None][:, : int(objectness)]
    return np.hstack([boxes, sure, chances, np.full((40, extra), -3)]).astype(np.float32)[None]


def detr(softmax):
    chances = np.full((10, 3), 1e-9)
    chances[range(3), LABELS] = SCORES
    logits = np.log(np.hstack([chances, 1 - chances.sum(1, keepdims=True)]) if softmax else chances / (1 - chances))
    return {"logits": logits[None] + 5 * softmax, "pred_boxes": np.vstack([CENTRED / SIDE, np.full((7, 4), 0.5)])[None]}


def junk(array, rows=2):
    return np.concatenate([array, np.ones((rows, *array.shape[1:]), array.dtype)])[None]


def finished(boxes, extras):
    """Ultralytics' rows after its own suppression, padded with zeros."""
    return np.pad(np.column_stack([boxes, SCORES, LABELS, extras]), [(0, 297), (0, 0)]).astype(np.float32)[None]


LAYOUTS = {
    "yolov8": {"output0": head().swapaxes(1, 2)},
    "yolov8 transposed": {"output0": head()},
    "yolov8 with masks": {"output0": head(extra=32).swapaxes(1, 2), "output1": np.ones((1, 32, 8, 8), np.float32)},
    "yolov5": {"output": head(objectness=True)},
    "yolov10": {"y": np.column_stack([CORNERS, SCORES, LABELS])[None]},
    "rt-detr": {"output0": np.column_stack([CENTRED / SIDE, SCORES, LABELS])[None]},
    "end-to-end masks": {"output0": finished(CORNERS, normal(3, 32)), "output1": np.ones((1, 32, 8, 8), np.float32)},
    "end-to-end pose": {"output0": finished(CORNERS, 50 + normal(3, 51, scale=9))},
    "end-to-end oriented": {"output0": finished(CENTRED[:, [0, 1, 3, 2]], np.full(3, np.pi / 2))},
    "oriented head": {"output0": np.dstack([head()[..., [0, 1, 3, 2, 4, 5, 6]], np.full((1, 40), np.pi / 2)]).mT},
    "yolov7": {"y": np.column_stack([np.zeros(3), CORNERS, LABELS, SCORES])},
    "ssd": {"y": np.column_stack([np.zeros(3), LABELS, SCORES, CORNERS / SIDE])[None, None]},
    "paddle": {"y": np.column_stack([LABELS, SCORES, CORNERS])},
    "detr": detr(softmax=True),
    "deformable detr": detr(softmax=False),
    "yolo-nas": {"boxes": CORNERS[None], "scores": (np.eye(3)[LABELS] * SCORES[:, None])[None]},
    "torchvision": {"a": CORNERS, "b": LABELS, "c": SCORES},
    "mmdeploy": {"dets": np.column_stack([CORNERS, SCORES])[None], "labels": LABELS[None]},
    "efficient nms": {"n": np.array([[3]]), "b": junk(CORNERS), "s": junk(SCORES), "c": junk(LABELS)},
    "efficient nms in shares": {
        "num_detections": np.int32([[3]]),
        "detection_boxes": junk(CORNERS / SIDE),
        "detection_scores": junk(SCORES),
        "detection_classes": junk(LABELS.astype(np.int32)),
    },
    "tensorflow": {
        "detection_classes": junk(LABELS.astype(np.float32)),
        "detection_boxes": junk(CORNERS[:, [1, 0, 3, 2]] / SIDE),
        "detection_scores": junk(SCORES),
        "num_detections": np.array([3.0]),
    },
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_every_layout_gives_the_same_boxes_unasked(name):
    task = next(iter(tasks_of(LAYOUTS[name]).values()))
    (found,) = task.predictions(LAYOUTS[name], task.threshold)
    np.testing.assert_allclose(found.corners * (SIDE if task.in_shares else 1), CORNERS, atol=1e-3)
    np.testing.assert_allclose(found.scores, SCORES, atol=1e-5)
    assert found.labels.tolist() == LABELS.tolist()


@pytest.mark.parametrize("name", LAYOUTS)
@pytest.mark.parametrize("ruin", [np.nan, np.inf, -1e9, 0])
def test_ruined_outputs_lose_every_box(name, ruin):
    expected = LAYOUTS[name]
    output, task = next(iter(tasks_of(expected).items()))
    with np.errstate(all="ignore"):
        ruined = {key: np.full(array.shape, ruin).astype(array.dtype) for key, array in expected.items()}
    assert [box.kind for box in task.effect(output, ruined, expected, {}).boxes].count("lost") == 3


@pytest.mark.parametrize("shapes", [[(8, 4), (8,)], [(1, 50, 6)], [(1, 84, 200)], [(5, 7)], [(1, 9, 4), (1, 9, 5)]])
@pytest.mark.parametrize("draw", ["random", "standard_normal"])
def test_other_tensors_of_such_shapes_are_no_boxes(shapes, draw):
    arrays = [getattr(np.random.default_rng(0), draw)(shape) for shape in shapes]
    assert "boxes" not in {task.name for task in tasks_of(dict(zip("yz", arrays, strict=False))).values()}


@pytest.mark.parametrize("extras", [0, 1, 32, 51])
def test_perfect_finished_rows_score_a_map_of_one_though_they_overlap(extras):
    corners = np.float32([[60, 60, 80, 90], [61, 60, 81, 90], [70, 10, 90, 30]])
    boxes = (
        corners if extras > 1 else np.hstack([(corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]])
    )
    rows = {"y": np.column_stack([boxes, SCORES, [4, 4, 0], np.full((3, extras), 1e-6)])[None]}
    tally = Tally(known_metrics()["map"], labelled=True)
    assert tally.add([(tasks_of(rows)["y"].predictions(rows)[0], Detections.of(corners, [4, 4, 0]))]) == 1


@pytest.mark.parametrize(
    "place",
    [
        "0.4 0.5 0.4 0.6",
        "0.2 0.2 0.6 0.3 0.4 0.8",
        "0.4 0.2 0.6 0.5 0.4 0.8 0.2 0.5",
        "0.6 0.8 0.55 0.8 0.2 0.7 0.3 0.2 0.5 0.3",
        "0.4 0.5 0.4 0.6 0.3 0.3 2 0 0 0",
        "0.4 0.5 0.4 0.6 0.3 0.3 2 0.5 0.6 1 0.4 0.4 2",
        "0.4 0.5 0.4 0.6 0.25 0.3 0.55 0.7 0 0",
    ],
)
def test_yolos_polygons_oriented_boxes_and_poses_give_their_boxes(tmp_path, place):
    (tmp_path / "a.txt").write_text(f"3 {place}\n")
    found = yolo_text.read(tmp_path / "a.txt")
    assert found.labels.tolist() == [3] and found.corners[0] == pytest.approx([0.2, 0.2, 0.6, 0.8])


def test_constant_columns_do_not_make_a_table_of_boxes():
    rows = np.dstack([np.tile([0.0, 0, 1, 1, 1, 1], (1, 9, 1)), normal(1, 9, 10)])
    assert tasks_of({"y": rows})["y"].name == "tensor"


def test_each_fate_of_a_box_is_told_in_any_order():
    want = Detections.of([*CORNERS, (0, 0, 20, 20)], [*LABELS, 0], [*SCORES, 0.55])
    corners = [(0, 0, 20, 20), (0, 80, 9, 99), CORNERS[2], CORNERS[1] + (4, 0, 4, 0), CORNERS[0]]
    got = Detections.of(corners, [0, 1, 1, 0, 0], [0.99, 0.7, 0.4, 0.8, 0.9])
    found = [(c.kind, c.label, c.new_label, c.new_score, c.iou) for c in changes_between(got, want, 0.5)]
    assert found == [
        ("relabelled", 2, 0, 0.9, 1),
        ("moved", 0, 0, 0.8, pytest.approx(16 / 24)),
        ("lost", 1, None, 0.4, None),
        ("new", 1, None, 0.7, None),
    ]


def detector(folder):
    """Gives the three boxes, two rows of padding and the count, for any image."""
    text = f"""(float[1,3,{SIDE},{SIDE}] x, float[1,5,4] b, float[1,5] s, int64[1,5] c, int64[1] n, float zero)
        => (float[1,5,4] boxes, float[1,5] scores, int64[1,5] labels, int64[1] count) {{
        mean = ReduceMean<keepdims=0>(x)  none = Mul(mean, zero)  boxes = Add(b, none)  raw = Add(s, none)
        scores = Abs(raw)  labels = Identity(c)  count = Identity(n) }}"""
    weights = {"b": junk(CORNERS), "s": junk(SCORES), "c": junk(LABELS), "n": np.array([3]), "zero": np.float32(0)}
    return saved(graph(text, **weights), folder)


def recorded(order, scores=SCORES):
    outputs = {"boxes": junk(CORNERS[order]), "scores": junk(scores[order]), "labels": junk(LABELS[order])}
    outputs["boxes"][0, 3:] = np.nan
    return outputs | {"count": np.array([3])}


def test_order_and_padding_are_no_fault_once_the_user_says_that_they_are_boxes(tmp_path):
    model, shuffled = detector(tmp_path), recorded([2, 0, 1])
    assert judged(model, IMAGE, observed=shuffled, task="boxes").verdict == "match"
    unsaid = judged(model, IMAGE, observed=shuffled)
    assert unsaid.verdict == "mismatch" and any("--task boxes" in note for note in unsaid.caveats)
    shuffled["labels"] = junk(LABELS)
    assert judged(model, IMAGE, observed=shuffled, task="boxes").verdict == "mismatch"


def test_a_lost_box_is_named_drawn_and_explored_at_the_users_threshold(tmp_path):
    observed, names = recorded([2, 0, 1], np.float32([0.9, 0.45, 0.6])), ["<b>cat</b>", "dog", "hen"]
    settings = {"observed": observed, "task": "boxes", "threshold": 0.5, "class_names": names}
    result = judged(detector(tmp_path), IMAGE, out=tmp_path / "out", **settings)
    assert "Of 3 boxes at the threshold of 0.5, 1 is lost." in result.summary
    page = show.overlay(result).html
    assert "lost: &lt;b&gt;cat" in page and "left:30.0%;top:50.0%;width:20.0%;height:20.0%" in page and "0.450" in page
    explorer = trtlab.explore(result)
    assert "1 lost" in explorer.boxes.value
    explorer.threshold.value = 0.4
    assert "No box changes" in explorer.boxes.value
    private = judged(detector(tmp_path), IMAGE, private=True, **settings)
    assert "1 is lost" in private._repr_html_() and "cat<" not in private._repr_html_().replace("&lt;", "<")


def test_a_list_that_suppression_makes_may_be_of_any_length_and_printed(tmp_path):
    text = """(float[1,1,3] x, float[1,3,4] b, int64[1] most, float[1] overlap, float[1] least, int64 two)
        => (float[N,4] boxes, float[N] scores) {
        kept = NonMaxSuppression(b, x, most, overlap, least)  rows = Gather<axis=1>(kept, two)
        all = Squeeze(b)  flat = Squeeze(x)  boxes = Gather(all, rows)  scores = Gather(flat, rows) }"""
    limits = {"most": np.array([9]), "overlap": np.float32([0.5]), "least": np.float32([0.5]), "two": np.array(2)}
    model = saved(graph(text, b=CORNERS[None], **limits), tmp_path)
    samples = [{"x": scores[None, None]} for scores in (SCORES / 9, SCORES)]
    observed = [{"boxes": CORNERS[:end], "scores": SCORES[:end]} for end in (0, 2)]
    result = judged(model, samples, observed=observed, out=tmp_path / "out")
    assert "F1 against the reference is 80.0; of 3 boxes at the threshold of 0.25, 1 is lost" in result.summary
    assert "1 lost" in show.overlay(result).html and "1 lost" in result._repr_html_()
    explorer = trtlab.explore(result)
    explorer.sample.value = 0
    assert "No box changes" in explorer.boxes.value
    for name, array in (("boxes", CORNERS), ("scores", SCORES / 1.1)):
        np.savetxt(tmp_path / f"{name}.txt", array[::-1], "%.3f")
    printed = {name: tmp_path / f"{name}.txt" for name in ("boxes", "scores")}
    assert judged(model, SCORES[None, None] / 1.1, observed=printed, task="boxes").verdict in ("match", "rounding")


def write_coco(path, ids, size, corners=CORNERS):
    annotations = [
        {"image_id": 7, "category_id": ids[label], "bbox": [*box[:2], *(box[2:] - box[:2])]}
        for box, label in zip(corners.astype(float), LABELS, strict=True)
    ]
    categories = [{"id": key, "name": name} for key, name in zip(ids, ("cat", "dog", "hen"), strict=True)]
    images = [{"id": 7, "file_name": "val\\a.jpg", "width": size[0], "height": size[1]}]
    path.write_text(json.dumps({"images": images, "annotations": annotations, "categories": categories}))
    return path


@pytest.mark.parametrize(("ids", "names"), [((0, 1, 2), None), ((1, 2, 3), None), ((9, 5, 7), "cat,dog,hen")])
def test_cocos_categories_find_their_classes_and_its_boxes_follow_the_resize(tmp_path, ids, names):
    Image.fromarray(np.uint8(IMAGE[0].T * 255)).resize((2 * SIDE, SIDE)).save(tmp_path / "a.png")
    labels = write_coco(tmp_path / "coco.json", ids, (2 * SIDE, SIDE), CORNERS * (2, 1, 2, 1))
    result = judged(detector(tmp_path), tmp_path / "a.png", labels=labels, class_names=names)
    assert (result.dataset.metric, result.dataset.values["tensorrt"]) == ("map", 1)


def test_yolos_labels_score_each_backend(tmp_path):
    np.save(tmp_path / "a.npy", IMAGE)
    (tmp_path / "labels").mkdir()
    np.savetxt(tmp_path / "labels/a.txt", np.column_stack([LABELS, CENTRED / SIDE]))
    observed = recorded([0, 1, 2])
    observed["boxes"][0, 3:] = 1
    observed["boxes"][0, 1, 2] += 9  # an IoU of 20/29, which passes 4 of COCO's 10 steps
    result = judged(detector(tmp_path), tmp_path / "a.npy", labels=tmp_path / "labels", observed=observed)
    assert result.dataset.classes["observed"] == pytest.approx({0: 0.4, 1: 1, 2: 1})
    assert result.dataset.values["reference"] == 1 and "mAP falls from 100.0 to 80.0" in result.summary


FORMS = {
    "dict": lambda b, s, k: {"boxes": b, "scores": s, "labels": k},
    "lists": lambda b, s, k: {"boxes": b.tolist(), "scores": s.tolist(), "labels": k.tolist()},
    "tuple": lambda b, s, k: (b, s, k),
    "table": lambda b, s, k: np.column_stack([b, s, k]),
    "rows": lambda b, s, k: np.column_stack([b, s, k]).tolist(),
    "for each image": lambda b, s, k: [{"boxes": b, "scores": s, "labels": k}],
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("before", "after"), [(3, 2), (3, 0), (1, 0), (0, 1)])
def test_a_postprocess_function_may_return_boxes_in_any_usual_form(form, before, after):
    reading = Reading("boxes", postprocess=lambda out: FORMS[form](*(a[: out["n"]] for a in (CORNERS, SCORES, LABELS))))
    expected, got = (reading.processed({"n": np.array(count)}) for count in (before, after))
    output, task = next(iter(tasks_of(expected, reading).items()))
    kinds = [box.kind for box in task.effect(output, got, expected, {}).boxes]
    assert kinds == ["lost"] * (before - after) + ["new"] * (after - before)


def test_what_postprocess_makes_is_stored_and_its_failure_on_wrong_outputs_keeps_the_verdict(tmp_path):
    (tmp_path / "steps.py").write_text(
        "def decode(outputs):\n"
        "    assert outputs['scores'].max() < 5\n"
        "    keep = outputs['scores'][0, :3] > 0.7\n"
        "    return {'boxes': outputs['boxes'][0, :3][keep], 'scores': outputs['scores'][0, :3][keep]}\n"
    )
    model, function = detector(tmp_path), f"{tmp_path}/steps.py:decode"
    judged(model, IMAGE, observed=recorded([0, 1, 2], SCORES - 0.15), postprocess=function, out=tmp_path / "out")
    broken = judged(model, IMAGE, observed=recorded([0, 1, 2], SCORES * 9), postprocess=function)
    assert broken.verdict == "mismatch"
    (tmp_path / "steps.py").unlink()
    page = show.overlay(trtlab.load(tmp_path / "out")).html
    assert "from your postprocess function" in page and "Of 2 boxes, 1 is lost." in page


def test_only_the_chosen_outputs_are_judged(tmp_path):
    model, runner = detector(tmp_path), PlantedRunner(Plant("Abs"))
    assert judged(model, IMAGE, runner).verdict == "mismatch"
    assert judged(model, IMAGE, runner, outputs="boxes,labels").verdict == "match"
    assert judged(model, IMAGE, outputs="boxes", observed=junk(CORNERS)).verdict == "match"
    wrong = investigate(model, IMAGE, runner, outputs="scores", fix=True)
    assert [culprit.op for culprit in wrong.culprits] == ["Abs"]
    with pytest.raises(trtlab.InputError, match="no output box to judge. Choose from boxes, scores"):
        judged(model, IMAGE, outputs="box")
