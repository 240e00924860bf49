"""The real trainer on a tiny model."""

import json
import os
import re
import shutil
import subprocess
import sys

import chex
import jax
import numpy as np
import pytest
from jax.experimental import multihost_utils

import shiftjax
from shiftjax.errors import UsageError
from shiftjax.training.config import complete
from shiftjax.training.loop import train
from tests.support.runs import contents, logged, read_results, without_speed


def test_run_learns_logs_and_reports(finished_run):
    loss = logged(finished_run, "train/loss")
    assert list(loss) == [1, 10, 20, 25, 30, 40, 50, 60]
    assert loss[60] < loss[1] - 0.05
    results = read_results(finished_run)
    assert results["c_cons"] == 100
    assert {"s_cons", "c_cons_without_anchor", "seed", "max_shift"} < set(results)
    assert (results["examples"], results["step"], results["split"]) == (50, 60, "test[:50]")
    top1 = logged(finished_run, "evaluation/top1")
    assert list(top1) == [30, 60]
    assert top1[60] == pytest.approx(results["top1"])


def test_resumed_run_ends_on_the_same_bits(finished_run, run_copy, tiny_config, capsys):
    # As a kill in the middle of the second save leaves it.
    (run_copy / "steps/50").rename(run_copy / "steps/50.orbax-checkpoint-tmp")
    shutil.rmtree(run_copy / "steps/60")
    results = train(tiny_config({"log_every": 7, "eval_every": 0}), run_copy)

    progress = capsys.readouterr().err
    assert "resume from step 25" in progress
    assert "images/s" in progress
    assert without_speed(results) == without_speed(read_results(finished_run))
    chex.assert_trees_all_equal(shiftjax.load(run_copy)[1], shiftjax.load(finished_run)[1])


@pytest.mark.slow
def test_saving_tells_jax_no_step_of_its_own(run_copy, tiny_config, monkeypatch):
    """The hosts agree on where to stop by the last step that each has told JAX."""
    told = []
    monkeypatch.setattr(multihost_utils, "reached_preemption_sync_point", told.append)
    shutil.rmtree(run_copy / "steps/60")
    train(tiny_config(), run_copy)
    assert (run_copy / "steps/60").exists()
    assert told == []


def test_finished_run_is_only_evaluated_again(run_copy, tiny_config):
    before = contents(run_copy / "steps")
    assert train(tiny_config({"data.eval_split": "test[:7]"}), run_copy)["examples"] == 7
    assert contents(run_copy / "steps") == before


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model.name": "swin_micro"}, "model.name was 'a_swin_micro' and is now 'swin_micro'"),
        ({"model.criterion": "l2"}, "model.criterion was 'peak' and is now 'l2'"),
        ({"optimizer.name": "muon"}, "optimizer.name was 'adamw' and is now 'muon'"),
        ({"total_steps": 80}, "total_steps was 60 and is now 80"),
    ],
)
def test_another_run_in_a_used_folder_is_refused(run_copy, tiny_config, change, message):
    before = contents(run_copy)
    with pytest.raises(UsageError, match=message):
        train(tiny_config(change), run_copy)
    assert contents(run_copy) == before


def test_run_from_before_an_option_existed_resumes(finished_run, run_copy, tiny_config):
    description, config = (run_copy / f"steps/60/{x}/metadata" for x in ("description", "config"))
    description.write_text(description.read_text().replace('"score_channels": 8, ', ""))
    added = '"model.score_channels": 8', '"optimizer.clip_norm": 1.0', '"optimizer.name": "adamw"'
    for entry in added:
        config.write_text(config.read_text().replace(f"{entry}, ", ""))
    stored = description.read_text() + config.read_text()
    assert not re.search("score_channels|clip_norm|adamw", stored)
    shutil.rmtree(run_copy / "steps/60/progress")  # its checksums would take the edits for damage
    results = train(tiny_config(), run_copy)
    assert without_speed(results) == without_speed(read_results(finished_run))
    assert not (run_copy / "damaged").exists()


def test_folder_that_orbax_cannot_use_is_refused_at_once(tiny_config, tmp_path):
    with pytest.raises(UsageError, match="square brackets"):
        train(tiny_config(), tmp_path / "lr[1]" / "run")
    assert list(tmp_path.iterdir()) == []


def test_config_takes_paths_and_numpy_values(tmp_path):
    config = complete({"seed": np.int64(3), "data": {"data_dir": tmp_path, "std": np.ones(2)}})
    stored = json.loads(json.dumps(config.to_dict()))
    assert (stored["seed"], stored["data"]["std"]) == (3, [1, 1])
    assert stored["data"]["data_dir"] == str(tmp_path)


@pytest.mark.slow
def test_diverged_run_stops_and_saves_nothing_broken(tiny_config, tmp_path):
    changes = {"model.name": "swin_micro", "optimizer.learning_rate": 1e30, "checkpoint_every": 1}
    with pytest.raises(UsageError, match="stopped being finite"):
        train(tiny_config(changes), tmp_path)
    assert all(np.isfinite(x).all() for x in jax.tree.leaves(shiftjax.load(tmp_path)[1]))


@pytest.mark.slow
def test_two_devices_train_as_one_does(finished_run, tiny_flags, tmp_path):
    command = [sys.executable, "train.py", f"--workdir={tmp_path}", *tiny_flags]
    environment = {**os.environ, "JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"}
    subprocess.run(command, env=environment, check=True)
    one, two = (logged(workdir, "train/loss") for workdir in (finished_run, tmp_path))
    # Later, rounding may tip a choice of offset and the runs drift apart.
    assert [two[1], two[10]] == pytest.approx([one[1], one[10]], rel=1e-4)
    assert shiftjax.load(tmp_path)[0] == shiftjax.load(finished_run)[0]

    odd = subprocess.run([*command, "--config.batch_size=15"], env=environment, capture_output=True)
    assert b"batch_size 15 does not divide over 2 devices. Try 16." in odd.stderr
