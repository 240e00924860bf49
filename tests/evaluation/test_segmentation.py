"""The metrics of segmentation and the sliding window, on cases whose answers are known."""

import numpy as np
import pytest

from shiftjax.errors import UsageError
from shiftjax.evaluation import mask_metrics, shifts
from shiftjax.inference import tiling


def test_iou_worked_out_on_paper():
    truth = np.array([0, 0, 0, 1, 1, 2, -1, -1])
    predicted = np.array([0, 0, 1, 1, 3, 1, 4, 0])
    figures = mask_metrics.accuracy(mask_metrics.confusion_matrix(truth, predicted, 5))
    # Class 3 is only predicted, and class 4 only where nothing counts.
    assert figures.class_iou == pytest.approx([200 / 3, 25, 0, 0, None])
    assert figures.miou == pytest.approx((200 / 3 + 25) / 4)
    assert figures.pixel_accuracy == 50


def test_miou_matches_sets_of_pixels():
    rng = np.random.default_rng(0)
    pairs = [(rng.integers(-1, 20, n).astype(np.int8), rng.integers(20, size=n)) for n in (50, 900)]
    confusion = sum(mask_metrics.confusion_matrix(*pair, 20) for pair in pairs)
    pixels = list(enumerate(x for pair in pairs for x in zip(*pair, strict=True) if x[0] >= 0))
    ious = []
    for label in range(20):
        true, found = ({i for i, x in pixels if x[side] == label} for side in (0, 1))
        ious.append(len(true & found) / len(true | found))
    assert mask_metrics.accuracy(confusion).miou == pytest.approx(100 * np.mean(ious))


def consistency(segment, images, boundary, size=(8, 8)):
    settings = {"size": size, "max_shift": 3, "seed": 5, "batch_size": 3}
    return mask_metrics.consistency(segment, images, boundary=boundary, **settings)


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


def test_tiles_of_one_shape_cover_images_of_any_size():
    rng, shapes = np.random.default_rng(0), set()
    images = [rng.random((*size, 2), np.float32) for size in [(9, 12), (3, 40), (31, 13), (1, 1)]]
    outputs = tiling.tiled_logits(lambda x: shapes.add(x.shape) or x, iter(images), (9, 12), 4)
    for image, logits in zip(images, outputs, strict=True):
        np.testing.assert_allclose(logits, image, rtol=1e-6)
    assert shapes == {(4, 9, 12, 2)}


def test_overlapping_tiles_are_averaged():
    image = np.arange(5, dtype=np.float32).reshape(1, 5, 1)
    (logits,) = tiling.tiled_logits(lambda x: x * 0 + x[:, :, :1], [image], (1, 3), 1)
    assert logits.ravel().tolist() == [0, 0, 1, 2, 2]


def test_logits_are_resized_before_the_argmax():
    logits = np.array([[[3, 0], [0, 1]]], np.float32)
    assert tiling.classes_at(logits, (1, 8)).tolist() == [[0, 0, 0, 0, 0, 1, 1, 1]]
