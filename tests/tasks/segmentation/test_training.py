"""Training a segmenter, and using it."""

import itertools
import json
import shutil

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image

import shiftjax
from shiftjax.cli import main
from shiftjax.errors import UsageError
from shiftjax.preprocessing import Preprocessing
from shiftjax.tasks.segmentation.training import cross_entropy
from shiftjax.training.config import complete
from shiftjax.training.config_files import load_config
from shiftjax.training.experiment import create_experiment
from shiftjax.training.loop import train
from shiftjax.training.optimizer import learning_rate_schedule
from shiftjax.training.program import Program
from shiftjax.weights.description import Description, Metadata, Saved
from tests.support import arrays
from tests.support.checkpoints import write_checkpoint
from tests.support.folders import blocks, save, write_folder
from tests.support.runs import read_results, without_speed

TINY = {"model.width": 8, "model.depths": (1, 1), "model.num_heads": (1, 1), "model.bins": (1, 2)}
SIZES = [(32, 32), (40, 70), (21, 33), (32, 48)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    write_folder(root := tmp_path_factory.mktemp("blocks"), SIZES)
    return root


@pytest.fixture(scope="module")
def config_of(folder):
    settings = {"data.name": folder, "augment.crop_size": 32, "batch_size": 1, "total_steps": 150}
    settings |= {"optimizer.learning_rate": 0.01, "checkpoint_every": 140, "eval_every": 100}
    return lambda changes: load_config("segmentation", settings | changes)


@pytest.fixture(scope="module")
def run(config_of, tmp_path_factory):
    train(config_of(TINY), workdir := tmp_path_factory.mktemp("segmenter"))
    return workdir


@pytest.mark.slow
def test_run_with_a_batch_of_one_learns_and_reports_and_predict_agrees(
    run, folder, tmp_path, capsys, monkeypatch
):
    # Blocks have edges that pass for the seam, and a run lays its tiles from the corner.
    monkeypatch.setattr(
        "shiftjax.tasks.segmentation.predict.masks.seam_of", lambda *_: np.zeros(2, int)
    )
    results = json.loads((run / "results.json").read_text())
    assert results["miou"] > 60
    assert results["mascc"] == 100
    assert 50 < results["massc"] < 100
    assert np.mean(list(results["class_iou"].values())) == pytest.approx(results["miou"])
    assert (results["examples"], results["split"], results["tile"]) == (4, "val", [32, 32])

    assert main(["export", str(run), str(tmp_path / "export")]) == 0
    images = sorted(map(str, (folder / "images/val").iterdir()))
    command = ["predict", str(tmp_path / "export"), *images, f"--output={tmp_path}", "--json"]
    capsys.readouterr()
    assert main(command) == 0
    hits = []
    for seed, answer in enumerate(json.loads(capsys.readouterr().out)):
        with Image.open(answer["mask"]) as mask, Image.open(answer["overlay"]) as overlay:
            hits.extend((np.asarray(mask) == blocks(*SIZES[seed], seed)[1]).ravel())
            assert (mask.mode, overlay.mode, overlay.size) == ("P", "RGB", mask.size)
        assert sum(x["share"] for x in answer["classes"]) == pytest.approx(1)
    assert 100 * np.mean(hits) == pytest.approx(results["pixel_accuracy"], abs=0.05)

    assert main(command) == 2
    assert "00_mask.png exists" in capsys.readouterr().err


@pytest.mark.slow
def test_whole_masks_move_with_images_of_one_name(run, tmp_path):
    image, _ = blocks(45, 70, 9)
    save(image, tmp_path / "a/x.png")
    save(np.roll(image, (3, -1), axis=(0, 1)), tmp_path / "b/x.png")
    paths = [str(tmp_path / name / "x.png") for name in "ab"]
    flags = [f"--output={tmp_path}", "--whole", "--model.image_size=32"]
    assert main(["predict", str(run), *paths, *flags]) == 0
    first, second = (np.asarray(Image.open(tmp_path / f"{x}_mask.png")) for x in ("x", "x-2"))
    assert len(np.unique(first)) == 3
    np.testing.assert_array_equal(np.roll(first, (3, -1), axis=(0, 1)), second)


@pytest.mark.slow
def test_resumed_run_ends_on_the_same_bits(run, config_of, tmp_path):
    shutil.rmtree(shutil.copytree(run, tmp_path / "run") / "steps/150")
    results = train(config_of(TINY), tmp_path / "run")
    assert without_speed(results) == without_speed(read_results(run))
    chex.assert_trees_all_equal(shiftjax.load(tmp_path / "run")[1], shiftjax.load(run)[1])


def test_crop_frame_trains_on_the_pixels_that_it_sees_and_tiles_at_their_size(config_of):
    framed = {**TINY, "model.frame": "crop", "augment.crop_size": 48}
    experiment, images = create_experiment(config_of(framed)), arrays.scenes(3, 48, 48)
    batch = {"image": images, "label": jnp.ones((3, 48, 48), jnp.int32)}

    def loss(logits):
        return experiment.objective(lambda *_, **__: (logits, None), batch)[0]

    counted = jax.jit(jax.grad(loss))(jnp.zeros((3, 48, 48, 3))).any(axis=-1)
    offsets = shiftjax.ops.select_crop(np.asarray(images)).offset
    for pixels, (top, left) in zip(counted, offsets, strict=True):
        expected = np.pad(np.ones((42, 42)), [(top, 6 - top), (left, 6 - left)])
        np.testing.assert_array_equal(pixels, expected)
    assert experiment.preprocessing.tile == (42, 42)
    with pytest.raises(UsageError, match=r"crop frame needs.*Raise evaluation.tile"):
        create_experiment(config_of({**framed, "evaluation.tile": 24}))


def test_loss_counts_only_labelled_pixels_and_survives_having_none():
    logits = jnp.log(jnp.array([[0.5, 0.5], [0.2, 0.8], [0.9, 0.1]]))
    assert cross_entropy(logits, jnp.array([0, 1, -1])) == pytest.approx(-np.log(0.5 * 0.8) / 2)
    loss, gradient = jax.value_and_grad(cross_entropy)(logits, jnp.full(3, -1))
    assert loss == 0
    assert not gradient.any()


def test_auxiliary_loss_has_its_weight(config_of):
    heads = arrays.noise(1, 2, 2, 3), arrays.noise(1, 2, 2, 3, seed=1)
    batch = {"image": None, "label": jnp.array([[[0, 1], [2, -1]]])}
    loss, _ = create_experiment(config_of(TINY)).objective(lambda *_, **__: heads, batch)
    first, second = (cross_entropy(x, batch["label"]) for x in heads)
    assert loss == pytest.approx(first + 0.4 * second)


def test_polynomial_schedule():
    settings = {"learning_rate": 4, "warmup_fraction": 0.2, "schedule": "polynomial", "power": 2}
    schedule = learning_rate_schedule(complete({"total_steps": 100, "optimizer": settings}))
    assert [float(schedule(step)) for step in (0, 10, 20, 60, 100)] == pytest.approx(
        [0, 2, 4, 1, 0]
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    arrays.first_quick(
        ["transformers_swin", "transformers_cvt", "transformers_vit", "timm_swinv2"]
    ),
)
def test_backbone_starts_from_a_classifier(name, config_of, tmp_path):
    source = write_checkpoint(name, tmp_path)
    changes = {"model.name": source, "model.adaptive": True, "model.decoder_width": 8}
    experiment = create_experiment(config_of(changes))
    variables, images = experiment.pretrained.read(), arrays.noise(1, 32, 48, 3)
    assert experiment.preprocessing.mean == shiftjax.metadata(source).preprocessing.mean
    assert jax.eval_shape(experiment.model.apply, variables, images).shape == (1, 32, 48, 3)
    for collection, stored in jax.device_get(shiftjax.load(source)[1]).items():
        backbone = {key: x for key, x in stored.items() if key not in ("norm", "head")}
        chex.assert_trees_all_equal(variables[collection]["backbone"], backbone)


@pytest.mark.slow
def test_segmenter_as_a_source_keeps_all_but_its_heads(config_of, tmp_path):
    source = write_checkpoint("transformers_upernet", tmp_path)
    experiment = create_experiment(
        config_of({"model.name": source, "task": None, "evaluation.tile": 48})
    )
    before, after = (x["params"] for x in (shiftjax.load(source)[1], experiment.pretrained.read()))
    for head in ("head", "auxiliary_head"):
        assert (before.pop(head)["bias"].shape, after.pop(head)["bias"].shape) == ((5,), (3,))
    chex.assert_trees_all_equal(after, jax.device_get(before))

    model, variables = shiftjax.load(source, task="classification", num_classes=7)
    assert jax.eval_shape(model.apply, variables, jnp.ones((1, 32, 32, 3))).shape == (1, 7)
    chex.assert_trees_all_equal(variables["params"]["stage_3"], before["backbone"]["stage_3"])


def test_grey_source_takes_colours_unless_it_is_kept_grey(config_of, tmp_path, monkeypatch):
    grey = Preprocessing(image_size=32, enlarge=True, mean=(0.0,), std=(1.0,))
    description = Description.of("swin_micro", {"num_classes": 2}, Metadata(("a", "b"), grey))
    monkeypatch.setattr(
        "shiftjax.tasks.images.training.open_saved", lambda _: Saved(description, dict)
    )
    assert create_experiment(config_of({"model.name": tmp_path})).preprocessing.mean == (0,) * 3
    with pytest.warns(UserWarning, match="colours are lost"):
        create_experiment(config_of({"model.name": tmp_path, "model.channels": 1}))


def test_a_segmenter_s_name_is_enough_to_train_offline():
    experiment = create_experiment(load_config(overrides={"model.name": "a_cvt_micro_upernet"}))
    batch = next(iter(experiment.training_batches(range(1))))
    assert (batch["image"].shape, batch["label"].shape) == ((64, 64, 64, 1), (64, 64, 64))
    assert experiment.model.num_classes == 11


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "boundary"),
    list(itertools.product(["swin", "a_swin", "swinv2", "a_swinv2"], ["circular", "open"])),
)
def test_each_of_the_paper_s_runs_traces(name, boundary, tmp_path):
    root = tmp_path / "ADEChallengeData2016"
    write_folder(root, splits=("training", "validation"))
    (root / "masks").rename(root / "annotations")
    changes = {"model.name": f"{name}_t_upernet", "model.boundary": boundary}
    experiment = create_experiment(load_config("ade20k", changes | {"data.data_dir": tmp_path}))
    batch = next(iter(experiment.training_batches(range(1))))
    images = jax.eval_shape(experiment.augment, jax.random.key(0), batch)["image"]
    assert (images.shape, experiment.model.num_classes) == ((16, 512, 512, 3), 150)

    program = Program(experiment)

    def step(key):
        return program.step_function()(program.initial_state(), batch, key, 0)[1]

    assert jax.eval_shape(step, jax.random.key(0))["loss"].shape == ()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model.name": "a_cvt_micro"}, "Did you mean 'a_cvt_micro_upernet'"),
        ({"task": None, "model.name": "swin_t"}, "is for segmentation, and this run is for class"),
        ({"data.enlarge": True}, "data.enlarge is for classification"),
        ({"augment.crop_size": 8}, "augment.crop_size of at least 16"),
        ({"augment.scale": (2, 1)}, "least, greatest"),
        ({"evaluation.max_shift": 12}, "Lower evaluation.max_shift"),
        ({"data.colours": ((1, 2), (3, 4))}, "red, green, blue"),
        ({"model.num_classes": 2}, "has the label 2"),
    ],
)
def test_mistake_is_reported_before_anything_is_written(config_of, change, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        train(config_of(change), tmp_path / "run")
    assert not (tmp_path / "run").exists()
