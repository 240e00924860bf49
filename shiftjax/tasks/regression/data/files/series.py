"""The files of a folder: which are splits, and which continue each other in time."""

import itertools
import os
import re
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from shiftjax.data import listing, splits
from shiftjax.errors import UsageError
from shiftjax.log import say
from shiftjax.tasks.regression.data.files.arrays import Array, listed
from shiftjax.tasks.regression.data.files.formats import FORMATS, Place, format_of
from shiftjax.tasks.regression.data.files.times import LONGEST_STEP, times

# Arrays of one variable that follow each other in time. Each holds the same trajectories.
Series = list[Array]
Groups = dict[str, list[Place]]


def files_by_split(root: Place, asked: Collection[str] = (), *, as_before: bool = False) -> Groups:
    """Groups the files of arrays by the split that their paths name. Others are in ''."""
    if not isinstance(root, Path) or root.is_file() or format_of(root) == "zarr":
        return {splits.WHOLE: [root]}
    if not root.exists():
        raise UsageError(f"Found no file or folder {root}.")
    tree = listing.list_tree(str(root), is_leaf=lambda x: format_of(x) == "zarr")
    paths = sorted((Path(x, name).as_posix() for x in tree for name in tree[x]), key=order)
    if not (arrays := [x for x in paths if format_of(root / x)]):
        raise UsageError(f"{root} has no file of arrays. Those end in {', '.join(FORMATS)}.")
    if others := sorted({*paths} - {*arrays}):
        say(f"Left out what is no file of arrays: {listed(others)}.")
    if as_before:  # a path's first word counted, but none after a dot, and none without `train`
        groups: Groups = {}
        for path in arrays:
            words = re.findall("[a-z]+", re.sub(r"\.[^/]*", "", path.lower()))
            groups.setdefault(next(filter(splits.is_word, words), ""), []).append(root / path)
        return groups if splits.stand_in("train", groups) else {"": [root / x for x in arrays]}
    # A folder that holds everything, such as training_data, does not hide the splits within it.
    top = os.path.commonpath([Path(x).parent for x in arrays])
    inner = splits.by_split((os.path.relpath(x, top or ".") for x in arrays), asked)
    base, found = (root / top, inner) if len(inner) > 1 else (root, splits.by_split(arrays, asked))
    return {name: [base / x for x in group] for name, group in found.items()}


def order(path: Place | str) -> list[list[str | int]]:
    """A key for the order of files, on which stored runs depend."""
    return [listing.natural(part) for part in Path(path).parts]


def joined(arrays: Sequence[Array]) -> list[Series]:
    """Joins arrays whose times go on from one to the next. Any others are series of their own."""
    members = {
        tuple(tuple(x.labels(dim)) for dim in x.dims("trajectory") if x.data.sizes[dim] > 1)
        for x in arrays
    }
    is_apart = len(members) > 1 or any("roles" in x.data.encoding for x in arrays)
    is_apart |= any(x.as_before and x.length("trajectory") > 1 for x in arrays)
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
