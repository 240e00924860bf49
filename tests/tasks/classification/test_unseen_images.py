"""No figure takes a training image for an unseen one, or a blank view for a steady one."""

import json
import shutil

import numpy as np
import pytest

from shiftjax.cli import main
from shiftjax.data.training_files import TrainingFiles
from shiftjax.errors import UsageError
from shiftjax.tasks.classification.data import datasets
from shiftjax.training.config_files import load_config
from shiftjax.training.experiment import create_experiment
from shiftjax.training.loop import train
from tests.support.folders import save

TINY = {"model.width": 8, "model.depths": (1,), "model.num_heads": (1,), "batch_size": 4}


def write(root, count, seed=0):
    rng = np.random.default_rng(seed)
    for i in range(2 * count):
        save(
            rng.integers(256, size=(32, 32, 3), dtype=np.uint8),
            root / "ab"[i % 2] / f"{seed}{i}.png",
        )


def config_of(folder, **changes):
    return load_config(overrides={**TINY, "data.name": folder, "total_steps": 1, **changes})


def test_links_and_copies_are_left_out_and_a_split_of_them_is_refused(tmp_path, capsys):
    write(tmp_path / "train", 4)
    write(tmp_path / "val", 2, seed=1)
    (tmp_path / "val/a/link.png").symlink_to(tmp_path / "train/a/00.png")
    shutil.copy(tmp_path / "train/b/01.png", tmp_path / "val/b/copy.png")
    names = sorted(create_experiment(config_of(tmp_path)).eval_source.file_names)
    assert names == ["a/10.png", "a/12.png", "b/11.png", "b/13.png"]
    assert "shares 2 of its 6 images" in capsys.readouterr().err

    shutil.copytree(tmp_path / "train", tmp_path / "val", dirs_exist_ok=True)
    with pytest.raises(UsageError, match="shares 10 of its 14 images"):
        create_experiment(config_of(tmp_path))


def test_only_train_itself_asks_for_what_was_trained_on(tmp_path):
    write(tmp_path / "train1", 2)
    write(tmp_path / "train2", 2, seed=1)
    shutil.copy(tmp_path / "train1/b/01.png", tmp_path / "train2/b/copy.png")
    first, second = datasets.open_sources(str(tmp_path), ["train1", "train2"])
    record = TrainingFiles.of(first, TrainingFiles())
    assert [len(record.held_out(second, x)[0].records) for x in ("train2", "train")] == [4, 5]


def test_large_files_that_differ_in_one_pixel_are_no_copies(tmp_path):
    for i, folder in enumerate(["train/a", "train/b", "val/a", "val/b"]):
        pixels = np.zeros((1024, 1024), np.uint8)
        pixels[30, i] = 1
        save(pixels, tmp_path / folder / "0.tif")
    assert len(create_experiment(config_of(tmp_path)).eval_source.records) == 2


@pytest.mark.slow
def test_evaluate_knows_the_training_images_after_a_folder_changed(tmp_path, shell, capsys):
    write(data := tmp_path / "data", 20)
    train(config_of(data), run := tmp_path / "run")
    save(np.zeros((32, 32, 3), np.uint8), data / "a/0.png")
    save(np.ones((32, 32, 3), np.uint8), data / "b/0.png")
    flags = ["--worst_shift=0", f"--output={tmp_path}", "--overwrite"]
    assert main(["evaluate", str(run), *flags]) == 2
    assert "with the training set" in capsys.readouterr().err

    create_experiment(config_of(data, **{"model.name": run}))  # it may be trained further
    assert "with the training set" in capsys.readouterr().err

    shutil.copytree(data, tmp_path / "elsewhere")
    shell("evaluate", run, f"--data={tmp_path}/elsewhere", *flags)
    (remark,) = json.loads((tmp_path / "audit.json").read_text())["remarks"]
    assert "shares 36 of its 42 images" in remark

    shell("export", run, export := tmp_path / "export")
    for split, count in ([], 6), (["--split=all"], 42):
        shell("evaluate", export, f"--data={tmp_path}/elsewhere", *flags, *split)
        assert json.loads((tmp_path / "audit.json").read_text())["examples"] == count


@pytest.mark.slow
def test_records_that_were_trained_on_are_left_out_of_a_slice(tiny_config):
    splits = {"data.train_split": "train[:20]", "data.eval_split": "train[15:40]"}
    experiment = create_experiment(tiny_config(splits))
    others = create_experiment(tiny_config(splits | {"data.eval_split": "train[20:40]"}))
    assert list(experiment.eval_source.records) == list(others.eval_source.records)


def test_damaged_record_is_not_taken_for_none(tmp_path):
    for name, data in TrainingFiles(["a"], ["b"]).files().items():
        (tmp_path / name).write_bytes(data[:-4])
    with pytest.raises(UsageError, match="is damaged"):
        TrainingFiles.read(tmp_path)


@pytest.mark.parametrize(("key", "most"), [("evaluation.max_shift", 15), ("augment.max_shift", 31)])
def test_shift_that_leaves_nothing_in_view_is_refused(tiny_config, key, most):
    create_experiment(tiny_config({key: most}))
    with pytest.raises(UsageError, match=f"Lower {key}"):
        create_experiment(tiny_config({key: most + 1}))
