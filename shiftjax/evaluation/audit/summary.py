"""Gathering what is found for each example into an audit."""

import collections
import dataclasses
import heapq
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax
from tqdm.auto import tqdm

from shiftjax.errors import UsageError
from shiftjax.evaluation.audit import intervals
from shiftjax.evaluation.audit.result import FIGURES, Audit, Case, Settings
from shiftjax.evaluation.mask_metrics import mean_iou
from shiftjax.ops.crops import select_crop


class Finding(NamedTuple):
    """One example's outcome for each figure. `case` draws it, should it be among the worst."""

    outcomes: Mapping[str, Any]
    instability: float
    case: Callable[[], Case]


class Tally:
    """Every outcome of one model, and the pictures of only its least stable examples."""

    def __init__(self, settings: Settings) -> None:
        self.outcomes: dict[str, list[Any]] = collections.defaultdict(list)
        self._settings, self._count = settings, 0
        self._worst: list[tuple[float, int, Case]] = []

    def add(self, finding: Finding) -> None:
        self._count += 1
        for key, outcome in finding.outcomes.items():
            self.outcomes[key].append(outcome)
        if len(self._worst) < self._settings.cases:
            heapq.heappush(self._worst, (finding.instability, -self._count, finding.case()))
        elif self._worst and finding.instability > self._worst[0][0]:
            heapq.heapreplace(self._worst, (finding.instability, -self._count, finding.case()))

    def audit(self) -> Audit:
        settings, outcomes = self._settings, self.outcomes
        figures = {key: _estimate(key, outcomes[key]) for key in FIGURES if key in outcomes}
        ranges = {key: int(getattr(settings, key)) for key in ("max_shift", "worst_shift", "seed")}
        cases = [case for *_, case in sorted(self._worst, reverse=True)]
        return Audit(figures, {"examples": self._count, **ranges, "shifts": settings.shifts}, cases)


def gather(findings: Iterable[Finding], settings: Settings, total: int | None = None) -> Audit:
    """Summarises the findings of one model."""
    return tallied(zip(findings), settings, total)[0].audit()


def tallied(
    findings: Iterable[tuple[Finding, ...]], settings: Settings, total: int | None
) -> list[Tally]:
    """Takes each example's findings for one or more models, and returns each model's tally."""
    tallies: list[Tally] = []
    for group in tqdm(findings, "Shifting", total, leave=False, delay=3):
        tallies = tallies or [Tally(settings) for _ in group]
        for tally, finding in zip(tallies, group, strict=True):
            tally.add(finding)
    if not tallies:
        raise UsageError("There are no images to evaluate.")
    return tallies


def with_certificate(finding: Finding, view: np.ndarray, size: int | None) -> Finding:
    """Adds what the crop frame promises for an example's unshifted view."""
    (offset,), (radius,) = select_crop(view[None], size)
    crop = {"offset": offset.tolist(), "radius": int(radius)}
    outcomes = {**finding.outcomes, "certified": radius >= 1, "median_radius": radius}
    return Finding(
        outcomes, finding.instability, lambda: dataclasses.replace(finding.case(), crop=crop)
    )


def statistic(key: str, outcomes: Sequence[Any]) -> Callable[[np.ndarray], Any]:
    """The function that makes a figure of outcomes like these."""
    if key == "miou":
        return lambda overlaps: mean_iou(*overlaps.sum(axis=0))
    if isinstance(outcomes[0], np.bool_):
        return lambda passed: 100 * np.mean(passed)
    return np.median if key == "median_radius" else np.mean


def class_name(names: Sequence[str] | None, index: Any) -> str:
    return str(int(index) if names is None else names[index])


def check_class_names(names: Sequence[str] | None, count: int) -> None:
    if names is not None and len(names) != count:
        raise UsageError(f"There are {len(names)} class_names for {count} logits.")


def root_mean_square(x: np.ndarray, axis: int | None = None) -> Any:
    return np.sqrt(np.mean(np.square(x, dtype=np.float64), axis=axis))


def moved_probability(first: np.ndarray, second: np.ndarray) -> Any:
    """The total variation between the softmaxes of two sets of logits, as a percentage."""
    return 50 * np.abs(softmax(first, axis=-1) - softmax(second, axis=-1)).sum(axis=-1)


def _estimate(key: str, outcomes: Sequence[Any]) -> intervals.Estimate:
    if isinstance(outcomes[0], np.bool_):
        return intervals.percentage(outcomes)
    return intervals.bootstrapped(outcomes, statistic(key, outcomes))
