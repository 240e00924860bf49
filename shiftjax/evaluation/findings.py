"""Gathering what is found for each example into an audit."""

import collections
import heapq
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from tqdm.auto import tqdm

from shiftjax.errors import UsageError
from shiftjax.evaluation import estimates
from shiftjax.evaluation.audits import FIGURES, Audit, Case, Settings
from shiftjax.evaluation.mask_metrics import mean_iou


class Finding(NamedTuple):
    """One example's outcome for each figure. `case` draws it, should it be among the worst."""

    outcomes: Mapping[str, Any]
    instability: float
    case: Callable[[], Case]


def gather(findings: Iterable[Finding], settings: Settings, total: int | None = None) -> Audit:
    """Summarises the findings, and keeps the pictures of only the least stable."""
    outcomes: dict[str, list[Any]] = collections.defaultdict(list)
    worst: list[tuple[float, int, Case]] = []
    count = 0
    for count, finding in enumerate(tqdm(findings, "Shifting", total, leave=False, delay=3), 1):
        for key, outcome in finding.outcomes.items():
            outcomes[key].append(outcome)
        if len(worst) < settings.cases:
            heapq.heappush(worst, (finding.instability, -count, finding.case()))
        elif worst and finding.instability > worst[0][0]:
            heapq.heapreplace(worst, (finding.instability, -count, finding.case()))
    if not count:
        raise UsageError("There are no images to evaluate.")

    figures = {key: _estimate(key, outcomes[key]) for key in FIGURES if key in outcomes}
    ranges = {key: int(getattr(settings, key)) for key in ("max_shift", "worst_shift", "seed")}
    cases = [case for *_, case in sorted(worst, reverse=True)]
    return Audit(figures, {"examples": count, **ranges}, cases)


def class_name(names: Sequence[str] | None, index: Any) -> str:
    return str(int(index) if names is None else names[index])


def check_class_names(names: Sequence[str] | None, count: int) -> None:
    if names is not None and len(names) != count:
        raise UsageError(f"There are {len(names)} class_names for {count} logits.")


def root_mean_square(x: np.ndarray, axis: int | None = None) -> Any:
    return np.sqrt(np.mean(np.square(x, dtype=np.float64), axis=axis))


def _estimate(key: str, outcomes: Sequence[Any]) -> estimates.Estimate:
    if key == "miou":
        return estimates.bootstrapped(outcomes, lambda overlaps: mean_iou(*overlaps.sum(axis=0)))
    is_count = isinstance(outcomes[0], np.bool_)
    return estimates.percentage(outcomes) if is_count else estimates.bootstrapped(outcomes)
