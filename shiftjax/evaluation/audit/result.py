"""What an audit finds: as a table, as JSON and as files."""

import dataclasses
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from shiftjax import writing
from shiftjax.evaluation.audit.intervals import Estimate
from shiftjax.evaluation.measures import SHIFTS, Case
from shiftjax.evaluation.metrics import METRICS, PROSE_COLUMNS

JSON_FILE, REPORT_FILE = "audit.json", "report.html"


@dataclasses.dataclass(frozen=True)
class Audit:
    """How a model responds to shifts. Print it for a table.

    Attributes:
        figures: Each figure that could be measured, as `(value, low, high)`. All but the radius
            and the changes in a kind of output, such as logits, are percentages.
        circumstances: What lies behind them, such as the number of `examples` and the ranges.
        least_stable: The images that real shifts unsettle most, worst first.
        by_class: If there are labels, the `class_accuracy` and the `confusion`, by class name.
    """

    figures: Mapping[str, Estimate]
    circumstances: Mapping[str, Any]
    least_stable: Sequence[Case]
    by_class: Mapping[str, Any] = dataclasses.field(default_factory=dict, kw_only=True)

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
        """Writes audit.json, and a report.html that needs no other file."""
        from shiftjax.evaluation.audit.report import render

        table = [("Figure", *self.columns, "Meaning"), *self.rows()]
        page = render(self.summary, table, self.cases, self.reported, self.by_class)
        write(folder, overwrite, self.to_json(), page)

    @property
    def columns(self) -> tuple[str, ...]:
        """The heads of what `rows` has between a figure's title and its meaning."""
        return "Value", "95% interval"

    @property
    def cases(self) -> Mapping[str, Sequence[Case]]:
        """The images that a report shows, by their heading."""
        return {"The least stable images": self.least_stable}

    @property
    def reported(self) -> Mapping[str, Any]:
        """The circumstances that a report lists."""
        return self.circumstances

    def rows(self) -> list[tuple[str, ...]]:
        """The title, value, interval and meaning of each figure, as text."""
        keys = filter(self.figures.__contains__, METRICS)
        return [(METRICS[x].title, *as_texts(x, self.figures[x]), METRICS[x].meaning) for x in keys]

    def __str__(self) -> str:
        rows = [("", *self.columns), *(row[:-1] for row in self.rows())]
        return "\n".join([*as_columns(rows), self.summary])

    @property
    def summary(self) -> str:
        """The number of examples and the ranges, in a sentence or two."""
        text = "{examples} images, each with two random shifts of up to ±{max_shift} pixels."
        if any(key.startswith("worst") for key in self.figures):
            text += " The worst shift is the worst of all within ±{worst_shift}."
        return text.format(**self.circumstances) + SHIFTS[self.circumstances.get("shifts", "whole")]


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


def write(folder: str | os.PathLike[str], overwrite: bool, found: Any, page: str) -> None:
    """Writes an audit's JSON and its report."""
    texts = json.dumps(found, indent=2) + "\n", page
    with writing.whole(*output_paths(folder, overwrite), overwrite=overwrite) as drafts:
        for draft, text in zip(drafts, texts, strict=True):
            # A file's name need not be valid Unicode.
            draft.write_text(text, "utf-8", errors="backslashreplace")


def as_columns(rows: Sequence[Sequence[str]]) -> list[str]:
    """Aligns a table whose first row has the heads."""
    forms = [
        f"{'<' if column[0] in PROSE_COLUMNS else '>'}{max(map(len, column))}"
        for column in zip(*rows, strict=True)
    ]
    return ["   ".join(map(format, row, forms)).rstrip() for row in rows]
