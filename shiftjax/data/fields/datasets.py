"""Files of fields as trajectories of frames, whatever their format and their order of axes."""

import dataclasses
import functools
import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from shiftjax.data.fields import axes, series
from shiftjax.data.fields.arrays import Array, holdings, listed
from shiftjax.data.fields.formats import Reader, arrays_in
from shiftjax.data.fields.variables import Variable, by_name, channel_names, choose
from shiftjax.errors import UsageError
from shiftjax.tasks.regression import FieldSpec

GROUPS = ("variables", "constants", "targets")
# How the settings that errors name are worded for someone who runs a saved model.
READER_SPELLINGS = {
    "axes": "--axes",
    **{x: f"the model's {x}" for x in (*GROUPS, "history", "unroll", "boundary", "fill_value")},
}


@dataclasses.dataclass(frozen=True, eq=False)
class Dataset:
    """Trajectories on one grid.

    Attributes:
        spec: The request, with all that the files have settled.
        groups: The variables behind the spec's `variables`, `constants` and `targets`.
        main: The variable whose series all the others follow.
        unused: The names of other fields on the grid.
    """

    spec: FieldSpec
    groups: Mapping[str, Sequence[Variable]]
    main: Variable
    unused: Sequence[str]
    reader: Reader = dataclasses.field(default_factory=Reader)

    @functools.cached_property
    def firsts(self) -> np.ndarray:
        """The number of the first trajectory of each series, and then the number of all."""
        return np.cumsum([0, *(x[0].length("trajectory") for x in self.main.series)])

    @functools.cached_property
    def lengths(self) -> np.ndarray:
        """The frames of each trajectory."""
        return np.repeat([length for _, length in _extents(self.main)], np.diff(self.firsts))

    @functools.cached_property
    def weights(self) -> np.ndarray:
        """What each row counts for, `(height, 1, 1)`. By default rows span pole to pole."""
        axis, rows = self.main.first.axis("height"), self.spec.size[0]
        degrees = (np.arange(rows) + 0.5) * 180 / rows - 90
        if axis and axes.is_latitude(axis) and axis.values is not None:
            is_radians = "rad" in str(axis.attributes.get("units"))
            degrees = np.sort(np.degrees(axis.values) if is_radians else axis.values).astype(float)
        weights = (
            np.cos(np.radians(degrees)).clip(0) if self.spec.latitude_weights else np.ones(rows)
        )
        return np.asarray(weights / weights.mean(), np.float32)[:, None, None]

    def differences(self, trained: FieldSpec) -> list[str]:
        """Says how this data is unlike what a model was trained on. It raises for a misfit."""
        sizes = "{}×{}, and the model was trained on {}×{}".format(*self.spec.size, *trained.size)
        if (self.spec.size[0] == 1) != (trained.size[0] == 1) or self.spec.shape[
            2
        ] != trained.shape[2]:
            raise UsageError(
                f"{self.main.first.path} gives inputs of shape {self.spec.shape}, and the model "
                f"takes {trained.shape}. Check `axes`. {holdings([self.main.first])}"
            )
        remarks = [f"The grid is {sizes}."] * (self.spec.size != trained.size)
        return remarks + [f"The model has no use for {listed(self.unused)}."] * bool(self.unused)

    def array_of(self, trajectory: int) -> Array:
        return self.main.series[self._series_of(trajectory)][0]

    def read(self, group: str, trajectory: int, frames: range) -> np.ndarray:
        """Returns `(time, height, width, channel)` in float32, with NaN where it is missing."""
        number, shape = self._series_of(trajectory), (len(frames), *self.spec.size)
        place = number, int(trajectory - self.firsts[number]), frames, self.spec.fill_value
        pieces = (x.read(self.reader, *place) for x in self.groups[group])
        whole = [np.broadcast_to(x, (*shape, x.shape[-1])) for x in pieces]
        return np.concatenate([np.empty((*shape, 0), np.float32), *whole], axis=-1)

    def model_input(self, trajectory: int, latest: int) -> np.ndarray:
        """Returns the frames up to this one, side by side, and then its constants."""
        frames = range(latest + 1 - self.spec.history, latest + 1)
        parts = (
            *self.read("variables", trajectory, frames),
            self.read("constants", trajectory, frames[-1:])[0],
        )
        return np.concatenate(parts, axis=-1)

    def truth(self, trajectory: int, frames: range) -> np.ndarray:
        """Returns what the model should give for these frames."""
        return self.read("variables" if self.spec.is_forecast else "targets", trajectory, frames)

    def _series_of(self, trajectory: int) -> int:
        return int(np.searchsorted(self.firsts, trajectory, side="right")) - 1


def open_dataset(
    paths: Sequence[Path], request: FieldSpec, *, inputs_only: bool = False
) -> Dataset:
    """Reads the files' descriptions, and checks that they belong together."""
    held: list[Array] = []
    understood: list[Array] = []
    for path in paths:
        if not (arrays := arrays_in(path)):
            raise UsageError(
                f"{path} holds no array of real numbers, and a pickle is never loaded."
            )
        held += arrays
        arrays.sort(key=lambda x: series.natural(x.group))
        for _, group in itertools.groupby(arrays, lambda x: x.group):
            understood += axes.with_roles(list(group), request.axes)

    named = by_name(understood)
    usual, wanted = _usual_names(named), {x: getattr(request, x) for x in GROUPS}
    wanted["targets"] = () if inputs_only else request.targets
    groups = {x: choose(wanted[x], named, held, x) for x in GROUPS if wanted[x] is not None}
    for group in ("constants", "variables"):
        if group not in groups:
            taken = {name for chosen in groups.values() for x in chosen for name in x.names}
            groups[group] = choose([x for x in usual[group] if x not in taken], named, held, group)
    if not groups["variables"]:
        raise UsageError(f"No field of {paths[0]} is left as an input. {holdings(held)}")

    changing = [*groups["variables"], *groups["targets"]]
    main = max(changing, key=lambda x: (sum(a * b for a, b in _extents(x)), x.first.size))
    for group, chosen in groups.items():
        groups[group] = [_in_step(x, main, group == "constants") for x in chosen]
    names = {group: tuple(n for x in chosen for n in x.names) for group, chosen in groups.items()}
    used = {*itertools.chain(*names.values()), *request.targets}
    unused = [
        x
        for name, (first, *_) in named.items()
        if _is_field(first)
        for x in channel_names(first)
        if x not in used
    ]
    known = {x.name for x in understood}
    unused += list(dict.fromkeys(x.name for x in held if x.name not in known and len(x.axes) > 2))
    return Dataset(_settled(request, names, main.first), groups, main, unused)


def _is_field(array: Array) -> bool:
    return array.axis("width") is not None and len(array.axes) > 1


def _usual_names(named: Mapping[str, Sequence[Array]]) -> dict[str, list[str]]:
    """The channels that a file calls fields, or else all that share the largest one's axes."""

    def extent(x: Array) -> tuple[object, ...]:
        return x.length("height"), x.length("width"), any(a.role == "time" for a in x.axes)

    firsts = [named[name][0] for name in sorted(named, key=series.natural)]
    if not any(x.use for x in firsts):
        main = max(firsts, key=lambda x: (x.axis("width") is not None, extent(x)[2], x.size))
        alike = (x for x in firsts if extent(x) == extent(main) and (x is main or _is_field(x)))
        firsts = [x._replace(use="variables") for x in alike]
    return {use: [n for x in firsts if x.use == use for n in channel_names(x)] for use in GROUPS}


def _extents(variable: Variable) -> list[tuple[int, int]]:
    """The trajectories and the frames of each series."""
    return [(x[0].length("trajectory"), sum(y.length("time") for y in x)) for x in variable.series]


def _in_step(variable: Variable, main: Variable, is_constant: bool) -> Variable:
    """Returns the variable with a series for each of the main one's, or raises."""
    if is_constant and len(variable.series) > len(main.series):  # each file of a series repeats it
        by_path = {x[0].path: x for x in variable.series}
        if all(x[0].path in by_path for x in main.series):
            variable = dataclasses.replace(
                variable, series=[by_path[x[0].path] for x in main.series]
            )
    own, theirs, first = _extents(variable), _extents(main), variable.first
    fits = len(own) == len(theirs) or (is_constant and own == [(1, 1)])
    for (count, length), (all_count, all_length), a, b in zip(
        own, theirs, variable.series, main.series, strict=False
    ):
        fits &= count in (1, all_count) and length in (all_length, *[1] * is_constant)
        if fits and length > 1 and (both := series.times([*a, *b])) is not None:
            fits = np.allclose(
                both[:length], both[length:], rtol=0, atol=np.ptp(both) / length / 100
            )
    for role in ("height", "width"):
        fits &= first.length(role) in (1, main.first.length(role))
        x, y = (getattr(array.axis(role), "values", None) for array in (first, main.first))
        if fits and x is not None and y is not None and len(x) > 1 and x.dtype.kind in "iuf":
            x, y = (
                np.flip(z) if array.axis(role).descends else z
                for z, array in ((x, first), (y, main.first))
            )  # type: ignore[union-attr]
            fits = np.allclose(x, y, rtol=0, atol=np.ptp(y) / len(y) / 100)
    if not fits:
        raise UsageError(
            f"{first} in {first.path} does not have the points, times and trajectories of "
            f"{main.first} in {main.first.path}. They are in {sum(map(len, variable.series))} and "
            f"{sum(map(len, main.series))} file(s). Choose `variables` that belong together."
        )
    return variable


def _settled(request: FieldSpec, names: Mapping[str, tuple[str, ...]], main: Array) -> FieldSpec:
    height, weighs = main.axis("height"), request.latitude_weights
    found = [axes.wraps(main, role) for role in ("height", "width")]
    boundary = request.boundary or tuple("open" if x is False else "circular" for x in found)
    if main.length("height") == 1:
        boundary = (boundary[1],) * 2
    is_named = all(axis.name for axis in main.axes)
    if twice := {
        x
        for x in (*names["variables"], *names["constants"])
        if (*names["variables"], *names["constants"]).count(x) > 1
    }:
        raise UsageError(
            f"{listed(sorted(twice))} is an input twice. Check `variables` and `constants`."
        )
    return dataclasses.replace(
        request,
        variables=names["variables"],
        constants=names["constants"],
        targets=names["targets"] or request.targets,
        axes=request.axes or (None if is_named else tuple(axis.role for axis in main.axes)),
        boundary=boundary,
        latitude_weights=bool(height and axes.is_latitude(height)) if weighs is None else weighs,
        size=(main.length("height"), main.length("width")),
    )
