"""The files of a folder: which are splits, and which continue each other in time."""

import collections
import itertools
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from shiftjax.data import listing, splits
from shiftjax.data.fields.files.arrays import Array
from shiftjax.data.fields.files.formats import FORMATS, Place, format_of
from shiftjax.data.fields.files.times import LONGEST_STEP, times
from shiftjax.errors import UsageError

# Arrays of one variable that follow each other in time. Each holds the same trajectories.
Series = list[Array]

SPLIT = re.compile(r"(?<![a-z])(train(ing)?|test(ing)?|val(id(ation)?)?)(?![a-z])")


def files_by_split(root: Place) -> dict[str, Sequence[Place]]:
    """Groups files by the folder or file, such as `train`, that they are in. Others are in ''."""
    if not isinstance(root, Path):
        return {"": [root]}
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
    members = {
        tuple(tuple(x.labels(dim)) for dim in x.dims("trajectory") if x.data.sizes[dim] > 1)
        for x in arrays
    }
    is_apart = len(members) > 1 or any("roles" in x.data.encoding for x in arrays)
    if len(arrays) == 1 or is_apart or (every := times(arrays)) is None:
        return [[x] for x in arrays]
    each = np.split(every, np.cumsum([x.length("time") for x in arrays[:-1]]))
    spans = sorted(zip(each, arrays, strict=True), key=lambda span: span[0][0])
    steps = np.diff(np.concatenate([moments for moments, _ in spans]))
    if (steps <= 0).any():  # such as simulations that all start at zero
        return [[x] for x in arrays]
    series = [[spans[0][1]]]
    for (before, _), (after, array) in itertools.pairwise(spans):
        if after[0] - before[-1] > LONGEST_STEP * np.median(steps):
            series.append([])
        series[-1].append(array)
    return series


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
