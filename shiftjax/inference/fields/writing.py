"""Writing a model's output in the layout of the file that its input came from."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from shiftjax.data.fields.datasets import Dataset
from shiftjax.data.fields.files.arrays import ROLES, Array, Axis, descending
from shiftjax.data.fields.files.formats import library

_KEPT = ("units", "calendar", "axis", "standard_name", "long_name")


def suffix_for(dataset: Dataset) -> str:
    """Named axes go to netCDF, with their coordinates, and others to NumPy's formats."""
    array = dataset.main.first
    return ".nc" if all(x.name for x in array.axes) else ".npz" if array.name else ".npy"


def write_arrays(
    path: Path, dataset: Dataset, source: Array, outputs: np.ndarray, times: np.ndarray | None
) -> None:
    """Writes outputs, in the order of `ROLES`, for the series that starts with `source`."""
    leading = {x: source.axis(x) or Axis(0, x, role=x) for x in ("trajectory", "time")}
    leading["time"] = leading["time"]._replace(values=times, role="time")
    laid_out = {}
    for name, array, values in _variables(dataset, outputs, is_single=path.suffix == ".npy"):
        axes = [leading.get(axis.role, axis) for axis in array.axes]
        needed = {"trajectory": len(outputs) > 1, "time": outputs.shape[1] > 1 or times is not None}
        needed["time"] |= dataset.spec.is_forecast
        axes[:0] = [leading[x] for x in needed if needed[x] and x not in (y.role for y in axes)]
        laid_out[name] = axes, _as_stored(values, axes), array.attributes

    arrays: dict[str, Any] = {name: values for name, (_, values, _) in laid_out.items()}
    if path.suffix == ".npy":
        np.save(path, *arrays.values())
    elif path.suffix == ".npz":
        np.savez(path, **arrays)
    else:
        every = (axis for axes, *_ in laid_out.values() for axis in axes)
        coordinates = {
            x.name: (x.name, x.values, _kept(x.attributes)) for x in every if x.values is not None
        }
        variables = {
            name.replace("/", "_") or "field": ([x.name for x in axes], values, _kept(attributes))
            for name, (axes, values, attributes) in laid_out.items()
        }
        library("netCDF4")
        library("xarray").Dataset(variables, coordinates).to_netcdf(path, engine="netcdf4")


def _variables(
    dataset: Dataset, outputs: np.ndarray, is_single: bool
) -> Iterator[tuple[str, Array, np.ndarray]]:
    """A whole variable keeps its name and its axes. Any other channel stands alone."""
    spec, main = dataset.spec, dataset.main.first
    flat = main._replace(axes=tuple(x for x in main.axes if x.role != "channel"), attributes={})
    if is_single:
        roles = [x.role for x in main.axes]
        place = roles.index("channel") if "channel" in roles else len(roles)
        channels = [Axis(outputs.shape[-1], role="channel")] * (
            "channel" in roles or outputs.shape[-1] > 1
        )
        yield "", flat._replace(axes=(*flat.axes[:place], *channels, *flat.axes[place:])), outputs
        return
    done: set[str] = set()
    units = dict(spec.units)
    for variable in dataset.groups["variables" if spec.is_forecast else "targets"]:
        array, start = variable.first, spec.outputs.index(variable.names[0])
        is_whole = array.length("channel"), array.length("height"), array.length("width")
        if is_whole == (len(variable.chosen), *spec.size):
            done |= set(variable.names)
            yield array.name, array, outputs[..., start : start + len(variable.chosen)]
    for i, name in enumerate(spec.outputs):
        if name not in done:
            known = {"units": units[name]} if name in units else {}
            yield name, flat._replace(attributes=known), outputs[..., i : i + 1]


def _as_stored(values: np.ndarray, axes: list[Axis]) -> np.ndarray:
    """Undoes what reading did to the order and the direction of the axes."""
    order = np.argsort([ROLES.index(axis.role) for axis in axes], kind="stable")
    lengths = dict(zip(ROLES[:-1], values.shape, strict=False))
    values = values.reshape([lengths.get(axes[i].role, axes[i].size) for i in order])
    return np.flip(values.transpose(np.argsort(order)), descending(axes))


def _kept(attributes: Any) -> dict[str, Any]:
    return {key: attributes[key] for key in _KEPT if key in attributes}
