"""Two audits of the same views, and how far apart their figures lie."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from shiftjax.evaluation.audit import report
from shiftjax.evaluation.audit.intervals import Estimate, bootstrapped
from shiftjax.evaluation.audit.result import Audit, as_json, as_texts


@dataclasses.dataclass(frozen=True, repr=False, kw_only=True)
class Comparison(Audit):
    """A model's audit beside its `baseline`'s. `name` is what only the model has."""

    name: str
    baseline: Audit

    @functools.cached_property
    def differences(self) -> dict[str, Estimate]:
        """The model's figure less the baseline's."""
        shared = (key for key in self.figures if key in self.baseline.figures)
        return {key: self._paired(key, np.subtract) for key in shared}

    @functools.cached_property
    def ratios(self) -> dict[str, Estimate]:
        """For the changes, the model's over the baseline's, unless that can be zero."""
        with np.errstate(divide="ignore", invalid="ignore"):
            ratios = {x: self._paired(x, np.divide) for x in self.differences if "change" in x}
        return {key: ratio for key, ratio in ratios.items() if np.isfinite(ratio).all()}

    def _paired(self, key: str, combine: Callable[[Any, Any], Any]) -> Estimate:
        # A resample takes both outcomes of an image, so what the two share drops out.
        pairs = list(zip(self.outcomes[key], self.baseline.outcomes[key], strict=True))
        figure = self.metrics[key].of
        return bootstrapped(pairs, lambda x: combine(figure(x[:, 0]), figure(x[:, 1])))

    def to_json(self) -> dict[str, Any]:
        return {
            **super().to_json(),
            "baseline": self.baseline.to_json(),
            "differences": as_json(self.differences),
            "ratios": as_json(self.ratios),
        }

    def _tables(self) -> list[report.Table]:
        heads = "", "Baseline", self.name, "Difference", "95% interval", "Ratio", "95% interval"
        return [[heads, *map(self._row, self.figures)]]

    def _row(self, key: str) -> tuple[str, ...]:
        title, own = self.metrics[key].title, as_texts(key, self.figures[key])[0]
        if key not in self.differences:
            return title, "", own, "", "", "", ""
        other = as_texts(key, self.baseline.figures[key])[0]
        ratio = as_texts("ratio", self.ratios[key]) if key in self.ratios else ("", "")
        return title, other, own, *as_texts(key, self.differences[key], sign="+"), *ratio

    def _page(self) -> str:
        sides = {self.name: self, "Baseline": self.baseline}.items()
        body = self._body({f"{name}: the least stable images": x.least_stable for name, x in sides})
        other = {f"baseline {x}": self.baseline.circumstances[x] for x in ("model", "options")}
        return report.page(body, self.summary, {**self.circumstances, **other}, is_comparison=True)


def compare(own: Audit, baseline: Audit, name: str) -> Comparison:
    fields = {x.name: getattr(own, x.name) for x in dataclasses.fields(own)}
    fields["summary"] += " Both sides see the same views, and the intervals are paired."
    return Comparison(**fields, name=name, baseline=baseline)
