"""The probe of frozen features, and the head that a run starts from."""

import dataclasses
import shutil

import chex
import jax
import numpy as np
import pytest
from scipy import special

import shiftjax
from experiments.finetune.run import ridge
from experiments.pretrained import plan
from shiftjax.cli import main
from shiftjax.errors import UsageError
from shiftjax.preprocessing import Preprocessing
from shiftjax.tasks.classification import training as classification
from shiftjax.tasks.classification.probe import fit_probe
from shiftjax.training.config_files import load_config
from shiftjax.training.dry_run import trace_step
from shiftjax.training.experiment import create_experiment
from shiftjax.training.program import Program
from shiftjax.weights.description import Description, Metadata, Saved
from shiftjax.weights.exports import write_export
from tests.support.arrays import random_variables
from tests.support.checkpoints import RECORDINGS, write_checkpoint
from tests.support.folders import save
from tests.support.runs import as_flags, finish, logged, two_hosts

CLASSES = ("blue", "green", "red")


def clouds(counts, width=64, seed=0, spread=0.25):
    """Overlapping Gaussian classes, far from the origin, as pooled features are."""
    centres = spread * np.random.default_rng(0).normal(size=(len(counts), width))
    labels = np.repeat(np.arange(len(counts)), counts)
    noise = np.random.default_rng([1, seed]).normal(size=(len(labels), width))
    return 5 + centres[labels] + noise, labels


def logits_of(probe, features):
    kernel, bias = probe
    return features @ kernel + bias


@pytest.mark.parametrize("counts", [[12] * 4, [200] * 4, [300, 60, 20, 10]])
def test_probe_is_as_accurate_as_a_ridge_regression_and_as_sure_as_it_is_right(counts):
    training, (features, labels) = (
        clouds(counts),
        clouds(np.multiply(counts, 2400 // sum(counts)), seed=1),
    )
    logits = logits_of(fit_probe(*training, np.array(counts, float)), features)
    accuracy = np.mean(logits.argmax(axis=1) == labels)
    assert accuracy > np.mean(ridge(*training, features) == labels) - 0.02
    assert special.softmax(logits, axis=1).max(axis=1).mean() == pytest.approx(accuracy, abs=0.1)


def test_probe_follows_the_weights_of_the_classes():
    training, (features, labels) = clouds([400, 20], spread=0.15), clouds([500, 500], seed=1)
    usual, balanced = (
        logits_of(fit_probe(*training, np.array(masses)), features[labels == 1]).argmax(axis=1)
        for masses in ([400.0, 20.0], [1.0, 1.0])
    )
    assert usual.mean() + 0.2 < balanced.mean()


@pytest.mark.parametrize("counts", [[1, 1, 1], [5, 0, 5], [6, 0], [1, 0]])
def test_probe_of_very_few_examples_labels_them_rightly(counts):
    features, labels = clouds(counts, spread=3)
    logits = logits_of(fit_probe(features, labels, np.array(counts, float)), features)
    assert np.abs(logits).max() < 50
    np.testing.assert_array_equal(logits.argmax(axis=1), labels)


def test_probe_of_constant_features_gives_the_shares_of_the_classes():
    probe = fit_probe(np.ones((8, 3)), np.array([0] * 6 + [1] * 2), np.array([6.0, 2.0]))
    np.testing.assert_allclose(special.softmax(logits_of(probe, np.ones(3))), [0.75, 0.25], 1e-4)


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("photos"), np.random.default_rng(0)
    for split, counts in {"train": (9, 6, 2), "test": (2, 2, 2)}.items():
        for label, count in enumerate(counts):
            for i in range(count):
                pixels = rng.integers(40, size=(40, 40, 3)) + 200 * np.eye(3, dtype=int)[2 - label]
                save(pixels.astype(np.uint8), folder / f"{split}/{CLASSES[label]}/{i}.png")
    return folder


@pytest.fixture
def flags(photos, tmp_path):
    source = write_checkpoint("transformers_vit", tmp_path / "source")
    return {"model.name": str(source), "data.name": str(photos), "data.workers": 0}


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "changes"),
    [
        ("transformers_vit", {"optimizer.ema_decay": 0.9, "class_weights": "balanced"}),
        slow("transformers_dinov2", {"model.frame": "crop", "model.views": 2}),
        slow("transformers_upernet", {"model.frame": "seam", "model.dtype": "bfloat16"}),
    ],
)
def test_run_starts_from_a_head_that_knows_the_classes(source, changes, flags, tmp_path):
    name = str(write_checkpoint(source, tmp_path / source))
    assert_head_is_fitted(flags | changes | {"model.name": name})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("cvt_micro", {"widths": (8, 16)}),
        ("swinv2_micro", {"width": 8}),
        ("mvitv2_micro", {"width": 8, "image_size": 32}),
    ],
)
def test_head_of_each_family_is_fitted(name, options, flags, tmp_path):
    options = options | {"depths": (1, 1), "num_heads": (1, 2), "num_classes": 3}
    preprocessing = Preprocessing(image_size=32, enlarge=False, mean=(0.5,) * 3, std=(0.25,) * 3)
    metadata = Metadata(("a", "b", "c"), preprocessing)
    description = Description.of(name, options, metadata, "classification")
    variables = random_variables(description.model, np.zeros((1, 32, 32, 3), np.float32))
    write_export(tmp_path / name, Saved(description, lambda: variables))
    assert_head_is_fitted(flags | {"model.name": str(tmp_path / name)})


def assert_head_is_fitted(flags):
    experiment = create_experiment(load_config("finetune", flags))
    start = Program(experiment).initial_state().evaluated
    (batch,) = experiment.evaluation_batches()
    logits = jax.jit(experiment.model.apply)(start, batch["image"])
    np.testing.assert_array_equal(logits.argmax(axis=1), batch["label"])
    before = experiment.pretrained.read()
    chex.assert_trees_all_equal(before["params"] | {"head": 0}, start["params"] | {"head": 0})


@pytest.mark.parametrize(("names", "is_kept"), [(CLASSES, True), (CLASSES[::-1], False)])
def test_head_is_kept_only_for_the_same_classes(names, is_kept, flags, tmp_path):
    shapes = RECORDINGS["transformers_vit"]["layout"]
    head = {x: np.ones((3, *shapes[x][1:]), "f") for x in ("classifier.weight", "classifier.bias")}
    labels = {"id2label": dict(enumerate(names))}
    write_checkpoint("transformers_vit", tmp_path / "source", config=labels, tensors=head)
    experiment = create_experiment(load_config("finetune", flags))
    fitted = experiment.prepare(experiment.pretrained.read())
    assert (fitted["params"]["head"]["kernel"] == 1).all() == is_kept


def test_large_set_is_sampled_with_all_of_its_rare_classes(flags, monkeypatch):
    def fit(features, labels, masses, smoothing):
        seen.append((np.bincount(labels).tolist(), masses.tolist()))
        return fit_probe(features, labels, masses, smoothing)

    seen = []
    monkeypatch.setattr(classification, "_FITTED", 10)
    monkeypatch.setattr(classification, "fit_probe", fit)
    experiment = create_experiment(load_config("finetune", flags | {"class_weights": (1, 1, 2)}))
    experiment.prepare(experiment.pretrained.read())
    assert seen == [([4, 4, 2], [9, 6, 4])]


def test_dry_run_fits_nothing(flags):
    config = load_config("finetune", flags | {"model.num_classes": 7, "data.name": "./absent"})
    assert trace_step(config).out_info[0].variables["params"]["head"]["bias"].shape == (7,)


def test_model_without_weights_has_no_head_to_fit():
    with pytest.raises(UsageError, match="fit_head needs trained features"):
        load_config(overrides={"fit_head": True})


def test_grids_are_the_sources_unless_asked(flags):
    def policy(changes):
        return create_experiment(load_config("finetune", flags | changes)).model.policy

    saved = shiftjax.load(flags["model.name"])[0].policy
    assert policy({}) == saved
    assert policy({"model.adaptive": True}) == dataclasses.replace(saved, adaptive_tokens=True)
    assert policy({"model.boundary": "circular"}).adaptive_tokens
    assert not policy({"model.boundary": "circular", "model.adaptive": False}).adaptive_tokens


def test_program_may_choose_the_grids_on_the_loaded_config(flags):
    config = load_config("finetune", flags)
    config.model.adaptive = True
    assert create_experiment(config).model.policy.adaptive_tokens


def test_published_results_keep_their_recipe():
    for row in (x for x in plan.ROWS.values() if x.config == "finetune"):
        config = load_config(row.config, row.changes)
        recipe = config.fit_head, config.optimizer.layer_decay, config.optimizer.learning_rate
        assert recipe == (False, 1, 3e-4)


@pytest.mark.slow
def test_run_that_resumes_is_not_fitted_again(flags, tmp_path, monkeypatch):
    run, flags = tmp_path / "run", flags | {"total_steps": 2, "checkpoint_every": 1}
    command = ["train", "--config=finetune", f"--workdir={run}", *as_flags(flags)]
    assert main(command) == 0
    weights = shiftjax.load(run)[1]
    shutil.rmtree(run / "steps/2")
    monkeypatch.delattr(classification, "fit_probe")
    assert main(command) == 0
    chex.assert_trees_all_equal(shiftjax.load(run)[1], weights)


@pytest.mark.slow
def test_two_hosts_fit_the_head_that_one_does(flags, tmp_path):
    flags = ["--config=finetune", *as_flags(flags | {"total_steps": 1})]
    with two_hosts(tmp_path / "two", [*flags, "--config.fsdp=2"]) as trainers:
        finish(*trainers)
    assert main(["train", f"--workdir={tmp_path / 'one'}", *flags]) == 0
    one, two = (logged(tmp_path / x, "train/loss") for x in ("one", "two"))
    assert two == pytest.approx(one, rel=1e-3)
    assert one[1] < np.log(3) / 2
