"""Opening a run with `load` and `metadata`."""

import io
import json
import shutil

import chex
import jax
import numpy as np
import pytest
from PIL import Image

import shiftjax
from shiftjax.data.source import BUNDLED
from shiftjax.errors import UsageError
from shiftjax.layers import GridPolicy
from shiftjax.models.registry import option_names
from shiftjax.weights import runs
from shiftjax.weights.exports import write_export
from shiftjax.weights.loading import open_saved
from tests.support.sources import open_source


def test_loaded_model_gives_the_reported_accuracy(finished_run, data_dir):
    model, variables = shiftjax.load(finished_run)
    metadata = shiftjax.metadata(str(finished_run))
    records = list(open_source(BUNDLED, "test[:50]", data_dir).records)
    images = np.stack([metadata.preprocessing(Image.open(io.BytesIO(r["image"]))) for r in records])
    labels = np.argmax(jax.jit(model.apply)(variables, images), axis=-1)

    reported = json.loads((finished_run / "results.json").read_text())["top1"]
    assert 100 * np.mean(labels == np.array([r["label"] for r in records])) == pytest.approx(
        reported
    )
    assert metadata.class_names[9] == "Ankle boot"


def test_checkpoint_records_its_format_and_every_option(finished_run):
    stored = json.loads((finished_run / "steps/60/description/metadata").read_text())
    assert stored["format_version"] == 1
    assert set(stored["options"]) == set(option_names("a_swin_micro"))


def test_options_change_the_model_and_keep_the_weights(finished_run, monkeypatch):
    monkeypatch.chdir(finished_run.parent)
    saved, variables = shiftjax.load(finished_run.name)
    assert saved.policy == GridPolicy()
    model, same = shiftjax.load(finished_run, anchor=False, dtype="bfloat16")
    assert (model.policy, model.dtype) == (GridPolicy(anchor=False), "bfloat16")
    chex.assert_trees_all_equal(same, variables)
    fixed, _ = shiftjax.load(finished_run, adaptive=False)
    assert fixed.policy == GridPolicy.fixed(boundary="circular", low_pass=True)


def test_baseline_becomes_adaptive_as_open_and_unfiltered(finished_run, tmp_path):
    write_export(run := tmp_path / "export", open_saved(finished_run))
    path = run / "config.json"
    stored = json.loads(path.read_text())
    stored["name"] = "swin_micro"
    stored["options"] |= vars(GridPolicy.fixed())
    path.write_text(json.dumps(stored))

    assert shiftjax.load(run)[0].policy == GridPolicy.fixed()
    assert shiftjax.load(run, adaptive=True)[0].policy == GridPolicy(
        boundary="open", low_pass=False
    )
    assert shiftjax.load(run, adaptive=True, boundary="circular")[0].policy.anchored


@pytest.mark.slow
@pytest.mark.parametrize(("num_classes", "outputs"), [(3, 3), (None, 16)])
def test_new_class_count_replaces_only_the_head(finished_run, num_classes, outputs):
    model, variables = shiftjax.load(finished_run, num_classes=num_classes)
    images = np.zeros((1, 32, 32, 1), np.float32)
    assert jax.eval_shape(model.apply, variables, images).shape == (1, outputs)
    saved = shiftjax.load(finished_run)[1]["params"]
    del saved["head"]
    variables["params"].pop("head", None)
    chex.assert_trees_all_equal(variables["params"], saved)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"adaptiv": True}, "Did you mean 'adaptive'"), ({"width": 16}, "do not fit")],
)
def test_bad_options_are_explained(finished_run, options, message):
    with pytest.raises(UsageError, match=message):
        shiftjax.load(finished_run, **options)


def test_missing_run_is_explained_and_not_created(tmp_path):
    with pytest.raises(UsageError, match="Found no checkpoint"):
        shiftjax.load(tmp_path / "absent")
    assert list(tmp_path.iterdir()) == []


def test_newer_format_is_refused(finished_run, tmp_path):
    run = shutil.copytree(finished_run, tmp_path / "run")
    (run / "steps/60/description/metadata").write_text('{"format_version": 2}')
    shutil.rmtree(run / "steps/60/progress")  # with its checksums
    with pytest.raises(UsageError, match=r"format version 2.*Upgrade"):
        shiftjax.load(run)


@pytest.mark.parametrize(
    ("item", "old", "new", "read"),
    [
        ("description", '"std": [0.5', '"std": [0.1', shiftjax.metadata),
        ("config", '"seed": 0', '"seed": 1', runs.read_config),
        ("progress", '"checksums"', '"checksumz"', shiftjax.load),
    ],
)
def test_every_reader_notices_an_edit_that_leaves_valid_json(run_copy, item, old, new, read):
    path = run_copy / "steps/60" / item / "metadata"
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(UsageError, match=f"checksum of its {item}"):
        read(run_copy)


def test_checkpoint_that_a_live_run_rotates_out_is_not_called_damaged(
    finished_run, run_copy, monkeypatch
):
    (newest := run_copy / "steps/60").rename(run_copy / "to come")
    read_arrays = runs.read_arrays

    def rotating(checkpoint, *arguments):
        if checkpoint.name == "50":
            (run_copy / "to come").rename(newest)
            shutil.rmtree(checkpoint)
        return read_arrays(checkpoint, *arguments)

    monkeypatch.setattr(runs, "read_arrays", rotating)
    chex.assert_trees_all_equal(shiftjax.load(run_copy)[1], shiftjax.load(finished_run)[1])


def test_damaged_checkpoint_is_named(finished_run, tmp_path):
    run = shutil.copytree(finished_run, tmp_path / "run")
    for path in (run / "steps/60/variables").rglob("d/*"):
        path.write_bytes(path.read_bytes()[:10])
    with pytest.raises(UsageError, match=r"Cannot read the checkpoint .*steps/60"):
        shiftjax.load(run)
