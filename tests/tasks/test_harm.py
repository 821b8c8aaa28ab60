import numpy as np
import pytest
from choice_models import HEADS, Scene
from graphs import normal
from int8_models import RECORDED, images, network
from scipy.ndimage import gaussian_filter
from scipy.special import expit, softmax
from test_boxes import CORNERS, LABELS, LAYOUTS, SCORES, head, junk

from trtlab.base.tensors import dtype_named
from trtlab.cpu.interpreter import Interpreter
from trtlab.tasks.harm import harm_of
from trtlab.tasks.reading import Reading


def harm(values, expected, task=None, goal=None, **reading):
    outputs = [item if isinstance(item, dict) else {"secret": np.asarray(item)} for item in (values, expected)]
    sentence = harm_of(*outputs, Reading(task, **reading), goal)
    assert sentence is None or ("secret" not in sentence and sentence.endswith("."))
    return sentence


def smooth(*shape, seed=0):
    blurred = gaussian_filter(normal(*shape, seed=seed), [0] * (len(shape) - 2) + [4, 4])
    return blurred / blurred.std()


def noisy(array, share):
    return array + normal(*array.shape, seed=9, scale=share * array.std())


def rounded(array, dtype):
    return array.astype(dtype_named(dtype)).astype(np.float32)


SIGNALS = {
    "embedding": normal(1, 384),
    "hidden states": normal(1, 200, 64),
    "class scores": normal(64, 10, scale=3),
    "softmax": softmax(normal(64, 10, scale=3), 1),
    "mask": 4 * smooth(1, 5, 64, 64),
    "mask of probabilities": expit(4 * smooth(1, 1, 64, 64)),
    "depth": 100 + 2 * smooth(1, 1, 64, 64),
    "keypoints": 200 + normal(1, 17, 2, scale=50),
    "tiny": normal(3, 40, 40, scale=1e-4),
    "one value": np.float32([7.3]),
}


@pytest.mark.parametrize("name", SIGNALS)
def test_half_precision_is_no_harm_and_ruin_is(name):
    right = SIGNALS[name]
    assert harm(rounded(right, "float16"), right) is None
    assert "limit" in harm(np.zeros_like(right), right) or "near-tie" in harm(np.zeros_like(right), right)
    with_nan = right.copy()
    with_nan.flat[0] = np.nan
    assert "NaN" in harm(with_nan, right) and harm(with_nan * np.float32(1.0001), with_nan) is None
    if right.size > 1:
        assert harm(noisy(right, 0.01).clip(right.min(), None), right) is None
        assert harm(np.full_like(right, right.mean()), right)
        assert harm(np.random.default_rng(0).permutation(right.ravel()).reshape(right.shape), right)


def test_another_images_embedding_is_ruined_whatever_the_offset():
    assert harm(5 + normal(1, 384, seed=1), 5 + normal(1, 384))


@pytest.mark.parametrize("part", [np.s_[:, -20:], np.s_[:, -1], np.s_[:, :, 7]])
def test_a_ruined_part_is_harm(part):
    right = normal(1, 2000, 64)
    wrong = noisy(right, 0.001)
    wrong[part] = noisy(right, 0.6)[part]
    assert "part" in harm(wrong, right)


def test_a_few_values_may_jump_at_a_threshold():
    right = np.sign(normal(3, 5, 9))
    jumped = right.copy()
    jumped[1, 2, 3] *= -1
    assert harm(jumped, right) is None
    jumped[1, 2, 3] = 1000
    assert harm(jumped, right)


def test_a_fill_value_hides_nothing_and_may_overflow():
    right = np.where(np.tri(40) > 0, normal(3, 40, 40), np.float32(-1e9))
    assert harm(np.where(right < -1e8, -np.inf, right), right) is None
    assert harm(np.where(right < -1e8, right, 0), right)
    assert harm(np.where(right < -1e8, 0, right), right)


def test_what_is_left_of_a_cancelled_result_is_no_signal():
    assert harm(normal(4, 9, 9, seed=1, scale=1e-3), normal(4, 9, 9, scale=1e-7)) is None


def test_the_top_class_may_change_only_at_a_near_tie():
    right = normal(1, 100)
    right[0, :2] = 6, 5.9
    assert harm(right[:, [1, 0, *range(2, 100)]], right) is None
    right[0, 1] = 5
    assert "top class" in harm(right[:, [1, 0, *range(2, 100)]], right)
    assert harm([[0.45, 0.5, 0.05]], [[0.5, 0.45, 0.05]]) is None
    assert harm([[0.45, 0.5, 0.05]], [[0.8, 0.15, 0.05]])


def test_a_stated_task_is_judged_by_its_answer_alone():
    for task, right in (("scores", SIGNALS["class scores"]), ("mask", SIGNALS["mask"])):
        assert f"--task {task}" in harm(2 * right, right) and harm(2 * right, right, task) is None
        name = {"scores": "logits", "mask": "masks"}[task]
        assert harm({name: 2 * right}, {name: right}) is None and harm({name: -right}, {name: right})


@pytest.mark.parametrize("form", [lambda m: m.astype(np.int64), lambda m: np.float32(20 * m - 10)[:, None]])
def test_a_mask_may_change_at_its_edge_but_lose_no_small_object(form):
    right = np.zeros((1, 64, 64), bool)
    right[0, 10:15, 10:16] = True
    edge = right.copy()
    edge[0, 15, 10:16] = True
    assert harm(form(edge), form(right), "mask") is None
    assert "class 1" in harm(form(right & False), form(right), "mask")


def test_near_ties_do_not_excuse_a_mask_whose_scores_are_lost():
    right = 0.03 * smooth(1, 3, 32, 32)
    assert harm(rounded(right, "bfloat16"), right, "mask") is None
    assert harm(right.round(1), right, "mask")


def test_recorded_int8_engines_pass_if_they_are_well_calibrated():
    for index, feeds in enumerate(images()):
        expected = Interpreter(network()).run(feeds)
        assert harm({"y": np.load(RECORDED / "healthy.npy")[index]}, expected) is None
        assert harm({"y": np.load(RECORDED / "dark.npy")[index]}, expected)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("name", HEADS)
def test_near_ties_before_a_choice_are_no_harm(name, precision):
    for seed in range(10):
        scene = Scene(name, seed)
        assert harm(scene.healthy(precision), Interpreter(scene.model).run(scene.feeds)) is None, seed


def test_a_ranking_may_change_places_but_not_its_members():
    right = np.arange(100, 120)[None]
    assert harm(right[:, [1, 0, *range(2, 20)]], right) is None
    assert harm(right + 10, right)
    labels = np.arange(60).reshape(2, 30) % 4
    assert "labels" in harm(np.roll(labels, 1), labels)


@pytest.mark.parametrize("name", LAYOUTS)
def test_boxes_bear_half_precision_and_may_not_vanish(name):
    right = LAYOUTS[name]
    assert harm({key: array.astype(np.float16).astype(array.dtype) for key, array in right.items()}, right) is None
    assert "lost" in harm({key: np.zeros_like(array) for key, array in right.items()}, right)


def test_a_box_may_cross_the_threshold_only_from_nearby():
    def scoring(score, rival=0.0):
        rows = head()
        rows[0, 2, 4:6] = rival, score
        return rows

    assert harm(scoring(0.22), scoring(0.28)) is None and harm(scoring(0.28), scoring(0.22)) is None
    assert "1 is lost" in harm(scoring(0.2), scoring(0.6)) and "new" in harm(scoring(0.6), scoring(0.2))
    assert harm(scoring(0.59, 0.6), scoring(0.6, 0.59)) is None and harm(scoring(0.01, 0.6), scoring(0.6, 0.01))


def test_a_list_of_boxes_may_have_any_order_and_padding():
    def listed(corners=CORNERS, labels=LABELS, order=(0, 1, 2)):
        parts = {"boxes": corners, "scores": SCORES, "labels": labels}
        return {name: junk(array[list(order)]) for name, array in parts.items()} | {"count": np.array([3])}

    shuffled = listed(order=(2, 0, 1))
    shuffled["boxes"][0, 3:] = np.nan
    assert harm(shuffled, listed()) is None
    assert "median IoU" in harm(listed(CORNERS + 3), listed())
    assert "change class" in harm(listed(labels=LABELS + 1), listed())


@pytest.mark.parametrize("name", ["end-to-end pose", "end-to-end masks"])
def test_what_comes_with_a_box_is_judged_too(name):
    right = LAYOUTS[name]
    wrong = right["output0"].copy()
    wrong[0, :3, 6:] = wrong[0, [1, 2, 0], 6:]
    assert "keypoints or masks" in harm(right | {"output0": wrong}, right)


def test_a_goal_moves_the_limit_both_ways():
    right = SIGNALS["mask"]
    assert "iou=0.999" in harm(noisy(right, 0.02), right, goal="iou=0.999")
    assert harm(noisy(right, 0.3), right) and harm(noisy(right, 0.3), right, goal="iou=0.3") is None
    assert harm(right + 0.01, right, goal="max-error=0.001") and harm(right + 3, right, goal="max-error=4") is None
    assert harm([[1.0, 1.01]], [[1.01, 1.0]], goal="top1=1")
    assert harm(-right, right, goal="miou=0.5") is None and harm(right * np.nan, right, goal="miou=0.5")


def test_what_the_users_function_makes_is_the_answer():
    right = normal(1, 30, 50)

    def first_row(outputs):
        return outputs["secret"][:, 0]

    wrong = right.copy()
    wrong[:, 1:] = 0
    assert harm(wrong, right, postprocess=first_row) is None
    assert harm(-right, right, postprocess=first_row)
