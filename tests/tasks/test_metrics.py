import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from sklearn import metrics

from trtlab.base.detections import Detections
from trtlab.base.parsers import METRICS
from trtlab.tasks.choose_metric import known_metrics
from trtlab.tasks.tally import Tally


def score_of(name, pairs, threshold=0.0):
    tally = Tally(known_metrics(threshold)[name], labelled=True)
    for pair in pairs:
        tally.add([pair])
    return tally.score()


def test_the_setting_offers_every_metric():
    assert tuple(known_metrics()) == METRICS


@pytest.mark.parametrize(("name", "theirs"), [("miou", metrics.jaccard_score), ("dice", metrics.f1_score)])
def test_mask_metrics_equal_scikit_learns_over_the_summed_pixels(name, theirs):
    random = np.random.default_rng(0)
    truth = [random.choice([-1, 0, 1, 2 + side % 2, 6], (side, 9)) for side in range(3, 9)]
    predicted = [np.where(random.random(t.shape) < 0.7, t.clip(0), random.choice([0, 1, 5], t.shape)) for t in truth]
    want, got = np.concatenate(truth), np.concatenate(predicted)
    score = score_of(name, zip(predicted, truth, strict=True))
    assert score.value == pytest.approx(theirs(want[want >= 0], got[want >= 0], average="macro"))
    assert list(score.classes.values()) == pytest.approx(theirs(want[want >= 0], got[want >= 0], average=None))


@pytest.mark.parametrize("places", [1, 5])
def test_top_k_equals_scikit_learns(places):
    random = np.random.default_rng(0)
    scores, truth = random.random((200, 9)), random.integers(9, size=200)
    want = metrics.top_k_accuracy_score(truth, scores, k=places)
    assert score_of(f"top{places}", zip(scores, truth, strict=True)).value == pytest.approx(want)


def scene(random):
    count = random.integers(0, 7)
    low = random.uniform(0, 60, (count, 2))
    corners, labels = np.hstack([low, low + random.uniform(10, 40, (count, 2))]), random.integers(3, size=count)
    # Each true box is found once, twice or never, more or less in place, and now and then as another class.
    rows = np.repeat(np.arange(count), random.integers(0, 3, count))
    guessed = np.where(random.random(len(rows)) < 0.8, labels[rows], random.integers(4, size=len(rows)))
    found = Detections.of(corners[rows] + random.normal(0, 1.5, (len(rows), 4)), guessed, random.random(len(rows)))
    return found, Detections.of(corners, labels, crowd=random.random(count) < 0.15)


def as_coco(images):
    coco, entries = COCO(), []
    for image, boxes in enumerate(images):
        for box, label, score, crowd in zip(boxes.corners, boxes.labels, boxes.scores, boxes.crowd, strict=True):
            place = {"id": len(entries) + 1, "image_id": image, "bbox": [*box[:2], *(box[2:] - box[:2])], "area": 1}
            entries.append(place | {"category_id": label, "score": score, "iscrowd": int(crowd)})
    ids = [[{"id": index} for index in range(count)] for count in (len(images), 4)]
    coco.dataset = {"images": ids[0], "categories": ids[1], "annotations": entries}
    coco.createIndex()
    return coco


@pytest.mark.parametrize("seed", range(3))
def test_map_equals_pycocotools(seed):
    random = np.random.default_rng(seed)
    pairs = [scene(random) for _ in range(30)]
    found, truth = zip(*pairs, strict=True)
    theirs = COCOeval(as_coco(truth), as_coco(found), "bbox")
    theirs.evaluate(), theirs.accumulate(), theirs.summarize()
    assert [score_of(name, pairs).value for name in ("map", "map50")] == pytest.approx(theirs.stats[:2])
    assert 0.1 < theirs.stats[0] < theirs.stats[1] < 0.9


def test_f1_counts_each_true_box_once_and_only_boxes_above_the_threshold():
    truth = Detections.of([(0, 0, 9, 9), (20, 20, 29, 29)], [0, 0])
    found = Detections.of([(0, 0, 9, 9), (0, 0, 9, 8), (20, 20, 29, 29)], [0, 0, 0], [0.9, 0.8, 0.3])
    assert [score_of("f1", [(found, truth)], threshold).value for threshold in (0.5, 0.2)] == [2 / 4, 4 / 5]


def test_an_interval_holds_the_true_value_about_19_times_in_20():
    random = np.random.default_rng(0)
    pool = [(random.random(60) < random.uniform(0.2, 0.9)).astype(int) for _ in range(400)]
    pool = [(np.where(random.random(60) < random.uniform(0.6, 1), truth, 1 - truth), truth) for truth in pool]
    true = score_of("miou", pool).value
    intervals = [score_of("miou", [pool[i] for i in random.integers(400, size=12)]).interval for _ in range(120)]
    assert 0.9 <= np.mean([low <= true <= high for low, high in intervals]) < 1


def test_a_small_loss_is_real_only_if_it_is_steady():
    def answers(right):
        return score_of("top1", [(np.array([value, 0.5]), 0) for value in right])

    right = np.arange(400) % 2
    steady, mixed = right.copy(), np.roll(right, 1)
    steady[:24], mixed[:24] = 0, 0
    (loss, (low, _)), (same, (other_low, _)) = (answers(x).loss_from(answers(right)) for x in (steady, mixed))
    assert loss == same == pytest.approx(0.03) and other_low < 0 < low
    assert answers(np.ones(10)).interval == pytest.approx((0.7225, 1), abs=1e-4)
