"""The HDF5 layouts of The Well and of PDEBench, which need no settings."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import xarray as xr

from shiftjax.data.fields.files.arrays import SPACE
from shiftjax.errors import UsageError

# An axis's name, its role, and its coordinates or None.
_Axis = tuple[str, str, Any]
# Makes a variable of an array in the file and the names of its axes.
_Opener = Callable[[Any, Sequence[str]], xr.Variable]


def the_well(path: str, file: Any, opened: _Opener) -> Iterator[xr.Dataset]:
    """Yields the fields and the scalars."""
    dimensions, names = file["dimensions"], _texts(file["dimensions"].attrs["spatial_dims"])
    if len(names) > 2:
        raise UsageError(
            f"{path} has {len(names)} dimensions of space, and models take one or two."
        )
    periodic = {
        name
        for condition in file.get("boundary_conditions", {}).values()
        if _texts(condition.attrs["bc_type"])[0].lower() == "periodic"
        for name in _texts(condition.attrs["associated_dims"])
    }
    time, *space = _axes(["time", *names], dimensions, "{}")
    for group, order in {"t0_fields": 0, "t1_fields": 1, "t2_fields": 2, "scalars": None}.items():
        for stored in file.get(group, {}).values():
            varies = {x: stored.attrs.get(f"{x}_varying", True) for x in ("sample", "time", "dim")}
            axes: list[_Axis] = [("trajectory", "trajectory", None)] * bool(varies["sample"])
            axes += [time] * bool(varies["time"])
            if order is not None:
                # An axis that a field does not vary along has length one, or is left out.
                is_full = stored.ndim >= len(axes) + len(space) + order
                kept = np.broadcast_to(varies["dim"], len(space)) | is_full
                axes += [axis for axis, keeps in zip(space, kept, strict=True) if keeps]
            axes += [(x, "channel", names) for x in ("component", "component1")]
            use = "aside" if order is None else "variables" if varies["time"] else "constants"
            yield _dataset(stored, axes, opened, use=use, periodic=periodic)


def pdebench(stored: Any, opened: _Opener) -> xr.Dataset | None:
    """Returns a field that has PDEBench's coordinates beside it. Their lengths place its axes."""
    group = stored.parent
    pattern = "{}-coordinate" if "t-coordinate" in group else "grid/{}"
    if stored.ndim < 2 or pattern.format("t") not in group:
        return None
    if not 1 <= len(names := [x for x in "xyz" if pattern.format(x) in group]) <= 2:
        return None
    time, *space = _axes(["t", *names], group, pattern)
    for end in (stored.ndim, stored.ndim - 1):  # channels may follow
        runs, sizes = end - len(space) - 1, stored.shape[end - len(space) : end]
        if sizes == tuple(len(x[2]) for x in space) and (
            runs > 0 or (runs == 0 and len(time[2]) - stored.shape[0] in (0, 1))
        ):
            leading = [(f"trajectory{i or ''}", "trajectory", None) for i in range(runs)[::-1]]
            return _dataset(stored, [*leading, time, *space, ("channel", "channel", None)], opened)
    return None


def _axes(names: Sequence[str], group: Any, pattern: str) -> list[_Axis]:
    roles = ("time", *SPACE[1 - len(names) :])
    return [(x, role, group[pattern.format(x)][()]) for x, role in zip(names, roles, strict=True)]


def _dataset(stored: Any, axes: Sequence[_Axis], opened: _Opener, **known: Any) -> xr.Dataset:
    """Fits the first of these axes to an array. PDEBench often has one time more than frames."""
    axes, coordinates = axes[: stored.ndim], {}
    for (name, role, values), size in zip(axes, stored.shape, strict=True):
        values = values[:size] if role == "time" and np.ndim(values) == 1 else values
        if np.shape(values) == (size,):
            coordinates[name] = values
    variable = opened(stored, [name for name, *_ in axes])
    variable.encoding |= {"roles": tuple(role for _, role, _ in axes), **known}
    return xr.Dataset({stored.name.rpartition("/")[2]: variable}, coordinates)


def _texts(values: Any) -> list[str]:
    return [x.decode() if isinstance(x, bytes) else str(x) for x in np.ravel(values)]
