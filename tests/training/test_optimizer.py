"""The schedule, and what each optimizer does to each parameter."""

import shutil

import chex
import jax
import numpy as np
import pytest
from flax import traverse_util

import shiftjax
from shiftjax.training.config import complete
from shiftjax.training.depths import Depths
from shiftjax.training.loop import train
from shiftjax.training.optimizer import create_optimizer, learning_rate_schedule
from tests.support.runs import as_flags, finish, logged, two_hosts


def first_updates(name, params, gradients):
    config = complete({"optimizer": {"name": name, "warmup_fraction": 0}})
    optimizer = create_optimizer(config, Depths((1,), has_decoder=False))
    return jax.jit(optimizer.update)(gradients, optimizer.init(params), params)[0]


def test_schedule_warms_up_then_decays():
    config = complete(
        {"total_steps": 100, "optimizer": {"learning_rate": 2, "warmup_fraction": 0.2}}
    )
    rates = [float(learning_rate_schedule(config)(step)) for step in (0, 10, 20, 60, 100)]
    assert rates == pytest.approx([0, 1, 2, 1, 0], abs=1e-6)


@pytest.mark.parametrize("optimizer", ["adamw", "muon"])
def test_only_kernels_decay(optimizer):
    params = {name: np.ones((2, 2), np.float32) for name in ("kernel", "bias", "scale", "table")}
    params["positions"] = {"kernel": params["kernel"]}
    updates = first_updates(optimizer, params, jax.tree.map(np.zeros_like, params))
    assert [name for name, x in updates.items() if np.any(jax.tree.leaves(x))] == ["kernel"]


def test_muon_does_not_decay_a_head():
    params = {name: {"kernel": np.ones((2, 2), np.float32)} for name in ("mlp", "head")}
    updates = first_updates("muon", params, jax.tree.map(np.zeros_like, params))
    assert [name for name, x in updates.items() if np.any(x["kernel"])] == ["mlp"]


@pytest.mark.parametrize("shape", [(16, 64), (256, 32), (3, 3, 16, 8)])
def test_muon_steps_a_fifth_of_the_learning_rate_whatever_the_shape(shape):
    gradients = {"mlp": {"kernel": np.random.default_rng(0).normal(size=shape).astype(np.float32)}}
    update = first_updates("muon", jax.tree.map(np.zeros_like, gradients), gradients)
    size = np.sqrt(np.mean(np.square(update["mlp"]["kernel"])))
    # Newton-Schulz leaves the singular values near one, and not at it.
    assert size / complete({}).optimizer.learning_rate == pytest.approx(0.2, rel=0.2)


def test_muon_evens_out_hidden_kernels_and_leaves_the_rest_to_adam():
    hidden = {"mlp/kernel": (24, 8), "depthwise/kernel": (3, 3, 8), "stem/kernel": (2, 2, 3, 8)}
    others = "head/kernel", "auxiliary_head/kernel", "positions/mlp/kernel", "positions/table"
    rng = np.random.default_rng(0)
    flat = {
        path: (3 + rng.normal(size=shape)).astype(np.float32)  # one direction outweighs the rest
        for path, shape in (hidden | dict.fromkeys(others, (24, 8))).items()
    }
    gradients = traverse_util.unflatten_dict(flat, sep="/")
    params = jax.tree.map(np.zeros_like, gradients)
    updates = traverse_util.flatten_dict(first_updates("muon", params, gradients), sep="/")
    even = {path for path, x in updates.items() if np.linalg.cond(x.reshape(-1, 8)) < 2}
    assert even == hidden.keys()


@pytest.mark.slow
def test_muon_resumes_to_the_same_bits_and_trains_alike_on_two_hosts(
    tiny_config, tiny_overrides, tmp_path
):
    recipe = {"optimizer.name": "muon", "total_steps": 8, "checkpoint_every": 4, "log_every": 1}
    train(tiny_config(recipe), alone := tmp_path / "alone")
    losses, weights = logged(alone, "train/loss"), shiftjax.load(alone)[1]
    shutil.rmtree(alone / "steps/8")
    train(tiny_config(recipe), alone)
    chex.assert_trees_all_equal(shiftjax.load(alone)[1], weights)

    with two_hosts(tmp_path / "hosts", as_flags({**tiny_overrides, **recipe, "fsdp": 2})) as hosts:
        finish(*hosts)
    assert logged(tmp_path / "hosts", "train/loss") == pytest.approx(losses, rel=1e-4)
