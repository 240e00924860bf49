"""One short run on a folder of photos, with everything switched on."""

import os
import shutil
import subprocess
import sys

import chex
import jax
import numpy as np
import pytest
from etils import epath

import shiftjax
from shiftjax.errors import UsageError
from shiftjax.training import loop
from shiftjax.training.config_files import load_config
from shiftjax.training.experiment import create_experiment
from shiftjax.training.program import Program
from tests.support.folders import COLOURS, save
from tests.support.runs import (
    Trainer,
    as_flags,
    contents,
    finish,
    logged,
    read_results,
    saved_steps,
)

RECIPE = {
    **{"model.width": 8, "model.depths": (1, 1), "model.num_heads": (1, 1)},
    **{"model.name": "swin_micro", "model.dtype": "bfloat16", "model.remat": True},
    **{"total_epochs": 7.5, "batch_size": 8, "microbatches": 2, "label_smoothing": 0.1},
    **{"augment.crop_area": (0.5, 1.0), "augment.rand_augment": 3, "augment.erase": 0.25},
    **{"augment.mixup": 0.2, "augment.cutmix": 0.2, "optimizer.ema_decay": 0.9},
    **{"data.validation_split": "val", "data.crop_fraction": 0.875, "data.enlarge": True},
    **{"eval_every": 5, "checkpoint_every": 10, "keep_checkpoints": 2},
    "optimizer.learning_rate": 1e-2,
}


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    root, rng = tmp_path_factory.mktemp("photos"), np.random.default_rng(0)
    for split, count in {"train": 9, "val": 3, "test": 2}.items():
        for name, colour in zip(("black", "red", "blue"), COLOURS, strict=True):
            for i in range(count):
                grain = rng.integers(20, size=(40, 48, 3), dtype=np.uint8)
                save(colour + grain, root / split / name / f"{i}.png")
    return root


@pytest.fixture(scope="module")
def config_of(photos):
    return lambda changes=(): load_config(
        overrides={**RECIPE, "data.name": photos, **dict(changes)}
    )


@pytest.fixture(scope="module")
def run(config_of, tmp_path_factory):
    loop.train(config_of({"profile_steps": (3, 4)}), workdir := tmp_path_factory.mktemp("run"))
    return workdir


@pytest.mark.slow
def test_run_lasts_its_epochs_learns_and_leaves_a_trace(run):
    results = read_results(run)
    assert (results["step"], results["split"], results["examples"]) == (26, "test", 6)
    assert (results["top1"], results["weights"]) == (100, "ema")
    assert saved_steps(run) == [20, 26]
    assert list(run.glob("logs/plugins/profile/*/*.xplane.pb"))


@pytest.mark.slow
def test_best_is_the_first_to_reach_the_highest_validation(run):
    top1 = logged(run, "validation/top1")
    assert list(top1) == [5, 10, 15, 20, 25, 26]
    step = max(top1, key=top1.get)
    assert step < 26
    assert read_results(run)["best"] == {"step": step, "split": "val", "top1": top1[step]}
    assert saved_steps(run / "best") == [step]
    assert shiftjax.load(run / "best")[0] == shiftjax.load(run)[0]


def test_only_a_higher_score_replaces_the_best_weights(config_of, tmp_path):
    experiment, variables = create_experiment(config_of()), {"x": jax.numpy.zeros(2)}
    best = loop.Best(epath.Path(tmp_path), experiment, variables)
    for step, top1 in enumerate([50.0, 70.0, 40.0, 70.0], 1):
        best.offer(step, variables, {"top1": top1})
    best.close()
    assert best.record == {"step": 2, "split": "val", "top1": 70}
    assert saved_steps(tmp_path / "best") == [2]


def test_another_run_is_refused_where_only_the_best_weights_were_saved(run, config_of, tmp_path):
    shutil.copytree(run / "best", tmp_path / "best")
    before = contents(tmp_path)
    with pytest.raises(UsageError, match="seed was 0 and is now 1"):
        loop.train(config_of({"seed": 1, "data.validation_split": None}), tmp_path)
    assert contents(tmp_path) == before


def test_damaged_best_weights_lose_their_record(run, config_of, tmp_path):
    shutil.copytree(run / "best", tmp_path / "best")
    shutil.rmtree(next(tmp_path.glob("best/steps/*/variables")))
    experiment = create_experiment(config_of())
    with pytest.warns(UserWarning, match="is damaged, and was moved"):
        best = loop.Best(epath.Path(tmp_path), experiment, Program(experiment).state_shapes[0])
    best.close()
    assert best.record is None


@pytest.mark.slow
def test_a_test_split_chooses_no_best(finished_run):
    assert "best" not in read_results(finished_run)
    assert not (finished_run / "best").exists()


def test_load_gives_the_float32_average(run, config_of):
    experiment = create_experiment(config_of())
    _, state = loop.restore(run, experiment, Program(experiment).state_shapes)
    variables = shiftjax.load(run)[1]
    chex.assert_trees_all_equal(variables, state.ema)
    assert {x.dtype.name for x in jax.tree.leaves(variables)} == {"float32"}
    assert (
        variables["params"]["head"]["kernel"] != state.variables["params"]["head"]["kernel"]
    ).all()


@pytest.mark.parametrize("crop_area", [None, (0.5, 1.0)])
def test_dry_run_has_the_batches_of_a_real_run(config_of, crop_area):
    config = config_of({"augment.crop_area": crop_area, "model.num_classes": 3})
    (batch,) = create_experiment(config).training_batches(range(1))
    shapes = create_experiment(config, without_data=True).batch_shapes()
    chex.assert_trees_all_equal_shapes_and_dtypes(batch, shapes)


@pytest.mark.slow
def test_run_resumes_after_it_and_its_photos_have_moved(run, photos, config_of, tmp_path):
    shutil.rmtree(shutil.copytree(run, tmp_path / "run") / "steps/26")
    changes = {"data.name": shutil.copytree(photos, tmp_path / "moved"), "data.workers": 2}
    results = loop.train(config_of(changes), tmp_path / "run")
    assert results["best"] == read_results(run)["best"]
    chex.assert_trees_all_equal(shiftjax.load(tmp_path / "run")[1], shiftjax.load(run)[1])


def test_other_files_are_named_and_refused(run, photos, config_of, tmp_path):
    folder = shutil.copytree(photos, tmp_path / "photos")
    (folder / "train/red/3.png").rename(folder / "train/blue/é.png")
    before = contents(run)
    with pytest.raises(UsageError, match=r"new \(blue/é.png\); 1 file\(s\) gone \(red/3.png\)"):
        loop.train(config_of({"data.name": folder}), run)
    assert contents(run) == before


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"batch_size": 7}, "batch_size 7 does not divide over 1 devices in 2 microbatches. Try 8"),
        ({"fsdp": 2}, r"fsdp 2 does not divide 1 device\(s\). Choose from \[1\]"),
        ({"model.num_classes": 10}, "has 3 classes. Leave it out"),
        ({"data.name": "cifar100"}, "shiftjax prepare cifar100"),
    ],
)
def test_mistake_gets_its_remedy_before_any_compilation(
    config_of, tmp_path, monkeypatch, change, message
):
    monkeypatch.setattr(loop, "Program", None)
    with pytest.raises(UsageError, match=message):
        loop.train(config_of({**change, "data.data_dir": tmp_path}), tmp_path / "run")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
def test_run_in_a_bucket_passes_over_damage_and_loads(run, photos, bucket, tmp_path):
    workdir = f"{bucket.url}/runs/a"
    flags = as_flags({**RECIPE, "data.name": bucket.upload(photos, "photos")})
    with Trainer(workdir, flags) as trainer:
        finish(trainer)
    chex.assert_trees_all_equal(shiftjax.load(workdir)[1], shiftjax.load(run)[1])

    for name in [x for x in bucket.objects if x.startswith("runs/a/steps/26/optimizer/ocdbt")]:
        del bucket.objects[name]
    with Trainer(workdir, flags) as trainer:
        assert "Resuming from step 20" in finish(trainer)[0].stderr
    chex.assert_trees_all_equal(shiftjax.load(workdir)[1], shiftjax.load(run)[1])
    kept = {name.split("/")[2] for name in bucket.objects if name.startswith("runs/a/")}
    folders = {"steps", "best", "damaged", "logs", ".lease"}
    assert kept == {*folders, "results.json", "training_files.json.gz", ".shiftjax-folder"}


SHARDED = """
import re, sys
import jax
from shiftjax.training.config_files import load_config
from shiftjax.training.experiment import create_experiment

photos = {"data.name": sys.argv[1], "data.eval_split": "val", "data.image_size": 64}
for name, changes in {"cifar": photos | {"model.name": "swin_micro"}, "segmentation": {}}.items():
    experiment = create_experiment(load_config(name, changes | {"batch_size": 8}))
    (batch,), key = experiment.training_batches(range(1)), jax.random.key(0)
    placed, augment = experiment.layout.place(batch), jax.jit(experiment.augment)
    program = augment.lower(key, placed).compile()
    assert not re.search("collective-|all-gather|all-reduce|all-to-all", program.as_text()), name
    images = program(key, placed)["image"]
    assert images.sharding.shard_shape(images.shape)[0] == 2
    assert abs(jax.device_get(images) - augment(key, batch)["image"]).max() < 1e-5
"""


@pytest.mark.slow
def test_augmentation_is_the_same_on_four_devices_and_needs_no_collective(photos):
    environment = {**os.environ, "JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "4"}
    subprocess.run([sys.executable, "-c", SHARDED, photos], env=environment, check=True)
