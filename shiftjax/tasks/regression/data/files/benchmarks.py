"""The HDF5 layouts of The Well and of PDEBench, which need no settings."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import xarray as xr

from shiftjax.errors import UsageError
from shiftjax.tasks.regression.data.files.arrays import SPACE

# Makes a variable of an array in the file and the names of its axes.
_Opener = Callable[[Any, Sequence[str]], xr.Variable]
_Variables = Iterator[tuple[str, xr.Variable]]


def the_well(path: str, file: Any, opened: _Opener) -> _Variables:
    """Yields the coordinates, the fields and the scalars."""
    if len(space := _texts(file["dimensions"].attrs["spatial_dims"])) > 2:
        raise UsageError(f"{path} has {len(space)} axes of space, and models take one or two.")
    edges = [x.attrs for x in file.get("boundary_conditions", {}).values()]
    edges = [x["associated_dims"] for x in edges if _texts(x["bc_type"])[0].lower() == "periodic"]
    periodic, components = {*itertools.chain(*map(_texts, edges))}, ("component", "component1")
    points = {x: file["dimensions"][x][()] for x in ("time", *space)}
    points |= dict.fromkeys(components, space)
    yield from ((name, xr.Variable(name, x)) for name, x in points.items() if np.ndim(x) == 1)
    for group, order in {"t0_fields": 0, "t1_fields": 1, "t2_fields": 2, "scalars": None}.items():
        for name, stored in file.get(group, {}).items():
            varies = {x: stored.attrs.get(f"{x}_varying", True) for x in ("sample", "time", "dim")}
            dims = ["trajectory"] * bool(varies["sample"]) + ["time"] * bool(varies["time"])
            if order is not None:  # an axis that it does not vary along has length one, or lacks
                is_full = stored.ndim >= len(dims) + len(space) + order
                dims += itertools.compress(space, varies["dim"] | np.full(len(space), is_full))
            variable = opened(stored, [*dims, *components][: stored.ndim])
            use = "aside" if order is None else "variables" if varies["time"] else "constants"
            variable.encoding |= {"use": use, "periodic": periodic, "roles": _roles(space)}
            yield name, variable


def pdebench(stored: Any, group: str, file: Any, opened: _Opener) -> _Variables:
    """Yields a field that has PDEBench's coordinates beside it. Their lengths place its axes."""
    before, after = ("", "-coordinate") if f"{group}t-coordinate" in file else ("grid/", "")
    places = {x: group + before + x + after for x in "txyz"}
    if places["t"] not in file or not 0 < len(space := [x for x in "xyz" if places[x] in file]) < 3:
        return
    points = {x: file[places[x]][()] for x in ("t", *space)}
    for end in (stored.ndim, stored.ndim - 1):  # channels may follow
        runs, sizes = end - len(points), stored.shape[end - len(space) : end]
        has_time = runs > 0 or (runs == 0 and len(points["t"]) - len(stored) in (0, 1))
        if has_time and sizes == tuple(len(points[x]) for x in space):
            dims = [*(f"trajectory{i or ''}" for i in range(runs)[::-1]), *points, "channel"]
            points["t"] = points["t"][: stored.shape[runs]]  # there is often one time to spare
            variable = opened(stored, dims[: stored.ndim])
            variable.encoding["roles"] = _roles(space)
            yield stored.name.rpartition("/")[2], variable
            yield from ((name, xr.Variable(name, x)) for name, x in points.items() if x.ndim == 1)
            return


def _roles(space: Sequence[str]) -> dict[str, str]:
    """Space keeps its stored order, whatever its axes are called."""
    return dict(zip(space, SPACE[-len(space) :], strict=True))


def _texts(values: Any) -> list[str]:
    return [x.decode() if isinstance(x, bytes) else str(x) for x in np.ravel(values)]
