"""The table of metrics, and how each is made of the examples' outcomes."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from scipy.special import softmax

from shiftjax.evaluation.measures import Outcomes
from shiftjax.tasks import TASKS
from shiftjax.tasks.base import Metric, percentage

# Every metric, in the order of a report.
METRICS = {
    **{key: metric for task in TASKS.values() for key, metric in task.metrics.items()},
    "circular_logit_change": Metric("Logit change, circular", "RMS between two circular shifts"),
    "real_logit_change": Metric("Logit change, real", "RMS between two real shifts"),
    "change": Metric("Change", "The probability that moves between two real shifts"),
    **{
        f"{shift}_{output}_change": Metric(f"{output.title()} change, {title}", f"{what} {views}")
        for output, what in [
            ("map", "RMS, over the pixels that both see, between"),
            ("token", "Distance between the unit-length tokens at a pixel, for"),
            ("point", "Distance in pixels between the points of"),
        ]
        for shift, title, views in [
            ("circular", "circular", "two circular shifts"),
            ("real", "real", "two real shifts"),
            ("worst", "worst shift", "an image and its worst real shift"),
        ]
    },
    "circular_identical": Metric(
        "Identical, circular", "Images where two circular shifts change no bit", percentage
    ),
    "real_identical": Metric(
        "Identical, real", "Images where two real shifts change no bit", percentage
    ),
    "certified": Metric(
        "Certified", "Images whose crop is sure to withstand any shift by one pixel", percentage
    ),
    "median_radius": Metric(
        "Median radius", "The largest shift, in pixels, that is sure to be withstood"
    ),
}
# In a table of metrics these are set to the left, as single numbers are not.
PROSE_COLUMNS = (
    "",
    "Figure",
    "Field",
    "Forecast",
    "95% interval",
    "Meaning",
    "True class",
    "Most often taken for",
)


def statistic(key: str) -> Callable[[np.ndarray], Any]:
    """Returns the function that makes a metric of all the examples' outcomes."""
    if key == "median_radius":  # the only one that no sum gives
        return np.median
    return lambda outcomes: METRICS[key].of_sum(outcomes.sum(axis=0), len(outcomes))


def summed(
    outcomes: Iterable[Outcomes],
    shapes: Mapping[str, tuple[int, ...]],
    pool: Callable[[Any], np.ndarray],
) -> dict[str, tuple[np.ndarray, int]]:
    """Returns the sum and the number of each key's outcomes, once `pool` has added other hosts'.

    `shapes` has the keys that are wanted, since a host may have no examples to learn them from.
    """
    sums, counts = {key: np.zeros(x) for key, x in shapes.items()}, dict.fromkeys(shapes, 0)
    for own in outcomes:
        for key in shapes.keys() & own.keys():
            sums[key] += own[key]
            counts[key] += 1
    return {key: (pool(sums[key]), int(pool(counts[key]))) for key in shapes}


def root_mean_square(x: np.ndarray, axis: int | None = None) -> Any:
    return np.sqrt(np.mean(np.square(x, dtype=np.float64), axis=axis))


def moved_probability(first: np.ndarray, second: np.ndarray) -> Any:
    """The total variation between the softmaxes of two sets of logits, as a percentage."""
    return 50 * np.abs(softmax(first, axis=-1) - softmax(second, axis=-1)).sum(axis=-1)
