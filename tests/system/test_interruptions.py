"""Runs that are killed, preempted, damaged or out of room."""

import errno
import os
import resource
import shutil
from pathlib import Path

import chex
import orbax.checkpoint as ocp
import pytest
from etils import epath

import shiftjax
from shiftjax.errors import UsageError
from shiftjax.training.checkpoints.latest import restore
from shiftjax.training.checkpoints.series import Series
from shiftjax.training.experiment import create_experiment
from shiftjax.training.loop import train
from shiftjax.training.program import Program
from tests.support.arrays import first_quick
from tests.support.runs import Trainer, contents, finish, read_results, saved_steps, without_speed


def assert_same_end(workdir, finished_run):
    assert without_speed(read_results(workdir)) == without_speed(read_results(finished_run))
    chex.assert_trees_all_equal(shiftjax.load(workdir)[1], shiftjax.load(finished_run)[1])


@pytest.fixture(scope="module")
def flags(tiny_flags, tmp_path_factory):
    return [*tiny_flags, f"--config.compilation_cache={tmp_path_factory.mktemp('cache')}"]


@pytest.fixture(scope="module")
def restore_from(tiny_config):
    experiment = create_experiment(tiny_config())
    target = Program(experiment).state_shapes
    return lambda workdir: restore(workdir, experiment, target)


@pytest.mark.slow
def test_run_that_is_killed_and_preempted_ends_on_the_same_bits(finished_run, flags, tmp_path):
    flags = [*flags, "--config.checkpoint_every=5"]

    def is_writing_weights():
        return saved_steps(tmp_path) and list(tmp_path.glob("steps/*-tmp*/variables*"))

    with Trainer(tmp_path, flags) as trainer:
        trainer.run_until(is_writing_weights)
    assert is_writing_weights(), "the kill missed the save"

    with Trainer(tmp_path, [*flags, "--config.data.workers=1"]) as trainer:
        trainer.run_until(lambda: saved_steps(tmp_path)[-1] >= 15)
        trainer.terminate()
        (outcome,) = finish(trainer, status=75)
    assert f"Saved step {saved_steps(tmp_path)[-1]} after SIGTERM" in outcome.stderr

    with Trainer(tmp_path, flags) as trainer:
        trainer.run_until(lambda: saved_steps(tmp_path)[-1] >= 45)
    assert not (tmp_path / "results.json").exists()

    with Trainer(tmp_path, flags) as trainer:
        finish(trainer)
    assert_same_end(tmp_path, finished_run)
    assert sorted(x.name for x in (tmp_path / "steps").iterdir()) == ["50", "55", "60"]


@pytest.mark.slow
def test_run_out_of_room_says_so_and_resumes(finished_run, run_copy, flags, monkeypatch):
    monkeypatch.setenv("JAX_ENABLE_COMPILATION_CACHE", "false")  # the limit would cut it short
    shutil.rmtree(run_copy / "steps/60")
    before = contents(run_copy / "steps")
    with Trainer(run_copy, flags[:-1]) as trainer:
        resource.prlimit(trainer.pid, resource.RLIMIT_FSIZE, (4096, 4096))
        (outcome,) = finish(trainer, status=1)
    assert "File too large. The checkpoint of step 50 is intact. Make room" in outcome.stderr
    assert "Traceback" not in outcome.stderr
    assert before.items() <= contents(run_copy / "steps").items()
    with Trainer(run_copy, flags) as trainer:
        finish(trainer)
    assert_same_end(run_copy, finished_run)


@pytest.mark.slow
def test_damaged_newest_checkpoint_is_set_aside(finished_run, run_copy, tiny_config):
    shutil.rmtree(run_copy / "steps/60/optimizer")
    damaged = sorted(contents(run_copy / "steps/60").values())
    with pytest.warns(UserWarning, match="steps/60 is damaged.* Resuming from step 50"):
        train(tiny_config(), run_copy)
    assert_same_end(run_copy, finished_run)
    assert sorted(contents(run_copy / "damaged/60").values()) == damaged


@pytest.mark.parametrize(
    "error",
    [
        TimeoutError(),
        ValueError("UNAVAILABLE: no connection"),
        *(OSError(x, os.strerror(x)) for x in (errno.EIO, errno.ESTALE, errno.ENOTCONN)),
        ValueError("FAILED_PRECONDITION: Transport endpoint is not connected"),
        RuntimeError("Something that nobody foresaw"),
    ],
    ids=repr,
)
def test_checkpoint_that_is_out_of_reach_stays(run_copy, restore_from, monkeypatch, error):
    read = ocp.StandardCheckpointHandler.restore

    def fail_for_the_newest(handler, folder, **options):
        if folder.parent.name == "60":
            raise error
        return read(handler, folder, **options)

    monkeypatch.setattr(ocp.StandardCheckpointHandler, "restore", fail_for_the_newest)
    with pytest.raises(OSError, match="steps/60 just now"):
        restore_from(run_copy)
    assert saved_steps(run_copy) == [25, 50, 60]


def test_file_that_is_out_of_reach_is_not_taken_for_a_missing_one(
    run_copy, restore_from, monkeypatch
):
    def stale(path, *arguments, stat=os.stat, **options):
        if str(path).endswith("60/config/metadata"):
            raise OSError(errno.ESTALE, "Stale file handle")
        return stat(path, *arguments, **options)

    monkeypatch.setattr(os, "stat", stale)
    with pytest.raises(OSError, match=r"steps/60 just now.*Stale file handle"):
        restore_from(run_copy)
    assert saved_steps(run_copy) == [25, 50, 60]


def test_damage_is_noticed_in_a_bucket(run_copy, restore_from, bucket):
    shutil.rmtree(run_copy / "steps/25")
    (run_copy / "steps/60/config/metadata").unlink()
    with pytest.warns(UserWarning, match="steps/60 is damaged"):
        assert restore_from(epath.Path(bucket.upload(run_copy, "run")))[0] == 50


def test_folder_that_cannot_be_renamed_is_refused_before_the_first_save(tmp_path, monkeypatch):
    def as_gcsfuse_does(*_, **__):
        raise OSError(errno.EMFILE, "Too many open files")

    monkeypatch.setattr(Path, "rename", as_gcsfuse_does)
    with pytest.raises(UsageError, match=r"cannot rename a folder.*gs://"):
        Series(epath.Path(tmp_path), 1, "latest")
    assert list(tmp_path.iterdir()) == []


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def halve(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def delete(path):
    path.unlink()


@pytest.mark.slow
@pytest.mark.parametrize("damage", [flip_a_bit, halve, delete])
def test_damage_to_any_file_is_noticed_or_harmless(
    finished_run, tmp_path, restore_from, damage, recwarn
):
    _, sound = restore_from(finished_run)
    files = [x for x in contents(finished_run / "steps/60") if x.stat().st_size]
    steps = set()
    for number, file in enumerate(files):
        workdir = shutil.copytree(finished_run, tmp_path / str(number))
        damage(workdir / file.relative_to(finished_run))
        recwarn.clear()
        step, state = restore_from(workdir)
        steps.add(step)
        assert any("is damaged" in str(x.message) for x in recwarn) == (step == 50), file
        if step == 60:
            chex.assert_trees_all_equal(state, sound)
    assert 50 in steps


@pytest.mark.parametrize("item", first_quick(["config", "variables"]))
def test_run_with_no_sound_checkpoint_is_left_alone(run_copy, restore_from, item):
    for folder in run_copy.glob(f"steps/*/{item}"):
        shutil.rmtree(folder)
    before = contents(run_copy)
    with pytest.raises(UsageError, match=r"No checkpoint in .* can be read"):
        restore_from(run_copy)
    assert contents(run_copy) == before
