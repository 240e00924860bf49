"""Files of fields as trajectories of frames, whatever their format and their order of axes."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from shiftjax.data.fields.files import axes, series
from shiftjax.data.fields.files.arrays import Array, holdings, listed
from shiftjax.data.fields.files.formats import Reader
from shiftjax.data.fields.variables import Variable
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
        return np.repeat([length for _, length in self.main.extents], np.diff(self.firsts))

    @functools.cached_property
    def weights(self) -> np.ndarray:
        """What each row counts for, `(height, 1, 1)`. By default rows span pole to pole."""
        axis, rows = self.main.first.axis("height"), self.spec.size[0]
        degrees = (np.arange(rows) + 0.5) * 180 / rows - 90
        if axis and axes.is_latitude(axis) and axis.rising is not None:
            is_radians = "rad" in str(axis.attributes.get("units"))
            degrees = np.degrees(axis.rising) if is_radians else axis.rising
        weights = (
            np.cos(np.radians(degrees)).clip(0) if self.spec.latitude_weights else np.ones(rows)
        )
        return np.asarray(weights / weights.mean(), np.float32)[:, None, None]

    @functools.cached_property
    def is_one_series(self) -> bool:
        """Whether there is one trajectory, or each is a later stretch of the same one."""
        if len(self.lengths) == 1 or len(self.lengths) > len(self.main.series):
            return len(self.lengths) == 1
        times = series.times([*itertools.chain(*self.main.series)])
        return times is not None and bool((np.diff(times) > 0).all())

    def has_step(self, stored: series.Series) -> bool:
        """Tells whether a series has the time step of the spec, as far as both are known."""
        own, wanted = series.step_of(stored), self.spec.step
        return not (own and wanted and own[1] == wanted[1]) or series.is_same_step(
            own[0], wanted[0]
        )

    def check_times(self, *, any_step: bool = False) -> None:
        """Raises unless the frames of a forecast are evenly spaced, and all by one step."""
        for stored in self.main.series if self.spec.is_forecast else ():
            series.check_steps(stored)
            if not (any_step or self.has_step(stored)):
                own, wanted = series.step_of(stored), self.spec.step
                assert own is not None
                raise UsageError(
                    f"{stored[0].path} has a frame every {own[0]:g} {own[1]}, and the training "
                    f"data one every {wanted[0]:g}. A model forecasts by one step of time."
                )

    def differences(self, trained: FieldSpec) -> Iterator[str]:
        """Says how this data is unlike what a model was trained on. It raises for a misfit."""
        spec, array = self.spec, self.main.first
        # Without names, another grid with channels to spare points to another order of the axes.
        is_guess = not any(axis.name for axis in array.axes) and spec.size != trained.size
        used = {*spec.variables, *spec.constants, *spec.targets}
        is_muddled = is_guess and array.length("channel") > len(used)
        forms = {(x.size[0] == 1, x.shape[2]) for x in (spec, trained)}
        if is_muddled or len(forms) > 1:
            raise UsageError(
                f"{array.path} is read as ({', '.join(axis.role for axis in array.axes)}), and the "
                f"model takes {trained.shape}. Check `axes`. {holdings([array])}"
            )
        if spec.size != trained.size:
            yield "The grid is {}×{}, and the model was trained on {}×{}.".format(
                *spec.size, *trained.size
            )
        for role, end in zip(("height", "width"), trained.boundary, strict=True):
            if end == "circular" and axes.wraps(array, role) is False:
                yield f"The {role} of {array.path} does not wrap, and the model takes it to."
        units = dict(trained.units)
        for variable in itertools.chain(*self.groups.values()):
            name, own = variable.names[0], variable.first.units
            if own and units.get(name, own) != own:
                yield f"{name} is in {own}, and the model was trained on it in {units[name]}."
        if self.unused:
            yield f"The model has no use for {listed(self.unused)}."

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
        constants = self.read("constants", trajectory, frames[-1:])
        parts = [*self.read("variables", trajectory, frames), *constants]
        return np.concatenate(parts, axis=-1)

    def truth(self, trajectory: int, frames: range) -> np.ndarray:
        """Returns what the model should give for these frames."""
        return self.read("variables" if self.spec.is_forecast else "targets", trajectory, frames)

    def _series_of(self, trajectory: int) -> int:
        return int(np.searchsorted(self.firsts, trajectory, side="right")) - 1
