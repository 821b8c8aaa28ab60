import numpy as np
import pytest
from graphs import normal

from trtlab.numerics.pattern import pattern_of
from trtlab.tasks.choose import tasks_of
from trtlab.tasks.metrics import count_top
from trtlab.tasks.reading import Reading


def effect_of(values, expected, allowed):
    return tasks_of({"y": expected})["y"].effect("y", {"y": values}, {"y": expected}, {"y": allowed})


@pytest.mark.parametrize(
    ("shape", "task", "last"),
    [
        ((1, 3, 32, 32), "mask", False),
        ((1, 21, 16, 16), "mask", False),
        ((1, 32, 32, 3), "mask", True),
        ((1, 2, 8, 16, 16), "mask", False),
        ((1, 17, 3), "keypoints", False),
        ((4, 1000), "scores", False),
        ((1, 197, 384), "tensor", False),
        ((), "tensor", False),
    ],
)
def test_outputs_are_read_by_their_shape(shape, task, last):
    reading = tasks_of({"y": np.asarray(normal(*shape))})["y"]
    assert (reading.name, getattr(reading, "channels_last", False)) == (task, last)


@pytest.mark.parametrize("channels_last", [False, True])
def test_blobs_have_their_size_and_place(channels_last):
    right = np.zeros((1, 2, 20, 20), np.float32)
    right[0, 0], right[0, 1, 2:8, 2:8] = 1, 2
    wrong = right.copy()
    wrong[0, 1, 12:15, 10:15], wrong[0, 1, 2:4, 2:8] = 2, 0
    arrays = [
        np.moveaxis(array, 1, -1) if channels_last else array for array in (wrong, right, np.full_like(right, 0.01))
    ]
    effect = effect_of(*arrays)
    assert [(b.kind, b.pixels, b.low, b.high) for b in effect.blobs] == [
        ("added", 15, [0, 12, 10], [0, 14, 14]),
        ("missing", 12, [0, 2, 2], [0, 3, 7]),
    ]
    assert (effect.changed, effect.near_ties) == (27, 0)
    assert (effect.classes[1].iou, effect.classes[1].dice) == pytest.approx((24 / 51, 48 / 75))


def test_one_channel_of_probabilities_is_cut_at_a_half():
    right = np.full((1, 1, 8, 8), 0.499, np.float32)
    effect = effect_of(right + 0.002, right, np.full_like(right, 0.01))
    assert (effect.changed, effect.near_ties) == (64, 64)


@pytest.mark.parametrize(
    ("where", "words"),
    [
        (np.s_[:, 2], "channel 2"),
        (np.s_[1], "batch row 1"),
        (np.s_[:, :, [0, -1]], "the border"),
        (np.s_[:], "throughout"),
    ],
)
def test_the_pattern_says_where_the_error_lies(where, words):
    right = normal(2, 4, 8, 8)
    wrong = right.copy()
    wrong[where] += 1
    assert words in pattern_of(wrong, right, np.full_like(right, 0.01))


def test_a_stated_task_takes_the_outputs_that_it_can_and_the_rest_go_by_shape():
    tasks = tasks_of({"points": normal(17, 2), "score": normal(5)}, Reading("keypoints"))
    assert {output: task.name for output, task in tasks.items()} == {"points": "keypoints", "score": "tensor"}


def told(task, threshold, values, expected):
    outputs = [{"y": np.float32(array)} for array in (values, expected)]
    return tasks_of(outputs[1], Reading(task, threshold))["y"].effect("y", *outputs, {})


def test_every_task_takes_a_threshold_and_takes_it_as_a_probability_for_logits():
    logits = np.array([[[[-1.0, 0.5], [0.9, 2.0]]]])  # a probability of 0.7 is a logit of 0.85
    assert [told("mask", threshold, logits - 0.1, logits).changed for threshold in (None, 0.7)] == [0, 1]
    classes = np.concatenate([0 * logits, logits], 1)
    assert [told("mask", threshold, classes * 0.9, classes).changed for threshold in (None, 0.7)] == [0, 1]
    assert [told("scores", threshold, [[0.6], [0.1]], [[0.8], [0.1]]).changed for threshold in (None, 0.7)] == [0, 1]
    assert "1 cross the threshold" in told("scores", 0.7, [[0.6, 0.1]], [[0.8, 0.1]]).summary
    assert "1 are lost" in told("keypoints", 0.7, [[5, 5, 0.6], [9, 9, 1]], [[5, 5, 0.8], [9, 9, 1]]).summary
    assert "1 cross the threshold" in told("tensor", 7, [6, 1], [8, 1]).summary


@pytest.mark.parametrize("axis", [1, 3])
def test_many_classes_are_told_from_the_side_of_an_upright_image(axis):
    from scipy.ndimage import gaussian_filter

    scores = gaussian_filter(normal(1, 40, 32, 24), [0 if index == axis else 2 for index in range(4)])
    assert tasks_of({"y": scores})["y"].classes == scores.shape[axis]


@pytest.mark.parametrize("shape", [(1, 1, 16, 16), (1, 16, 16)])
def test_class_numbers_that_were_cast_to_float_stay_classes(shape):
    right = np.full(shape, 3, np.float32)
    wrong = right.copy()
    wrong[..., :4] = 5
    effect = effect_of(wrong, right, None)
    assert (effect.changed, [item.label for item in effect.classes]) == (64, [3, 5])


@pytest.mark.parametrize(
    ("made", "names"),
    [
        ((1, 0.5, 2), ["0", "1", "2"]),
        ([np.ones((2, 4)), np.ones(2), np.ones(2)], ["boxes", "scores", "labels"]),
        (([], [], []), ["boxes", "scores", "labels"]),
        ([[1.0, 2, 3, 4]] * 3, ["result"]),
    ],
)
def test_three_things_from_postprocess_are_boxes_only_if_they_look_it(made, names):
    assert list(Reading(postprocess=lambda outputs: made).processed({})) == [f"postprocess:{name}" for name in names]


def test_a_depth_map_is_no_mask_unless_the_user_says_so():
    depth = 20 + normal(1, 1, 16, 16)
    assert tasks_of({"y": depth})["y"].name == tasks_of({"depth": depth / 40})["depth"].name == "tensor"
    assert tasks_of({"y": depth / 30})["y"].name == "tensor" and tasks_of({"y": depth / 40})["y"].name == "mask"
    for outputs, reading in [(depth, Reading("mask")), (depth, Reading(threshold=20)), (-depth, Reading())]:
        assert tasks_of({"y": outputs}, reading)["y"].name == "mask"


@pytest.mark.parametrize("place", [0, 1])
def test_a_row_with_nan_has_lost_its_top_class_in_the_summary_and_in_the_metric(place):
    right = np.float32([[3, 1, 2]])
    wrong = right.copy()
    wrong[0, place] = np.nan
    effect = effect_of(wrong, right, None)
    assert effect.changed == 1 and "NaN" in effect.summary and count_top(1)(wrong[0], 0)[0, 1] == 0


@pytest.mark.parametrize("scale", [1, 0.01])
def test_noise_is_not_put_down_to_near_ties_however_wide_the_band(scale):
    right = normal(1, 3, 16, 16, scale=scale)
    effect = effect_of(normal(1, 3, 16, 16, seed=1, scale=scale), right, np.full_like(right, 100))
    assert effect.changed > 100 and "near-ties" not in effect.summary
