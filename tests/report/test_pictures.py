"""What the page's pictures show, and the explorer's, checked without a browser."""

import base64
import io
import re

import numpy as np
import pytest
from graphs import normal
from pages import result_of
from PIL import Image
from scipy.special import expit, softmax

import trtlab
from trtlab import show
from trtlab.base.bundled import DATA
from trtlab.report import figures, pictures
from trtlab.report.regions import Region, worst_regions
from trtlab.report.seen import changed_inputs
from trtlab.report.view import ImageView, MaskView, views_of


def images_in(html):
    found = re.findall(r'<img[^>]* src="data:image/\w+;base64,([^"]*)"', html)
    return [np.asarray(Image.open(io.BytesIO(base64.b64decode(data))).convert("RGBA")) for data in found]


def panel(explorer, index):
    return np.asarray(Image.open(io.BytesIO(explorer.panels[index].value)))


def test_regions_are_the_largest_patches_and_not_the_densest_noise():
    changed = np.zeros((600, 900), bool)
    changed[100:160:2, 100:160:2] = changed[590:597, 893:900] = changed[300:303, 400:403] = True
    corner, middle = worst_regions(changed, 2)
    assert corner == Region(552, 852, 48, 48) and middle.holds(301, 401)


@pytest.mark.parametrize(("shape", "side"), [((600, 900), 0), ((600, 900), 400), ((64, 64), 2)])
def test_nothing_is_cropped_that_the_whole_picture_shows(shape, side):
    changed = np.zeros(shape, bool)
    changed[:side, :side] = True
    assert worst_regions(changed, 3) == []


def test_every_class_has_a_colour_of_its_own_and_a_name_in_the_key():
    assert len({pictures.colour_of(label) for label in range(1, 256)}) == 255
    right = np.arange(20).repeat(20).reshape(1, 20, 20)
    result = result_of(normal(1, 3, 20, 20), right, right[:, ::-1])
    result.class_names = {label: f"thing {label}" for label in range(20)}
    html = show.verdict(result).html
    for label in range(1, 20):
        colour = pictures.colour_of(label)
        assert f'{colour}"></span>thing {label}<' in html
        assert images_in(html)[0][label, 0, :3].tobytes() == bytes.fromhex(colour[1:])


@pytest.mark.parametrize(("gain", "brightness"), [(255, 255), (1 / 255, 0)])
def test_an_input_on_the_wrong_scale_looks_wrong(gain, brightness):
    image = np.random.default_rng(0).uniform(0.1, 1, (1, 3, 16, 24)).astype(np.float32)
    result = result_of(image, image, image)
    result.tensors[0, "seen"] = {"x": image * gain}
    meant, got = (np.asarray(side["image"]) for side in changed_inputs(result)[0]["sides"])
    assert meant.shape == (16, 24, 3) and meant.std() > 60 and (got == brightness).all()


@pytest.mark.parametrize("shape", [(1, 1, 32, 48), (1, 32, 48), (1, 3, 32, 48), (1, 32, 48, 3)])
def test_depth_maps_and_restored_images_are_shown_on_the_right_sides_scale(shape):
    right = 50 + np.linspace(0, 1, np.prod(shape), dtype=np.float32).reshape(shape)
    wrong = right * 2
    wrong.flat[0] = np.nan
    result = result_of(normal(1, 3, 64, 96), right, wrong, task="tensor")
    shown_right, shown_wrong, _ = images_in(show.verdict(result).html)
    assert shown_right.shape == (32, 48, 4) and len(np.unique(shown_right)) > 100
    assert shown_wrong[0, 0].tolist() == [255, 0, 255, 255] and (shown_wrong[1:] == shown_wrong[-1, -1]).all()
    assert not np.array_equal(panel(explorer := trtlab.explore(result), 0), panel(explorer, 1))


@pytest.mark.parametrize("scale", [lambda x: x, lambda x: 255 * x, lambda x: 2 * x - 1])
def test_a_restored_photograph_is_no_mask_of_three_classes(scale):
    photo = np.asarray(Image.open(DATA / "images/galaxies.png"), np.float32).transpose(2, 0, 1)[None] / 255
    assert isinstance(views_of(result_of(photo, scale(photo), scale(photo / 2)))[0], ImageView)


def test_scores_of_three_classes_stay_a_mask():
    logits = normal(1, 1, 32, 32, scale=9) + normal(1, 3, 32, 32, seed=1)
    for scores in (logits, normal(1, 3, 32, 32, scale=0.2), softmax(logits, 1), expit(logits)):
        assert isinstance(views_of(result_of(logits, scores, -scores))[0], MaskView)


def test_one_pixel_is_spoken_of_in_the_singular():
    right = np.zeros((1, 10, 10), np.int64)
    wrong = right.copy()
    wrong[0, 0, 0] = 1
    task, sides = views_of(result_of(right, right, wrong))[0].task, ({"y": wrong}, {"y": right})
    assert task.describe(task.changes(*sides)) == "1 of 100 pixels changes class"
    assert "(1.00%) changes class;" in task.effect("y", *sides, {}).summary


def test_where_no_pixel_changes_class_the_verdict_shows_the_scores_error():
    right = normal(1, 4, 16, 16)
    html = show.verdict(result_of(normal(1, 3, 16, 16), right, 2 * right)).html
    assert "No pixel changes class" in html and len(np.unique(images_in(html)[-1])) > 5


@pytest.mark.parametrize("values", [(1e-4, 1e9), (0.02, 0.05)])
def test_a_logarithmic_axis_has_plain_numbers(values):
    drawn = []

    @figures.plot(4, 3)
    def curve(axes):
        drawn.append(axes)
        axes.semilogy(values)

    assert curve().wide
    ticks = [label.get_text() for label in drawn[0].get_yticklabels(which="both")]
    assert any(ticks) and not any("$" in tick for tick in ticks)


def test_a_tensor_of_other_proportions_than_the_input_is_no_image():
    tokens = normal(1, 197, 64)
    assert not isinstance(views_of(result_of(normal(1, 3, 64, 64), tokens, -tokens, task="tensor"))[0], ImageView)


def test_the_explorer_opens_on_a_small_blob_and_wipes_across_it():
    right = np.zeros((1, 512, 1024), np.int64)
    wrong = right.copy()
    wrong[0, 300:307, 800:807] = 2
    explorer = trtlab.explore(result_of(np.zeros((1, 3, 512, 1024), np.float32), right, wrong))
    explorer.opacity.value = 1

    def painted(index):
        return int((panel(explorer, index) == (230, 159, 0)).all(-1).sum())

    assert explorer.zoom.value == 10 and painted(0) == 0 and painted(1) > 300
    explorer.wipe.value = 0
    assert painted(2) > 300
    explorer.wipe.value = 1
    assert painted(2) == 0
    explorer.zoom.value = 1
    assert 0 < painted(3) < 20


def test_a_low_threshold_grows_a_mask_of_two_classes():
    chance = np.linspace(0.005, 0.995, 100, dtype=np.float32).reshape(10, 10)
    right = np.log(np.stack([1 - chance, chance]))[None]
    explorer = trtlab.explore(result_of(normal(1, 3, 10, 10), right, right[:, ::-1]))
    assert explorer.threshold.value == 0.5
    assert [explorer.view.labels("reference", 0, cut).sum() for cut in (0.2, 0.5, 0.9)] == [80, 50, 10]
    before, explorer.threshold.value = panel(explorer, 0), 0.2
    assert not np.array_equal(before, panel(explorer, 0))


def test_the_explorer_opens_on_a_sample_that_loses_something():
    right = np.zeros((1, 2, 10, 10), np.float32)
    right[0, 0] = 1
    wrong = right.copy()
    wrong[0, 1, 4, 4] = 2
    result = result_of(normal(1, 3, 10, 10), right, right * 50)
    other = result_of(normal(1, 3, 10, 10), right, wrong)
    result.samples.append("second")
    result.tensors |= {(1, backend): group for (_, backend), group in other.tensors.items()}
    explorer = trtlab.explore(result)
    assert explorer.sample.value == 1 and explorer.label.label == "all"
    assert any("1 pixel differs" in caption.value for caption in explorer._captions)
