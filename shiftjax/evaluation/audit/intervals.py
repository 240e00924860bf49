"""Figures with 95% confidence intervals, from one outcome for each example."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

_RESAMPLES = 1000


class Estimate(NamedTuple):
    """A figure, and the ends of its 95% confidence interval over the choice of examples."""

    value: float
    low: float
    high: float


def percentage(outcomes: Sequence[Any]) -> Estimate:
    """The share of true outcomes. Wilson's interval keeps its width at 0 and at 100."""
    from scipy import stats  # slow to import

    count = int(np.count_nonzero(outcomes))
    low, high = stats.binomtest(count, len(outcomes)).proportion_ci(method="wilson")
    return Estimate(100 * count / len(outcomes), 100 * float(low), 100 * float(high))


def bootstrapped(
    outcomes: Sequence[Any], statistic: Callable[[np.ndarray], Any] = np.mean
) -> Estimate:
    """Any statistic of the outcomes, with the percentile interval of a seeded bootstrap."""
    values, rng = np.asarray(outcomes, np.float64), np.random.default_rng(0)
    draws = [statistic(rng.choice(values, len(values))) for _ in range(_RESAMPLES)]
    low, high = np.percentile(draws, [2.5, 97.5]).tolist()
    return Estimate(float(statistic(values)), low, high)
