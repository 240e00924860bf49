"""Splits of fields, and the examples that they are cut into."""

import dataclasses
import functools
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from shiftjax.data import listing, splits
from shiftjax.data.fields import series
from shiftjax.data.fields.arrays import holdings
from shiftjax.data.fields.datasets import Dataset
from shiftjax.data.fields.opening import open_dataset
from shiftjax.data.fields.simulations import SYSTEMS, simulate
from shiftjax.data.source import Row
from shiftjax.errors import UsageError, unknown
from shiftjax.ops.boundaries import circular_axes
from shiftjax.tasks.regression import FieldSpec


@dataclasses.dataclass(frozen=True, eq=False)
class Clips(Sequence[Row]):
    """The examples of one split: a model's `input`, and the `target` of each step from there.

    Attributes:
        dataset: Where they come from.
        split: The name that they were found by.
        trajectories: The numbers of the split's trajectories.
        frames: The split's part of a single series. None is every frame of each trajectory.
        steps: How many frames a target has.
        spacing: The frames from one example to the next.
        looks_back: Whether an input may lie before `frames`. A target never does.
    """

    dataset: Dataset
    split: str
    trajectories: range
    frames: range | None = None
    steps: int = 1
    spacing: int = 1
    looks_back: bool = False

    def __len__(self) -> int:
        return int(self._firsts[-1])

    def __getitem__(self, index: Any) -> Any:
        trajectory, frames = self.locate(index)
        return {"input": self.input(index), "target": self.dataset.truth(trajectory, frames)}

    def input(self, index: int) -> np.ndarray:
        trajectory, frames = self.locate(index)
        return self.dataset.model_input(trajectory, frames.start - self.dataset.spec.is_forecast)

    def locate(self, index: int) -> tuple[int, range]:
        """Returns an example's trajectory, and the frames of its target."""
        index = range(len(self))[index]
        place = int(np.searchsorted(self._firsts, index, side="right")) - 1
        start = self._start + self.spacing * (index - int(self._firsts[place]))
        return self.trajectories[place], range(start, start + self.steps)

    @property
    def room(self) -> np.ndarray:
        """How many frames of each trajectory can be targets."""
        stops = [self.frames.stop] if self.frames else self.dataset.lengths[self.trajectories]
        return np.subtract(stops, self._start)

    def checked(self) -> "Clips":
        """Returns these clips, or raises if a trajectory has none."""
        dataset, spec = self.dataset, self.dataset.spec
        if spec.is_forecast and not dataset.main.first.axis("time"):
            raise UsageError(
                f"{dataset.main.first.path} has no time axis to forecast along. "
                f"{holdings([dataset.main.first])} Check `axes`, or name `targets` to predict."
            )
        if (short := self.steps - int(self.room.min())) > 0:
            trajectory = self.trajectories[int(self.room.argmin())]
            length = len(self.frames) if self.frames else int(dataset.lengths[trajectory])
            array = dataset.array_of(trajectory)
            raise UsageError(
                f"The split {self.split!r} of {array.path} is too short: a trajectory has {length} "
                f"frame(s) and needs {length + short}, with `history` {spec.history} and `unroll` "
                f"{self.steps}. {holdings([array])}"
            )
        return self

    def __str__(self) -> str:
        if self.frames:
            return f"frames {self.frames[0]} to {self.frames[-1]} of one series"
        lengths = self.dataset.lengths[self.trajectories]
        span = " to ".join(map(str, sorted({lengths.min(), lengths.max()})))
        return f"{len(lengths)} trajectories of {span} frame(s)"

    @property
    def _start(self) -> int:
        """The first frame that can be a target."""
        spec, first = self.dataset.spec, self.frames.start if self.frames else 0
        before = spec.history - 1 + spec.is_forecast
        return max(first, before) if self.looks_back else first + before

    @functools.cached_property
    def _firsts(self) -> np.ndarray:
        counts = ((self.room - self.steps) // self.spacing + 1).clip(0)
        return np.concatenate([[0], np.cumsum(counts)])


def place_of(name: str, data_dir: str | None) -> Path:
    """Returns the file or folder of this name. A system's name always means its simulation."""
    if "://" in name or "://" in (data_dir or ""):
        raise UsageError(f"Fields are read from a disk. Copy or mount {name}.")
    if name in SYSTEMS:
        return Path(listing.absolute(f"{name}.npz", data_dir or str(listing.cache_folder())))
    path = Path(listing.absolute(name, data_dir))
    return path if path.exists() else Path(listing.absolute(name))


def locate(name: str, data_dir: str | None) -> Path:
    """As `place_of`, and it simulates a system on first use."""
    if not (path := place_of(name, data_dir)).exists() and name in SYSTEMS:
        simulate(name, path)
    return path


def usual_split(root: Path) -> str:
    """The data's own test split if it has one, and otherwise all of it."""
    return splits.stand_in("test", series.files_by_split(root)) or "all"


def open_splits(root: Path, names: Sequence[str], request: FieldSpec) -> list[Clips]:
    """Opens splits by their names. All get the fields that the first one settles."""
    files = series.files_by_split(root)
    datasets: dict[str, Dataset] = {}

    def part(split: str) -> Clips:
        nonlocal request
        name = splits.name_of(split)
        own = splits.stand_in(name, files) if len(files.keys() - {""}) > 1 else None
        if own is None and (len(files.keys() - {""}) > 1 or name not in ("all", *splits.STAND_INS)):
            valid = sorted(files.keys() - {""}) or ["train", "test", "all"]
            raise UsageError(f"{root}: {unknown('split', name, valid)} Check `splits`.")
        if (key := own or "") not in datasets:
            paths = (
                [*files[own], *files.get("", ())] if own else [*itertools.chain(*files.values())]
            )
            datasets[key] = _opened(paths, request, list(datasets.values()))
            request = datasets[key].spec
        return _part(datasets[key], split, own)

    parts = list(map(part, names))
    for other in parts[1:]:
        _check_apart(parts[0], other)
    return parts


def augment(
    example: Row,
    rng: np.random.Generator,
    spec: FieldSpec,
    roll: bool,
    negated: Sequence[str] | None,
) -> Row:
    """Rolls an example along its circular axes and, unless `negated` is None, may mirror it."""
    shift = rng.integers(spec.size) * circular_axes(spec.boundary) * roll
    example = {key: np.roll(x, shift, (-3, -2)) for key, x in example.items()}
    if negated is not None and rng.random() < 0.5:
        channels = {
            "input": (*spec.variables * spec.history, *spec.constants),
            "target": spec.outputs,
        }
        signs = {
            key: np.where(np.isin(x, negated), -1, 1).astype(np.float32)
            for key, x in channels.items()
        }
        example = {key: np.flip(x, -2) * signs[key] for key, x in example.items()}
    return example


def _opened(paths: Sequence[Path], request: FieldSpec, others: Sequence[Dataset]) -> Dataset:
    dataset = open_dataset(paths, request)
    if others and dataset.spec.size != others[0].spec.size:
        first, second = others[0].main.first, dataset.main.first
        raise UsageError(
            f"{first.path} holds {first}, and {second.path} {second}. They need one grid."
        )
    for one in dataset.main.series if dataset.spec.is_forecast else ():
        series.check_steps(one)
    return dataset


def _part(dataset: Dataset, split: str, own: str | None) -> Clips:
    """Without splits of its own, the data's last tenth is held out."""
    name, is_single = splits.name_of(split), len(dataset.lengths) == 1
    units = range(dataset.lengths[0] if is_single else len(dataset.lengths))
    if own is None and name != "all":
        if len(units) < 2:
            array = dataset.main.first
            raise UsageError(
                f"{array.path} is too short: it has one frame, so none can be held out. "
                f"{holdings([array])}"
            )
        held = max(1, round(len(units) / splits.HELD_OUT_EVERY))
        units = units[:-held] if name in splits.TRAINING else units[-held:]
    units = units[splits.slice_of(split, len(units))]
    found = (own or name) + split.removeprefix(name)
    return Clips(dataset, found, *((range(1), units) if is_single else (units,)))


def _check_apart(training: Clips, other: Clips) -> None:
    a, b = (x.frames or x.trajectories for x in (training, other))
    is_shared = training.dataset is other.dataset and a.start < b.stop and b.start < a.stop
    # Someone who names the training split means it.
    if is_shared and splits.name_of(other.split) not in splits.TRAINING:
        raise UsageError(
            f"The splits {training.split!r} and {other.split!r} would share frames. Choose "
            "`splits` that are apart."
        )
