"""The metrics of segmentation, on cases whose answers are known."""

import weakref

import numpy as np
import pytest

from shiftjax.errors import UsageError
from shiftjax.evaluation import shifts
from shiftjax.evaluation.measures import Example, Settings
from shiftjax.tasks.experiment import pooled
from shiftjax.tasks.segmentation.measure import SegmenterMeasure, overlaps
from shiftjax.tasks.segmentation.metrics import METRICS, class_ious


def miou(counts):
    return pooled([{"miou": x} for x in counts], {"miou": counts[0].shape}, METRICS)[0]["miou"]


def test_iou_worked_out_on_paper():
    truth = np.array([0, 0, 0, 1, 1, 2, -1, -1])
    predicted = np.array([0, 0, 1, 1, 3, 1, 4, 0])
    counts = overlaps(truth, predicted, 5)
    # Class 3 is only predicted, and class 4 only where nothing counts.
    assert class_ious(counts) == pytest.approx([200 / 3, 25, 0, 0, None])
    assert miou([counts]) == pytest.approx((200 / 3 + 25) / 4)
    image = np.eye(5)[predicted][None]
    (outcomes,) = measure_of(lambda x: x, (1, 8)).accuracies([Example(0, "", image, truth[None])])
    assert outcomes["miou"][0].sum() / outcomes["labelled"] == 0.5


def test_miou_matches_sets_of_pixels():
    rng = np.random.default_rng(0)
    pairs = [(rng.integers(-1, 20, n).astype(np.int8), rng.integers(20, size=n)) for n in (50, 900)]
    pixels = list(enumerate(x for pair in pairs for x in zip(*pair, strict=True) if x[0] >= 0))
    ious = []
    for label in range(20):
        true, found = ({i for i, x in pixels if x[side] == label} for side in (0, 1))
        ious.append(len(true & found) / len(true | found))
    assert miou([overlaps(*pair, 20) for pair in pairs]) == pytest.approx(100 * np.mean(ious))


def measure_of(segment, size=(8, 8)):
    settings = Settings(max_shift=3, worst_shift=0, batch_size=3, seed=5, cases=0)
    return SegmenterMeasure(segment, settings, size, size)


def consistency(segment, images, boundary):
    examples = (Example(i, str(i), image, None) for i, image in enumerate(images))
    key = "mascc" if boundary == "circular" else "massc"
    return pooled(measure_of(segment).outcomes(examples), {key: ()}, METRICS)[0][key]


def left_and_right(views):
    """A segmenter that ignores the image: class 1 is the right half of its view."""
    return np.broadcast_to(np.eye(2)[np.arange(8) // 4], (*views.shape[:3], 2))


@pytest.mark.parametrize("boundary", ["circular", "open"])
def test_pointwise_segmenter_is_consistent_at_any_size(boundary):
    images = [np.random.default_rng(0).random((*size, 3)) for size in [(14, 14), (5, 30), (8, 8)]]
    assert consistency(lambda x: x, images, boundary) == 100


def test_consistency_worked_out_on_paper():
    first, second = shifts.draw_shifts(np.arange(20), max_shift=3, seed=5)[..., 1]
    apart, images = np.abs(first - second), [np.ones((14, 14, 1))] * 20
    # On a circle of 8 columns both edges move. Two crops share 8 - d columns, and d differ.
    circular = 1 - 2 * np.minimum(apart, 8 - apart) / 8
    standard = 1 - np.minimum(apart, 8 - apart) / (8 - apart)
    assert consistency(left_and_right, images, "circular") == pytest.approx(100 * circular.mean())
    assert consistency(left_and_right, images, "open") == pytest.approx(100 * standard.mean())


def test_nan_is_not_taken_for_consistency():
    with pytest.raises(UsageError, match="NaN"):
        consistency(lambda x: x * np.nan, [np.ones((8, 8, 2))], "circular")


@pytest.mark.parametrize("label", [None, np.zeros((8, 8), int)], ids=["unlabelled", "labelled"])
def test_images_are_let_go_of_once_they_are_measured(label):
    alive = weakref.WeakValueDictionary()

    def examples():
        for index in range(300):
            alive[index] = image = np.zeros((8, 8, 2), np.float32)
            yield Example(index, "", image, label)

    assert max(len(alive) for _ in measure_of(lambda x: x, (8, 8)).outcomes(examples())) < 150
