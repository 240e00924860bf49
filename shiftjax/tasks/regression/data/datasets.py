"""Files of fields as trajectories of frames, whatever their format and their order of axes."""

import dataclasses
import functools
import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from shiftjax.preprocessing import FieldSpec
from shiftjax.tasks.regression.data.files import grids, times
from shiftjax.tasks.regression.data.files.arrays import Array
from shiftjax.tasks.regression.data.variables import Variable

GROUPS = ("variables", "constants", "targets")


@dataclasses.dataclass(frozen=True, eq=False)
class Dataset:
    """Trajectories on one grid.

    Attributes:
        spec: The request, with all that the files have settled.
        groups: The variables behind the spec's `variables`, `constants` and `targets`.
        main: The variable whose series all the others follow.
        unused: The names of other fields on the grid.
        has_boundary: Whether the request has said which axes wrap.
    """

    spec: FieldSpec
    groups: Mapping[str, Sequence[Variable]]
    main: Variable
    unused: Sequence[str]
    has_boundary: bool

    @functools.cached_property
    def firsts(self) -> np.ndarray:
        """The number of the first trajectory of each series, and then the number of all."""
        return np.cumsum([0, *(count for count, _ in self.main.extents)])

    @functools.cached_property
    def lengths(self) -> np.ndarray:
        """The frames of each trajectory."""
        return np.repeat([length for _, length in self.main.extents], np.diff(self.firsts))

    @functools.cached_property
    def weights(self) -> np.ndarray:
        """What each point counts for, to broadcast to a frame. By default rows span the poles."""
        rows = self.spec.size[0]
        if not self.spec.latitude_weights:
            return np.ones((rows, 1, 1), np.float32)
        if (degrees := grids.latitudes(self.main.first)) is None:
            degrees = (np.arange(rows)[:, None] + 0.5) * 180 / rows - 90
        weights = np.nan_to_num(np.cos(np.radians(degrees))).clip(0)
        return np.asarray(weights / weights.mean(), np.float32)[..., None]

    @functools.cached_property
    def is_one_series(self) -> bool:
        """Whether there is one trajectory, or each is a later stretch of the same one."""
        if len(self.lengths) == 1 or len(self.lengths) > len(self.main.series):
            return len(self.lengths) == 1
        moments = times.times([*itertools.chain(*self.main.series)])
        return moments is not None and bool((np.diff(moments) > 0).all())

    @property
    def has_time(self) -> bool:
        return "time" in self.main.first.roles or times.clock_of(self.main.first) is not None

    def array_of(self, trajectory: int) -> Array:
        return self.main.series[self._series_of(trajectory)][0]

    def read(self, group: str, trajectory: int, frames: range) -> np.ndarray:
        """Returns `(time, height, width, channel)` in float32, with NaN where it is missing."""
        number, shape = self._series_of(trajectory), (len(frames), *self.spec.size)
        run = int(trajectory - self.firsts[number])
        pieces = (x.read(number, run, frames) for x in self.groups[group])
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
