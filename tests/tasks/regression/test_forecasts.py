"""What `predict` accepts and writes for fields. A known function stands in for the network."""

import collections
import shutil

import h5py
import jax
import numpy as np
import pytest
import xarray as xr

import shiftjax
from shiftjax import writing
from shiftjax.cli.model_flags import SourceParser
from shiftjax.data.listing import list_tree
from shiftjax.errors import UsageError
from shiftjax.preprocessing import FieldSpec
from shiftjax.tasks import TASKS
from shiftjax.tasks.regression import training as regression
from shiftjax.tasks.regression.data import contract
from shiftjax.tasks.regression.data.files.values import is_same_unit
from shiftjax.tasks.regression.predict import films, forecasts, layout
from shiftjax.training.checkpoints import identity
from shiftjax.training.config_files import load_config
from shiftjax.training.experiment import create_experiment
from shiftjax.training.loop import train
from shiftjax.weights.description import Saved
from shiftjax.weights.exports import write_export
from shiftjax.weights.migrations import upgrade
from tests.support.disks import files_of_at_most
from tests.support.fields import TINY, globe, opened, rotated, waves, write_well
from tests.support.runs import read_results, without_speed
from tests.tasks.regression.test_field_files import FIELDS, GLOBE, from_date_line

U = FIELDS[0, ..., 0]
FLAGS = {"steps": 2, "start": None, "axes": None, "fill_value": None, "accept": None}


def config_for(data, **changes):
    return load_config("fields", {**TINY, "data.name": data, **changes})


def drift(x):
    """It moves east and north, so that any other order of the points would show."""
    return np.roll(x, (1, 1), (-3, -2))


@pytest.fixture
def predict(tmp_path, monkeypatch):
    monkeypatch.setattr(films, "write_film", lambda path, *_: path.touch())

    def run(training, given=None, settings=None, function=drift, **flags):
        monkeypatch.setattr(forecasts, "_function_of", lambda saved: function)
        if isinstance(given := training if given is None else given, xr.Dataset):
            given.to_netcdf(tmp_path / "x.nc")
            given = tmp_path / "x.nc"
        saved = Saved(create_experiment(config_for(training, **settings or {})).description, dict)
        flags = {**FLAGS, "output": str(tmp_path / "out"), "overwrite": True, **flags}
        with SourceParser("predict", "", "").spelled(TASKS["regression"]):
            *_, answer = forecasts.write_forecasts(saved, [str(given)], batch_size=4, **flags)
        path = answer["arrays"]
        return xr.load_dataset(path, decode_timedelta=False) if ".nc" in path else np.load(path)

    return run


def dates(coordinate):
    return coordinate.values.astype("M8[h]").astype(str).tolist()


def test_forecast_keeps_its_map_and_its_calendar(predict):
    forecast = predict(data := rotated(U))
    np.testing.assert_array_equal(forecast.tas[0], np.roll(U[-1], (1, 1), (0, 1)))
    assert forecast.tas.attrs == data.tas.attrs
    assert forecast.rotated_pole.attrs == data.rotated_pole.attrs
    for name in ("lat", "lon", "rlat", "rlon", "height"):
        np.testing.assert_array_equal(forecast[name], data[name])
    assert [str(x) for x in forecast.time.values] == [f"1949-12-0{x} 12:00:00" for x in (7, 8)]
    assert forecast.time.values[0].calendar == "360_day"


@pytest.mark.parametrize("lon", [GLOBE.lon, 140 + 3.0 * np.arange(24)], ids=["globe", "region"])
def test_other_longitudes_are_read_as_in_training_and_written_as_they_came(predict, lon):
    data, seen = GLOBE.assign_coords(lon=lon), []
    other = from_date_line(data).isel(lat=slice(None, None, -1)).transpose("lon", "time", "lat")
    forecast = predict(data, other, function=lambda x: seen.append(x) or drift(x))
    np.testing.assert_array_equal(seen[0], FIELDS[0, -1:])
    expected = from_date_line(predict(data)).isel(lat=slice(None, None, -1))
    xr.testing.assert_identical(forecast, expected.transpose("lon", "time", "lat"))


def test_split_in_other_longitudes_is_read_as_the_training_split(tmp_path):
    GLOBE.isel(time=slice(3)).to_netcdf(tmp_path / "train.nc")
    from_date_line(GLOBE.isel(time=slice(3, 6))).to_netcdf(tmp_path / "test.nc")
    np.testing.assert_array_equal(opened(tmp_path, "train", "test")[1][0]["input"], FIELDS[0, 3])


def test_channels_of_a_plain_array_keep_their_places(predict, tmp_path):
    np.save(path := tmp_path / "x.npy", np.moveaxis(fields := waves(4, channels=3), -1, 2))
    forecast = predict(path, settings={"data.variables": "2,0,1"})
    np.testing.assert_array_equal(np.moveaxis(forecast[:, 0], 1, -1), drift(fields[:, -1]))


def test_frame_of_grib_goes_on_from_its_valid_time(predict):
    clock = GLOBE.time.attrs
    moment = {
        "time": ((), 0, {**clock, "standard_name": "forecast_reference_time"}),
        "step": ((), 24, {"units": "hours"}),
        "valid_time": ((), 24, {**clock, "standard_name": "time"}),
    }
    forecast = predict(GLOBE, GLOBE.isel(time=0, drop=True).assign_coords(moment))
    assert dates(forecast.valid_time) == ["2000-01-02T06", "2000-01-02T12"]
    assert (dates(forecast.time), forecast.step.values.tolist()) == ("2000-01-01T00", [30, 36])


def test_archive_goes_on_from_each_start(predict):
    starts, steps = GLOBE.time[:4].variable, xr.Variable("step", np.arange(6), {"units": "days"})
    valid = starts + 24 * steps
    valid.attrs = starts.attrs
    coordinates = {"time": starts, "step": steps, "valid_time": valid}
    forecast = predict(xr.Dataset({"u": (("time", "step", "y", "x"), FIELDS[..., 0])}, coordinates))
    np.testing.assert_array_equal(forecast.u[:, 0], drift(FIELDS[:, -1])[..., 0])
    assert forecast.step.values.tolist() == [6, 7]
    assert dates(forecast.valid_time[3]) == ["2000-01-07T18", "2000-01-08T18"]


def test_dates_as_digits_go_on_into_the_next_month(predict):
    time = ("time", 20010126.0 + np.arange(6), {"units": "day as %Y%m%d.%f"})
    assert dates(predict(GLOBE.assign_coords(time=time)).time) == ["2001-02-01T00", "2001-02-02T00"]


def test_start_in_an_earlier_file_has_that_files_times(predict, tmp_path):
    (tmp_path / "data").mkdir()
    for i in range(6):
        GLOBE.isel(time=i).to_netcdf(tmp_path / f"data/{i}.nc")
    forecast = predict(GLOBE, tmp_path / "data", start=2)
    assert dates(forecast.time) == ["2000-01-01T18", "2000-01-02T00"]
    np.testing.assert_array_equal(forecast.v[0], drift(FIELDS[0, 2])[..., 1])


def test_forecast_of_the_well_is_read_back_as_its_input_was(predict, tmp_path):
    write_well(path := tmp_path / "x.hdf5", fields := waves(4, channels=4))
    with h5py.File(path, "a") as file:
        file["dimensions/y"][:] = np.linspace(1, 0, 24)
    settings = {"data.variables": "velocity", "data.constants": ()}
    forecast = predict(path, settings=settings)
    np.testing.assert_array_equal(forecast.velocity[:, 0], drift(fields[:, -1, ..., 1:3]))
    again = predict(path, forecast, settings, start=0)
    np.testing.assert_array_equal(again.velocity[:, 0], forecast.velocity[:, 1])


REGION = GLOBE.assign_coords(lon=2.0 * np.arange(24))
DIFFERENCES = {
    "units": (GLOBE, GLOBE.assign(u=GLOBE.u.assign_attrs(units="kn")), "u is in kn .* in m/s"),
    "grid": (REGION, REGION.assign_coords(lon=REGION.lon / 8), "spacing of 0.25, and 2 in"),
    "boundary": (GLOBE, GLOBE.isel(lon=slice(16)), "does not wrap"),
    "values": (GLOBE, GLOBE.where(GLOBE.lat < 70, -9999), "-9999.* --fill_value"),
}


@pytest.mark.parametrize("kind", DIFFERENCES)
def test_difference_is_refused_until_it_is_accepted(kind, predict):
    training, given, message = DIFFERENCES[kind]
    with pytest.raises(UsageError, match=f"{message}.*--accept to {kind}"):
        predict(training, given)
    forecast = predict(training, given, accept=kind)
    np.testing.assert_array_equal(forecast.u[0], np.roll(given.u[-1], (1, 1), (0, 1)))


def test_grid_in_other_units_is_refused(predict):
    def plane(step, units):
        x = ("x", step * np.arange(24), {"units": units})
        return xr.Dataset({"u": (("time", "y", "x"), U)}, {"x": x})

    assert predict(plane(5, "m"), plane(5, "metres")).x.units == "metres"
    with pytest.raises(UsageError, match="a grid in km, and one in m in training"):
        predict(plane(5, "m"), plane(5, "km"))


def test_level_of_one_file_is_not_given_to_the_fields_of_another(predict, tmp_path):
    (folder := tmp_path / "data").mkdir()
    for name, height in {"u": 10, "v": 2}.items():
        GLOBE[[name]].assign_coords(height=height).to_netcdf(folder / f"{name}.nc")
    assert set(predict(folder).variables) == {"u", "v", "time", "lat", "lon"}


def test_field_that_comes_with_an_axis_of_one_level_keeps_it(predict):
    forecast = predict(GLOBE, GLOBE.expand_dims(level=[500], axis=1))
    assert (forecast.u.dims, forecast.level.item()) == (("time", "level", "lat", "lon"), 500)
    np.testing.assert_array_equal(forecast.u[0, 0], drift(FIELDS[0, -1])[..., 0])


def test_examples_along_an_axis_called_time_are_each_mapped(predict):
    data = xr.Dataset({x: (("time", "j", "i"), GLOBE[x].values) for x in "uv"})
    settings = {"data.axes": "sample,y,x", "data.targets": "v"}
    prediction = predict(data, settings=settings, steps=None)
    np.testing.assert_array_equal(prediction.v, drift(FIELDS[0])[..., 0])


def test_mark_of_one_input_can_be_named(predict):
    forecast = predict(*DIFFERENCES["values"][:2], function=lambda x: x, fill_value=-9999)
    np.testing.assert_array_equal(forecast.u[0], GLOBE.u[-1].where(GLOBE.lat < 70))


def test_mark_is_looked_for_where_the_forecast_starts(predict):
    with pytest.raises(UsageError, match="reaches exactly -999"):
        predict(GLOBE, GLOBE.where((GLOBE.lat < 70) | (GLOBE.time != 12), -999), start=2)


def test_another_region_gets_a_word_and_a_boundary_that_was_forced_none(predict, capsys):
    moved = REGION.assign_coords(lon=REGION.lon + 100)
    predict(REGION, moved, {"data.boundary": ("open", "circular")})
    said = capsys.readouterr().err
    assert "starts at 100, and the training grid at 0" in said
    assert "wrap" not in said


@pytest.mark.parametrize(
    ("first", "second", "is_same"),
    [
        *(("m/s", x, True) for x in ("m s**-1", "m s-1", "meters/second", "m.s^-1", "")),
        *(("m/s", x, False) for x in ("cm/s", "m s-2", "m s", "ms-1")),
        ("kg m-2 s-1", "kg/m2/s", True),
        *(("m/s", x, True) for x in ("M/S", "m/sec", "metres per second", "m s⁻¹", "[m/s]")),
        *(("K", x, True) for x in ("Kelvin", "degK", "degrees_K", "deg K", "degrees Kelvin")),
        *(("degC", x, True) for x in ("degree_Celsius", "DEG C", "°C")),
        *(("1", x, True) for x in ("(0 - 1)", "kg kg**-1", "dimensionless")),
        ("kg/(m2 s)", "kg m**-2 s**-1", True),
        ("hPa", "mbar", True),
        ("hPa", "Pa", False),
        ("g/kg", "kg/kg", False),
        ("%", "1", False),
        ("degrees_C", "Celsius", True),
        ("K", "degC", False),
        ("1", "1e-3", False),
        ("0.1", "0.01", False),
    ],
)
def test_units_are_compared_whatever_their_spelling(first, second, is_same):
    assert is_same_unit(first, second) == is_same


def test_overflow_fails_at_its_step_and_leaves_no_file(predict, tmp_path):
    with pytest.raises(UsageError, match="overflows at step 4"):
        predict(GLOBE.where(GLOBE.lat < 70), function=lambda x: x * 1e12, steps=9)
    assert list((tmp_path / "out").iterdir()) == []


def test_prediction_that_is_not_finite_is_not_written_as_missing(predict):
    settings = {"data.variables": "u", "data.targets": "v"}
    with pytest.raises(UsageError, match="not finite"):
        predict(GLOBE, settings=settings, function=lambda x: x + np.inf, steps=None)


def test_input_is_never_replaced(predict, tmp_path):
    (folder := tmp_path / "data").mkdir()
    np.save(folder / "wind", FIELDS[:, :, ::-1])
    np.save(folder / "wind_forecast", FIELDS)
    with pytest.raises(UsageError, match=r"wind_forecast\.npy is an input"):
        predict(folder, output=str(folder))
    np.testing.assert_array_equal(np.load(folder / "wind_forecast.npy"), FIELDS)


def test_full_disk_gets_one_line(predict, monkeypatch):
    usage = collections.namedtuple("usage", "free")(1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    with pytest.raises(UsageError, match="disk is too full"):
        predict(GLOBE)


@pytest.mark.parametrize("suffix", [".nc", ".npy", ".npz"])
def test_forecast_is_no_data_even_after_a_move(suffix, predict, tmp_path):
    (folder := tmp_path / "data").mkdir()
    save = {".nc": GLOBE.to_netcdf, ".npy": lambda x: np.save(x, FIELDS)}
    for name in ("wind", "theirs_forecast"):
        save.get(suffix, lambda x: np.savez(x, u=FIELDS))(folder / f"{name}{suffix}")
    predict(folder / f"wind{suffix}")
    moved = (tmp_path / f"out/wind_forecast{suffix}").rename(folder / f"wind_forecast{suffix}")
    assert sorted(list_tree(str(folder))[""]) == [f"theirs_forecast{suffix}", f"wind{suffix}"]
    assert opened(moved).dataset.lengths[0] == FLAGS["steps"]
    if suffix == ".nc":
        xr.Dataset(attrs={"history": "edited"}).to_netcdf(moved, mode="a")
        assert moved.name not in list_tree(str(folder))[""]


@pytest.mark.parametrize("suffix", [".nc", ".npy", ".npz"])
def test_libraries_that_find_no_room_get_one_line(suffix, tmp_path):
    data, path = xr.Dataset({"u": (("y", "x"), np.ones((200, 200)))}), tmp_path / f"x{suffix}"
    with (
        pytest.raises(OSError, match=rf"^Cannot write \S+x{suffix}: File too large.$"),
        files_of_at_most(50_000),
        writing.whole(path, overwrite=False) as (draft,),
    ):
        layout.write(draft, data)
    assert list(tmp_path.iterdir()) == []


def test_fine_tuning_keeps_the_order_and_the_units_of_its_source(tmp_path):
    description = create_experiment(config_for(GLOBE)).description
    shapes = jax.eval_shape(description.initialise, jax.random.key(0))
    variables = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes)
    write_export(tmp_path, Saved(description, lambda: variables))

    def tuned(data, **changes):
        changes |= {"model.name": tmp_path, "data.name": data}
        return create_experiment(load_config("fields", changes)).train_source.records[0]["input"]

    other = from_date_line(GLOBE)
    np.testing.assert_array_equal(tuned(other, **{"data.variables": "v,u"}), FIELDS[0, 0])
    np.testing.assert_array_equal(tuned(REGION), FIELDS[0, 0])
    with pytest.raises(UsageError, match=r"u is in kn.*data\.accept to units"):
        tuned(DIFFERENCES["units"][1])
    with pytest.raises(UsageError, match=r"takes \(16, 24, 2\)"):
        tuned(GLOBE, **{"data.variables": "u"})


@pytest.mark.slow
def test_dataset_from_python_trains_and_is_forecast_as_its_file_is(shell, tmp_path):
    globe(waves(1, frames=30)[0]).to_netcdf(path := tmp_path / "x.nc")
    with xr.open_dataset(path) as data:
        results = train(config_for(data, **{"data.workers": 1}), run := tmp_path / "run")
        forecast = shiftjax.predict(run, data, steps=2)
    assert results["vrmse"] < results["persistence"]["vrmse"]
    shell("predict", run, path, "--steps=2", f"--output={tmp_path}")
    xr.testing.assert_identical(forecast, xr.load_dataset(tmp_path / "x_forecast.nc"))
    assert "Name files with --data" in shell("evaluate", run, f"--output={tmp_path}", status=2)
    shell("evaluate", run, f"--data={path}", "--split=test", f"--output={tmp_path}")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The width")
def test_run_resumes_with_what_it_settled_under_earlier_defaults(tmp_path, monkeypatch):
    """The release took flags for fields, -9999 for a measurement and this grid for a torus."""
    series = waves(1, frames=30, width=48)[0, :, :, :24, 0]
    data = rotated(series).assign(flag=lambda x: x.tas.where(x.rlat < 20, -9999))
    data.flag.attrs["flag_values"] = [0, 1]
    config = config_for(data)
    earlier = {
        "variables": ("flag", "tas"),
        "boundary": ("circular",) * 2,
        "latitude_weights": False,
    }
    with monkeypatch.context() as patch:
        patch.setattr(regression, "_asked", lambda *_: FieldSpec(**earlier))
        patch.setattr(contract, "USUAL_FILLS", [])
        train(config, tmp_path)
    expected = read_results(tmp_path)
    shutil.rmtree(tmp_path / "steps/40")
    assert without_speed(train(config, tmp_path)) == without_speed(expected)
    assert list(expected["fields"]) == ["flag", "tas"]


def resumed_differences(stored, described, data):
    experiment = create_experiment(config_for(data), stored := upgrade(described, stored))
    return identity.differences(stored, experiment)


def test_other_fields_in_a_workdir_are_another_run(capsys):
    first = create_experiment(config_for(GLOBE))
    stored, described = identity.values_of(first), first.description.to_json()
    found = resumed_differences(stored, described, GLOBE.rename(u="t") + 1)
    assert found[0].startswith("the training data was")
    assert "earlier version" not in capsys.readouterr().err


def test_run_on_files_that_the_release_misread_is_told_so(capsys):
    first = create_experiment(config_for(GLOBE))
    stored, described = identity.values_of(first), first.description.to_json()
    for key in ("grid", "wraps"):
        del described["metadata"]["preprocessing"][key]
    assert not resumed_differences(stored, described, GLOBE)
    assert "earlier version" not in capsys.readouterr().err
    # It took the two versions of ERA5 for channels.
    described["metadata"]["preprocessing"]["variables"] = ["u_1", "u_5"]
    assert resumed_differences(stored | {identity.FILE_LIST: "other"}, described, GLOBE)
    assert "Finish the run with that version" in capsys.readouterr().err
