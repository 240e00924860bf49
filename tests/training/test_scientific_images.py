"""From scientific files, through training, to every command."""

import dataclasses
import json
import shutil
import warnings

import chex
import jax
import numpy as np
import pytest
import tifffile
from PIL import Image

import shiftjax
from shiftjax.cli import main
from shiftjax.errors import UsageError
from shiftjax.training.checkpoints.identity import differences, values_of
from shiftjax.training.config_files import load_config
from shiftjax.training.experiment import create_experiment
from shiftjax.training.loop import train
from shiftjax.weights.description import Description
from shiftjax.weights.migrations import upgrade
from tests.support import arrays
from tests.support.checkpoints import write_checkpoint
from tests.support.folders import blocks, save

TINY = {"model.width": 8, "model.depths": (1,), "model.num_heads": (1,), "batch_size": 8}
TINY |= {"total_steps": 40, "checkpoint_every": 30, "optimizer.learning_rate": 0.01}


def six_bands(rng, labels):
    """Only the fifth band tells the classes apart."""
    pixels = rng.normal(size=(*labels.shape, 6)) * [1, 1, 1, 90, 1e-3, 1] + [0, 0, 0, 300, 0, 0]
    pixels[..., 4] += 4e-3 * labels
    return pixels.astype(np.float32)


def twelve_bits(rng, labels):
    """The upper 8 of 16 bits are the same everywhere."""
    return (2048 + 80 * labels + rng.integers(60, size=labels.shape)).astype(np.uint16)


def write_classes(root, draw, count=20):
    rng = np.random.default_rng(0)
    for split in ("train", "val"):
        for i in range(2 * count):
            (folder := root / split / "ab"[i % 2]).mkdir(parents=True, exist_ok=True)
            tifffile.imwrite(folder / f"{i}.tif", draw(rng, np.full((32, 32), i % 2)))
    return root


def config_of(folder, changes=(), name="fashion_mnist"):
    return load_config(name, {**TINY, "data.name": folder, **dict(changes)})


@pytest.mark.slow
@pytest.mark.parametrize("draw", [six_bands, twelve_bits])
def test_classes_that_no_photo_shows_are_learned_and_every_command_agrees(draw, tmp_path, shell):
    data, run = write_classes(tmp_path / "data", draw), tmp_path / "run"
    assert train(config_of(data), run)["top1"] > 95
    preprocess = shiftjax.metadata(run).preprocessing
    seen = np.stack([preprocess(path) for path in data.glob("train/*/*")])
    np.testing.assert_allclose(seen.mean(axis=(0, 1, 2)), 0, atol=1e-3)
    np.testing.assert_allclose(seen.std(axis=(0, 1, 2)), 1, atol=1e-3)

    shell("export", run, export := tmp_path / "export")
    for flags in ([], ["--frame=crop"]):
        answers = json.loads(shell("predict", export, data / "val/b", "--json", *flags))
        assert {answer["classes"][0]["name"] for answer in answers} == {"b"}
    shell("embed", export, data / "val", f"--output={tmp_path}/x.npz")
    assert len(np.unique(np.load(tmp_path / "x.npz")["embeddings"], axis=0)) == 40
    shell("evaluate", export, f"--data={data}", "--worst_shift=0", f"--output={tmp_path}")
    assert json.loads((tmp_path / "audit.json").read_text())["top1"] > 95


@pytest.mark.slow
def test_control_as_photos_they_cannot_be_learned(tmp_path):
    config = config_of(write_classes(tmp_path / "data", twelve_bits), {"data.bits": 16})
    assert train(config, tmp_path / "run")["top1"] == 50


@pytest.mark.slow
def test_run_resumes_with_its_own_statistics(tmp_path):
    data, run = write_classes(tmp_path / "data", six_bands), tmp_path / "run"
    config = config_of(data, {"augment.crop_area": (0.5, 1.0)})
    train(config, run)
    weights, metadata = shiftjax.load(run)[1], shiftjax.metadata(run)
    shutil.rmtree(run / "steps/40")
    train(config, run)
    chex.assert_trees_all_equal(shiftjax.load(run)[1], weights)

    tifffile.imwrite(data / "train/a/0.tif", np.ones((32, 32, 6), np.float32))
    train(config, run)
    assert shiftjax.metadata(run) == metadata


def resumed_from_release(config, stored, **preprocessing):
    """Resumes the run of `stored` as a release without the contract wrote it, or raises."""
    earlier = create_experiment(stored)
    settings, described = (
        values_of(earlier),
        json.loads(json.dumps(earlier.description.to_json())),
    )
    for key in ("bits", "fill_value", "accept", "value_range", "assumed"):
        settings.pop(f"data.{key}", None)
        del described["metadata"]["preprocessing"][key]
    described["metadata"]["preprocessing"] |= preprocessing
    resumed = create_experiment(config, stored := upgrade(described, settings))
    assert differences(stored, resumed) == []
    return resumed.preprocessing


def test_run_stored_before_the_key_goes_on_reading_photos(tmp_path):
    config = config_of(write_classes(tmp_path, twelve_bits, count=2))
    assert create_experiment(config).preprocessing.raw == "integer"
    described = create_experiment(config_of(tmp_path, {"data.bits": 16})).description.to_json()
    for key in ("bits", "accept"):
        del described["metadata"]["preprocessing"][key]
    with pytest.warns(UserWarning, match="only the upper 8"):
        stored = create_experiment(config, upgrade(described, {"seed": 0})).preprocessing
    assert (stored.raw, stored.mean) == (None, (0.5,) * 3)
    with warnings.catch_warnings(action="ignore"):
        assert np.unique(stored.read(tmp_path / "val/a/0.tif")).tolist() == [8]


def with_fill(rng, labels):
    pixels = rng.uniform(1, 3, labels.shape).astype(np.float32)
    pixels[:4] = -9999
    return pixels


@pytest.mark.filterwarnings("ignore:Missing pixels")
def test_undeclared_fill_is_refused_until_it_is_named_but_a_stored_run_goes_on(tmp_path):
    config = config_of(write_classes(tmp_path, with_fill, count=2))
    with pytest.raises(UsageError, match=r"train/.*tif.* exactly -9999.0.* data\.fill_value"):
        create_experiment(config_of(tmp_path, {"data.skip_unreadable": True}))
    experiment = create_experiment(config_of(tmp_path, {"data.fill_value": -9999}))
    preprocess = Description.from_json(experiment.description.to_json()).metadata.preprocessing
    assert preprocess.mean == pytest.approx([2], abs=0.05)
    assert preprocess.value_range == pytest.approx((1, 3), abs=0.01)
    assert not preprocess(tmp_path / "val/a/0.tif")[:4].any()

    stored = resumed_from_release(config, config_of(tmp_path, {"data.accept": "values"}))
    assert stored.mean == pytest.approx([-9999 / 8 + 2 * 7 / 8], abs=0.05)


@pytest.mark.parametrize("split", ["train", "val"])
def test_one_dark_frame_passes_among_bright_ones_but_not_among_8_bits(split, tmp_path):
    def with_dark_frame(draw):
        write_classes(tmp_path, draw, count=2)
        tifffile.imwrite(tmp_path / split / "a/0.tif", np.full((32, 32), 900, np.uint16))
        return create_experiment(config_of(tmp_path, {"data.pixels": "photo"}))

    preprocess = with_dark_frame(lambda *x: 16 * twelve_bits(*x)).preprocessing
    assert preprocess.bits == 16
    assert np.unique(preprocess.read(tmp_path / split / "a/0.tif")).tolist() == [3]
    with pytest.raises(UsageError, match=f"{split}/a/0.tif.* reach only 900"):
        with_dark_frame(lambda *x: twelve_bits(*x).astype(np.uint8))


def test_one_odd_file_can_be_skipped(tmp_path):
    write_classes(tmp_path, lambda *x: twelve_bits(*x).astype(np.uint8), count=6)
    tifffile.imwrite(tmp_path / "train/a/0.tif", np.zeros((2, 32, 32, 3), np.uint8))
    with pytest.raises(UsageError, match=r"a/0.tif.* data\.accept to bands"):
        create_experiment(config_of(tmp_path))
    experiment = create_experiment(config_of(tmp_path, {"data.skip_unreadable": True}))
    assert experiment.preprocessing.accept == ()


def test_stored_fine_tune_resumes_whatever_its_sources_processor(tmp_path):
    source = write_checkpoint("transformers_vit", tmp_path / "vit")
    data = write_classes(tmp_path / "data", lambda *x: twelve_bits(*x).astype(np.uint8), count=2)
    (source / "preprocessor_config.json").write_text('{"size": 32, "do_pad": true}')
    config = load_config(overrides={"model.name": str(source), "data.name": data, "batch_size": 2})
    assert resumed_from_release(config, config)(data / "val/a/0.tif").shape == (32, 32, 3)


def test_commands_name_the_option_that_reads_dim_photos(tmp_path, capsys):
    source = write_checkpoint("transformers_vit", tmp_path / "vit")
    levels = np.random.default_rng(0).integers(256, size=(32, 32), dtype=np.uint8)
    save(levels.astype(np.uint16) << 4, dim := tmp_path / "dim.png")
    assert main(["predict", str(source), str(dim)]) == 2
    assert "Set --model.bits to" in capsys.readouterr().err
    preprocess = shiftjax.metadata(source, bits=12).preprocessing
    np.testing.assert_array_equal(preprocess(dim), preprocess(levels))
    assert shiftjax.metadata(source, accept="values").preprocessing.accept == ("values",)


def test_split_in_other_units_is_refused_before_training(tmp_path):
    write_classes(tmp_path, twelve_bits, count=2)
    tifffile.imwrite(tmp_path / "val/b/1.tif", np.full((32, 32), 16 * 2100, np.uint16))
    with pytest.raises(UsageError, match=r"val/b/1.tif.* from 2048 to 2187.* data\.accept"):
        create_experiment(config_of(tmp_path))


def test_only_the_sets_of_the_mnist_family_get_a_black_background(tmp_path, data_dir):
    bundled = create_experiment(load_config(overrides={"data.data_dir": data_dir})).preprocessing
    assert (bundled.mean, bundled.std) == ((0,), (0.5,))
    folder = tmp_path / "mnist"
    config = config_of(write_classes(folder, lambda *x: twelve_bits(*x).astype(np.uint8), count=2))
    usual = create_experiment(config).preprocessing
    assert (usual.mean, usual.std) == ((0.5,) * 3, (0.25,) * 3)

    black = {"mean": (0.0,) * 3, "std": (0.5,) * 3}
    moved = config_of(shutil.copytree(folder, tmp_path / "digits"))
    for now in (config, moved):
        assert resumed_from_release(now, config, **black) == dataclasses.replace(usual, **black)


def test_settings_for_photos_and_splits_of_another_kind_are_named(tmp_path):
    data = write_classes(tmp_path, twelve_bits, count=2)
    with pytest.raises(UsageError, match=r"set data\.mean to None.* set data\.pixels=photo"):
        create_experiment(config_of(data, {"data.mean": 0.4}))
    given = {"data.pixels": "raw", "data.mean": 2000, "data.std": 50}
    assert create_experiment(config_of(data, given)).preprocessing.mean == (2000,)
    save(np.zeros((32, 32), np.uint8), data / "val/a/0.tif")
    with pytest.raises(UsageError, match=r"val/a/0.tif: It has 1 band\(s\) of 8-bit values"):
        create_experiment(config_of(data))


@pytest.mark.slow
def test_segmenter_learns_from_a_band(tmp_path, shell):
    rng, run = np.random.default_rng(0), tmp_path / "run"
    (tmp_path / "images").mkdir()
    for i in range(20):
        save(mask := blocks(32, 32, i)[1], tmp_path / f"masks/{i:02}.png")
        tifffile.imwrite(tmp_path / f"images/{i:02}.tif", six_bands(rng, mask))
    changes = {"model.patch": 2, "total_steps": 200, "augment.scale": (1.0, 1.0)}
    assert train(config_of(tmp_path, changes, "segmentation"), run)["pixel_accuracy"] > 95
    shell("predict", run, tmp_path / "images/00.tif", f"--output={tmp_path}")
    with Image.open(tmp_path / "00_mask.png") as predicted:
        assert np.mean(np.asarray(predicted) == blocks(32, 32, 0)[1]) > 0.95


@pytest.mark.parametrize("channels", arrays.first_quick([7, 1, 2]))
def test_pretrained_stem_gives_equal_channels_the_same_answer(channels, tmp_path):
    folder, grey = write_checkpoint("transformers_vit", tmp_path), arrays.noise(2, 32, 32, 1)

    def logits(count):
        model, variables = shiftjax.load(folder, channels=count)
        return jax.jit(model.apply)(variables, np.repeat(grey, count, axis=3))

    np.testing.assert_allclose(logits(channels), logits(3), atol=1e-4)
    assert shiftjax.metadata(folder, channels=channels).preprocessing.shape == (32, 32, channels)


def test_fine_tuning_takes_the_bands_and_statistics_of_the_data(tmp_path):
    source = write_checkpoint("transformers_swin", tmp_path / "swin")
    data = write_classes(tmp_path / "data", six_bands, count=2)
    experiment = create_experiment(load_config(overrides={"model.name": source, "data.name": data}))
    assert experiment.pretrained.read()["params"]["tokenizer"]["kernel"].shape == (4, 4, 6, 8)
    assert experiment.preprocessing.mean[3] == pytest.approx(300, abs=5)
