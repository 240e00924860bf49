"""What files say of their values, axes, grids and times, laid out as their makers have them."""

import gc
import pickle
import sys
from pathlib import Path

import h5py
import netCDF4
import numpy as np
import pytest
import xarray as xr
import zarr

from shiftjax.errors import UsageError
from shiftjax.preprocessing import FieldSpec
from shiftjax.settings.in_memory import InMemory
from shiftjax.tasks.regression.data import splitting
from shiftjax.tasks.regression.data.files import times
from tests.support.fields import opened, read_all, rotated, waves, write_well
from tests.tasks.regression.test_field_files import FIELDS, GLOBE, PACKED, from_date_line, hdf5

U, SERIES = FIELDS[0, ..., 0], FIELDS[:1, ..., :1]
AXES = ("time", "lat", "lon")
NORTH, EAST = {"units": "degrees_north"}, {"units": "degrees_east"}


@pytest.fixture
def open_files(tmp_path):
    def save_and_open(*datasets, **settings):
        for i, dataset in enumerate(datasets):
            dataset.to_netcdf(tmp_path / f"{i}.nc")
        return opened(tmp_path, **settings)

    return save_and_open


def store(path, stored, **attributes):
    """Writes the numbers and the attributes just as they are."""
    with netCDF4.Dataset(path, "w") as file:
        for name, length in {"time": 2, "x": len(stored)}.items():
            file.createDimension(name, length)
        fill = attributes.pop("_FillValue", None)
        variable = file.createVariable("v", stored.dtype, ("time", "x"), fill_value=fill)
        variable.set_auto_maskandscale(False)
        variable[:] = stored
        variable.setncatts(attributes)


def signed(values, kind):
    return np.array(values, f"u{kind}").view(f"i{kind}")


STORED = {
    "text": (
        np.int16([-7, 0, 200, 900]),
        {
            "scale_factor": "0.5",
            "add_offset": "10",
            "missing_value": "-7",
            "valid_range": "-9, 200",
        },
        [np.nan, 10, 110, np.nan],
    ),
    "bytes": (
        signed([0, 127, 200, 251], 1),
        {"valid_range": np.int16([0, 250])},
        [0, 127, 200, np.nan],
    ),
    "signed bytes": (
        np.int8([-9, -5, 127]),
        {"valid_range": np.int16([-5, 200])},
        [np.nan, -5, 127],
    ),
    "unsigned": (
        signed([0, 40000, 65530, 65531, 65535], 2),
        {"_Unsigned": "True", "valid_range": signed([0, 65530], 2), "_FillValue": np.int16(-1)},
        [0, 40000, 65530, np.nan, np.nan],
    ),
    "measured range": (
        np.int16([10, 20, 30]),
        {"scale_factor": 2.0, "valid_range": [30.0, 50.0]},
        [np.nan, 40, np.nan],
    ),
    "negative scale": (
        np.int16([10, 20, 30]),
        {"scale_factor": -2.0, "valid_min": np.int16(20)},
        [np.nan, -40, -60],
    ),
    "wider mark": (np.float32([1e20, 3]), {"missing_value": 1e20}, [np.nan, 3]),
}


@pytest.mark.parametrize("name", STORED)
def test_stored_numbers_become_measurements(name, tmp_path):
    stored, attributes, expected = STORED[name]
    store(tmp_path / "x.nc", stored, **attributes)
    np.testing.assert_array_equal(read_all(opened(tmp_path))[0, 0].ravel(), expected)


def test_attribute_that_is_no_number_is_named(tmp_path):
    store(tmp_path / "x.nc", np.int16([1, 2]), add_offset="none")
    with pytest.raises(UsageError, match="add_offset 'none'"):
        opened(tmp_path)


@pytest.mark.parametrize(("kind", "marks"), [("i2", {}), ("f4", {"_FillValue": np.nan})])
def test_values_are_unpacked_in_double_precision_as_fingerprints_need(kind, marks, tmp_path):
    stored, scale, offset = np.arange(-999, 999, dtype=kind), np.float32(0.013), np.float32(273.15)
    store(tmp_path / "x.nc", stored, scale_factor=scale, add_offset=offset, **marks)
    expected = np.float32(stored.astype(float) * float(scale) + float(offset))
    assert (expected != stored * scale + offset).any()
    np.testing.assert_array_equal(read_all(opened(tmp_path))[0, 0].ravel(), expected)


def test_zeros_of_zarr_are_values(tmp_path):
    group, rain = zarr.open_group(tmp_path / "x.zarr", mode="w", zarr_format=2), U.clip(0)
    for name, (dims, x) in {"rain": (AXES, rain), "lon": (["lon"], GLOBE.lon.values)}.items():
        group.create_array(name, data=x, fill_value=0).attrs["_ARRAY_DIMENSIONS"] = dims
    part = opened(tmp_path)
    np.testing.assert_array_equal(read_all(part)[0, ..., 0], rain)
    assert part.dataset.spec.wraps == (False, True)


@pytest.mark.parametrize("version", [2, 3])
def test_zarr_has_its_valid_range_and_the_zero_that_packing_declares(version, tmp_path):
    attributes = {"scale_factor": 0.5, "_FillValue": 0, "valid_max": 8}
    data = xr.Dataset({"v": (("time", "x"), np.uint8([[0, 1, 8, 9]] * 2), attributes)})
    data.to_zarr(tmp_path / "x.zarr", zarr_format=version, consolidated=False)
    np.testing.assert_array_equal(
        read_all(opened(tmp_path))[0, 0].ravel(), [np.nan, 0.5, 4, np.nan]
    )


def test_flags_are_read_only_by_name(open_files):
    data = GLOBE.assign(
        u=GLOBE.u.assign_attrs(ancillary_variables="error absent"),
        error=GLOBE.v,
        cloud=(GLOBE.u > 0).astype("i1").assign_attrs(flag_values=[0, 1]),
    )
    dataset = open_files(data).dataset
    assert (dataset.spec.variables, dataset.unused) == (("u", "v"), ["error", "cloud"])


def test_file_of_flags_alone_is_read(open_files):
    cloud = (GLOBE.u > 0).astype("i1").assign_attrs(flag_values=[0, 1])
    np.testing.assert_array_equal(read_all(open_files(cloud.to_dataset())), SERIES > 0)


def test_era5_of_the_new_cds(open_files):
    clock = {"units": "seconds since 1970-01-01", "calendar": "proleptic_gregorian"}
    coordinates = {
        "number": 0,
        "valid_time": ("valid_time", 10**9 + 3600 * np.arange(6), clock),
        "pressure_level": ("pressure_level", [850.0, 500], {"units": "hPa", "positive": "down"}),
        "latitude": ("latitude", np.linspace(90, -90, 16), NORTH),
        "longitude": ("longitude", GLOBE.lon.values, EAST),
        "expver": ("valid_time", ["0001"] * 4 + ["0005"] * 2),
    }
    values = np.moveaxis(FIELDS[0], -1, 1)[:, :, ::-1]
    part = open_files(xr.Dataset({"t": (list(coordinates)[1:5], values)}, coordinates))
    np.testing.assert_array_equal(read_all(part), FIELDS[:1])
    spec = part.dataset.spec
    assert (spec.variables, spec.step) == (("t_850", "t_500"), (3600, "second"))


def test_era5_with_preliminary_values_is_one_field(tmp_path):
    final, early = GLOBE.where(GLOBE.time < 20), GLOBE.where(GLOBE.time > 20)
    both = xr.concat([final, early], "expver").assign_coords(expver=[1, 5])
    both.transpose("time", ...).to_netcdf(tmp_path / "x.nc", encoding={"u": PACKED})
    np.testing.assert_allclose(read_all(opened(tmp_path)), FIELDS[:1], atol=1.1e-4)


def test_weatherbench_has_longitude_first_and_fields_of_three_forms(tmp_path):
    data = xr.Dataset(
        {"z": GLOBE.to_dataarray("level"), "t2m": GLOBE.u, "land": GLOBE.u[0].drop_vars("time")}
    )
    data = data.assign_coords(level=[500, 850]).rename(lat="latitude", lon="longitude")
    data.transpose("time", "level", "longitude", "latitude").to_zarr(tmp_path / "x", zarr_format=2)
    part = opened(tmp_path, constants=("land",))
    assert part.dataset.spec.variables == ("t2m", "z_500", "z_850")
    np.testing.assert_array_equal(part[1]["input"], np.dstack([U[1], FIELDS[0, 1], U[0]]))


@pytest.mark.parametrize("lead", ["prediction_timedelta", "step"])
def test_each_start_and_member_of_an_archive_is_a_trajectory(lead, open_files):
    dims = ("time", "number", lead, "lat", "lon")
    coordinates = {"time": GLOBE.time[:2], lead: (lead, 12 * np.arange(6), {"units": "hours"})}
    part = open_files(
        xr.Dataset({"u": (dims, FIELDS[..., 0].reshape(2, 2, *U.shape))}, coordinates)
    )
    np.testing.assert_array_equal(read_all(part), FIELDS[..., :1])
    assert part.dataset.spec.step == (43200, "second")


def test_start_may_be_given_as_the_trajectory(open_files):
    data = xr.Dataset({"u": (("time", "k", "y", "x"), FIELDS[..., 0])}, {"time": GLOBE.time[:4]})
    part = open_files(data, axes=("trajectory", "time", "height", "width"))
    np.testing.assert_array_equal(read_all(part), FIELDS[..., :1])


def test_frames_of_grib_are_joined_by_their_valid_times(open_files):
    def frame(i):
        start = GLOBE.time[0].variable.copy()
        start.attrs["standard_name"] = "forecast_reference_time"
        return GLOBE.isel(time=i).rename(time="valid_time").assign_coords(time=start, step=6 * i)

    np.testing.assert_array_equal(read_all(open_files(*map(frame, [3, 0, 5, 1, 4, 2]))), FIELDS[:1])


@pytest.mark.parametrize(("others", "lengths"), [(0, [6] * 4), (4, [3] * 8)])
def test_ensembles_are_joined_if_they_have_the_same_members(others, lengths, open_files):
    data = xr.Dataset(
        {"u": (("number", *AXES), FIELDS[..., 0])}, {"number": range(4), **GLOBE.coords}
    )
    later = data.isel(time=slice(3, 6)).assign_coords(number=data.number + others)
    part = open_files(later, data.isel(time=slice(3)))
    assert part.dataset.lengths.tolist() == lengths
    np.testing.assert_array_equal(part[1]["target"][..., 0], U[[5 if others else 2]])


DIGITS = {"units": "day as %Y%m%d.%f", "calendar": "proleptic_gregorian"}
CLOCKS = {
    "months": (
        [([0, 1, 2], {"units": f"months since {x}"}) for x in ("2001-10-01", "2002-1-1")],
        (1, "month"),
    ),
    "360_day": (
        [
            ([15, 45, 75], {"units": f"days since {x}", "calendar": "360_day"})
            for x in ("0850-01-01", "0850-04-01")
        ],
        (30 * 86400, "second"),
    ),
    "noleap": (
        [
            ([0, 1, 2], {"units": "days since 2000-02-26", "calendar": "noleap"}),
            ([0, 24, 48], {"units": "hours since 2000-03-01", "calendar": "noleap"}),
        ],
        (86400, "second"),
    ),
    "digits": (
        [
            (np.add(x, 0.5), DIGITS)
            for x in ([20001229, 20001230, 20001231], [20010101, 20010102, 20010103])
        ],
        (86400, "second"),
    ),
}


@pytest.mark.parametrize("name", CLOCKS)
def test_files_are_joined_in_any_calendar(name, open_files):
    clocks, step = CLOCKS[name]
    first, second = (
        GLOBE.isel(time=slice(i, i + 3)).assign_coords(time=("time", *clock))
        for i, clock in zip((0, 3), clocks, strict=True)
    )
    part = open_files(second, first)
    np.testing.assert_array_equal(read_all(part), FIELDS[:1])
    assert part.dataset.spec.step == step


def test_monthly_era5_has_dates_as_digits(open_files):
    dates = [19701001, 19701101, 19701201, 19710101, 19710201, 19710301]
    part = open_files(GLOBE.rename(time="date").assign_coords(date=dates))
    assert times.times(part.dataset.main.series[0]).tolist() == [273, 304, 334, 365, 396, 424]


def curvilinear(lon, lat=GLOBE.lat.values, tilt=0):
    lat, lon = np.meshgrid(lat, lon, indexing="ij")
    lat = lat + tilt * np.sin(np.radians(lon))
    places = {"a": (("j", "i"), lat, NORTH), "b": (("j", "i"), lon % 360, EAST)}
    return xr.Dataset({"u": (("time", "j", "i"), U)}, places), lat


def projected():
    """A polar stereographic grid, with the pole inside it."""
    y, x = np.meshgrid(np.arange(16) - 7.5, np.arange(24) - 11.5, indexing="ij")
    lat, lon = 90 - np.hypot(y, x), np.degrees(np.arctan2(y, x))
    places = {"lat": (("y", "x"), lat), "lon": (("y", "x"), lon)}
    return xr.Dataset({"u": (("time", "y", "x"), U)}, places)


OPEN, ROUND = ("open", "open"), ("open", "circular")
ROWS = GLOBE.lat.values[:, None]
GRIDS = {
    "beside": (
        xr.Dataset(
            {"u": (("time", "j", "i"), U)},
            {"a": ("j", GLOBE.lat.values, NORTH), "b": ("i", GLOBE.lon.values, EAST)},
        ),
        ROUND,
        ROWS,
    ),
    "rotated": (rotated(U), OPEN, rotated(U).rlat.values[:, None]),
    "region": (curvilinear(np.arange(-12, 12))[0], OPEN, ROWS),
    "ocean": (curvilinear(GLOBE.lon, tilt=5)[0], ROUND, curvilinear(GLOBE.lon, tilt=5)[1]),
    "overlap": (curvilinear(np.arange(24) * 360 / 22)[0], OPEN, ROWS),
    "polar": (projected(), OPEN, 0 * ROWS),
    "projection": (
        xr.Dataset({"u": (("time", "y", "x"), U, {"grid_mapping": "crs"}), "crs": 0}),
        OPEN,
        0 * ROWS,
    ),
    "radians": (
        GLOBE[["u"]].assign_coords(
            {x: (x, np.radians(GLOBE[x].values), {"units": "rad"}) for x in AXES[1:]}
        ),
        ROUND,
        ROWS,
    ),
}


@pytest.mark.parametrize("name", GRIDS)
def test_coordinates_decide_what_wraps_and_how_points_count(name, open_files):
    data, boundary, latitudes = GRIDS[name]
    part, weights = open_files(data), np.cos(np.radians(latitudes))
    np.testing.assert_array_equal(read_all(part), SERIES)
    assert (part.dataset.spec.boundary, part.dataset.unused) == (boundary, [])
    found, weights = np.broadcast_arrays(part.dataset.weights[..., 0], weights / weights.mean())
    np.testing.assert_allclose(found, weights, rtol=1e-5)


def test_corners_of_cells_are_no_fields(open_files):
    part = open_files(*(rotated(U).isel(time=[i]) for i in range(6)))
    np.testing.assert_array_equal(read_all(part), SERIES)


@pytest.mark.parametrize("direction", [1, -1])
def test_region_across_the_date_line_is_read_in_one_piece(direction, open_files):
    region = from_date_line(GLOBE.assign_coords(lon=140 + 3.0 * np.arange(24)))
    part = open_files(region.isel(lon=slice(None, None, direction)))
    np.testing.assert_array_equal(read_all(part), FIELDS[:1])
    assert part.dataset.spec.grid[1] == (140, 3, "longitude")


def test_longitude_as_an_input_is_counted_as_in_training(open_files):
    grid = open_files(GLOBE).dataset.spec.grid
    part = opened(InMemory.of(from_date_line(GLOBE)), constants=("lon",), grid=grid)
    np.testing.assert_array_equal(part[0]["input"][3, :, 2], GLOBE.lon)


def test_list_of_points_is_no_grid(open_files):
    with pytest.raises(UsageError, match=r"Cannot tell the axes .* cell 384.*give the Dataset"):
        open_files(GLOBE.stack(cell=["lat", "lon"]).reset_index("cell"))


def test_axes_are_those_of_the_field_that_is_named(open_files):
    wind = ("Time", "south_north", "west_east_stag"), np.zeros((6, 16, 25))
    data = xr.Dataset({"T": (("Time", "south_north", "west_east"), U), "U": wind})
    part = open_files(data, axes=("time", "height", "width"), variables=("T",))
    np.testing.assert_array_equal(read_all(part), SERIES)
    assert part.dataset.unused == ["U"]


@pytest.mark.parametrize("leading", [(1, 4), (4,), ()])
def test_coordinates_of_pdebench_place_its_axes(leading, tmp_path):
    signals = FIELDS[: np.prod(leading, dtype=int), :, 0, :, 0]
    coordinates = {"t-coordinate": np.arange(7), "x-coordinate": np.arange(24)}
    hdf5(tmp_path / "x.h5", tensor=signals.reshape(*leading, 6, 24), **coordinates)
    np.testing.assert_array_equal(read_all(opened(tmp_path))[:, :, 0, :, 0], signals)


@pytest.fixture
def well(tmp_path):
    fields = waves(4, channels=4)
    for i, reynolds in enumerate([100, 200]):
        write_well(tmp_path / f"{i}.hdf5", fields[2 * i : 2 * i + 2])
        with h5py.File(tmp_path / f"{i}.hdf5", "a") as file:
            file["dimensions/y"][:] = np.linspace(1, 0, 24)
            file["scalars/reynolds"][()] = reynolds
    return fields


def test_the_well_keeps_a_falling_axis_unless_a_model_was_trained_without(well, tmp_path):
    np.testing.assert_array_equal(read_all(opened(tmp_path)), well[..., :3])
    released = opened(tmp_path, size=(16, 24))
    np.testing.assert_array_equal(read_all(released), well[..., ::-1, :3])
    resumed = opened(tmp_path, size=(16, 24), grid=released.dataset.spec.grid)
    np.testing.assert_array_equal(read_all(resumed), well[..., ::-1, :3])


def test_parameter_of_the_well_can_be_a_constant(well, tmp_path):
    constants = read_all(opened(tmp_path, constants=("reynolds",)), "constants")
    assert [np.unique(x).tolist() for x in constants] == [[100], [100], [200], [200]]


def test_files_with_other_steps_are_used_if_that_is_accepted(well, tmp_path):
    with h5py.File(tmp_path / "1.hdf5", "a") as file:
        file["dimensions/time"][:] *= 2
    with pytest.raises(UsageError, match=r"every 0.4, .* every 0.2.*`accept` to step"):
        opened(tmp_path)
    with pytest.warns(UserWarning, match="every 0.4"):
        (part,) = splitting.open_splits(tmp_path, ["all"], FieldSpec(), ["step"])
    np.testing.assert_array_equal(read_all(part), well[..., :3])


@pytest.mark.parametrize("calendar", ["standard", "360_day"])
def test_dataset_from_python_is_read_as_its_file_is(calendar, tmp_path):
    data = GLOBE.assign_coords(time=GLOBE.time.assign_attrs(calendar=calendar))
    data["u"] = data.u.assign_attrs(valid_max=np.int16(5000))
    data.to_netcdf(tmp_path / "x.nc", encoding={"u": PACKED})
    with xr.open_dataset(tmp_path / "x.nc") as data:
        before, given, stored = data.copy(deep=True), opened(InMemory.of(data)), opened(tmp_path)
        assert np.isnan(read_all(stored)).any()
        np.testing.assert_array_equal(read_all(pickle.loads(pickle.dumps(given))), read_all(stored))
        assert vars(given.dataset.spec) == vars(stored.dataset.spec)
        xr.testing.assert_identical(data, before)
        # The range is that of the stored numbers, and not of what is computed from them.
        scaled = opened(InMemory.of(data.assign(u=(1e4 * data.u).assign_attrs(data.u.attrs))))
        assert not np.isnan(read_all(scaled)).any()


@pytest.mark.parametrize("name", ["x.nc", "x.h5", "x.zarr"])
def test_every_format_reaches_a_worker_without_its_data(name, tmp_path):
    data = xr.Dataset({"u": (("run", "time", "y", "x"), fields := waves(100)[..., 0])})
    path = tmp_path / name
    data.to_zarr(path, consolidated=False) if name == "x.zarr" else data.to_netcdf(path)
    read_all(part := opened(tmp_path))
    message = pickle.dumps(part)
    assert len(message) < fields.nbytes / 50
    np.testing.assert_array_equal(pickle.loads(message)[7]["input"][..., 0], fields[1, 2])


@pytest.mark.skipif(sys.platform != "linux", reason="It lists /proc.")
@pytest.mark.parametrize("suffix", [".nc", ".h5"])
def test_few_files_stay_open_and_xarray_keeps_its_own_limit(suffix, tmp_path):
    for i in range(40):
        xr.Dataset({"u": (("time", "y", "x"), U + i)}).to_netcdf(tmp_path / f"{i}{suffix}")
    part = pickle.loads(pickle.dumps(opened(tmp_path)))
    np.testing.assert_array_equal(read_all(part)[..., 0], [U + i for i in range(40)])
    held = [x for x in Path("/proc/self/fd").iterdir() if x.resolve().parent == tmp_path]
    assert 0 < len(held) <= 32
    assert xr.get_options()["file_cache_maxsize"] > 40


def test_numpy_files_need_no_extra_and_others_name_it(tmp_path, monkeypatch):
    np.save(tmp_path / "x.npy", FIELDS)
    GLOBE.to_netcdf(tmp_path / "x.nc")
    for name in ("h5py", "netCDF4", "zarr", "cftime"):
        monkeypatch.setitem(sys.modules, name, None)
    np.testing.assert_array_equal(read_all(opened(tmp_path / "x.npy")), FIELDS)
    with pytest.raises(UsageError, match=r'needs netCDF4. Run pip install "\.\[fields\]" in your'):
        opened(tmp_path / "x.nc")


def test_unwritten_floats_stay_missing_in_a_copy_that_declares_another_mark(open_files):
    holed = GLOBE.where(GLOBE.lat < 70, netCDF4.default_fillvals["f4"])
    expected = np.where(ROWS[..., None] < 70, FIELDS[:1], np.nan)
    np.testing.assert_array_equal(read_all(open_files(holed)), expected)


@pytest.mark.filterwarnings("ignore:Duplicate dimension")
def test_array_with_one_axis_twice_is_passed_over(tmp_path):
    GLOBE.to_netcdf(tmp_path / "x.nc")
    with netCDF4.Dataset(tmp_path / "x.nc", "a") as file:
        file.createVariable("kernel", "f4", ("lat", "lat"))[:] = 1
    np.testing.assert_array_equal(read_all(opened(tmp_path)), FIELDS[:1])


def test_array_without_names_lies_as_the_one_with_scales_beside_it(tmp_path):
    GLOBE[["u"]].isel(lat=slice(None, None, -1)).to_netcdf(tmp_path / "x.h5")
    with h5py.File(tmp_path / "x.h5", "a") as file:
        file["land"] = U[0, ::-1]
    example = opened(tmp_path, constants=("land",))[2]["input"]
    np.testing.assert_array_equal(example, np.dstack([U[2], U[0]]))


def test_groups_of_pdebench_may_share_their_grid(tmp_path):
    grid = {f"0/grid/{x}": np.arange(n) for x, n in zip("txy", U.shape, strict=True)}
    hdf5(tmp_path / "x.h5", **grid, **{f"{i}/data": FIELDS[i] for i in range(2)})
    with h5py.File(tmp_path / "x.h5", "a") as file:
        file["1/grid"] = file["0/grid"]
    np.testing.assert_array_equal(read_all(opened(tmp_path)), FIELDS[:2])


def test_file_is_closed_with_its_data(tmp_path):
    for fields in (FIELDS, FIELDS + 1):
        hdf5(tmp_path / "x.h5", u=fields)
        np.testing.assert_array_equal(read_all(opened(tmp_path)), fields)
        gc.collect()
