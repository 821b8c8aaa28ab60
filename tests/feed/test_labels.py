"""Data sets, with their labels and class names in the forms that people save them in."""

import json

import numpy as np
import pytest
from graphs import graph, normal, saved, segmenter
from judging import judged
from PIL import Image
from planted import Plant, PlantedRunner, investigate

import trtlab
from trtlab import show
from trtlab.base import limits
from trtlab.base.tensors import Spec
from trtlab.cpu.interpreter import Interpreter
from trtlab.feed.inputs import Samples
from trtlab.feed.labels import boxes, classes
from trtlab.feed.labels.masks import Masks
from trtlab.feed.labels.source import Wanted
from trtlab.formats.class_names import class_names
from trtlab.formats.onnx_model import read_model

NAMES = {0: "cat", 1: "sea lion", 2: "mésange"}
MASK = np.kron([[0, 1], [2, 1]], np.ones((4, 4))).astype(np.uint8)


def wanted(folder, files=("1.png", "2.png", "10.png"), count=3, names=NAMES):
    for name in files:
        (folder / "images" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(MASK * 100).save(folder / "images" / name)
    case = trtlab.Case(model="m", inputs=trtlab.case.parse_settings({"inputs": folder / "images"})["inputs"])
    return Wanted(Samples(case, [Spec("x", "float32", [1, 3, 8, 8])]), count, names)


def written(path, text, encoding="utf-8"):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(text.encode(encoding))
    return path


@pytest.mark.parametrize(
    ("name", "text", "encoding"),
    [
        ("a.csv", "10.png,1\n1.png,2\n2.png,0\nother.png,1", "utf-8"),
        ("a.csv", "Validation set;\r\n\r\nFile;Label\r\n10.PNG;1,0\r\n1.png;2\r\n2.png;0\r\n;\r\n", "utf-16"),
        ("a.csv", ",path,label,split\n0,C:\\v\\10.jpg,1.0,val\n1,v/1.jpg,2.0,val\n2,2.jpg,0.0,val\n", "utf-8-sig"),
        ("a.csv", "label,id\n1,10\n2,1\n0,2\n", "utf-8"),
        ("a.csv", "id,breed\n10,Sea_Lion\n1,mésange\n2,cat\n", "utf-8-sig"),
        ("a.txt", "# file and class\nv/10.png 1\nv/1.png  2\nv/2.png 0\n", "utf-8"),
        ("a.txt", "10.png sea lion\n1.png mésange\n2.png cat\n", "utf-8"),
        ("a.txt", "2.000000000000000000e+00\n0.000000000000000000e+00\n1.000000000000000000e+00\n", "utf-8"),
        ("a.csv", ",label\n0,2\n1,0\n2,1\n", "utf-8"),
        ("a.csv", '"label"\n"2"\n"0"\n"1"\n', "utf-8"),
        ("a.csv", "me\u0301sange\ncat\nsea lion\n", "utf-8"),
        ("a.csv", "10.png 1\n1.png 2\n2.png 0\n", "utf-8"),
        ("a.csv", "2E+00,0,1\n", "utf-8"),
        ("a.json", '{"10.png": 1, "1.png": 2, "2.png": 0}', "utf-8"),
        ("a.json", '[{"f": "10.png", "label": 1}, {"f": "1.png", "label": 2}, {"f": "2.png", "label": 0}]', "utf-8"),
    ],
)
def test_a_table_of_classes_is_read_in_any_form(tmp_path, name, text, encoding):
    truth = classes.load(written(tmp_path / name, text, encoding), wanted(tmp_path))
    assert [truth(index) for index in range(3)] == [[2], [0], [1]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1.png,3\n2.png,1\n10.png,2", "line 1, has class 3, but the model's classes run from 0 to 2"),
        ("1.png,2\n2.png,0", "no label for 1 of the 3 samples, such as 10.png"),
        ("1.png,2\n2.png,\n10.png,1", "line 2, has the class ''"),
        ("1.png,2\n2.png,0\n10.png,1\n1.png,0", "no label for 1 of the 3 samples, such as 1.png.*exactly one"),
        ("1.png,2,0\n2.png,0,1\n10.png,1,1", "which column holds the classes"),
        ("1.png,dog\n2.png,0\n10.png,1", "Add it to --class-names"),
        ("2\n0", "2 labels for 3 images"),
    ],
)
def test_a_table_that_could_be_misread_is_refused(tmp_path, text, message):
    with pytest.raises(trtlab.InputError, match=message):
        classes.load(written(tmp_path / "a.csv", text), wanted(tmp_path))


@pytest.mark.parametrize(
    ("folders", "names", "count", "numbers"),
    [(("2", "10"), {}, 11, [2, 10]), (("b", "a"), {}, 2, [0, 1]), (("cat", "mésange"), NAMES, 3, [0, 2])],
)
def test_folders_give_their_number_their_name_or_their_order(tmp_path, folders, names, count, numbers):
    given = wanted(tmp_path, [f"{folder}/1.png" for folder in folders], count, names)
    truth = classes.load(tmp_path / "images", given)
    assert [*truth(0), *truth(1)] == numbers


def test_a_files_accents_may_be_stored_either_way(tmp_path):
    assert wanted(tmp_path, ["e\u0301te\u0301.png"]).paired(["other.png", "été.png"]) == [1]


def with_palette(mask, colours):
    image = Image.fromarray(mask)
    image.putpalette(colours)
    return image


MASK_FORMS = {
    "a.png": Image.fromarray(MASK),
    "a_mask.png": with_palette(MASK, [0, 0, 0, 128, 0, 0, 0, 128, 0]),
    "a_gt.png": with_palette(MASK, [0, 0, 0, 255, 255, 255, 128, 128, 128, 128, 0, 0]),
    "A.png": with_palette(2 - MASK, [2, 2, 2, 1, 1, 1, 0, 0, 0]),
    "a.bmp": Image.fromarray(MASK).convert("RGB"),
    "label_a.tif": Image.fromarray(MASK.astype(np.uint16)),
    "a_gtFine_labelTrainIds.png": Image.fromarray(MASK).resize((16, 24), Image.Resampling.NEAREST),
}


def mask_read(folder, image, name="a.png", count=3):
    (folder / "labels").mkdir()
    image.save(folder / "labels" / name)
    return Masks.load(folder / "labels", wanted(folder, ["a.png"], count)).of(0, (8, 8))[0]


@pytest.mark.parametrize("name", MASK_FORMS)
def test_a_mask_is_read_in_any_form(tmp_path, name):
    np.testing.assert_array_equal(mask_read(tmp_path, MASK_FORMS[name], name), MASK)


@pytest.mark.parametrize(("saved_as", "read"), [((0, 255, 0), (0, 1, 0)), ((0, 1, 255), (0, 1, -1))])
def test_white_is_the_object_in_black_and_white_masks_and_otherwise_does_not_count(tmp_path, saved_as, read):
    got = mask_read(tmp_path, Image.fromarray(np.uint8(saved_as)[MASK]), count=2)
    np.testing.assert_array_equal(got, np.array(read)[MASK])


@pytest.mark.parametrize(
    ("pixels", "name", "message"),
    [
        (MASK * 100, "a.png", "has class 100"),
        (np.dstack([MASK, MASK, 0 * MASK]), "a.png", "is in colours"),
        (MASK, "a.jpg", "JPEG"),
        (MASK % 2 * 255, "a.png", "only 0 and 255, but the model has 3 classes"),
    ],
)
def test_a_mask_that_could_be_misread_is_refused(tmp_path, pixels, name, message):
    with pytest.raises(trtlab.InputError, match=message):
        mask_read(tmp_path, Image.fromarray(pixels), name)


@pytest.mark.parametrize(
    ("top", "height", "corners"), [(0, 64, (0.25, 0.25, 0.75, 0.75)), (16, 32, (0.25, 0.375, 0.75, 0.625))]
)
def test_labels_follow_an_image_into_its_letterbox(tmp_path, monkeypatch, top, height, corners):
    photo = Image.fromarray(np.uint8(np.random.default_rng(0).random((4, 8)) * 255)).resize((128, 64))
    given = wanted(tmp_path, ["a.png"])
    photo.save(tmp_path / "images/a.png")
    given.samples.first = {"x": np.full((1, 1, 64, 64), 114.0)}
    given.samples.first["x"][..., top : top + height, :] = photo.resize((64, height))
    (truth,) = boxes.load(written(tmp_path / "labels/a.txt", "1 .5 .5 .5 .5").parent, given).values()
    assert truth(0)[0].corners.tolist() == [list(corners)]
    mask = Masks.load(np.ones((64, 128)), given).of(0, (64, 64))[0]
    assert np.flatnonzero(mask[:, 0] == 1).tolist() == list(range(top, top + height)) and mask.min() == (
        -1 if top else 1
    )


@pytest.mark.parametrize(
    ("text", "read"),
    [
        ("1 0,5 0,5 0,2 0,4\r\n\r\n", 1),
        ("\ufeff1.0\t5e-1\t.5\t.2\t.4", 1),
        ("1,0.5,0.5,0.2,0.4", 1),
        ("\ufeff\r\n", 0),
        ("1 50 50 20 40", "outside 0 to 1"),
        ("1 0.9 0.5 0.5 0.2 0.4", "line 1, has a number too many"),
        ("3 0.5 0.5 0.2 0.4", "has class 3"),
    ],
)
def test_yolos_text_is_read_or_refused(tmp_path, text, read):
    (truth,) = boxes.load(written(tmp_path / "labels/1.txt", text).parent, wanted(tmp_path)).values()
    if isinstance(read, str):
        with pytest.raises(trtlab.InputError, match=read):
            truth(0)
    else:
        np.testing.assert_allclose(truth(0)[0].corners, np.tile((0.4, 0.3, 0.6, 0.7), (read, 1)))
        assert len(truth(1)[0]) == 0


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("coco.names", "cat\r\nsea lion \r\nmésange\r\n\r\n"),
        ("a.txt", "0 cat\n2 mésange\n1 sea lion"),
        ("a.txt", "{0: 'cat',\n 1: 'sea lion',\n 2: 'mésange'}"),
        ("a.txt", "['cat', 'sea lion', 'mésange']"),
        ("a.csv", "Classes of 2024;\n\nid;name\n0;cat\n1;sea lion\n2;mésange"),
        ("a.csv", "name,r,g,b\ncat,0,0,0\nsea lion,1,9,9\nmésange,2,3,3"),
        ("a.csv", ",0\n0,cat\n1,sea lion\n2,mésange"),
        ("a.csv", "cat\nsea lion\nmésange"),
        ("a.csv", "class name\ncat\nsea lion\nmésange"),
        ("data.yaml", "nc: 3\nnames:\n  0: cat\n  1: sea lion\n  2: mésange"),
        ("data.yaml", "names: [cat, sea lion, mésange]"),
        ("config.json", json.dumps({"id2label": NAMES, "layers": 3})),
        ("a.json", json.dumps([{"name": name} for name in NAMES.values()])),
        ("a.json", json.dumps({name: number for number, name in NAMES.items()})),
        ("a.json", json.dumps({number: ["n01", name] for number, name in NAMES.items()})),
    ],
)
def test_class_names_are_read_in_any_form(tmp_path, name, text):
    assert class_names(str(written(tmp_path / name, text))) == NAMES


@pytest.mark.parametrize(
    ("name", "text", "names"),
    [("data.yaml", "names: [off, no, null, 1.10]", ["off", "no", "null", "1.10"]), ("a.txt", "0 person\n", ["person"])],
)
def test_class_names_stay_as_they_are_spelt(tmp_path, name, text, names):
    assert class_names(str(written(tmp_path / name, text))) == dict(enumerate(names))


@pytest.mark.parametrize(
    ("text", "message"), [("id,name\n0,cat\n1,", "no name for class 1"), ("0,cat\n0,dog", "names class 0 twice")]
)
def test_a_gap_or_a_repeat_among_class_names_is_named(tmp_path, text, message):
    with pytest.raises(trtlab.InputError, match=message):
        class_names(str(written(tmp_path / "a.csv", text)))


def test_names_that_begin_with_numbers_stay_whole_and_a_missing_one_is_refused(tmp_path):
    assert class_names(str(written(tmp_path / "a.txt", "20 km/h\n30 km/h"))) == {0: "20 km/h", 1: "30 km/h"}
    with pytest.raises(trtlab.InputError, match="also the background"):
        judged(saved(segmenter(), tmp_path), normal(1, 3, 16, 16), class_names="cat,dog")


def labelled_set(folder, count):
    """The labels are the model's own masks, with the first row wrong."""
    model = saved(segmenter(), folder)
    feeds = [normal(1, 3, 16, 16, seed=seed) for seed in range(count)]
    masks = np.concatenate([Interpreter(read_model(folder / "model.onnx")).run({"x": x})["y"].argmax(1) for x in feeds])
    masks[:, 0] = (masks[:, 0] + 1) % 3
    return model, feeds, masks


def miou(masks, truth):
    return np.mean([np.sum((masks == k) & (truth == k)) / np.sum((masks == k) | (truth == k)) for k in range(3)])


def test_the_headline_the_table_and_the_gallery_cover_a_labelled_set(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "STORED_SAMPLES", 3)
    model, feeds, masks = labelled_set(tmp_path, 8)
    logits = [Interpreter(read_model(tmp_path / "model.onnx")).run({"x": x})["y"] for x in feeds]
    for index, rows in enumerate([2, 3, 2, 9, 3, 12, 2, 7]):
        logits[index][0, 0, :rows] += 50
    observed = [{"y": array} for array in logits]
    judged(model, feeds, labels=masks, observed=observed, class_names="sky,sea,sand", out=tmp_path / "out")
    result, value = trtlab.load(tmp_path / "out"), miou(np.concatenate(logits).argmax(1), masks)
    assert json.loads((tmp_path / "out/result.json").read_text())["dataset"]["values"]["observed"] == pytest.approx(
        value
    )
    assert f"to {100 * value:.1f}, a real loss" in result.summary and "of 2,048 pixels change class" in result.summary
    assert {3, 5, 7} <= {sample for sample, backend in result.tensors if backend == "observed"} and len(
        result.tensors
    ) < 30
    page = show.dataset(result).html
    assert page.index("sample 5") < page.index("sample 3") < page.index("sample 7") and "<td>sand</td>" in page


def test_a_private_page_keeps_the_metric_and_no_name(tmp_path):
    model, feeds, masks = labelled_set(tmp_path, 2)
    result = judged(
        model, feeds, PlantedRunner(Plant("Softsign")), labels=masks, class_names="a,b,secret", private=True
    )
    page = show.chain(result).html + show.dataset(result).html + show.overlay(result).html
    assert result.dataset.shown(result.dataset.values["tensorrt"]) in page and "secret" not in page


def test_a_deployed_graph_loses_against_its_source(tmp_path):
    model, feeds, masks = labelled_set(tmp_path, 6)
    deployed = saved(segmenter(middle="Tanh(r)"), tmp_path, "deployed.onnx")
    result = judged(model, feeds, labels=masks, deployed=deployed)
    source, changed = (result.dataset.shown(result.dataset.values[key]) for key in ("source", "reference"))
    assert f"mIoU falls from {source} to {changed}, a real loss" in result.summary


def test_a_generator_and_a_data_loader_bring_their_labels(tmp_path):
    import torch

    model, feeds, masks = labelled_set(tmp_path, 3)
    pairs = torch.utils.data.TensorDataset(torch.tensor(np.concatenate(feeds)), torch.tensor(masks))
    dicts = ({"x": x, "label": mask} for x, mask in zip(feeds, masks, strict=True))
    want = judged(model, feeds, labels=masks).dataset
    assert want.labelled and want.values["reference"] < 1
    assert judged(model, torch.utils.data.DataLoader(pairs)).dataset == judged(model, dicts).dataset == want
    assert not judged(model, iter(feeds)).dataset.labelled
    with pytest.raises(trtlab.InputError, match="gives no sample"):
        judged(model, dicts)


@pytest.mark.parametrize(("batch", "sizes", "images"), [(2, (2, 2, 1), 4), ("N", (2, 2, 1), 5), (1, None, 5)])
def test_batches_of_a_stream_are_fitted_to_the_model(tmp_path, batch, sizes, images):
    model = saved(graph(f"(float[{batch},5] x) => (float[{batch},5] y) {{ y = Relu(x) }}"), tmp_path)
    rows = np.eye(5, dtype=np.float32)
    result = judged(model, iter(np.split(rows, np.cumsum(sizes)[:-1]) if sizes else rows), labels=[0, 1, 0, 3, 4])
    assert (result.dataset.images, result.dataset.values["tensorrt"]) == (images, (images - 1) / images)


def test_an_endless_generator_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "STREAMED_SAMPLES", 5)
    with pytest.raises(trtlab.InputError, match="islice"):
        judged(saved(segmenter(), tmp_path), iter(lambda: (normal(1, 3, 16, 16),), None))


def test_a_list_of_files_gives_the_samples_and_their_classes(tmp_path):
    model = saved(graph("(float[1,3] x) => (float[1,3] y) { y = Relu(x) }"), tmp_path)
    for index, row in enumerate(np.eye(3, dtype=np.float32)):
        np.save(tmp_path / f"{index}.npy", row[None])
    listing = written(tmp_path / "val.txt", "2.npy 2\n0.npy 1\n1.npy 1\n")
    result = judged(model, listing, labels=listing)
    assert result.samples == ["2.npy", "0.npy", "1.npy"] and result.dataset.by_sample["tensorrt"] == [1, 0, 1]


def test_the_users_metric_gets_outputs_and_labels(tmp_path):
    model, feeds, masks = labelled_set(tmp_path, 2)
    written(tmp_path / "score.py", "def right(outputs, mask):\n    return (outputs['y'].argmax(1) == mask).sum()\n")
    result = judged(model, feeds, labels=masks, metric=f"{tmp_path}/score.py:right")
    assert result.dataset.values["reference"] == 15 * 16
    with pytest.raises(trtlab.InputError, match="Return one finite number"):
        judged(model, feeds, metric=lambda outputs, expected: outputs["y"])


def test_a_target_may_name_the_metric(tmp_path):
    model, feeds, masks = labelled_set(tmp_path, 3)
    settings = {"labels": masks, "fix": True, "runner": PlantedRunner(Plant("Softsign"))}
    reached = investigate(model, feeds, target="mIoU=0.8", **settings)
    assert reached.dataset.values["tensorrt"] < 0.8 and reached.fix.verified and "miou=0.8" in str(reached.fix.checks)
    assert not investigate(model, feeds, target="miou=0.99", **settings).fix.verified
    with pytest.raises(trtlab.InputError, match="needs an output that is read as boxes"):
        investigate(model, feeds, target="map=0.3")


def test_right_outputs_that_sort_otherwise_than_their_inputs_are_no_mismatch(tmp_path):
    model = saved(graph("(float[1,9] x) => (float[1,9] y) { y = Relu(x) }"), tmp_path)
    for folder in ("inputs", "outputs"):
        (tmp_path / folder).mkdir()
    for seed, name in enumerate(["cat", "cat2"]):
        np.save(tmp_path / f"inputs/{name}.npy", normal(1, 9, seed=seed))
        np.save(tmp_path / f"outputs/{name}_out.npy", normal(1, 9, seed=seed).clip(0))
    assert judged(model, tmp_path / "inputs", observed=tmp_path / "outputs").verdict == "match"
