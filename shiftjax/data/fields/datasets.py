"""Files of fields as trajectories of frames, whatever their format and their order of axes."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence

import numpy as np

from shiftjax.data.fields import axes
from shiftjax.data.fields.arrays import Array, holdings, listed
from shiftjax.data.fields.formats import Reader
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

    def differences(self, trained: FieldSpec) -> list[str]:
        """Says how this data is unlike what a model was trained on. It raises for a misfit."""
        spec, array = self.spec, self.main.first
        # Without names, another grid with channels to spare points to another order of the axes.
        is_guess = not any(axis.name for axis in array.axes) and spec.size != trained.size
        is_muddled = is_guess and array.length("channel") > len(
            {*spec.variables, *spec.constants, *spec.targets}
        )
        if (
            is_muddled
            or (spec.size[0] == 1) != (trained.size[0] == 1)
            or spec.shape[2] != trained.shape[2]
        ):
            raise UsageError(
                f"{array.path} is read as ({', '.join(axis.role for axis in array.axes)}), and the "
                f"model takes {trained.shape}. Check `axes`. {holdings([array])}"
            )
        grids = "The grid is {}×{}, and the model was trained on {}×{}."
        remarks = [grids.format(*spec.size, *trained.size)] * (spec.size != trained.size)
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
