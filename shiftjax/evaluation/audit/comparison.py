"""Two audits of the same views, and how far apart their figures lie."""

import dataclasses
import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from shiftjax.evaluation.audit.intervals import Estimate, bootstrapped
from shiftjax.evaluation.audit.result import Audit, as_json, as_texts
from shiftjax.evaluation.audit.summary import tallied
from shiftjax.evaluation.measures import Case, Finding, Settings
from shiftjax.evaluation.metrics import METRICS, statistic


@dataclasses.dataclass(frozen=True)
class Comparison(Audit):
    """A model's audit beside its baseline's.

    Attributes:
        name: What the model has that the baseline has not.
        baseline: The baseline's own audit.
        differences: The model's figure less the baseline's, with a paired interval.
        ratios: For the changes, the model's over the baseline's, unless that can be zero.
    """

    name: str
    baseline: Audit
    differences: Mapping[str, Estimate]
    ratios: Mapping[str, Estimate]

    def to_json(self) -> dict[str, Any]:
        return {
            **super().to_json(),
            "baseline": self.baseline.to_json(),
            "differences": as_json(self.differences),
            "ratios": as_json(self.ratios),
        }

    @property
    def columns(self) -> tuple[str, ...]:
        return "Baseline", self.name, "Difference", "95% interval", "Ratio", "95% interval"

    @property
    def cases(self) -> Mapping[str, Sequence[Case]]:
        names = {self.name: self, "Baseline": self.baseline}.items()
        return {f"{name}: the least stable images": audit.least_stable for name, audit in names}

    @property
    def reported(self) -> Mapping[str, Any]:
        other = {f"baseline {x}": self.baseline.circumstances[x] for x in ("model", "options")}
        return {**self.circumstances, **other}

    def rows(self) -> list[tuple[str, ...]]:
        rows: list[tuple[str, ...]] = []
        for key in filter(self.figures.__contains__, METRICS):
            title, meaning, _ = METRICS[key]
            own = as_texts(key, self.figures[key])[0]
            if key not in self.differences:
                rows.append((title, "", own, "", "", "", "", meaning))
                continue
            other = as_texts(key, self.baseline.figures[key])[0]
            difference = as_texts(key, self.differences[key], sign="+")
            ratio = as_texts("ratio", self.ratios[key]) if key in self.ratios else ("", "")
            rows.append((title, other, own, *difference, *ratio, meaning))
        return rows

    @property
    def summary(self) -> str:
        return f"{super().summary} Both sides see the same views, and the intervals are paired."


def compare(
    pairs: Iterable[tuple[Finding, ...]],
    settings: Settings,
    total: int | None,
    name: str,
    class_names: Sequence[str] | None = None,
) -> Comparison:
    """Summarises each example's findings for a model and for its baseline."""
    own, other = tallied(pairs, settings, total, class_names)
    differences: dict[str, Estimate] = {}
    ratios: dict[str, Estimate] = {}
    for key in (key for key in METRICS if key in own.outcomes and key in other.outcomes):
        # A resample takes both outcomes of an image, so what the two share drops out.
        paired = list(zip(own.outcomes[key], other.outcomes[key], strict=True))
        figures = functools.partial(_figures, statistic(key))
        differences[key] = bootstrapped(paired, functools.partial(figures, np.subtract))
        if "change" in key:
            with np.errstate(divide="ignore", invalid="ignore"):
                ratio = bootstrapped(paired, functools.partial(figures, np.divide))
            ratios |= {key: ratio} if np.isfinite(ratio).all() else {}
    audit = own.audit()
    fields = audit.figures, audit.circumstances, audit.least_stable
    return Comparison(*fields, name, other.audit(), differences, ratios, by_class=audit.by_class)


def _figures(figure: Any, combine: Any, paired: np.ndarray) -> Any:
    return combine(figure(paired[:, 0]), figure(paired[:, 1]))
