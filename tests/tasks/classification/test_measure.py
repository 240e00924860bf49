"""The metrics, on classifiers whose scores are known."""

import numpy as np
import pytest

from shiftjax.errors import UsageError
from shiftjax.evaluation.measures import Example, Settings
from shiftjax.tasks.classification.measure import ClassifierMeasure
from shiftjax.tasks.experiment import pooled


def measured(classify, images, labels=None, size=4, seed=0):
    """The metrics as the trainer has them."""
    labels = np.zeros(len(images), int) if labels is None else labels
    settings = Settings(max_shift=1, worst_shift=0, batch_size=size, seed=seed, cases=0)
    examples = [Example(i, str(i), *x) for i, x in enumerate(zip(images, labels, strict=True))]
    measure, keys = ClassifierMeasure(classify, settings), ("top1", "c_cons", "s_cons")
    outcomes = (x.outcomes for x in measure.findings(examples))
    metrics, _ = pooled(outcomes, dict.fromkeys(keys, ()), measure.metrics)
    alone, _ = pooled(measure.accuracies(images, examples), {"top1": ()}, measure.metrics)
    assert alone == {"top1": metrics["top1"]}
    return metrics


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
    assert measured(is_lit, dots(5, 0, 0), labels)["top1"] == 60


def test_nan_logits_do_not_pass_for_consistent():
    with pytest.raises(UsageError, match="NaN"):
        measured(lambda x: np.nan * is_lit(x), dots(4, 0, 0))


def test_circular_shifts_keep_what_real_shifts_push_out():
    metrics = measured(is_lit, dots(900, 0, 2), size=300)
    assert metrics["c_cons"] == 100
    # A third of the shifts lose the dot, so two shifts agree with probability 1/9 + 4/9.
    assert metrics["s_cons"] == pytest.approx(500 / 9, abs=5)


def test_two_shifts_are_drawn_evenly_and_whatever_the_batch_size():
    def score(size, **options):
        return measured(brightest_pixel, dots(900, 2, 2), size=size, **options)["c_cons"]

    assert score(300) == pytest.approx(100 / 9, abs=3)
    assert score(300) == score(128)
    assert score(300) != score(300, seed=1)
