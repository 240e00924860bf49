"""Frozen stages, layer-wise decay, class weights, rolls and the steadiness loss."""

import shutil

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import traverse_util

import shiftjax
from shiftjax.errors import UsageError
from shiftjax.tasks.images.losses import Pairs, class_weights
from shiftjax.training.config import complete
from shiftjax.training.depths import Depths
from shiftjax.training.experiment import create_experiment
from shiftjax.training.loop import train
from shiftjax.training.optimizer import create_optimizer
from tests.support import arrays
from tests.support.runs import Trainer, as_flags, finish, logged

KEYS = {
    "optimizer.freeze": 1,
    "optimizer.layer_decay": 0.7,
    "class_weights": "balanced",
    "steadiness.weight": 1.0,
    "steadiness.every": 2,
    "augment.circular": True,
}


def flat(variables):
    return traverse_util.flatten_dict(variables["params"], sep="/")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("freeze", "optimizer", "learns"),
    [(1, "adamw", ("stage_1", "norm", "head")), ("backbone", "muon", ("head",))],
)
def test_frozen_parameters_keep_every_bit(
    finished_run, tiny_config, tmp_path, freeze, optimizer, learns
):
    changes = {"optimizer.freeze": freeze, "optimizer.name": optimizer, "optimizer.ema_decay": 0.9}
    train(tiny_config({"model.name": finished_run, "total_steps": 4, **changes}), tmp_path)
    before, after = (flat(shiftjax.load(run)[1]) for run in (finished_run, tmp_path))
    changed = {path for path in before if not np.array_equal(before[path], after[path])}
    assert changed == {path for path in before if path.startswith(learns)}


@pytest.mark.slow
def test_run_with_every_key_resumes_to_the_same_bits_and_trains_alike_on_four_devices(
    tiny_config, tiny_overrides, tmp_path
):
    recipe = {**KEYS, "total_steps": 8, "checkpoint_every": 4, "log_every": 1}
    train(tiny_config(recipe), alone := tmp_path / "alone")
    losses, weights = logged(alone, "train/loss"), shiftjax.load(alone)[1]
    assert min(logged(alone, "train/unsteadiness").values()) > 0
    shutil.rmtree(alone / "steps/8")
    train(tiny_config(recipe), alone)
    chex.assert_trees_all_equal(shiftjax.load(alone)[1], weights)

    with Trainer(tmp_path / "four", as_flags({**tiny_overrides, **recipe}), devices=4) as trainer:
        finish(trainer)
    assert logged(tmp_path / "four", "train/loss") == pytest.approx(losses, rel=1e-4)


def test_rate_decays_by_one_factor_for_each_block():
    paths = ["tokenizer", "stage_0/block_0", "merging_0", "stage_1/block_1", "norm", "head"]
    params = traverse_util.unflatten_dict({f"{x}/bias": np.ones(1, "f") for x in paths}, sep="/")
    config = complete({"optimizer": {"layer_decay": 0.5, "warmup_fraction": 0, "learning_rate": 1}})
    optimizer = create_optimizer(config, Depths((1, 2), has_decoder=False))
    updates = flat({"params": optimizer.update(params, optimizer.init(params), params)[0]})
    rates = [-updates[f"{path}/bias"].item() for path in paths]
    assert rates == pytest.approx([1 / 16, 1 / 8, 1 / 8, 1 / 2, 1, 1], rel=1e-4)


def frozen_modules(name, freeze, own_stages=True):
    widths = {"widths": (8, 8)} if "cvt" in name else {}
    model = shiftjax.create_model(name, depths=(1, 1), num_heads=(1, 1), **widths)
    shapes = jax.eval_shape(model.init, jax.random.key(0), jnp.zeros((1, 16, 16, 1)))["params"]
    depths = Depths.of(model, own_stages)
    paths = (x for x in traverse_util.flatten_dict(shapes) if depths.is_frozen(x, freeze))
    return {path[path[0] == "backbone"] for path in paths}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "freeze", "modules"),
    [
        ("swin_micro", 1, {"tokenizer_norm", "stage_0", "merging_0"}),
        ("mvitv2_micro", 1, {"stage_0"}),
        ("cvt_micro", 1, {"stage_0"}),
        ("cvt_micro_upernet", 1, {"stage_0"}),
        ("cvt_micro", 2, {"stage_0", "merging_0", "class_token", "stage_1"}),
        ("swin_micro_unet", 1, {"encoder_0", "merging_0"}),
        ("swin_micro_unet", "backbone", {"encoder_0", "merging_0", "encoder_1"}),
    ],
)
def test_each_family_freezes_its_own_stages(name, freeze, modules):
    assert frozen_modules(name, freeze) == {"tokenizer", *modules}


def test_run_stored_without_own_stages_keeps_what_it_froze():
    assert frozen_modules("cvt_micro", 1, False) > {"merging_0", "class_token", "stage_1"}
    assert frozen_modules("swin_micro_unet", "backbone", False) == set()


def test_class_weights_scale_each_examples_loss(tiny_config):
    np.testing.assert_allclose(class_weights("balanced", "ab", lambda: [30, 10]), [2 / 3, 2])
    with pytest.raises(UsageError, match="2 weights, but the data has 3 classes"):
        class_weights((1, 2), "abc", None)
    experiment = create_experiment(tiny_config({"class_weights": (3,) + (1,) * 9}))
    batch = {"image": None, "label": jnp.array([0, 1]), "target": jnp.eye(2, 10)}
    loss, _ = experiment.objective(lambda *_, **__: jnp.zeros((2, 10)), batch)
    assert loss == pytest.approx(2 * np.log(10))


def test_class_weights_keep_a_smoothed_target_on_its_class(tiny_config):
    weights = (0.5,) + (50,) * 9
    experiment = create_experiment(tiny_config({"class_weights": weights, "label_smoothing": 0.1}))
    target = jnp.array([[0.91] + [0.01] * 9])
    batch = {"image": None, "label": jnp.array([0]), "target": target}
    gradient = jax.grad(lambda logits: experiment.objective(lambda *_, **__: logits, batch)[0])
    np.testing.assert_allclose(gradient(jnp.zeros((1, 10))), 0.5 * (0.1 - target), atol=1e-5)


def test_class_that_the_count_missed_weighs_as_the_rarest():
    weights = class_weights("balanced", "abc", lambda: np.array([4000, 1000, 0]))
    np.testing.assert_allclose(weights, [0.5, 2, 2])


def test_two_views_of_a_map_are_compared_at_the_same_pixels():
    pairs, images = Pairs(weight=1.0, margin=2, every=2), arrays.noise(8, 12, 12, 3)

    @jax.jit
    def unsteadiness(displacement):
        batch = pairs.cut(jax.random.key(0), {"image": images}, ("image",))
        logits = pairs.rows(batch["image"]) + displacement[None]
        return pairs.with_loss(0.0, {}, logits, batch)[0]

    # A function of each pixel alone is steady, and one of its place in the view is not.
    assert unsteadiness(jnp.zeros((8, 8, 3))) == 0
    assert unsteadiness(arrays.noise(8, 8, 3, seed=1)) > 0.1
