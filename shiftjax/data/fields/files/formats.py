"""Every format as xarray's arrays, which are read on demand. Nothing is ever unpickled."""

import collections
import functools
import importlib
import operator
import re
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from xarray.backends import BackendArray, CachingFileManager, NetCDF4DataStore
from xarray.backends.lru_cache import LRUCache
from xarray.backends.netCDF4_ import NETCDF4_PYTHON_LOCK
from xarray.core import indexing

from shiftjax.data.fields.files import benchmarks, times, values
from shiftjax.data.fields.files.arrays import UNNAMED, Array, reading
from shiftjax.errors import UsageError
from shiftjax.tasks.regression import InMemory

FORMATS = {
    ".npy": "npy",
    ".npz": "npz",
    **dict.fromkeys((".h5", ".hdf5", ".hdf"), "hdf5"),
    **dict.fromkeys((".nc", ".nc4", ".cdf", ".netcdf"), "netcdf"),
    ".zarr": "zarr",
}
# A file or a folder, or a Dataset from Python.
Place = Path | InMemory
# Each Dataset of a file, after the path of its group.
_Groups = Iterator[tuple[str, xr.Dataset]]

_ATTRIBUTES = {*values.NUMBERS, "_Unsigned", "units", "calendar", "axis", "standard_name"}
_ATTRIBUTES |= {"long_name", "coordinates", "bounds", "flag_values", "ancillary_variables"}
_UNPACKED: list[tempfile.TemporaryDirectory[str]] = []  # they last as long as the process
# Each open file holds a cache of its chunks, and xarray's own limit is the user's to set.
_OPEN: LRUCache[Any, Any] = LRUCache(32, on_evict=lambda _, file: file.close())


def format_of(path: Path) -> str | None:
    is_store = any((path / name).exists() for name in ("zarr.json", ".zgroup", ".zarray"))
    return "zarr" if is_store else FORMATS.get(path.suffix.lower())


def library(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise UsageError(
            f'This needs {name}. Run pip install ".[fields]" in your clone of shiftjax.'
        ) from error


def arrays_in(place: Place, fill: float | None) -> list[Array]:
    """Lists the arrays of real numbers, and reads only their coordinates."""
    if isinstance(place, InMemory):
        with reading(place):
            return list(_arrays(place.dataset, str(place), "", "", fill))
    if (kind := format_of(place)) is None:
        raise UsageError(f"{place} is no file of arrays. Those end in {', '.join(FORMATS)}.")
    readers = {"npy": _npy, "npz": _npz, "hdf5": _hdf5, "netcdf": _netcdf, "zarr": _zarr}
    arrays: list[Array] = []
    with reading(path := str(place)):
        for prefix, dataset in readers[kind](path):
            # HDF5's numbered groups are trajectories, each with the same arrays.
            numbered = re.match(r"(.*\d)/", prefix) if kind == "hdf5" else None
            group, prefix = (numbered[1], prefix[numbered.end() :]) if numbered else ("", prefix)
            arrays += _arrays(dataset, path, group, prefix, fill)
    return arrays


def _arrays(
    dataset: xr.Dataset, path: str, group: str, prefix: str, fill: float | None
) -> Iterator[Array]:
    def named_by(*keys: str) -> set[str]:
        texts = (str(x.attrs.get(key, "")) for x in dataset.variables.values() for key in keys)
        return set(" ".join(texts).replace(":", "").split()) & set(map(str, dataset.variables))

    dataset = times.as_numbers(values.decoded(dataset, path, fill))
    dataset = dataset.set_coords(named_by("grid_mapping"))
    aside = {*dataset.coords, *named_by("bounds", "climatology", "ancillary_variables")}
    for name, x in dataset.variables.items():
        if x.dtype.kind in "biuf" and (x.ndim or "roles" in x.encoding):
            is_aside = name in aside or bool({"flag_values", "flag_masks"} & x.attrs.keys())
            use = x.encoding.get("use", "aside" * is_aside)
            yield Array(dataset[name], f"{prefix}{name}", path, group, use)


class _File(CachingFileManager):
    """It is opened on demand, and only the latest few stay open."""

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options, cache=_OPEN)


class _OnDisk(BackendArray):
    """An array that `read` gives pieces of. A copy in a worker process opens its own file."""

    def __init__(self, read: Callable[[Any], Any], like: Any) -> None:
        self.read, self.shape, self.dtype = read, like.shape, like.dtype.newbyteorder("=")

    def __getitem__(self, key: Any) -> np.ndarray:
        support = indexing.IndexingSupport.BASIC
        piece = indexing.explicit_indexing_adapter(key, self.shape, support, self.read)
        return np.array(piece, self.dtype)


def _variable(
    read: Callable[[Any], Any], like: Any, name: str, dims: Any = None, unwritten: Any = 0
) -> xr.Variable:
    """HDF5 and zarr have zeros where nothing was written, unless they were given a fill value."""
    attrs = ({"_FillValue": unwritten} if unwritten else {}) | _attributes(like)
    dims = [x or f"{UNNAMED}{name} {i}" for i, x in enumerate(dims or [""] * like.ndim)]
    lazy = indexing.LazilyIndexedArray(_OnDisk(read, like))
    return xr.Variable(dims, lazy, attrs, {"dtype": lazy.dtype})


def _attributes(stored: Any) -> dict[str, Any]:
    attrs = {key: stored.attrs[key] for key in getattr(stored, "attrs", ()) if key in _ATTRIBUTES}
    return {key: x.decode() if isinstance(x, bytes) else x for key, x in attrs.items()}


def _npy(path: str, name: str = "") -> _Groups:
    with Path(path).open("rb") as file:
        start = file.read(256)
    if start.startswith(np.lib.format.MAGIC_PREFIX) and b"'|O'" not in start:
        x = np.load(path, mmap_mode="r", allow_pickle=False)
        layout = x.dtype, "r", x.offset, x.shape, "F" if np.isfortran(x) else "C"
        read = functools.partial(_read_mapped, path, layout)
        yield "", xr.Dataset({name: _variable(read, x, name)})


def _read_mapped(path: str, layout: Any, key: Any) -> np.ndarray:
    """The file is mapped anew, or all that was ever read would stay resident."""
    return np.memmap(path, *layout)[key]


def _npz(path: str) -> _Groups:
    """An archive cannot be read at random, so its members are unpacked to the disk."""
    _UNPACKED.append(folder := tempfile.TemporaryDirectory(prefix="shiftjax-"))
    with zipfile.ZipFile(path) as archive:
        for member in archive.namelist():
            yield from _npy(archive.extract(member, folder.name), member.removesuffix(".npy"))


def _hdf5(path: str) -> _Groups:
    manager = _File(library("h5py").File, path, mode="r")

    def variable(stored: Any, dims: Any) -> xr.Variable:
        read = functools.partial(_read_hdf5, manager, stored.name)
        return _variable(read, stored, stored.name, dims, stored.fillvalue)

    with library("h5py").File(path, "r") as file:
        if "t0_fields" in file and "dimensions" in file:
            yield from (("", x) for x in benchmarks.the_well(path, file, variable))
            return
        places: list[str] = []
        file.visit(places.append)
        groups: dict[str, dict[str, xr.Variable]] = collections.defaultdict(dict)
        for place in places:
            if getattr(stored := file[place], "shape", ()) and stored.dtype.kind in "biuf":
                prefix = place.removesuffix(name := place.rpartition("/")[2])
                if (known := benchmarks.pdebench(stored, variable)) is not None:
                    yield prefix, known
                    continue
                dims = [_scaled(x, groups[prefix]) for x in stored.dims]
                if not stored.is_scale:
                    groups[prefix][name] = variable(stored, dims)
        yield from ((prefix, xr.Dataset(x)) for prefix, x in groups.items())


def _scaled(dimension: Any, group: dict[str, xr.Variable]) -> str:
    """Returns the name of an axis of HDF5, and adds its dimension scale to the group."""
    for scale in dimension.values():
        name = dimension.label or scale.name.rpartition("/")[2]
        if b"not a netCDF variable" not in bytes(np.asarray(scale.attrs.get("NAME", b""), "S")):
            group[name] = xr.Variable(name, scale[:], _attributes(scale))
        return str(name)
    return str(dimension.label)


def _read_hdf5(manager: _File, place: str, key: Any) -> Any:
    return manager.acquire()[place][key]


def _netcdf(path: str) -> _Groups:
    manager = _File(library("netCDF4").Dataset, path, mode="r", lock=NETCDF4_PYTHON_LOCK)
    with xr.open_dataset(NetCDF4DataStore(manager), decode_cf=False, cache=False) as dataset:
        with Path(path).open("rb") as file:
            is_classic = file.read(3) == b"CDF"  # which reads what has been cut off as zeros
        if is_classic and dataset.nbytes > Path(path).stat().st_size:
            raise UsageError(f"{path} is shorter than its arrays, so it has been cut off.")
        yield "", dataset


def _zarr(path: str) -> _Groups:
    store = library("zarr").open(path, mode="r")  # it refuses an array that is stored as a pickle
    members = dict(store.members(max_depth=None)) if hasattr(store, "members") else {"": store}
    groups = collections.defaultdict(dict)  # type: ignore[var-annotated]
    for place, x in members.items():
        if hasattr(x, "shape"):
            dims = x.attrs.get("_ARRAY_DIMENSIONS") or getattr(x.metadata, "dimension_names", None)
            name = place.rpartition("/")[2]
            groups[place.removesuffix(name)][name] = x, dims
    for prefix, group in groups.items():
        if all(name and ((dims and all(dims)) or not x.shape) for name, (x, dims) in group.items()):
            options: Any = {"group": prefix or None, "consolidated": False, "cache": False}
            dataset = xr.open_dataset(path, engine="zarr", decode_cf=False, **options)
            for name, x in dataset.variables.items():
                # Format 2 cannot tell a declared zero from its default, which packing never keeps.
                is_plain = (
                    group[name][0].metadata.zarr_format == 2 and "scale_factor" not in x.attrs
                )
                if is_plain and x.attrs.get("_FillValue") == 0:
                    del x.attrs["_FillValue"]
            yield prefix, dataset
            continue
        for name, (x, dims) in group.items():
            if x.dtype.kind in "biuf":
                read = functools.partial(operator.getitem, x)
                yield prefix, xr.Dataset({name: _variable(read, x, name, dims, x.fill_value)})
