"""A model's output in the layout of the file that its input came from."""

import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from shiftjax.preprocessing import FieldSpec
from shiftjax.tasks.regression.data.datasets import Dataset
from shiftjax.tasks.regression.data.files import times
from shiftjax.tasks.regression.data.files.arrays import ROLES, SPACE, Array
from shiftjax.tasks.regression.data.files.axes import LEADS, levels_of
from shiftjax.tasks.regression.data.files.formats import library
from shiftjax.writing import SIGNATURE

_KEPT = ("units", "calendar", "axis", "standard_name", "long_name", "grid_mapping")


def suffix_for(dataset: Dataset) -> str:
    """Named axes go to netCDF, with their coordinates, and others to NumPy's formats."""
    array = dataset.main.first
    return ".nc" if all(array.names) else ".npz" if array.name else ".npy"


def write(path: Path, laid_out: xr.Dataset) -> None:
    """Writes a file with the signature, where it does not disturb the file's readers."""
    arrays: dict[str, Any] = {str(name): x.data for name, x in laid_out.data_vars.items()}
    if path.suffix == ".npz":
        np.savez(path, **arrays)
        with zipfile.ZipFile(path, "a") as archive:
            archive.comment = SIGNATURE.encode()
    elif path.suffix == ".npy":
        with path.open("wb") as file:
            np.save(file, *arrays.values())
            file.write(SIGNATURE.encode())
    else:
        library("netCDF4")
        names = {name: name.replace("/", "_") or "field" for name in arrays}
        laid_out.rename_vars(names).assign_attrs(source=SIGNATURE).to_netcdf(path, engine="netcdf4")


def lay_out(
    dataset: Dataset,
    trained: FieldSpec,
    start: tuple[Array, int],
    outputs: np.ndarray,
    elapsed: tuple[np.ndarray, str] | None,
) -> xr.Dataset:
    """Gives outputs the axes and the coordinates of an array. It rearranges them in place.

    Args:
        dataset: What the inputs were read from.
        trained: The model's own fields.
        start: The array, and a frame of it.
        outputs: In the order of `ROLES`.
        elapsed: The time from that frame to each output, with its unit, if that is known.
    """
    source = start[0]
    is_single = suffix_for(dataset) == ".npy"
    # The channels of a .npy file are known by their places alone.
    order = np.argsort([_place(x, source) for x in trained.outputs] * is_single, kind="stable")
    rows, columns = (
        np.arange(n)[x].argsort() for n, x in zip(dataset.spec.size, source.order, strict=True)
    )
    for frame in outputs.reshape(-1, *outputs.shape[2:]):
        frame[:] = frame[rows][:, columns][..., order if is_single else slice(None)]

    (time,) = source.dims("time") or [times.clock_of(source) or "time"]
    dims = {role: source.dims(role) for role in ROLES} | {"time": [time]}
    sizes = {**source.data.sizes, time: outputs.shape[1]}
    has_time = outputs.shape[1] > 1 or elapsed is not None or trained.is_forecast
    coordinates, variables = dict(_coordinates(*start, time, elapsed)), {}
    levels = {
        levels_of(x.first) for x in (*dataset.groups["variables"], *dataset.groups["targets"])
    }
    for name, _ in levels_of(source) if len(levels) > 1 else ():  # it would be given to them all
        del coordinates[name]
    for name, array, roles, values, attrs in _variables(dataset, trained, source, outputs):
        if "time" not in roles and has_time:
            roles.insert(roles.count("trajectory"), "time")
        own = dims | {"channel": array.dims("channel")[: roles.count("channel")] or ["channel"]}
        lengths = sizes | {
            x: -1 if is_single else array.data.sizes[x]
            for x in own["channel"]
            if "channel" in roles
        }
        read = [x for role in ROLES if role in roles for x in own[role]]
        stored = [own[role][roles[:i].count(role)] for i, role in enumerate(roles)]
        values = values.reshape([lengths[x] for x in read])
        variables[name] = xr.Variable(read, values, attrs).transpose(*stored)
        if "channel" in roles and not is_single:
            coordinates |= {x: _copy(array.coords[x]) for x in own["channel"] if x in array.coords}
    return xr.Dataset(variables, {k: x for k, x in coordinates.items() if k not in variables})


def _place(channel: str, array: Array) -> int:
    return array.channels.index(channel) if channel in array.channels else 0


def _variables(
    dataset: Dataset, trained: FieldSpec, source: Array, outputs: np.ndarray
) -> Iterator[tuple[str, Array, list[str], np.ndarray, Mapping[str, Any]]]:
    """A whole variable keeps its name and the roles of its axes. Any other channel stands alone."""
    roles = [x for x in source.roles if x != "version"]
    flat = [x for x in roles if x != "channel"]
    if suffix_for(dataset) == ".npy":
        has_channels = "channel" in roles or outputs.shape[-1] > 1
        flat[(place := [*roles, "channel"].index("channel")) : place] = ["channel"] * has_channels
        yield "", source, flat, outputs, {}
        return
    mapping = {key: x for key, x in _kept(source.data).items() if key == "grid_mapping"}
    attrs = {name: {"units": x} for name, x in (*trained.units, *dataset.spec.units)}
    done: set[str] = set()
    for variable in dataset.groups["variables" if trained.is_forecast else "targets"]:
        array, start = variable.first, trained.outputs.index(variable.names[0])
        own = [x for x in array.roles if x != "version"]
        is_whole = (
            variable.names == array.channels
            and tuple(map(array.length, SPACE)) == dataset.spec.size
        )
        if is_whole and sorted(x for x in own if x != "channel") == sorted(flat):
            done |= set(variable.names)
            values = outputs[..., start : start + len(variable.names)]
            yield array.name, array, own, values, _kept(array.data)
    for i, name in enumerate(trained.outputs):
        if name not in done:
            yield name, source, [*flat], outputs[..., i : i + 1], attrs.get(name, {}) | mapping


def _coordinates(
    source: Array, frame: int, time: Any, elapsed: tuple[np.ndarray, str] | None
) -> Iterator[tuple[Any, xr.Variable]]:
    """Those that run with time go on, and the others stay. Channels bring their own."""
    dropped, clock = {*source.dims("channel"), *source.dims("version")}, times.clock_of(source)
    for name, x in source.coords.items():
        if dropped.intersection(x.dims):
            continue
        if time not in x.dims and (source.dims("time") or name not in (clock, *LEADS)):
            yield name, _copy(x)
            continue
        x, (size, unit) = x.isel({time: frame}, missing_dims="ignore"), times.unit_of(x)
        if x.dims and set(x.dims) <= {*source.dims("height"), *source.dims("width")}:
            yield name, _copy(x)  # WRF repeats its latitudes at every time
        elif elapsed is not None and (name == clock or unit == elapsed[1] == "second"):
            later = _copy(x) + xr.Variable(time, elapsed[0] / size)
            yield name, xr.Variable(later.dims, later.values, _kept(x))


def _copy(x: xr.Variable) -> xr.Variable:
    """The bounds of cells are not written."""
    return xr.Variable(x.dims, x.values, {k: v for k, v in x.attrs.items() if k != "bounds"})


def _kept(x: xr.Variable | xr.DataArray) -> dict[str, Any]:
    known = {**x.encoding, **x.attrs}
    return {key: known[key] for key in _KEPT if key in known}
