"""Gathering what is found for each example into an audit."""

import collections
import heapq
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from shiftjax.errors import UsageError
from shiftjax.evaluation import confusion
from shiftjax.evaluation.audit import intervals
from shiftjax.evaluation.audit.result import Audit
from shiftjax.evaluation.measures import Case, Finding, Settings
from shiftjax.evaluation.metrics import METRICS, statistic


class Tally:
    """Every outcome of one model, and the pictures of only its least stable examples."""

    def __init__(self, settings: Settings, class_names: Sequence[str] | None) -> None:
        self.outcomes: dict[str, list[Any]] = collections.defaultdict(list)
        self._settings, self._count = settings, 0
        self._confusion = confusion.Confusion(class_names)
        self._worst: list[tuple[float, int, Case]] = []

    def add(self, finding: Finding) -> None:
        self._count += 1
        for key, outcome in finding.outcomes.items():
            (self._confusion.add if key == confusion.KEY else self.outcomes[key].append)(outcome)
        if len(self._worst) < self._settings.cases:
            heapq.heappush(self._worst, (finding.instability, -self._count, finding.case()))
        elif self._worst and finding.instability > self._worst[0][0]:
            heapq.heapreplace(self._worst, (finding.instability, -self._count, finding.case()))

    def audit(self) -> Audit:
        settings, outcomes = self._settings, self.outcomes
        figures = {key: _estimate(key, outcomes[key]) for key in METRICS if key in outcomes}
        ranges = {key: int(getattr(settings, key)) for key in ("max_shift", "worst_shift", "seed")}
        cases = [case for *_, case in sorted(self._worst, reverse=True)]
        circumstances = {"examples": self._count, **ranges, "shifts": settings.shifts}
        return Audit(figures, circumstances, cases, by_class=self._confusion.to_json())


def gather(
    findings: Iterable[Finding],
    settings: Settings,
    total: int | None = None,
    class_names: Sequence[str] | None = None,
) -> Audit:
    """Summarises the findings of one model."""
    return tallied(zip(findings), settings, total, class_names)[0].audit()


def tallied(
    findings: Iterable[tuple[Finding, ...]],
    settings: Settings,
    total: int | None,
    class_names: Sequence[str] | None,
) -> list[Tally]:
    """Takes each example's findings for one or more models, and returns each model's tally."""
    tallies: list[Tally] = []
    for group in tqdm(findings, "Shifting", total, leave=False, delay=3, disable=None):
        tallies = tallies or [Tally(settings, class_names) for _ in group]
        for tally, finding in zip(tallies, group, strict=True):
            tally.add(finding)
    if not tallies:
        raise UsageError("There are no images to evaluate.")
    return tallies


def _estimate(key: str, outcomes: Sequence[Any]) -> intervals.Estimate:
    if isinstance(outcomes[0], np.bool_):
        return intervals.percentage(outcomes)
    return intervals.bootstrapped(outcomes, statistic(key))
