"""The trainer on the other families, and from pretrained weights."""

import os
import shutil
import subprocess
import sys

import chex
import jax
import numpy as np
import pytest

import shiftjax
from shiftjax.errors import UsageError
from shiftjax.training.config_files import load_config
from shiftjax.training.experiment import create_experiment
from shiftjax.training.loop import train
from tests.support.checkpoints import write_checkpoint
from tests.support.runs import read_results, without_speed

TWO_STAGES = {"model.depths": (1, 1), "model.num_heads": (1, 2)}


@pytest.fixture
def overrides(tiny_overrides):
    """A few steps, without the tiny Swin's sizes."""
    short = {"total_steps": 4, "checkpoint_every": 2, "data.eval_split": "test[:16]"}
    return {key: x for key, x in tiny_overrides.items() if not key.startswith("model.")} | short


@pytest.mark.slow
@pytest.mark.parametrize("name", ["a_swinv2_micro", "a_cvt_micro", "a_mvitv2_micro"])
def test_family_learns(name, overrides, tmp_path):
    changes = {"model.name": name, "total_steps": 60, "checkpoint_every": 60}
    changes |= {"model.widths": (16, 32)} if "cvt" in name else {"model.width": 16}
    changes["data.eval_split"] = "train[:64]"
    results = train(load_config(overrides=overrides | TWO_STAGES | changes), tmp_path)
    assert results["top1"] > 20
    assert results["c_cons"] == 100


@pytest.mark.slow
def test_statistics_are_global_saved_and_resumed(overrides, tmp_path):
    overrides |= {"model.name": "cvt_micro", "model.widths": (8, 16), **TWO_STAGES}
    one, two, resumed = tmp_path / "one", tmp_path / "two", tmp_path / "resumed"
    train(load_config(overrides=overrides), one)
    expected = shiftjax.load(one)[1]
    assert all(np.abs(x - x.round()).max() > 1e-3 for x in jax.tree.leaves(expected["batch_stats"]))

    flags = [f"--config.{key}={value}" for key, value in overrides.items()]
    environment = {**os.environ, "JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"}
    subprocess.run(
        [sys.executable, "train.py", f"--workdir={two}", *flags], env=environment, check=True
    )
    chex.assert_trees_all_close(
        shiftjax.load(two)[1]["batch_stats"], expected["batch_stats"], atol=1e-4
    )

    shutil.rmtree(shutil.copytree(one, resumed) / "steps/4")
    train(load_config(overrides=overrides), resumed)
    chex.assert_trees_all_equal(shiftjax.load(resumed)[1], expected)


@pytest.mark.slow
def test_fine_tuning_starts_from_the_source_and_then_needs_only_its_config(overrides, tmp_path):
    source, run = write_checkpoint("transformers_vit", tmp_path / "vit"), tmp_path / "run"
    overrides |= {"model.name": source, "model.adaptive": True, "optimizer.learning_rate": 1e-4}
    config = load_config(overrides=overrides | {"data.image_size": 48})
    results = train(config, run)

    model, tuned = shiftjax.load(run)
    expected_model, start = shiftjax.load(source, adaptive=True, num_classes=10, image_size=48)
    assert model == expected_model
    changes = jax.tree.leaves(jax.tree.map(lambda a, b: np.abs(a - b).max(), tuned, start))
    assert 0 < min(changes) <= max(changes) < 1e-3
    metadata = shiftjax.metadata(run)
    assert metadata.class_names[9] == "Ankle boot"
    assert (metadata.preprocessing.shape, metadata.preprocessing.std) == (
        (48, 48, 3),
        (0.2, 0.3, 0.4),
    )

    (source / "model.safetensors").unlink()
    shutil.rmtree(run / "steps/4")
    assert without_speed(again := train(config, run)) == without_speed(results)
    assert train(config, run) == again == read_results(run)  # with no step left, the speed stays


@pytest.mark.slow
def test_a_run_is_a_source_too(overrides, finished_run):
    experiment = create_experiment(load_config(overrides=overrides | {"model.name": finished_run}))
    model, variables = shiftjax.load(finished_run)
    assert experiment.model == model
    chex.assert_trees_all_equal(experiment.pretrained.read(), jax.device_get(variables))


def test_size_and_crop_of_a_source_can_be_changed(overrides, tmp_path):
    overrides |= {"model.name": write_checkpoint("transformers_cvt", tmp_path)}
    config = load_config(overrides=overrides | {"model.image_size": 48, "data.crop_fraction": 1})
    preprocessing = create_experiment(config).preprocessing
    assert (preprocessing.image_size, preprocessing.crop_fraction) == (48, 1)


def test_tables_are_made_for_the_size_of_the_data(overrides):
    config = load_config(overrides=overrides | {"model.name": "mvitv2_t", "data.image_size": 64})
    assert create_experiment(config).model.image_size == 64


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model.adaptiv": True}, "Did you mean 'adaptive'"),
        ({"data.std": (1, 1)}, "3 channel"),
        ({"model.image_size": 48, "data.image_size": 64}, "differ"),
    ],
)
def test_mistake_is_reported_before_anything_is_written(overrides, change, message, tmp_path):
    overrides |= {"model.name": write_checkpoint("transformers_vit", tmp_path / "vit"), **change}
    with pytest.raises(UsageError, match=message):
        train(load_config(overrides=overrides), tmp_path / "run")
    assert not (tmp_path / "run").exists()
