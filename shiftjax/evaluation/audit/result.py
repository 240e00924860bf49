"""What an audit finds: as a table, as JSON and as files."""

import dataclasses
import functools
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from shiftjax import writing
from shiftjax.evaluation.audit import intervals, report
from shiftjax.evaluation.audit.intervals import Estimate
from shiftjax.evaluation.measures import Case
from shiftjax.evaluation.metrics import Metric

JSON_FILE, REPORT_FILE = "audit.json", "report.html"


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
        return {key: self._estimate(key) for key in self.metrics if key in self.outcomes}

    def _estimate(self, key: str) -> Estimate:
        if isinstance(self.outcomes[key][0], np.bool_):
            return intervals.percentage(self.outcomes[key])
        return intervals.bootstrapped(self.outcomes[key], self.metrics[key].of)

    def to_json(self) -> dict[str, Any]:
        """Returns what `save` writes to audit.json."""
        keys = ("index", "name", "instability", "truth", "views")
        cases = [{key: getattr(x, key) for key in keys} | dict(x.crop) for x in self.least_stable]
        return {
            **as_json(self.figures),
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
        rows = [(self.metrics[key].title, *as_texts(key, x)) for key, x in self.figures.items()]
        return [[("", "Value", "95% interval"), *rows]]

    def _page(self) -> str:
        body = self._body({"The least stable images": self.least_stable})
        return report.page(body, self.summary, self.circumstances, is_comparison=False)

    def _body(self, cases: Mapping[str, Sequence[Case]]) -> report.Element:
        ((heads, *rows),) = self._tables()
        meanings = (self.metrics[key].meaning for key in self.figures)
        rows = [(*row, meaning) for row, meaning in zip(rows, meanings, strict=True)]
        table = [("Figure", *heads[1:], "Meaning"), *rows]
        return report.findings(table, self.note, self.by_class, cases)


def described(audit: Audit, known: Mapping[str, Any]) -> Audit:
    """Returns the audit with more circumstances before its own."""
    return dataclasses.replace(audit, circumstances={**known, **audit.circumstances})


def as_json(figures: Mapping[str, Estimate]) -> dict[str, Any]:
    return {
        **{key: figure.value for key, figure in figures.items()},
        "intervals": {key: [figure.low, figure.high] for key, figure in figures.items()},
    }


def as_texts(key: str, figure: Estimate, sign: str = "") -> tuple[str, str]:
    """A figure's value and its interval. Changes can be tiny, so they keep three digits."""
    value, low, high = (format(x, sign + (".3g" if "change" in key else ".2f")) for x in figure)
    return value, f"{low} to {high}"


def output_paths(folder: str | os.PathLike[str], overwrite: bool) -> list[Path]:
    """Returns the paths of the JSON and the report, if they are free and can be written."""
    paths = [writing.on_disk(folder) / name for name in (JSON_FILE, REPORT_FILE)]
    writing.check(paths, overwrite=overwrite)
    return paths
