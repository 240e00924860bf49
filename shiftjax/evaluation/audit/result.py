"""What an audit of a model under shifts is asked, and what it finds."""

import dataclasses
import json
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from shiftjax.errors import UsageError, check_integer, unknown
from shiftjax.evaluation.audit.intervals import Estimate
from shiftjax.evaluation.shifts import every_shift
from shiftjax.ops.arrays import Pair

Function = Callable[[Any], Any]

JSON_FILE, REPORT_FILE = "audit.json", "report.html"
# Every figure in the order of a report, with its title and its meaning.
FIGURES = {
    "top1": ("Top-1", "Images whose label is right, unshifted"),
    "worst_top1": ("Top-1, worst shift", "Images whose label is right under every real shift"),
    "c_cons": ("C-Cons", "Images on which two circular shifts get the same label"),
    "c_cons_without_anchor": ("C-Cons, no anchor", "The same with the anchor off"),
    "s_cons": ("S-Cons", "Images on which two real shifts get the same label"),
    "miou": ("mIoU", "Intersection over union, averaged over the classes, unshifted"),
    "view_accuracy": ("Pixel accuracy, central view", "An image's pixels that are right"),
    "worst_view_accuracy": ("Pixel accuracy, worst shift", "The same under its worst real shift"),
    "mascc": ("mASCC", "An image's pixels that two circular shifts label alike"),
    "mascc_without_anchor": ("mASCC, no anchor", "The same with the anchor off"),
    "massc": ("mASSC", "An image's pixels that two real shifts label alike"),
    "circular_logit_change": ("Logit change, circular", "RMS between two circular shifts"),
    "real_logit_change": ("Logit change, real", "RMS between two real shifts"),
    "change": ("Change", "The probability that moves between two real shifts"),
    "circular_embedding_change": (
        "Embedding change, circular",
        "Distance between two circular shifts' unit-length embeddings",
    ),
    "circular_embedding_change_without_anchor": (
        "Embedding change, no anchor",
        "The same with the anchor off",
    ),
    "real_embedding_change": ("Embedding change, real", "The same for two real shifts"),
    "worst_embedding_change": (
        "Embedding change, worst shift",
        "The same for the unshifted image and its worst real shift",
    ),
    "circular_identical": ("Identical, circular", "Images where two circular shifts change no bit"),
    "real_identical": ("Identical, real", "Images where two real shifts change no bit"),
    "certified": ("Certified", "Images whose crop is sure to withstand any shift by one pixel"),
    "median_radius": (
        "Median radius",
        "The largest shift, in pixels, that is sure to be withstood",
    ),
}
# The kinds of real shift, and what a summary says of each.
SHIFTS = {
    "whole": "",
    "noisy": " Each real view has its own noise of 2/255.",
    "half": " For real shifts, read half pixels.",
    "jpeg": " For real shifts, read half pixels. Each view goes through JPEG at quality 90.",
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """How an audit shifts and batches. `shiftjax.evaluate` explains each."""

    max_shift: int
    worst_shift: int
    batch_size: int
    seed: int
    cases: int
    background: float | Sequence[float] = 0.0
    shifts: str = "whole"

    def __post_init__(self) -> None:
        if self.shifts not in tuple(SHIFTS):
            raise unknown("shifts", self.shifts, SHIFTS)
        for name in ("max_shift", "batch_size"):
            check_integer(name, getattr(self, name))
        for name in ("worst_shift", "seed", "cases"):
            check_integer(name, getattr(self, name), minimum=0)

    @classmethod
    def for_size(
        cls, size: Pair, *, max_shift: int | None, worst_shift: int | None, **others: Any
    ) -> "Settings":
        """Fills in the ranges that are None, and checks that the views have pixels in common."""
        if max_shift is None:
            max_shift = max(min(size) // 14, min(3, (min(size) - 1) // 2), 1)  # 16 of 224
        check_integer("max_shift", max_shift)
        worst_shift = min(max_shift, 3) if worst_shift is None else worst_shift
        settings = cls(max_shift=max_shift, worst_shift=worst_shift, **others)
        if 2 * settings.reach >= min(size):
            raise UsageError(
                f"Shifts of ±{settings.reach} pixels are too large for images of {size[0]}×"
                f"{size[1]}. Lower max_shift and worst_shift."
            )
        return settings

    @property
    def reach(self) -> int:
        """The largest shift of any kind."""
        return max(self.max_shift, self.worst_shift)

    @property
    def steps_per_pixel(self) -> int:
        """How many steps of a real shift make one of the model's pixels."""
        return 2 if self.shifts in ("half", "jpeg") else 1

    @property
    def worst_offsets(self) -> np.ndarray:
        return every_shift(self.worst_shift)


class Example(NamedTuple):
    """One image as the model takes it. `label` is a class, a mask, or None if it is not known."""

    index: int  # type: ignore[assignment]
    name: str
    image: np.ndarray
    label: Any


@dataclasses.dataclass(frozen=True)
class Case:
    """One of the least stable images.

    Attributes:
        index: Its place in the data.
        name: Its file, or its number.
        instability: From 0 to 1. For a classifier, the most probability that moves between two
            real shifts. For a segmenter, the share of the pixels that change their label.
            Without a head, the largest distance between unit-length embeddings, which can reach 2.
        truth: The name of its class, if that is known.
        views: For the two shifts, the `shift` (down, right) and a classifier's `label` and
            `probability`.
        pictures: uint8 RGB arrays: the two views, and for a segmenter the changed pixels.
        probabilities: Those of the true class, or else of the unshifted label, over the worst-case
            range of shifts, `(rows, columns)`.
        crop: In the crop frame, the `offset` and the `radius` of the unshifted view. Else empty.
    """

    index: int
    name: str
    instability: float
    truth: str | None
    views: Sequence[Mapping[str, Any]]
    pictures: Sequence[np.ndarray] = dataclasses.field(repr=False)
    probabilities: np.ndarray | None = dataclasses.field(default=None, repr=False)
    crop: Mapping[str, Any] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class Audit:
    """How a model responds to shifts. Print it for a table.

    Attributes:
        figures: Each figure that could be measured, as `(value, low, high)`. All but the radius
            and the changes in logits and embeddings are percentages.
        circumstances: What lies behind them, such as the number of `examples` and the ranges.
        least_stable: The images that real shifts unsettle most, worst first.
    """

    figures: Mapping[str, Estimate]
    circumstances: Mapping[str, Any]
    least_stable: Sequence[Case]

    def to_json(self) -> dict[str, Any]:
        """Returns what `save` writes to audit.json."""
        keys = ("index", "name", "instability", "truth", "views")
        cases = [{key: getattr(x, key) for key in keys} | dict(x.crop) for x in self.least_stable]
        return {**as_json(self.figures), **self.circumstances, "least_stable": cases}

    def save(self, folder: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Writes audit.json, and a report.html that needs no other file."""
        from shiftjax.evaluation.audit.report import render

        texts = json.dumps(self.to_json(), indent=2) + "\n", render(self)
        for path, text in zip(output_paths(folder, overwrite), texts, strict=True):
            # A file's name need not be valid Unicode.
            path.write_text(text, "utf-8", errors="backslashreplace")

    @property
    def columns(self) -> tuple[str, ...]:
        """The heads of what `rows` has between a figure's title and its meaning."""
        return "Value", "95% interval"

    def rows(self) -> list[tuple[str, ...]]:
        """The title, value, interval and meaning of each figure, as text."""
        keys = filter(self.figures.__contains__, FIGURES)
        return [(FIGURES[x][0], *as_texts(x, self.figures[x]), FIGURES[x][1]) for x in keys]

    def __str__(self) -> str:
        rows = [("", *self.columns), *(row[:-1] for row in self.rows())]
        forms = [
            f"{'<' if is_prose(column[0]) else '>'}{max(map(len, column))}"
            for column in zip(*rows, strict=True)
        ]
        lines = ["   ".join(map(format, row, forms)).rstrip() for row in rows]
        return "\n".join([*lines, self.summary])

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


def is_prose(head: str) -> bool:
    """Whether the column under this head is set to the left, as single numbers are not."""
    return head in ("", "Figure", "95% interval", "Meaning")


def output_paths(folder: str | os.PathLike[str], overwrite: bool) -> list[Path]:
    """Makes the folder, and returns the paths of the JSON and the report if they are free."""
    if "://" in str(folder):
        raise UsageError(f"An audit is written to a folder on a disk, not to {folder}.")
    paths = [Path(folder).expanduser() / name for name in (JSON_FILE, REPORT_FILE)]
    for path in paths:
        if path.exists() and not overwrite:
            raise UsageError(f"{path} exists. Choose another folder, or ask to overwrite it.")
    paths[0].parent.mkdir(parents=True, exist_ok=True)
    return paths
