"""What an audit finds, alone or beside a baseline: as a table, as JSON and as files."""

import dataclasses
import functools
import json
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from shiftjax import writing
from shiftjax.evaluation.audit import report
from shiftjax.evaluation.measures import Case
from shiftjax.evaluation.metrics import Estimate, Metric, bootstrapped


@dataclasses.dataclass(frozen=True, repr=False)
class Audit:
    """What was measured of a model. Print it for a table, or read its `figures`.

    Attributes:
        outcomes: By a metric's key, what each example adds to it.
        metrics: By key, the `title` and `meaning` of what may be measured, in a report's order.
        circumstances: What lies behind the figures, such as the number of `examples` and the
            ranges.
        summary: The same in a sentence or two.
        note: What a report says under the table.
        least_stable: The images that real shifts unsettle most, worst first. Each has its `index`,
            `name`, `instability`, `truth` and two `views`.
        by_class: If there are labels, the `class_accuracy` and the `confusion`, by class name.

    Example:
        >>> audit = Audit({"error": [1.0, 3.0]}, {"error": Metric("Error", "In metres")})
        >>> audit.figures["error"]
        Estimate(value=2.0, low=1.0, high=3.0)
    """

    outcomes: Mapping[str, Sequence[Any]]
    metrics: Mapping[str, Metric]
    circumstances: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    summary: str = ""
    note: str = ""
    least_stable: Sequence[Case] = ()
    by_class: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    @functools.cached_property
    def figures(self) -> dict[str, Estimate]:
        """Each metric that could be measured, as `(value, low, high)` with a 95% interval.

        All but the radius and the changes in a kind of output, such as logits, are percentages.
        """
        measured = (key for key in self.metrics if key in self.outcomes)
        return {key: self.metrics[key].estimate(self.outcomes[key]) for key in measured}

    def to_json(self) -> dict[str, Any]:
        """Returns what `save` writes to audit.json."""
        keys = ("index", "name", "instability", "truth", "views")
        cases = [{key: getattr(x, key) for key in keys} | dict(x.crop) for x in self.least_stable]
        return {
            **_as_json(self.figures),
            **self.circumstances,
            **self.by_class,
            "least_stable": cases,
        }

    def save(self, folder: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Writes audit.json, and a report.html that needs no other file.

        Args:
            folder: Where they go.
            overwrite: Replaces files that exist, which are otherwise an error.
        """
        texts = json.dumps(self.to_json(), indent=2) + "\n", self._page()
        with writing.whole(*output_paths(folder, overwrite), overwrite=overwrite) as drafts:
            for draft, text in zip(drafts, texts, strict=True):
                # A file's name need not be valid Unicode.
                draft.write_text(text, "utf-8", errors="backslashreplace")

    def __repr__(self) -> str:
        return "\n\n".join(map(report.as_text, self._tables())) + f"\n{self.summary}"

    def _tables(self) -> list[report.Table]:
        rows = [(self.metrics[key].title, *_as_texts(key, x)) for key, x in self.figures.items()]
        return [[("", "Value", "95% interval"), *rows]]

    def _page(self) -> str:
        body = self._body({"The least stable images": self.least_stable})
        return report.page(body, self.summary, self.circumstances, is_comparison=False)

    def _body(self, cases: Mapping[str, Sequence[Case]]) -> report.Element:
        ((heads, *rows),) = self._tables()
        meanings = (self.metrics[key].meaning for key in self.figures)
        rows = [(*row, meaning) for row, meaning in zip(rows, meanings, strict=True)]
        body = report.Element("body")
        report.add_table(body, ("Figure", *heads[1:], "Meaning"), *rows)
        report.add(body, "p", self.note, "note")
        if self.by_class:
            report.add_classes(body, **self.by_class)
        for heading, own in cases.items():
            report.add_cases(body, own, heading)
        return body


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
            "differences": _as_json(self.differences),
            "ratios": _as_json(self.ratios),
        }

    def _tables(self) -> list[report.Table]:
        heads = "", "Baseline", self.name, "Difference", "95% interval", "Ratio", "95% interval"
        return [[heads, *map(self._row, self.figures)]]

    def _row(self, key: str) -> tuple[str, ...]:
        title, own = self.metrics[key].title, _as_texts(key, self.figures[key])[0]
        if key not in self.differences:
            return title, "", own, "", "", "", ""
        other = _as_texts(key, self.baseline.figures[key])[0]
        ratio = _as_texts("ratio", self.ratios[key]) if key in self.ratios else ("", "")
        return title, other, own, *_as_texts(key, self.differences[key], sign="+"), *ratio

    def _page(self) -> str:
        sides = {self.name: self, "Baseline": self.baseline}.items()
        body = self._body({f"{name}: the least stable images": x.least_stable for name, x in sides})
        other = {f"baseline {x}": self.baseline.circumstances[x] for x in ("model", "options")}
        return report.page(body, self.summary, {**self.circumstances, **other}, is_comparison=True)


def compare(own: Audit, baseline: Audit, name: str) -> Comparison:
    fields = {x.name: getattr(own, x.name) for x in dataclasses.fields(own)}
    fields["summary"] += " Both sides see the same views, and the intervals are paired."
    return Comparison(**fields, name=name, baseline=baseline)


def described(audit: Audit, known: Mapping[str, Any]) -> Audit:
    """Returns the audit with more circumstances before its own."""
    return dataclasses.replace(audit, circumstances={**known, **audit.circumstances})


def _as_json(figures: Mapping[str, Estimate]) -> dict[str, Any]:
    return {
        **{key: figure.value for key, figure in figures.items()},
        "intervals": {key: [figure.low, figure.high] for key, figure in figures.items()},
    }


def _as_texts(key: str, figure: Estimate, sign: str = "") -> tuple[str, str]:
    """A figure's value and its interval. Changes can be tiny, so they keep three digits."""
    value, low, high = (format(x, sign + (".3g" if "change" in key else ".2f")) for x in figure)
    return value, f"{low} to {high}"


def output_paths(folder: str | os.PathLike[str], overwrite: bool) -> list[Path]:
    """Returns the paths of the JSON and the report, if they are free and can be written."""
    paths = [writing.on_disk(folder) / name for name in ("audit.json", "report.html")]
    writing.check(paths, overwrite=overwrite)
    return paths
