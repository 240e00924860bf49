"""The files of a folder: which are splits, and which continue each other in time."""

import collections
import itertools
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from shiftjax.data import listing, splits
from shiftjax.data.fields.files.arrays import Array, Axis
from shiftjax.data.fields.files.formats import FORMATS, format_of, library
from shiftjax.errors import UsageError

# Arrays of one variable that follow each other in time. Each holds the same trajectories.
Series = list[Array]

# Months differ by a tenth, and a missing frame doubles a step.
_LONGEST_MONTH, _LONGEST_STEP = 1.15, 1.5
_SECONDS = {"nanosecond": 1e-9, "second": 1, "minute": 60, "hour": 3600, "day": 86400}
SPLIT = re.compile(r"(?<![a-z])(train(ing)?|test(ing)?|val(id(ation)?)?)(?![a-z])")


def files_by_split(root: Path) -> dict[str, list[Path]]:
    """Groups files by the folder or file, such as `train`, that they are in. Others are in ''."""
    if not root.exists():
        raise UsageError(f"Found no file or folder {root}.")
    groups = collections.defaultdict(list)
    for path in _files(root):
        names = (part.partition(".")[0].lower() for part in path.relative_to(root).parts)
        found = (x[0] for name in names if (x := SPLIT.search(name)))
        groups[next(found, "")].append(path)
    if not groups:
        raise UsageError(f"{root} has no file of arrays. Those end in {', '.join(FORMATS)}.")
    return dict(groups) if splits.stand_in("train", groups) else {"": _files(root)}


def joined(arrays: Sequence[Array]) -> list[Series]:
    """Joins arrays whose times go on from one to the next. Any others are series of their own."""
    if len(arrays) == 1 or any(x.length("trajectory") > 1 or x.use for x in arrays):
        return [[x] for x in arrays]
    if (every := times(arrays)) is None:
        return [[x] for x in arrays]
    each = np.split(every, np.cumsum([x.length("time") for x in arrays[:-1]]))
    spans = sorted(zip(each, arrays, strict=True), key=lambda span: span[0][0])
    steps = np.diff(np.concatenate([moments for moments, _ in spans]))
    if (steps <= 0).any():  # such as simulations that all start at zero
        return [[x] for x in arrays]
    series = [[spans[0][1]]]
    for (before, _), (after, array) in itertools.pairwise(spans):
        if after[0] - before[-1] > _LONGEST_STEP * np.median(steps):
            series.append([])
        series[-1].append(array)
    return series


def times(series: Sequence[Array]) -> np.ndarray | None:
    """The time of each frame, in the units of the first file."""
    axes = [x.axis("time") or Axis(1) for x in series]
    parts = [x.values for x in axes if x.values is not None and x.values.dtype.kind in "iuf"]
    if len(parts) < len(axes):
        return None
    clocks = [axis.attributes for axis in axes]
    for i, clock in enumerate(clocks):
        if (units := clock.get("units")) != (common := clocks[0].get("units")):
            cftime, calendar = library("cftime"), clock.get("calendar", "standard")
            try:
                parts[i] = cftime.date2num(
                    cftime.num2date(parts[i], units, calendar), common, calendar
                )
            except (AttributeError, TypeError, ValueError) as error:
                raise UsageError(
                    f"{series[i].path} counts time in {units}, and {series[0].path} in {common}."
                ) from error
    return np.concatenate(parts, dtype=float)


def step_of(series: Series) -> tuple[float, str] | None:
    """The mean time from one frame to the next, and its unit, which is a second if it can be."""
    if (moments := times(series)) is None or len(moments) < 2:
        return None
    size, unit = unit_of(series[0])
    return float(size * np.ptp(moments) / (len(moments) - 1)), unit


def unit_of(array: Array) -> tuple[float, str]:
    """What an array counts time in, as a multiple of the unit of `step_of`."""
    units = str((array.axis("time") or Axis(1)).attributes.get("units", ""))
    word = units.partition(" since ")[0].lower().removesuffix("s")
    return (_SECONDS[word], "second") if word in _SECONDS else (1, word)


def is_same_step(first: float, second: float) -> bool:
    return max(first, second) <= _LONGEST_MONTH * min(first, second)


def check_steps(series: Series) -> None:
    """Raises unless each frame follows the one before it by about the same time."""
    if (moments := times(series)) is None or len(moments) < 2:
        return
    steps = np.diff(moments)
    usual = np.median(steps)
    odd = (steps <= 0) | (steps > _LONGEST_STEP * usual) | (steps * _LONGEST_STEP < usual)
    if odd.any():
        i = int(np.argmax(odd))
        raise UsageError(
            f"A forecast needs time to rise in even steps, but in {series[0].path} frame {i} is at "
            f"{moments[i]:g} and the next at {moments[i + 1]:g}, where the usual step is "
            f"{usual:g}. Sort the frames, or save each even stretch in a file of its own, or drop "
            "a time coordinate that only labels them."
        )


def _files(path: Path) -> list[Path]:
    if path.is_file() or format_of(path) == "zarr":
        return [path]
    entries = (x for x in path.iterdir() if not listing.is_litter(x.name))
    wanted = sorted(
        (x for x in entries if x.is_dir() or format_of(x)), key=lambda x: natural(x.name)
    )
    return [file for entry in wanted for file in _files(entry)]


def natural(name: str) -> list[str | int]:
    """A key that sorts run_2 before run_10."""
    return [int(x) if i % 2 else x for i, x in enumerate(re.split(r"(\d+)", name))]
