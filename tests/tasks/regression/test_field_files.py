"""Every way of saving the same fields gives the same arrays."""

import h5py
import netCDF4
import numpy as np
import pytest
import xarray as xr
import zarr

from tests.support.fields import globe, opened, read_all, waves, write_well

FIELDS = waves(4)
GLOBE = globe(FIELDS[0])
FIRST = np.moveaxis(FIELDS, -1, 2)
ALL_BUT_CHANNELS = ("trajectory", "time", "height", "width")


def hdf5(path, **arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)


def folder(path, save, parts, name="{}.npy"):
    path.mkdir()
    (path / ".DS_Store").write_text("")
    (path / "notes.txt").write_text("")
    for i, part in enumerate(parts):
        save(path / name.format(5 * i), part)


def to_netcdf(path, dataset):
    dataset.to_netcdf(path)


def pdebench(path):
    coordinates = {
        "t-coordinate": np.arange(7),
        "x-coordinate": np.arange(16),
        "y-coordinate": np.arange(24),
    }
    hdf5(path, Vx=FIELDS[..., 0], Vy=FIELDS[..., 1], **coordinates)


def pdebench_groups(path):
    grid = {"grid/t": np.arange(6), "grid/x": np.arange(16), "grid/y": np.arange(24)}
    hdf5(
        path,
        **{
            f"{5 * i}/{key}": x
            for i, own in enumerate(FIELDS)
            for key, x in {"data": own, **grid}.items()
        },
    )


def members():
    return xr.concat(map(globe, FIELDS), "member")


PLAIN = {
    "x.npy": (lambda p: np.save(p, FIELDS), None),
    "first.npy": (lambda p: np.save(p, FIRST), None),
    "double.npy": (lambda p: np.save(p, FIELDS.astype(">f8")), None),
    "fortran.npy": (lambda p: np.save(p, np.asfortranarray(FIELDS)), None),
    "time_last.npy": (
        lambda p: np.save(p, FIELDS.transpose(4, 0, 3, 2, 1)),
        ("channels", "sample", "x", "y", "t"),
    ),
    "x.npz": (lambda p: np.savez_compressed(p, u=FIELDS, t=np.arange(6), notes=[{}], dt=0.1), None),
    "apart.npz": (lambda p: np.savez(p, v=FIELDS[..., 1], u=FIELDS[..., 0]), ALL_BUT_CHANNELS),
    "x.h5": (lambda p: hdf5(p, **{"fields/u": FIRST.astype(">f4"), "mask": FIELDS[0, 0]}), None),
    "pdebench.hdf5": (pdebench, None),
    "groups.h5": (pdebench_groups, None),
    "nested.h5": (
        lambda p: hdf5(
            p, t=np.arange(6), **{f"sims/run_{5 * i}/u": x for i, x in enumerate(FIELDS)}
        ),
        ("t", "y", "x", "channel"),
    ),
    "x.zarr": (lambda p: zarr.save_array(p, FIELDS), None),
    "members.nc": (lambda p: members().to_netcdf(p), None),
    "unnamed.nc": (lambda p: xr.DataArray(FIELDS).to_netcdf(p), None),
    "runs": (lambda p: folder(p, np.save, FIELDS), ("time", "height", "width", "channel")),
    "batches": (lambda p: folder(p, np.save, [FIELDS[:1], FIELDS[1:3], FIELDS[3:]]), None),
    "from_zero": (lambda p: folder(p, to_netcdf, map(globe, FIELDS), "run{}.nc"), None),
}


@pytest.mark.parametrize("name", PLAIN)
def test_trajectories_are_read_as_they_were(name, tmp_path):
    save, axes = PLAIN[name]
    save(tmp_path / name)
    found = read_all(opened(tmp_path / name, axes=axes))
    assert found.dtype == np.float32
    np.testing.assert_array_equal(found, FIELDS)


def in_days(part):
    hours = part.time.values
    units = {"units": f"days since 2000-01-01 {int(hours[0]):02}:00"}
    return part.assign_coords(time=("time", (hours - hours[0]) / 24, units))


def renamed():
    odd = GLOBE.rename(time="TAX", lat="J", lon="I")
    odd.J.attrs["units"], odd.I.attrs["units"] = "degrees_north", "degrees_east"
    return odd


def from_date_line(data):
    return data.assign_coords(lon=(data.lon + 180) % 360 - 180).sortby("lon")


PACKED = {"dtype": "int16", "scale_factor": 2e-4, "add_offset": 0.5, "_FillValue": -32767}
YEARS = [GLOBE.isel(time=slice(3, 6)), GLOBE.isel(time=slice(0, 3))]
ON_THE_GLOBE = {
    "x.nc": GLOBE.to_netcdf,
    "classic.cdf": lambda p: GLOBE.to_netcdf(p, format="NETCDF3_CLASSIC"),
    "lon_lat.nc": GLOBE.transpose("time", "lon", "lat").to_netcdf,
    "descending.nc": GLOBE.isel(lat=slice(None, None, -1)).to_netcdf,
    "packed.nc": lambda p: GLOBE.to_netcdf(p, encoding={"u": PACKED, "v": PACKED}),
    "packed.h5": lambda p: GLOBE.isel(lat=slice(None, None, -1)).to_netcdf(
        p, encoding={"u": PACKED}
    ),
    "renamed.nc": lambda p: renamed().to_netcdf(p),
    "level.nc": GLOBE.to_dataarray("level")
    .assign_coords(level=[850, 500])
    .transpose("time", ...)
    .to_netcdf,
    "two_metres.nc": GLOBE.expand_dims(height=[2.0], axis=1).to_netcdf,
    "bounds.nc": GLOBE.assign(
        time_bnds=(("time", "nv"), np.ones((6, 2))), area=GLOBE.u[0].drop_vars("time")
    ).to_netcdf,
    "2.zarr": lambda p: GLOBE.to_zarr(p, zarr_format=2),
    "store": lambda p: GLOBE.to_zarr(p, consolidated=False),
    "years": lambda p: folder(p, to_netcdf, YEARS, "{}.nc"),
    "own_units": lambda p: folder(p, to_netcdf, map(in_days, YEARS), "{}.nc"),
    "days": lambda p: folder(p, to_netcdf, (GLOBE.isel(time=i) for i in range(6)), "{}.nc"),
    "by_level": lambda p: folder(
        p,
        to_netcdf,
        (
            y[[x]].rename({x: "z"}).assign_coords(level=n)
            for x, n in [("u", 500), ("v", 850)]
            for y in YEARS
        ),
        "{}.nc",
    ),
    "one_member": lambda p: folder(
        p, to_netcdf, (x.expand_dims(number=[0]) for x in YEARS), "{}.nc"
    ),
    "other_lons": lambda p: folder(
        p, to_netcdf, [GLOBE[["u"]], from_date_line(GLOBE[["v"]])], "{}.nc"
    ),
    "rolled": lambda p: folder(p, to_netcdf, [from_date_line(YEARS[0]), YEARS[1]], "{}.nc"),
    "group2.zarr": lambda p: GLOBE.to_zarr(p, group="a/b", zarr_format=2, consolidated=False),
    "group3.zarr": lambda p: GLOBE.to_zarr(p, group="a", zarr_format=3, consolidated=False),
    "by_variable": lambda p: folder(p, to_netcdf, (y[[x]] for x in "vu" for y in YEARS), "{}.nc"),
}


@pytest.mark.parametrize("name", ON_THE_GLOBE)
def test_series_on_the_globe_is_read_as_it_was(name, tmp_path):
    ON_THE_GLOBE[name](tmp_path / name)
    part = opened(tmp_path / name)
    np.testing.assert_allclose(read_all(part), FIELDS[:1], atol=1.1e-4 * ("packed" in name))
    assert part.dataset.spec.boundary == ("open", "circular")
    weights = np.cos(np.radians(GLOBE.lat.values))
    np.testing.assert_allclose(part.dataset.weights.ravel(), weights / weights.mean(), rtol=1e-6)


def test_levels_and_coordinates_are_chosen_by_name(tmp_path):
    ON_THE_GLOBE["level.nc"](path := tmp_path / "x.nc")
    xr.load_dataarray(path).rename("T").to_netcdf(path)
    part = opened(path, variables=("T_500",), constants=("lat",))
    np.testing.assert_array_equal(read_all(part), FIELDS[:1, ..., 1:])
    np.testing.assert_allclose(part[0]["input"][:, 5, 1], GLOBE.lat, rtol=1e-6)
    assert part.dataset.unused == ["T_850"]


def test_names_in_a_file_outrank_the_axes_of_another(tmp_path):
    GLOBE.transpose("time", "lon", "lat").to_netcdf(tmp_path / "x.nc")
    part = opened(tmp_path / "x.nc", axes=("time", "height", "width"))
    np.testing.assert_array_equal(read_all(part), FIELDS[:1])


def test_x_and_y_lie_as_they_did_in_training(tmp_path):
    pdebench(tmp_path / "x.h5")
    trained = opened(tmp_path / "x.h5").dataset.spec
    xr.Dataset({"u": (("sample", "t", "x", "y"), FIELDS[..., 0])}).to_netcdf(tmp_path / "x.nc")
    assert opened(tmp_path / "x.nc").dataset.spec.size == (24, 16)
    np.testing.assert_array_equal(
        read_all(opened(tmp_path / "x.nc", space=trained.space)), FIELDS[..., :1]
    )


def test_axes_given_as_lat_and_lon_are_a_globe(tmp_path):
    np.save(tmp_path / "x.npy", FIELDS[0, ..., 0])
    spec = opened(tmp_path / "x.npy", axes=("time", "lat", "lon")).dataset.spec
    assert (spec.boundary, spec.latitude_weights) == (("open", "circular"), True)


def test_part_of_the_globe_does_not_wrap(tmp_path):
    GLOBE.isel(lon=slice(20)).to_netcdf(tmp_path / "x.nc")
    assert opened(tmp_path / "x.nc").dataset.spec.boundary == ("open", "open")


def test_the_well_needs_no_settings(tmp_path):
    fields = waves(4, channels=4)
    for split, own in {"train": fields[:2], "valid": fields[2:3], "test": fields[3:]}.items():
        (tmp_path / "data" / split).mkdir(parents=True)
        write_well(tmp_path / "data" / split / "flow.hdf5", own)
    training, test = opened(tmp_path, "train", "test")
    spec = training.dataset.spec
    assert (spec.variables, spec.constants) == (
        ("pressure", "velocity_x", "velocity_y"),
        ("density",),
    )
    assert spec.boundary == ("open", "circular")
    np.testing.assert_array_equal(read_all(training), fields[:2, ..., :3])
    np.testing.assert_array_equal(test[2]["input"][..., 3], fields[3, 0, ..., 3])
    np.testing.assert_array_equal(test[2]["target"], fields[3, 3:4, ..., :3])


def test_signals_are_maps_of_height_one(tmp_path):
    np.save(tmp_path / "x.npy", FIELDS[:, :, 0, :, 0])
    part = opened(tmp_path / "x.npy", axes=("trajectory", "time", "x"))
    np.testing.assert_array_equal(read_all(part), FIELDS[:, :, :1, :, :1])


def never_written(path, holed, kind="f4", **attributes):
    with netCDF4.Dataset(path, "w") as file:
        for name, length in zip(("time", "lat", "lon", "level"), holed.shape, strict=True):
            file.createDimension(name, length)
        variable = file.createVariable("u", kind, tuple(file.dimensions))
        variable.setncatts(attributes)
        variable[:] = np.ma.masked_array(np.nan_to_num(holed), np.isnan(holed))


def packed_unwritten(path, holed):
    never_written(path, holed, "i2", scale_factor=2e-4)


def out_of_range(path, holed):
    never_written(path, np.nan_to_num(holed, nan=-888), valid_range=np.float32([-50, 50]))


def with_fill_value(path, holed):
    with h5py.File(path, "w") as file:
        file.create_dataset("u", data=np.nan_to_num(holed, nan=-7777)[None], fillvalue=-7777)


def with_attribute(path, holed):
    hdf5(path, u=np.nan_to_num(holed, nan=1e20)[None])
    with h5py.File(path, "a") as file:
        file["u"].attrs["missing_value"] = np.float32([1e20])


@pytest.mark.parametrize(
    ("name", "save", "fill_value"),
    [
        (
            "x.nc",
            lambda p, x: globe(x).to_netcdf(p, encoding={"u": PACKED, "v": {"_FillValue": -9.0}}),
            None,
        ),
        ("default.nc", never_written, None),
        ("packed.nc", packed_unwritten, None),
        ("range.nc", out_of_range, None),
        ("fill.h5", with_fill_value, None),
        (
            "x.zarr",
            lambda p, x: zarr.save_array(p, np.nan_to_num(x, nan=-7)[None], fill_value=-7),
            None,
        ),
        ("x.h5", with_attribute, None),
        ("inf.npy", lambda p, x: np.save(p, np.nan_to_num(x, nan=np.inf)[None]), None),
        ("own.npy", lambda p, x: np.save(p, np.nan_to_num(x, nan=-99.9)[None]), -99.9),
    ],
)
def test_what_is_missing_becomes_nan(name, save, fill_value, tmp_path):
    holed = FIELDS[0].copy()
    holed[:, 3:7, 5:9] = np.nan
    save(tmp_path / name, holed)
    found = read_all(opened(tmp_path / name, fill_value=fill_value))
    np.testing.assert_allclose(found[0], holed, atol=1.1e-4)
