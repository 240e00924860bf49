"""Files of fields that are ambiguous, damaged or at odds with each other get one line."""

import pickle
import re

import numcodecs
import numpy as np
import pytest
import zarr

from shiftjax.errors import UsageError
from shiftjax.tasks.regression.data.survey import survey
from tests.support.fields import globe, opened
from tests.tasks.regression.test_field_files import (
    ALL_BUT_CHANNELS,
    FIELDS,
    GLOBE,
    ON_THE_GLOBE,
    PLAIN,
    YEARS,
    folder,
    members,
    pdebench,
    to_netcdf,
)


class Bomb:
    def __reduce__(self):
        return pytest.fail, ("a pickle was loaded",)


def pickled_zarr(path):
    zarr.create_array(path, shape=(4,), dtype="f4", zarr_format=2, compressors=numcodecs.Pickle())
    (path / "0").write_bytes(pickle.dumps(Bomb()))


def cut(save):
    def save_half(path):
        save(path)
        path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])

    return save_half


def twice(x):
    return np.concatenate([x, x[..., :1, :]], axis=-2)


MISTAKES = {
    "four.npy": (
        lambda p: np.save(p, FIELDS[0]),
        {},
        r"Cannot tell the axes .* \(6, 16, 24, 2\).*`axes`",
    ),
    "cube.npy": (lambda p: np.save(p, np.ones((2, 3, 16, 16, 16))), {}, "Cannot tell the axes"),
    "few.npy": (
        PLAIN["x.npy"][0],
        {"axes": ALL_BUT_CHANNELS},
        r"not \(trajectory, .*\(4, 6, 16, 24, 2\)",
    ),
    "typo.npy": (PLAIN["x.npy"][0], {"axes": ("tme", "x")}, "Did you mean 'time'"),
    "odd.nc": (lambda p: members().rename(member="k").to_netcdf(p), {}, r"axes .* u \(k 4, time 6"),
    "w.nc": (
        GLOBE.to_netcdf,
        {"variables": ("w",)},
        r"no 'w' .* holds u \(time 6, lat 16, lon 24\), v",
    ),
    "short.npy": (
        lambda p: np.save(p, FIELDS[:, :2]),
        {"history": 2},
        r"has 2 frame\(s\) and needs 3.*\(4, 2, 16",
    ),
    "still.nc": (GLOBE.isel(time=0, drop=True).to_netcdf, {}, r"no time axis .*lat 16"),
    "360.nc": (
        globe(twice(FIELDS[0])).assign_coords(lon=np.linspace(0, 360, 25)).to_netcdf,
        {},
        "longitude twice: lon runs from 0 to 360.*lon 25",
    ),
    "repeat.npy": (
        lambda p: np.save(p, twice(FIELDS)),
        {},
        r"last column .* repeats the first.*16, 25, 2",
    ),
    "gap.nc": (
        GLOBE.isel(time=[0, 1, 2, 4, 5]).to_netcdf,
        {},
        "frame 2 is at 12 and the next at 24",
    ),
    "back.nc": (GLOBE.isel(time=slice(None, None, -1)).to_netcdf, {}, "time to rise"),
    "sizes": (lambda p: folder(p, np.save, [FIELDS, FIELDS[:, :, :8]]), {}, "need the same grid"),
    "lacks": (
        lambda p: folder(p, to_netcdf, [YEARS[0], YEARS[1][["u"]]], "{}.nc"),
        {},
        "does not have the points, times",
    ),
    "other_years": (
        lambda p: folder(p, to_netcdf, [YEARS[0][["v"]], YEARS[1][["u"]]], "{}.nc"),
        {},
        "does not have the points, times",
    ),
    "other_lons": (
        lambda p: folder(
            p, to_netcdf, [GLOBE[["u"]], GLOBE[["v"]].assign_coords(lon=GLOBE.lon + 5)], "{}.nc"
        ),
        {},
        "does not have the points",
    ),
    "moved": (
        lambda p: folder(
            p, to_netcdf, [YEARS[0], YEARS[1].assign_coords(lon=GLOBE.lon + 5)], "{}.nc"
        ),
        {},
        "same values of lon",
    ),
    "units": (
        lambda p: folder(
            p,
            to_netcdf,
            [YEARS[0], YEARS[1].assign(u=YEARS[1].u.assign_attrs(units="kn"))],
            "{}.nc",
        ),
        {},
        "same units, and these have kn and m/s",
    ),
    "steps": (
        lambda p: folder(p, to_netcdf, [GLOBE, globe(FIELDS[1]).isel(time=[0, 2, 4])], "{}.nc"),
        {},
        "every 43200 second, .* every 21600",
    ),
    "splits.npz": (
        lambda p: np.savez(p, train=FIELDS, test=FIELDS),
        {},
        "whether test, train .* are fields",
    ),
    "runs.npz": (lambda p: np.savez(p, *FIELDS[:, None]), {}, "whether arr_0, arr_1, arr_2, arr_3"),
    "clash.nc": (
        lambda p: members().rename(member="k").to_netcdf(p),
        {"axes": ("time", "channel", "y", "x")},
        "which are not",
    ),
    "same.nc": (GLOBE.to_netcdf, {"variables": ("u",), "targets": ("u",)}, "u is named twice"),
    "torus.nc": (GLOBE.to_netcdf, {"boundary": ("circular",) * 2}, "latitude, which does not wrap"),
    "huge.npy": (lambda p: np.save(p, FIELDS.astype(float) * 1e60), {}, "float32 cannot hold"),
    "void.npy": (lambda p: np.save(p, FIELDS * [1, np.nan]), {}, "Every value of 1"),
    "complex.npy": (lambda p: np.save(p, FIELDS + 0j), {}, "no array of real numbers"),
    "object.npy": (lambda p: np.save(p, np.array([Bomb()])), {}, "pickle is never loaded"),
    "object.npz": (lambda p: np.savez(p, u=np.array([Bomb()])), {}, "pickle is never loaded"),
    "pickle.npy": (lambda p: p.write_bytes(pickle.dumps(Bomb())), {}, "pickle is never loaded"),
    "pickle.zarr": (pickled_zarr, {}, "Cannot read .*pickle"),
    "x.pt": (lambda p: p.write_bytes(pickle.dumps(Bomb())), {}, "no file of arrays"),
    "cut.npy": (cut(PLAIN["x.npy"][0]), {}, "Cannot read"),
    "cut.npz": (cut(PLAIN["x.npz"][0]), {}, "Cannot read"),
    "cut.h5": (cut(pdebench), {}, "Cannot read"),
    "cut.cdf": (cut(ON_THE_GLOBE["classic.cdf"]), {}, "cut off"),
    "empty": (lambda p: p.mkdir(), {}, "no file of arrays"),
    "absent": (lambda p: None, {}, "Found no file"),
}


@pytest.mark.parametrize("name", MISTAKES)
def test_mistake_gets_one_line(name, tmp_path):
    save, settings, message = MISTAKES[name]
    save(tmp_path / name)
    with pytest.raises(UsageError) as caught:
        survey(opened(tmp_path / name, **settings))
    assert re.search(message, str(caught.value)), caught.value
    assert "\n" not in str(caught.value)
