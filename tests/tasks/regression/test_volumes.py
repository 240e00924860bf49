"""Volumes, from each format to the forecast that is written."""

import json

import numpy as np
import pytest
import xarray as xr
import zarr
from PIL import Image

import shiftjax
from shiftjax.errors import UsageError
from shiftjax.tasks.regression.data import clips
from shiftjax.tasks.regression.data.survey import survey
from shiftjax.tasks.regression.predict import films, forecasts
from shiftjax.training.checkpoints import identity
from shiftjax.training.experiment import create_experiment
from shiftjax.training.loop import train
from shiftjax.weights.migrations import upgrade
from tests.support.fields import config_for, export_untrained, opened, read_all, waves, write_well
from tests.tasks.regression.test_field_files import hdf5


def volumes(depth=8, height=12, width=16, channels=2):
    """Waves that drift one column a frame, and differ along the depth."""
    first, second = (waves(4, 4, height, width, channels, seed)[:, :, None] for seed in (0, 1))
    angles = 2 * np.pi * np.arange(depth, dtype=np.float32)[:, None, None, None] / depth
    return first * np.cos(angles) + second * np.sin(angles)


VOLUMES, CUBES = volumes(), volumes(16, 16, 16)
AXES = ("trajectory", "time", "depth", "height", "width")
BOX = xr.Dataset({x: (("run", "t", "z", "y", "x"), VOLUMES[..., i]) for i, x in enumerate("uv")})
AIR = BOX.rename(z="level", y="lat", x="lon").assign_coords(
    level=np.arange(8) * 100 + 300, lat=np.linspace(-80, 80, 12), lon=np.arange(16) * 22.5
)
FALLING = AIR.isel(level=slice(None, None, -1)).transpose("run", "t", "lon", "level", "lat")


def pdebench(path):
    lengths = zip("txyz", (5, 8, 12, 16), strict=True)
    coordinates = {f"{x}-coordinate": np.arange(n) for x, n in lengths}
    hdf5(path, Vx=VOLUMES[..., 0], Vy=VOLUMES[..., 1], **coordinates)


TORUS = ("circular",) * 3
FILES = {
    "x.npy": (lambda p: np.save(p, VOLUMES), None, VOLUMES, TORUS),
    "first.npy": (lambda p: np.save(p, np.moveaxis(CUBES, -1, 2)), None, CUBES, TORUS),
    "five.npz": (lambda p: np.savez(p, u=VOLUMES[..., 0], v=VOLUMES[..., 1]), AXES, VOLUMES, TORUS),
    "x.zarr": (lambda p: zarr.save_array(p, VOLUMES), None, VOLUMES, TORUS),
    "pdebench.hdf5": (pdebench, None, VOLUMES, TORUS),
    "box.nc": (BOX.to_netcdf, AXES, VOLUMES, TORUS),
    "box.zarr": (lambda p: BOX.to_zarr(p, zarr_format=2), AXES, VOLUMES, TORUS),
    "air.nc": (FALLING.to_netcdf, AXES, VOLUMES, ("open", "open", "circular")),
}


@pytest.mark.parametrize("name", FILES)
def test_volume_is_read_as_it_was(name, tmp_path):
    save, axes, expected, boundary = FILES[name]
    save(tmp_path / name)
    part = opened(tmp_path / name, axes=axes)
    np.testing.assert_array_equal(read_all(part), expected)
    assert part.dataset.spec.boundary == boundary


def test_levels_stay_channels_without_the_setting_and_for_a_model_of_maps(tmp_path):
    first = create_experiment(config_for(AIR))
    assert first.preprocessing.shape == (12, 16, 16)
    pdebench(path := tmp_path / "x.h5")
    assert opened(path, axes=(*AXES[:2], "channel", *AXES[3:])).dataset.spec.shape == (12, 16, 16)
    assert opened(path, axes=AXES, size=(12, 16)).dataset.spec.shape == (12, 16, 16)
    # A run that the release stored with this setting.
    described, values = first.description.to_json(), identity.values_of(first)
    described["metadata"]["preprocessing"]["axes"] = values["data.axes"] = list(AXES)
    resumed = create_experiment(
        config_for(AIR, data__axes=AXES), stored := upgrade(described, values)
    )
    assert identity.differences(stored, resumed) == []


def test_each_axis_has_its_own_boundary(tmp_path):
    np.save(path := tmp_path / "x.npy", VOLUMES[:, :, :5])
    with pytest.raises(UsageError, match=r"depth .* last layer.* open,circular,circular"):
        survey(opened(path))
    with pytest.raises(UsageError, match="is for 2 axes"):
        opened(path, boundary=("open", "circular"))
    part = opened(path, boundary=("open", "circular", "circular"))
    moved = clips.augment(part[0], np.random.default_rng(1), part.dataset.spec, True, None)
    before, after = (np.sort(x["input"].reshape(5, -1)) for x in (part[0], moved))
    np.testing.assert_array_equal(before, after)
    assert (moved["input"] != part[0]["input"]).any()


def drift(x):
    return np.roll(x[..., :2], (1, 2, 3), (1, 2, 3))


def test_forecast_has_the_layout_of_its_input_and_a_map_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(forecasts, "_function_of", lambda saved: drift)
    data = AIR.assign(land=AIR.u[0, 0, 0].drop_vars("level"))
    export_untrained(
        create_experiment(config_for(data, data__axes=AXES, data__constants="land")), tmp_path
    )
    forecast = shiftjax.predict(tmp_path, FALLING.assign(land=data.land), steps=1)
    assert (forecast.v.dims, forecast.level[0]) == (FALLING.v.dims, 1000)
    upright = forecast.v.sortby("level").transpose(*AIR.v.dims)
    np.testing.assert_array_equal(upright[:, 0], drift(VOLUMES[:, -1])[..., 1])
    with pytest.raises(UsageError, match="model's grid is 8×12×16"):
        shiftjax.predict(tmp_path, data.isel(level=0))


def test_volume_has_a_stencil_unless_told_otherwise_and_a_map_has_none(tmp_path):
    np.save(path := tmp_path / "x.npy", VOLUMES)
    configs = config_for(path), config_for(path, model__stencil=0), config_for(AIR)
    assert [create_experiment(x).description.options["stencil"] for x in configs] == [32, 0, 0]
    earlier = create_experiment(configs[1])  # as if stored before there was a stencil
    described, values = earlier.description.to_json(), identity.values_of(earlier)
    del described["options"]["stencil"], values["model.stencil"]
    resumed = create_experiment(configs[0], stored := upgrade(described, values))
    assert identity.differences(stored, resumed) == []
    assert resumed.description.options["stencil"] == 0


def test_slices_go_through_the_middle():
    sheet, volume = films.as_map(VOLUMES[0, 0]), VOLUMES[0, 0]
    np.testing.assert_array_equal(sheet[:12, :16], volume[4])
    np.testing.assert_array_equal(sheet[13:, :16], volume[:, 6])
    np.testing.assert_array_equal(sheet[5, 17:], volume[:, 5, 8])


@pytest.mark.slow
def test_volume_of_the_well_trains_and_is_audited_exported_and_forecast(shell, tmp_path):
    fields = volumes(8, 8, 16, channels=5)
    write_well(path := tmp_path / "x.hdf5", fields, ("PERIODIC", "WALL", "PERIODIC"))
    sizes = {"model__depths": (1,), "model__num_heads": (1,), "model__window": 2, "batch_size": 4}
    results = train(config_for(path, **sizes), run := tmp_path / "run")
    assert shiftjax.metadata(run).preprocessing.boundary == ("circular", "open", "circular")
    assert results["moved"] == 0 < results["moved_without_anchor"]
    assert results["drift"] < 1e-6 < results["vrmse"] < results["persistence"]["vrmse"]

    shell("evaluate", run, f"--output={tmp_path}", "--batch_size=4")
    audit = json.loads((tmp_path / "audit.json").read_text())
    assert audit["vrmse"] == pytest.approx(results["vrmse"], rel=1e-3)
    assert "Slices through" in (tmp_path / "report.html").read_text()
    shell("export", run, tmp_path / "export")
    shell("predict", tmp_path / "export", path, f"--output={tmp_path}", "--steps=2", "--start=0")
    velocity = xr.load_dataset(tmp_path / "x_forecast.nc").velocity
    assert velocity.dims == ("trajectory", "time", "x", "y", "z", "component")
    truth = fields[:, 1, ..., 1:4]
    assert np.std(velocity.values[:, 0] - truth) < np.std(fields[:, 0, ..., 1:4] - truth)
    with Image.open(tmp_path / "x_forecast.gif") as film:
        assert film.n_frames == 2
