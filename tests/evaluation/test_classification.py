"""The metrics, on classifiers whose scores are known."""

import functools

import numpy as np
import pytest

from shiftjax.errors import UsageError
from shiftjax.evaluation import shifts

consistency = functools.partial(shifts.consistency, max_shift=1, seed=0)


def batches(images, labels, size):
    for start in range(0, len(images), size):
        index = np.arange(start, start + size)
        rows = index % len(images)
        yield {
            "image": images[rows],
            "label": labels[rows],
            "index": index,
            "counts": index == rows,
        }


def dots(count, row, column):
    images = np.zeros((count, 5, 5, 1), np.float32)
    images[:, row, column] = 1
    return images


def is_lit(images):
    total = images.sum(axis=(1, 2, 3))
    return np.stack([np.full_like(total, 0.5), total], axis=1)


def brightest_pixel(images):
    return images.reshape(len(images), -1)


def test_top1_ignores_the_filling():
    labels = np.array([1, 1, 1, 0, 0])
    assert shifts.top1(is_lit, batches(dots(5, 0, 0), labels, 4)) == 60


def test_nan_logits_do_not_pass_for_consistent():
    with pytest.raises(UsageError, match="NaN"):
        consistency(
            lambda x: np.nan * is_lit(x), batches(dots(4, 0, 0), np.zeros(4), 4), boundary="open"
        )


def test_circular_shifts_keep_what_real_shifts_push_out():
    data = list(batches(dots(900, 0, 2), np.zeros(900), 300))
    assert consistency(is_lit, data, boundary="circular") == 100
    # A third of the shifts lose the dot, so two shifts agree with probability 1/9 + 4/9.
    assert consistency(is_lit, data, boundary="open") == pytest.approx(500 / 9, abs=5)


def test_two_shifts_are_drawn_evenly_and_whatever_the_batch_size():
    def score(size, **options):
        data = batches(dots(900, 2, 2), np.zeros(900), size)
        return consistency(brightest_pixel, data, boundary="circular", **options)

    assert score(300) == pytest.approx(100 / 9, abs=3)
    assert score(300) == score(128)
    assert score(300) != score(300, seed=1)
