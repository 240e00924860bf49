"""An array of a file, with what each of its axes is for."""

import contextlib
import dataclasses
import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import xarray as xr

from shiftjax.errors import UsageError, one_line

# What an axis can be for, in the order that every array is brought into.
ROLES = ("trajectory", "time", "height", "width", "channel")
SPACE = ("height", "width")
# xarray needs a name for every axis. Those that no file gave start with this.
UNNAMED = "?"
FROM_PYTHON = "From Python, you can also mend the data with xarray and give the Dataset."
_SHOWN = 8


@dataclasses.dataclass(frozen=True, eq=False)
class Array:
    """One variable of one file.

    Attributes:
        data: It is read on demand, and lies as it is stored.
        name: What it is chosen by. The one array of a .npy file has none.
        path: The file.
        group: The part of the file that it belongs to, where each part is a trajectory.
        use: `"variables"` or `"constants"` if the file says which it is among, and `"aside"` for a
            coordinate, a flag or a parameter, which is read only if it is named.
        roles: For each axis one of `ROLES`, or `"version"` if its entries fill in each other.
        order: The indices that its rows and its columns are read by.
    """

    data: xr.DataArray
    name: str
    path: str
    group: str = ""
    use: str = ""
    roles: tuple[str, ...] = ()
    order: tuple[Any, ...] = (slice(None), slice(None))

    @functools.cached_property
    def coords(self) -> Mapping[Any, xr.Variable]:
        return self.data.coords.variables

    @property
    def names(self) -> list[str]:
        """What the file calls each axis, if anything."""
        return [x * (not x.startswith(UNNAMED)) for x in map(str, self.data.dims)]

    @property
    def units(self) -> str:
        return str(self.data.attrs.get("units", ""))

    @functools.cached_property
    def channels(self) -> list[str]:
        """`u` for a variable of one channel, and `T_850` or `velocity_0` for one of several."""
        dims = (x for x in self.dims("channel") if self.data.sizes[x] > 1 or x in self.coords)
        parts = itertools.product(*[[self.name]] * bool(self.name), *map(self.labels, dims))
        return ["_".join(part) or "0" for part in parts]

    def dims(self, role: str) -> list[Any]:
        return [x for x, own in zip(self.data.dims, self.roles, strict=True) if own == role]

    def shape(self, role: str) -> list[int]:
        return [x for x, own in zip(self.data.shape, self.roles, strict=True) if own == role]

    def length(self, role: str) -> int:
        return math.prod(self.shape(role))

    def labels(self, name: Any) -> list[str]:
        """A coordinate as text, or else the indices of that axis."""
        values = self.coords[name].values if name in self.coords else range(self.data.sizes[name])
        return [f"{x:g}" if isinstance(x, float) else str(x) for x in np.ravel(values).tolist()]

    def arranged(self, frames: np.ndarray) -> np.ndarray:
        """Brings `(time, height, width, channel)` from the stored order into that of reading."""
        return frames[:, self.order[0]][:, :, self.order[1]]

    def read(self, trajectory: int, frames: slice, channels: slice) -> np.ndarray:
        """Returns `(time, height, width, channel)`, with length one where it has no such axis."""
        roles, runs = self.roles, self.shape("trajectory")
        places = iter(np.unravel_index(trajectory % math.prod(runs), runs) if runs else ())
        index = {"time": frames}
        if roles.count("channel") == 1:  # the other levels need not be read
            index["channel"], channels = channels, slice(None)
        key = (int(next(places)) if x == "trajectory" else index.get(x, slice(None)) for x in roles)
        with reading(self.path):
            values = self.data.variable[tuple(key)].values
        ranks = [("version", *ROLES).index(x) for x in roles if x != "trajectory"]
        values = values.transpose(np.argsort(ranks, kind="stable"))
        if "version" in roles:
            values = functools.reduce(lambda a, b: np.where(np.isnan(a), b, a), values)
        count = len(values) if "time" in roles else 1
        values = values.reshape(count, *map(self.length, SPACE), -1)[..., channels]
        return self._as_float32(self.arranged(values))

    def _as_float32(self, values: np.ndarray) -> np.ndarray:
        is_valid = np.isfinite(values)
        if limits := self.data.encoding.get("limits"):
            is_valid &= (limits[0] <= values) & (values <= limits[1])
        with np.errstate(over="ignore"):
            single = values.astype(np.float32)
        if values.itemsize > 4 and (large := values[is_valid & np.isinf(single)]).size:
            raise UsageError(
                f"{self.path} has {large[0]:g} in {self}, which float32 cannot hold. Save it in "
                "other units, or name that value with `fill_value` if it marks what is missing."
            )
        single[~is_valid] = np.nan
        return single

    def __str__(self) -> str:
        sizes = (f"{x} {n}".lstrip() for x, n in zip(self.names, self.data.shape, strict=True))
        return f"{self.name or 'an array'} ({', '.join(sizes)})"


@contextlib.contextmanager
def reading(path: str) -> Iterator[None]:
    try:
        yield
    except UsageError:
        raise
    except Exception as error:  # each library has its own for a damaged file
        raise UsageError(f"Cannot read {path}: {one_line(error)}") from error


def holdings(arrays: Iterable[Array]) -> str:
    """Says what files hold, largest first, for the end of a message."""
    named = {x.name: str(x) for x in sorted(arrays, key=lambda x: -x.data.size)}
    return f"It holds {listed(named.values()) or 'no array of real numbers'}."


def listed(names: Iterable[str]) -> str:
    names = list(names)
    return ", ".join(names[:_SHOWN]) + f" and {len(names) - _SHOWN} more" * (len(names) > _SHOWN)
