"""What a metric is, and how it is made of the examples' outcomes."""

import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

# What one example adds to each metric, by the metric's key.
Outcomes = dict[str, Any]


class Metric(NamedTuple):
    """`of_sum` makes its value of the sum of the examples' outcomes, and of their number."""

    title: str
    meaning: str
    of_sum: Callable[[Any, int], Any] = operator.truediv

    def of(self, outcomes: np.ndarray) -> Any:
        return self.of_sum(outcomes.sum(axis=0), len(outcomes))


class _Median(Metric):
    """No sum gives it, so only an audit can report it."""

    def of(self, outcomes: np.ndarray) -> Any:
        return np.median(outcomes)


def percentage(passed: Any, count: int) -> Any:
    return 100 * passed / count


# Those that several measures share. In a report they follow the measure's own.
SHIFT_METRICS = {
    "circular_logit_change": Metric("Logit change, circular", "RMS between two circular shifts"),
    "real_logit_change": Metric("Logit change, real", "RMS between two real shifts"),
    "change": Metric("Change", "The probability that moves between two real shifts"),
    "circular_identical": Metric(
        "Identical, circular", "Images where two circular shifts change no bit", percentage
    ),
    "real_identical": Metric(
        "Identical, real", "Images where two real shifts change no bit", percentage
    ),
    "certified": Metric(
        "Certified", "Images whose crop is sure to withstand any shift by one pixel", percentage
    ),
    "median_radius": _Median(
        "Median radius", "The largest shift, in pixels, that is sure to be withstood"
    ),
}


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
    from scipy.special import softmax  # slow to import

    return 50 * np.abs(softmax(first, axis=-1) - softmax(second, axis=-1)).sum(axis=-1)
