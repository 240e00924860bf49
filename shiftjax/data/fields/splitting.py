"""Finding fields by name, and dividing them into splits that share no frame."""

import itertools
import warnings
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from shiftjax.data import listing, splits
from shiftjax.data.fields import contract
from shiftjax.data.fields.clips import Clips
from shiftjax.data.fields.datasets import Dataset
from shiftjax.data.fields.files import series, times
from shiftjax.data.fields.files.arrays import holdings
from shiftjax.data.fields.files.formats import Place
from shiftjax.data.fields.opening import open_dataset
from shiftjax.data.fields.simulations import SYSTEMS, simulate
from shiftjax.errors import UsageError, unknown
from shiftjax.tasks.regression import FieldSpec, InMemory


def place_of(name: str, data_dir: str | None) -> Place:
    """Returns the file or folder of this name. A system's name always means its simulation."""
    if isinstance(name, InMemory):
        return name
    if name == InMemory.NAME:
        raise UsageError("This run was given a Dataset from Python. Name files with `name`.")
    if "://" in name or "://" in (data_dir or ""):
        raise UsageError(f"Fields are read from a disk. Copy or mount {name}.")
    if name in SYSTEMS:
        return Path(listing.absolute(f"{name}.npz", data_dir or str(listing.cache_folder())))
    path = Path(listing.absolute(name, data_dir))
    return path if path.exists() else Path(listing.absolute(name))


def locate(name: str, data_dir: str | None) -> Place:
    """As `place_of`, and it simulates a system on first use."""
    if isinstance(path := place_of(name, data_dir), Path) and name in SYSTEMS and not path.exists():
        simulate(name, path)
    return path


def usual_split(root: Place) -> str:
    """The data's own test split if it has one, and otherwise all of it."""
    return splits.stand_in("test", series.files_by_split(root)) or "all"


def open_splits(
    root: Place,
    names: Sequence[str],
    request: FieldSpec,
    accept: Collection[str] = (),
) -> list[Clips]:
    """Opens splits by their names, training first. All get the fields that it settles."""
    files = series.files_by_split(root)
    loose = files.pop("", [])
    available = sorted(files) if len(files) > 1 else ["train", "test", "all"]
    datasets: dict[str, Dataset] = {}
    parts = []
    for split in names:
        if (name := splits.stand_in(splits.name_of(split), available)) is None:
            raise UsageError(
                f"{root}: {unknown('split', splits.name_of(split), available)} Check `splits`, "
                "which may be slices such as train[:90%] and train[90%:]."
            )
        own = name if len(files) > 1 else next(iter(files), "")
        if own not in datasets:
            datasets[own] = dataset = open_dataset([*files.get(own, ()), *loose], request)
            training = next(iter(datasets.values()))
            _check_files(dataset, loose if files else [], training)
            for text in contract.check(dataset, request := training.spec, accept):
                warnings.warn(text, stacklevel=2)
        found = name + split.removeprefix(splits.name_of(split))
        parts.append(_part(datasets[own], found, holds_out=len(files) <= 1 and name != "all"))
    for first, second in itertools.combinations(parts, 2):
        _check_apart(first, second)
    return parts


def _check_files(dataset: Dataset, loose: Sequence[Place], training: Dataset) -> None:
    """Raises unless a split's files can be trained or measured on. Loose ones serve every split."""
    first, array = training.main.first, dataset.main.first
    if dataset.spec.size != training.spec.size:
        raise UsageError(
            f"{first.path} holds {first}, and {array.path} {array}. They need one grid."
        )
    changing = (*dataset.groups["variables"], *dataset.groups["targets"])
    paths = {Path(x.path) for variable in changing for one in variable.series for x in one}
    if strays := sorted(paths.intersection(loose)):
        raise UsageError(
            f"{strays[0]} lies beside splits and is in none of them. Move it into a folder named "
            "train, valid or test, or out of the data's folder."
        )
    _check_no_copies(dataset)


def _check_no_copies(dataset: Dataset) -> None:
    """Files whose times overlap may be separate simulations, or cuts of one series."""
    if not dataset.has_time or len(dataset.lengths) > len(dataset.main.series):
        return
    if (every := times.times([*itertools.chain(*dataset.main.series)])) is None:
        return
    each = np.split(every, np.cumsum(dataset.lengths)[:-1])
    longest, *others = sorted(range(len(each)), key=lambda i: (each[i][0], -each[i][-1]))
    for other in others:
        _, *places = np.intersect1d(each[longest], each[other], return_indices=True)
        if places[0].size > (each[longest][0] == each[other][0]):  # a start alone may be shared
            one, two = (
                dataset.read("variables", i, range(x[-1], x[-1] + 1))
                for i, x in zip((longest, other), places, strict=True)
            )
            if np.array_equal(one, two, equal_nan=True) and np.nanstd(one, axis=(1, 2)).any():
                raise UsageError(
                    f"{dataset.array_of(longest).path} and {dataset.array_of(other).path} hold "
                    "some of the same frames. Keep each frame in one file."
                )
        longest = max(longest, other, key=lambda i: each[i][-1])


def _part(dataset: Dataset, split: str, *, holds_out: bool) -> Clips:
    """Without splits of its own, the data's last tenth is held out."""
    units = range(dataset.lengths.sum() if dataset.is_one_series else len(dataset.lengths))
    if holds_out:
        if len(units) < 2:
            array = dataset.main.first
            raise UsageError(
                f"{array.path} is too short: it has one frame, so none can be held out. "
                f"{holdings([array])}"
            )
        held = max(1, round(len(units) / splits.HELD_OUT_EVERY))
        units = units[:-held] if splits.name_of(split) == "train" else units[-held:]
    units = units[splits.slice_of(split, len(units))]
    if dataset.is_one_series:
        return Clips(dataset, split, range(len(dataset.lengths)), units)
    return Clips(dataset, split, units)


def _check_apart(first: Clips, second: Clips) -> None:
    a, b = (x.frames or x.trajectories for x in (first, second))
    if first.dataset is not second.dataset or a.start >= b.stop or b.start >= a.stop:
        return
    # Someone who gives one name twice, as to measure on training data, means it.
    if (name := splits.name_of(first.split)) == "all" or name != splits.name_of(second.split):
        raise UsageError(
            f"The splits {first.split!r} and {second.split!r} would share frames. Check `splits`."
        )
    warnings.warn(f"The splits {first.split!r} and {second.split!r} overlap.", stacklevel=2)
