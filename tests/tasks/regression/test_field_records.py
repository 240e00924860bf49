"""Fields that were trained on are not scored as held out."""

import dataclasses
import types

import numpy as np
import pytest
import xarray as xr

from shiftjax.data.training_files import TrainingFiles
from shiftjax.errors import UsageError
from shiftjax.preprocessing import FieldSpec
from shiftjax.tasks.base import Subject
from shiftjax.tasks.experiment import FILE_LIST
from shiftjax.tasks.regression import audit as audits
from shiftjax.tasks.regression.data import survey
from shiftjax.tasks.regression.data.sources import open_sources
from shiftjax.training.checkpoints.identity import values_of
from shiftjax.training.config_files import load_config
from shiftjax.training.experiment import create_experiment
from shiftjax.weights.migrations import upgrade
from tests.support.fields import TINY, globe, read_all
from tests.support.runs import evaluate_settings


def noise(trajectories=10, frames=6, seed=0):
    return np.random.default_rng(seed).standard_normal((trajectories, frames, 8, 8, 2), "f4")


def save(root, **files):
    root.mkdir(exist_ok=True)
    for name, fields in files.items():
        np.save(root / f"{name}.npy", fields)
    return root


def start(root, stored=None, **changes):
    config = load_config("fields", {**TINY, **changes})
    config.data.name = root if hasattr(root, "dims") else str(root)
    return create_experiment(config, stored)


def places(clips):
    return [(trajectory, x[0]) for trajectory, x in map(clips.locate, range(len(clips)))]


@pytest.fixture
def sampled(monkeypatch):
    """Every set is too large to be read whole."""
    monkeypatch.setattr(survey, "_MOST", 8)


@pytest.fixture
def evaluate(tmp_path):
    """What `shiftjax evaluate` would measure for a run, or for its export if data is named."""

    def run(experiment, data=None, split=None, *, has_record=True):
        folder = save(tmp_path / "saved")
        for name, content in experiment.training_files.files().items() if has_record else ():
            (folder / name).write_bytes(content)
        settings = evaluate_settings(
            "regression", data=data and str(data), split=split, batch_size=2, steps=3
        )
        saved = types.SimpleNamespace(description=experiment.description)
        config = {} if data else values_of(experiment)
        subject = Subject(str(folder), saved, saved, config, vars(settings))
        measure, notes = audits.measure_for(subject)
        return measure, " ".join(notes["remarks"])

    return run


@pytest.mark.parametrize("shape", [(30, 4), (1, 100), (50, 2)])
@pytest.mark.usefixtures("sampled")
def test_export_scores_what_its_run_held_out_beside_the_same_mean(shape, evaluate, tmp_path):
    run = start(path := save(tmp_path, x=noise(*shape)) / "x.npy")
    measure, remarks = evaluate(run, path)
    assert len(run.training_files.digests) <= 24
    assert places(measure.clips) == places(run.eval_source.clips)
    assert places(measure.rollouts) == places(run.measure(run.eval_source).rollouts)
    np.testing.assert_array_equal(measure.survey.mean, run.train_source.survey.mean)
    assert "They are left out" in remarks


@pytest.mark.usefixtures("sampled")
def test_trajectories_are_known_in_another_order_format_and_precision(evaluate, tmp_path):
    run = start(save(tmp_path / "a", train=(old := noise(8, 30)), test=noise(seed=1)))
    new = noise(3, 30, seed=2)
    np.savez(
        tmp_path / "b.npz", **{"": np.stack([new[0], old[5], new[1], old[2], new[2]], dtype=float)}
    )
    measure, _ = evaluate(run, tmp_path / "b.npz")
    assert places(measure.clips) == [(i, t) for i in (0, 2, 4) for t in range(1, 30)]


def test_series_from_python_is_known_in_files_that_are_cut_and_turned(evaluate, tmp_path):
    data = globe(noise(1, 40)[0])
    run = start(data)
    other = data.isel(lat=slice(None, None, -1)).transpose("time", "lon", "lat")
    for name, frames in {"a": slice(20, 31), "b": slice(31, 40)}.items():
        other.isel(time=frames).to_netcdf(save(tmp_path / "cut") / f"{name}.nc")
    assert places(evaluate(run, tmp_path / "cut")[0].clips) == [(0, t) for t in range(16, 20)]


@pytest.mark.parametrize("has_times", [False, True])
def test_years_that_two_splits_share_are_left_out(has_times, tmp_path, capsys, monkeypatch):
    """Without times, the sample must be dense enough to meet the end of the training split."""
    monkeypatch.setattr(survey, "_MOST", 8 if has_times else 16)
    series = noise(1, 200)
    for name, frames in {"train": slice(170), "test": slice(160, None)}.items():
        if has_times:
            globe(series[0]).isel(time=frames).to_netcdf(tmp_path / f"{name}.nc")
        else:
            save(tmp_path, **{name: series[:, frames]})
    run = start(tmp_path)
    assert places(run.eval_source.clips) == [(0, t) for t in range(10, 40)]
    assert "shares 9 of its 39 examples" in capsys.readouterr().err


@pytest.mark.usefixtures("sampled")
def test_slices_that_overlap_are_measured_on_the_rest(tmp_path):
    splits = {"data.train_split": "all[:40]", "data.eval_split": "all[39:]"}
    run = start(save(tmp_path, x=noise(99, 3)), **splits)
    assert places(run.eval_source.clips) == [(i, t) for i in range(40, 99) for t in (1, 2)]


def test_copy_of_training_data_is_refused_as_a_test(tmp_path):
    with pytest.raises(UsageError, match=r"shares 15 of its 15 examples.*trajectory 0 in .*test"):
        start(save(tmp_path / "a", train=noise(), test=noise()[4:7]))
    data = globe(noise(1, 12)[0])
    for name, frames in {"1990": slice(6), "1991": slice(6, 12), "merged": slice(12)}.items():
        data.isel(time=frames).to_netcdf(save(tmp_path / "b") / f"{name}.nc")
    with pytest.raises(UsageError, match=r"shares 10 of its 11 examples.*merged"):
        start(tmp_path / "b")


def test_shared_starts_and_frames_that_say_nothing_are_no_copies(tmp_path):
    fields = noise(10, 12)
    fields[:, :2] = fields[0, 0]
    fields[:, 4:6], fields[:, 6:8], fields[:, 10:] = np.nan, [0, 1], fields[0, 3]
    fields[:, 5, 2, 2] = 7  # one value among the missing
    run = start(save(tmp_path, x=fields))
    assert len(run.eval_source.clips) == 11


def test_other_field_is_known_by_its_input_too(tmp_path):
    fields = noise(20, 1)
    fields[..., 1] = fields[0, ..., 1]
    fields[-1] = fields[3]
    run = start(save(tmp_path, train=fields[:15], test=fields[15:]), **{"data.targets": "1"})
    assert places(run.eval_source.clips) == [(i, 0) for i in range(4)]


def test_simulated_system_is_known_whatever_its_last_bits(tmp_path):
    def source(fields, split):
        path = save(tmp_path / split, x=fields) / "x.npy"
        return open_sources("turbulence", path, [split], FieldSpec(), ())[0][0]

    digests = TrainingFiles.of(source(noise(), "train"), TrainingFiles()).digests
    elsewhere = source(np.nextafter(noise(), 9), "all")
    assert elsewhere.matches(digests) == list(range(45))
    assert dataclasses.replace(elsewhere, system="").matches(digests) == []


def test_changed_folder_is_not_scored_on_training_files(evaluate, tmp_path):
    run = start(root := save(tmp_path / "a", **{f"flow_{i}": noise(1, seed=i) for i in range(10)}))
    (root / "flow_9.npy").unlink()
    with pytest.raises(UsageError, match="has changed, and this run has no record"):
        evaluate(run, has_record=False)
    with pytest.raises(UsageError, match=r"shares 5 of its 5 examples.*flow_8"):
        evaluate(run)
    measure, remarks = evaluate(run, split="train")
    assert len(measure.clips) == 40
    assert "not those of unseen data" in remarks


def test_run_that_pooled_a_test_file_goes_on_with_the_same_examples(evaluate, tmp_path):
    """Plain names give today what those with a dot gave when the run began."""
    run = start(root := save(tmp_path / "a", a=noise(4), b=(later := noise(6, seed=1))))
    for old, new in {"a": "nu0.5_test", "b": "nu0.5_train"}.items():
        (root / f"{old}.npy").rename(root / f"{new}.npy")
    stored = upgrade(run.description.to_json(), values_of(run))
    resumed = start(root, stored)
    assert resumed.train_source.fingerprint == stored.config[FILE_LIST]
    assert start(root).train_source.fingerprint != stored.config[FILE_LIST]
    for clips in (resumed.eval_source.clips, evaluate(run, has_record=False)[0].clips):
        np.testing.assert_array_equal(read_all(clips), later[-1:])


def earlier_test_split(root, trained):
    """That of a stored run whose training split held just these fields."""
    path = save(root.with_name("trained"), x=trained) / "x.npy"
    (source,), _ = open_sources("x", path, ["all"], FieldSpec(boundary=("open", "open")), ())
    request, splits = FieldSpec(size=trained.shape[2:4]), ["train", "test"]
    (resumed, test), _ = open_sources("x", root, splits, request, (), 1, source.fingerprint)
    assert resumed.fingerprint == source.fingerprint
    return read_all(test.clips)


def test_run_that_trained_on_a_file_with_two_words_goes_on_with_it(tmp_path):
    fields = noise(6)
    root = save(tmp_path / "a", train=fields[:2], train_val=fields[2:4], test=fields[4:])
    np.testing.assert_array_equal(earlier_test_split(root, fields[:4]), fields[4:])


def test_run_on_an_ensemble_in_two_files_goes_on_with_each_files_own_members(tmp_path):
    root, fields = save(tmp_path / "a"), noise(10, 3)
    for i, half in enumerate(np.split(fields, 2)):
        members = xr.concat(map(globe, half), "member")
        members.assign_coords(time=members.time + 18 * i).to_netcdf(root / f"{i}.nc")
    np.testing.assert_array_equal(earlier_test_split(root, fields[:9]), fields[9:])


def test_run_on_a_region_in_two_pieces_goes_on_with_it_as_it_is_stored(tmp_path):
    root, fields = save(tmp_path / "a"), noise(1, 20)
    globe(fields[0]).assign_coords(lon=[0, 1, 2, 3, 356, 357, 358, 359]).to_netcdf(root / "x.nc")
    np.testing.assert_array_equal(earlier_test_split(root, fields[:, :18]), fields)


def test_run_is_scored_on_all_of_its_data_if_that_is_asked_for(evaluate, tmp_path):
    measure, remarks = evaluate(start(save(tmp_path / "a", x=noise())), split="all")
    assert len(measure.clips) == 50
    assert "not those of unseen data" in remarks


def test_fill_value_in_any_frame_that_is_scored_is_refused(tmp_path):
    (test := noise(seed=1))[3, 2, 4, 4, 1] = -9999
    with pytest.raises(UsageError, match=r"1 reaches exactly -9999.* in .*test.npy"):
        start(save(tmp_path, train=noise(), test=test))


@pytest.mark.parametrize("most", [8, 100])
def test_channel_is_frozen_only_if_every_example_was_read(most, tmp_path, monkeypatch):
    monkeypatch.setattr(survey, "_MOST", most)
    monkeypatch.setattr("shiftjax.tasks.experiment.Experiment.initialise", lambda *_: {})
    run = start(save(tmp_path, x=noise() * [1, 0]))
    assert run.initialise(None)["normalisation"]["output_scale"][1] == (most == 8)


def test_end_of_a_periodic_series_is_measured_and_called_seen(evaluate, tmp_path, capsys):
    run = start(path := save(tmp_path, x=np.tile(noise(1, 5), (1, 8, 1, 1, 1))) / "x.npy")
    assert (run.eval_source.split, len(run.eval_source.records)) == ("test, seen in training", 4)
    assert "not those of unseen data" in capsys.readouterr().err
    for measure, _ in (evaluate(run), evaluate(run, path, "test")):
        assert measure.clips.split == "test, seen in training"
