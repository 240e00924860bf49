"""What a file of arrays holds, and reading a piece of one array. Nothing is ever unpickled."""

import contextlib
import functools
import importlib
import re
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from shiftjax.data.fields.files import benchmarks, packing
from shiftjax.data.fields.files.arrays import Array, Axis
from shiftjax.errors import UsageError, one_line

FORMATS = {
    ".npy": "npy",
    ".npz": "npz",
    **dict.fromkeys((".h5", ".hdf5", ".hdf"), "hdf5"),
    **dict.fromkeys((".nc", ".nc4", ".cdf", ".netcdf"), "netcdf"),
    ".zarr": "zarr",
}
_UNPACKED: list[tempfile.TemporaryDirectory[str]] = []  # they last as long as the process


def format_of(path: Path) -> str | None:
    is_store = any((path / name).exists() for name in ("zarr.json", ".zgroup", ".zarray"))
    return "zarr" if is_store else FORMATS.get(path.suffix.lower())


def arrays_in(path: Path) -> list[Array]:
    """Lists a file's arrays of real numbers, and reads only their coordinates."""
    if (kind := format_of(path)) is None:
        raise UsageError(f"{path} is no file of arrays. Those end in {', '.join(FORMATS)}.")
    listers: dict[str, Any] = {
        "npy": _npy,
        "npz": _npz,
        "hdf5": _hdf5,
        "netcdf": _labelled,
        "zarr": _zarr,
    }
    with _reading(str(path)):
        return list(listers[kind](str(path), kind))


class Reader:
    """Keeps the latest few files open. A copy in a worker process opens its own."""

    def __init__(self) -> None:
        self._open = functools.lru_cache(32)(_open)

    def __reduce__(self) -> Any:
        return Reader, ()

    def read(self, array: Array, index: tuple[slice, ...]) -> np.ndarray:
        """Returns a piece as it is stored."""
        with _reading(array.path):
            if array.library == "npy":  # mapped anew, or all that was ever read would stay resident
                return np.array(np.load(array.place, mmap_mode="r", allow_pickle=False)[index])
            file = self._open(array.path, array.library)
            members = getattr(file, "variables", file)
            return np.asarray((members[array.place] if array.place else file)[index])


def library(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise UsageError(
            f'This needs {name}. Install the extra: pip install "shiftjax[fields]".'
        ) from error


@contextlib.contextmanager
def _reading(path: str) -> Iterator[None]:
    try:
        yield
    except UsageError:
        raise
    except Exception as error:  # each library has its own for a damaged file
        raise UsageError(f"Cannot read {path}: {one_line(error)}") from error


def _open(path: str, kind: str) -> Any:
    if kind == "hdf5":
        return library("h5py").File(path, "r")
    if kind == "zarr":
        return library("zarr").open(path, mode="r")
    engine = library("netCDF4") and "netcdf4" if kind == "netcdf" else "zarr"
    # Times stay numbers, so that any calendar and any unit will do.
    options = {"decode_times": False, "decode_timedelta": False, "cache": False}
    options["mask_and_scale"] = False
    options |= {"consolidated": False} if engine == "zarr" else {}
    return library("xarray").open_dataset(path, engine=engine, **options)


def _npy(path: str, _: str, name: str = "", place: str | None = None) -> Iterator[Array]:
    with Path(place or path).open("rb") as file:
        start = file.read(256)
    if not start.startswith(np.lib.format.MAGIC_PREFIX) or b"'|O'" in start:
        if place is None:
            raise UsageError(f"{path} holds no array of numbers, and a pickle is never loaded.")
        return
    values = np.load(place or path, mmap_mode="r", allow_pickle=False)
    if _is_real(values):
        yield Array(path, "npy", place or path, name, tuple(map(Axis, values.shape)))


def _npz(path: str, kind: str) -> Iterator[Array]:
    """An archive cannot be read at random, so its members are unpacked to the disk."""
    _UNPACKED.append(folder := tempfile.TemporaryDirectory(prefix="shiftjax-"))
    with zipfile.ZipFile(path) as archive:
        for member in archive.namelist():
            place = archive.extract(member, folder.name)
            yield from _npy(path, kind, member.removesuffix(".npy"), place)


def _hdf5(path: str, kind: str) -> Iterator[Array]:
    with _open(path, kind) as file:
        if "t0_fields" in file and "dimensions" in file:
            yield from benchmarks.the_well(path, file)
            return
        places: list[str] = []
        file.visit(places.append)
        for place in places:
            if _is_real(stored := file[place]):
                axes = benchmarks.pdebench_axes(stored) or tuple(
                    map(_scaled, stored.dims, stored.shape)
                )
                # Groups that are numbered are trajectories, each with the same arrays.
                group, name = re.fullmatch(r"(?:(.*\d)/)?(.*)", place).groups("")  # type: ignore[union-attr]
                yield Array(
                    path, kind, place, name, axes, _attributes(stored, stored.fillvalue), group
                )


def _scaled(dimension: Any, size: int) -> Axis:
    """An axis of HDF5, with its label or its dimension scale."""
    for scale in dimension.values():
        name = dimension.label or scale.name.rpartition("/")[2]
        is_bare = b"not a netCDF variable" in bytes(np.asarray(scale.attrs.get("NAME", b""), "S"))
        return Axis(size, name, None if is_bare else scale[:], _attributes(scale))
    return Axis(size, dimension.label)


def _zarr(path: str, kind: str) -> Iterator[Array]:
    store = _open(path, kind)  # zarr itself refuses an array that is stored as a pickle
    members = dict(store.members(max_depth=None)) if hasattr(store, "members") else {"": store}
    stored = {place: x for place, x in members.items() if hasattr(x, "shape")}
    names = {
        place: x.attrs.get("_ARRAY_DIMENSIONS") or getattr(x.metadata, "dimension_names", None)
        for place, x in stored.items()
    }
    if all(
        place and "/" not in place and (names[place] or not x.shape) for place, x in stored.items()
    ):
        yield from _labelled(path, "labelled zarr")
        return
    for place, x in stored.items():
        if _is_real(x):
            axes = tuple(map(Axis, x.shape, names[place] or [""] * len(x.shape)))
            yield Array(path, kind, place, place, axes, _attributes(x, x.fill_value))


def _labelled(path: str, kind: str) -> Iterator[Array]:
    with _open(path, kind) as file:
        _check_whole(path, file)
        axes = {name: Axis(size, str(name)) for name, size in file.sizes.items()}
        for name in axes.keys() & file.variables.keys():
            axes[name] = _coordinate(file[name])
        # A file of one frame or one level has its coordinate beside the axes.
        single = tuple(_coordinate(x) for x in file.coords.values() if not x.ndim)
        for name, x in file.variables.items():
            if _is_real(x):
                own = tuple(axes[dimension] for dimension in x.dims)
                yield Array(path, kind, name, str(name), own, _attributes(x), beside=single)


def _coordinate(stored: Any) -> Axis:
    values = np.atleast_1d(stored.values)
    if "scale_factor" in stored.attrs:
        values = packing.unpacked(values, stored.attrs, None)
    return Axis(len(values), stored.name, values, _attributes(stored))


def _check_whole(path: str, dataset: Any) -> None:
    """netCDF 3 reads the part of a file that has been cut off as zeros."""
    if Path(path).is_file():
        with Path(path).open("rb") as file:
            is_classic = file.read(3) == b"CDF"
        sizes = (
            x.size * np.dtype(x.encoding["dtype"]).itemsize for x in dataset.variables.values()
        )
        if is_classic and sum(sizes) > Path(path).stat().st_size:
            raise UsageError(f"{path} is shorter than its arrays, so it has been cut off.")


def _is_real(array: Any) -> bool:
    return bool(getattr(array, "shape", ())) and array.dtype.kind in "biuf"


def _attributes(array: Any, unwritten: Any = 0) -> dict[str, Any]:
    """HDF5 and zarr have zeros where nothing was written, unless they were given a fill value."""
    known = (*packing.ATTRIBUTES, "units", "calendar", "axis", "standard_name", "long_name")
    values = {"_FillValue": unwritten} if unwritten else {}
    values |= {key: array.attrs[key] for key in known if key in array.attrs}
    return {key: x.decode() if isinstance(x, bytes) else x for key, x in values.items()}
